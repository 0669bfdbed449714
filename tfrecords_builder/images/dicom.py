"""DICOM's display pipeline: modality LUT, then VOI LUT or window, then inversion for MONOCHROME1."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing, get_decoder, pixel_array

# pydicom would try GDCM first, which aborts the whole process on some damaged files and holds the GIL.
_PLUGINS = {
    **dict.fromkeys([pydicom.uid.JPEG2000, pydicom.uid.JPEG2000Lossless, pydicom.uid.JPEGBaseline8Bit], "pillow"),
    pydicom.uid.RLELossless: "pydicom",
}


def read_header(path: Path) -> pydicom.Dataset:
    """The pixel data stays on disk until it is asked for."""
    header = pydicom.dcmread(path, defer_size="64 KB", force=True)
    if "Rows" not in header or not any(key in header for key in ("PixelData", "FloatPixelData")):
        raise ValueError("it is a DICOM file without an image, or one cut short")
    if "TransferSyntaxUID" not in header.file_meta:
        implicit, _ = header.original_encoding
        syntax = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
        header.file_meta.TransferSyntaxUID = syntax
    return header


def patient_id(header: pydicom.Dataset) -> str:
    return str(header.get("PatientID") or "").strip()


def displayed_pixels(header: pydicom.Dataset) -> np.ndarray:
    """Grey images come as uint8; colour comes as RGB at the file's depth."""
    syntax = header.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise ValueError(f"no decoder for {syntax.name} is installed; run `pip install python-gdcm`")
    is_deep_colour = header.SamplesPerPixel > 1 and header.BitsAllocated > 8  # which Pillow cannot decode
    stored = pixel_array(header, decoding_plugin="" if is_deep_colour else _PLUGINS.get(syntax, ""))
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(stored, header)[..., :3]
    if stored.ndim == 3:
        return stored
    if stored.dtype.itemsize > 2:
        return _grey_levels(stored, header)
    # Working on each possible value once is much faster than on each pixel.
    low, high = int(stored.min()), int(stored.max())
    if low == header.get("PixelPaddingValue") and low < high:
        low = int(stored[stored > low].min())
        stored = np.maximum(stored, low)
    table = np.zeros(2**16, np.uint8)
    values = np.arange(low, high + 1)
    table[values] = _grey_levels(values, header)
    return table[stored]


def _grey_levels(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    values = apply_modality_lut(stored, header)
    if tables := header.get("VOILUTSequence"):
        entries, first, bits = tables[0].LUTDescriptor
        # pydicom wraps values beyond the table around.
        values = apply_voi(np.clip(np.rint(values), first, first + (entries or 2**16) - 1).astype(np.int64), header)
        black, white = 0, 2**bits - 1
    elif header.get("WindowCenter") is not None and np.ravel(header.get("WindowWidth") or 0)[0] >= 1:
        with np.errstate(over="ignore"):
            # pydicom's output range depends on the header; the extremes reveal it.
            black, white = apply_windowing(np.array([-1e30, 1e30]), header)
            values = apply_windowing(values, header)
    elif header.get("BitsStored") == 8 and values.min() >= 0 and values.max() <= 255:
        black, white = 0, 255
    else:
        black, white = values.min(), values.max()
    levels = (values.astype(float) - black) / (float(white) - float(black) or 1)
    if header.PhotometricInterpretation == "MONOCHROME1":
        levels = 1 - levels
    return np.rint(np.clip(levels, 0, 1) * 255).astype(np.uint8)
