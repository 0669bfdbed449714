"""A DICOM file's header and stored values."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

# pydicom would try GDCM first, which is slower, and less forgiving of a damaged stream.
_PLUGINS = {
    **dict.fromkeys([uid.JPEG2000, uid.JPEG2000Lossless, uid.JPEGBaseline8Bit], "pillow"),
    uid.RLELossless: "pydicom",
}
# pydicom's own decoders for 12-bit JPEG are under the GPL.
_OWN_CODECS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], "jpeg2k_decode"),
}
_TABLES = ("ModalityLUTSequence", "VOILUTSequence")
_DISPLAY_TAGS = (
    *("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "VOILUTFunction", "NumberOfFrames"),
    *("PixelPaddingValue", "PixelPaddingRangeLimit", *_TABLES),
)


def read_header(path: Path) -> pydicom.Dataset:
    """The pixel data stays on disk until it is asked for. A tag that is present but empty counts as absent."""
    header = pydicom.dcmread(path, defer_size="64 KB", force=True)
    if "Rows" not in header or not any(key in header for key in ("PixelData", "FloatPixelData")):
        raise ValueError("it is a DICOM file without an image, or one cut short")
    if not header.file_meta.get("TransferSyntaxUID"):
        implicit, _ = header.original_encoding
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = header.file_meta.TransferSyntaxUID
    if syntax not in _OWN_CODECS and not get_decoder(syntax).is_available:
        raise ValueError(f"no decoder for {syntax.name} is installed; run `pip install python-gdcm`")
    for name in _DISPLAY_TAGS:
        if name in header and (header[name].is_empty or (name in _TABLES and not _is_table(header[name][0]))):
            del header[name]
    return header


def _is_table(item: pydicom.Dataset) -> bool:
    return bool(item.get("LUTDescriptor") and item.get("LUTData"))


def patient_id(header: pydicom.Dataset) -> str:
    return str(header.get("PatientID") or "").strip()


def other_ids(header: pydicom.Dataset) -> tuple[str, ...]:
    """What else ties one person's files together, should an anonymiser have spoilt the id."""
    return str(header.get("PatientName") or "").strip("^ "), str(header.get("StudyInstanceUID") or "")


def stored_pixels(header: pydicom.Dataset) -> np.ndarray:
    """Grey values (height, width) as they are stored, or RGB at the file's depth."""
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in _OWN_CODECS:
        stored = _decode_frame(header, _OWN_CODECS[syntax])
    else:
        is_deep_colour = header.SamplesPerPixel > 1 and header.BitsAllocated > 8  # which Pillow cannot decode
        stored = pixel_array(header, decoding_plugin="" if is_deep_colour else _PLUGINS.get(syntax, ""))
    return apply_color_lut(stored, header)[..., :3] if header.PhotometricInterpretation == "PALETTE COLOR" else stored


def _decode_frame(header: pydicom.Dataset, codec: str) -> np.ndarray:
    import imagecodecs

    stored = getattr(imagecodecs, codec)(pydicom.encaps.get_frame(header.PixelData, 0, number_of_frames=1))
    if stored.shape[:2] != (header.Rows, header.Columns):
        raise ValueError("its compressed image is not of the size that its header gives")
    if header.PixelRepresentation and stored.dtype.kind == "u":
        unused = 8 * stored.dtype.itemsize - header.BitsStored
        return (stored << unused).view(f"i{stored.dtype.itemsize}") >> unused
    return stored
