"""How format 1 made 8 bits of deeper pixels. A model that was trained on those has to be given the same."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pydicom


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """From the usual depth that the values fill by half or more, and otherwise from their own range."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if high < 2**bits), None)
    if white and low >= 0 and high <= white and (high - low >= white / 2 or high == low):
        low, high = 0, white
    values -= low
    values *= 255 / ((high - low) or 1)
    return np.rint(values, out=values).astype(np.uint8)


def grey_levels(stored: np.ndarray, header: "pydicom.Dataset") -> np.ndarray:
    from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

    if stored.dtype.itemsize <= 2 and header.get("PixelPaddingValue") == stored.min() < stored.max():
        stored = np.maximum(stored, stored[stored > stored.min()].min())
    values = apply_modality_lut(stored, header)
    if tables := header.get("VOILUTSequence"):
        entries, first, bits = tables[0].LUTDescriptor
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
