"""DICOM's display pipeline (PS3.3 C.11): modality table or rescale, VOI table or window, inversion, black padding."""

from typing import Any

import numpy as np
import pydicom

from tfrecords_builder.images.levels import to_levels, value_range

_FUNCTIONAL_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")


def grey_levels(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """The uint8 picture of a grey image's stored values."""
    if stored.dtype.itemsize > 2:
        return _levels(stored, stored, header)
    # Working on each possible value once is much faster than on each pixel.
    values, table = np.arange(int(stored.min()), int(stored.max()) + 1), np.zeros(2**16, np.uint8)
    table[values] = _levels(values, stored, header)
    return table[stored]


def _tag(header: pydicom.Dataset, name: str, macro: str) -> Any:
    """The tag's first value. An Enhanced object keeps it in a `macro` of its functional groups."""
    places = [
        item for group in _FUNCTIONAL_GROUPS for frame in header.get(group) or () for item in frame.get(macro, ())
    ]
    for place in (*places, header):
        if name in place and not place[name].is_empty:
            value = place[name].value
            return value[0] if place[name].VM > 1 or place[name].VR == "SQ" else value
    return None


def _is_padding(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    ends = [header[name].value for name in ("PixelPaddingValue", "PixelPaddingRangeLimit") if name in header]
    ends = [_as_stored(end, header) for end in ends]
    return (stored >= min(ends)) & (stored <= max(ends)) if ends else np.zeros(stored.shape, bool)


def _as_stored(value: int | bytes, header: pydicom.Dataset) -> int:
    """Files often give a negative value as unsigned."""
    number = int.from_bytes(value, "little") if isinstance(value, bytes) else value
    return number - 2**16 if header.get("PixelRepresentation") and number >= 2**15 else number


def _look_up(values: np.ndarray, item: pydicom.Dataset, header: pydicom.Dataset) -> tuple[np.ndarray, int]:
    """The table's entries for the values, and the entry that stands for white."""
    count, first, bits = item.LUTDescriptor
    if isinstance(data := item.LUTData, bytes):
        is_packed = bits <= 8 and len(data) < 2 * (count % 2**16 or 2**16)
        byte_order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        data = np.frombuffer(data, np.uint8 if is_packed else f"{byte_order}u2")
    entries = np.atleast_1d(data)[: count % 2**16 or None]
    places = np.clip(np.rint(values) - _as_stored(first, header), 0, len(entries) - 1).astype(np.int64)
    top = int(entries.max())
    return entries[places], 2**bits - 1 if 2 ** (bits - 1) <= top < 2**bits else top


def _modality_values(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    if tables := header.get("ModalityLUTSequence"):
        return _look_up(stored, tables[0], header)[0]
    slope, intercept = (_tag(header, f"Rescale{n}", "PixelValueTransformationSequence") for n in ("Slope", "Intercept"))
    return stored * float(slope or 1) + float(intercept or 0)


def _windowed(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    if function == "SIGMOID":
        return to_levels(np.tanh(2 * (values - centre) / width), -1, 1)
    if function == "LINEAR_EXACT" or width <= 1:
        return to_levels(values, centre - width / 2, centre + width / 2)
    return to_levels(values, centre - width / 2, centre + width / 2 - 1)


def _levels(stored: np.ndarray, pixels: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """The level of each of the `stored` values, in the image that `pixels` make."""
    values = _modality_values(stored, header)
    names = ("VOILUTSequence", "WindowCenter", "WindowWidth", "VOILUTFunction")
    table, centre, width, function = (_tag(header, name, "FrameVOILUTSequence") for name in names)
    if table:
        entries, white = _look_up(values, table, header)
        levels = to_levels(entries, 0, white)
    elif centre is not None and width and width > 0:
        levels = _windowed(values, float(centre), float(width), function)
    elif header.get("BitsStored") == 8 and values.min() >= 0 and values.max() <= 255:
        levels = to_levels(values, 0, 255)
    else:
        ends = _modality_values(np.array(value_range(pixels[~_is_padding(pixels, header)])), header)
        levels = to_levels(values, float(ends.min()), float(ends.max()))
    if header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE":
        levels = 255 - levels
    return np.where(_is_padding(stored, header), np.uint8(0), levels)
