"""The one way in for an image: it gives a picture, or an `UnreadableImage` that says why not."""

import os
from pathlib import Path

import numpy as np

from tfrecords_builder.images import decoding, signatures
from tfrecords_builder.images.isolation import decode_apart
from tfrecords_builder.images.picture import NEWEST_PIXEL_RULES, Picture, UnreadableImage


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """The uint8 array (height, width, channels) that a person would expect to see. Grey content has one channel."""
    return np.require(open_picture(path, None, NEWEST_PIXEL_RULES).pixels, requirements="W")


def open_picture(image: str | os.PathLike[str] | np.ndarray, min_side: int | None, rules: int) -> Picture:
    """With `min_side`, a JPEG is decoded at the smallest scale that leaves both sides at least that long."""
    if isinstance(image, np.ndarray):
        return Picture(decoding.for_display(image, rules), (image.shape[1], image.shape[0]), "array")
    try:
        if not (head := signatures.head_of(path := Path(image))):
            raise ValueError("it is empty")
        if _may_crash(path, head):
            return decode_apart(path, min_side, rules)
        return decoding.decode(path, head, min_side, rules)
    except Exception as error:  # decoders raise nearly every type on a damaged file
        raise UnreadableImage(image, decoding.reason_for(error)) from None


def _may_crash(path: Path, head: bytes) -> bool:
    """PNG's and JPEG's decoders are the hardened ones of web browsers, and plain DICOM needs none."""
    if signatures.is_dicom(head):
        from tfrecords_builder.images import dicom

        return dicom.read_header(path).file_meta.TransferSyntaxUID.is_compressed
    return not head.startswith((signatures.PNG, signatures.JPEG))
