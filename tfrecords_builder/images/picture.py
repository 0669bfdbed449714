"""A decoded image, and the limits that every decoder keeps."""

import dataclasses

import numpy as np

from tfrecords_builder.errors import InputError

MAX_PIXELS = 80_000_000  # a large mammogram has 27 million
NEWEST_PIXEL_RULES = 2


class UnreadableImage(InputError):
    """`reason` is the message without the file's name."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8 (height, width, 1 or 3)
    original_size: tuple[int, int]  # (width, height) in the file
    encoding: str
    patient_id: str = ""  # from a DICOM header, as are the next
    other_ids: tuple[str, ...] = ()


def check_size(width: int, height: int, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"its {width} x {height} pixels are over the limit of {MAX_PIXELS:,} pixels; scale it down")
    if frames > 1:
        raise ValueError(f"it holds {frames} frames; save the ones you want as single images")
