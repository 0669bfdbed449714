"""DICOM's display pipeline: modality LUT, then VOI LUT or window, then inversion for MONOCHROME1."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, get_decoder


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
    stored = header.pixel_array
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
    has_table = bool(header.get("VOILUTSequence"))
    widths = np.ravel(header.get("WindowWidth") or 0)
    if has_table or (header.get("WindowCenter") is not None and widths[0] >= 1):
        # pydicom's output range depends on the header; the extremes reveal it.
        extremes = np.array([-(2**30), 2**30])
        with np.errstate(over="ignore"):
            black, white = apply_voi_lut(extremes, header).astype(float)
            values = apply_voi_lut(np.rint(values).astype(np.int64) if has_table else values, header)
        if has_table:
            black, white = sorted((black, white))
    elif header.get("BitsStored") == 8 and values.min() >= 0 and values.max() <= 255:
        black, white = 0, 255
    else:
        black, white = values.min(), values.max()
    levels = (values.astype(float) - black) / (float(white) - float(black) or 1)
    if header.PhotometricInterpretation == "MONOCHROME1":
        levels = 1 - levels
    return np.rint(np.clip(levels, 0, 1) * 255).astype(np.uint8)
