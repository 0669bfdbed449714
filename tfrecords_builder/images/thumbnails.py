"""Small grey versions of the images, on which a suspected copy is confirmed. They stay on disk."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.images.preprocessing import resize_to, with_channels

_SIDE, _MAX_SIDE = 128, 384


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """A small grey (height, width) version in the image's own proportions."""
    height, width = image.shape[:2]
    scale = min(1, _SIDE / (height * width) ** 0.5, _MAX_SIDE / max(height, width))
    return resize_to(with_channels(image, 1), max(1, round(height * scale)), max(1, round(width * scale)))[..., 0]


def encode_thumbnail(small: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 98))[1].tobytes()


@dataclasses.dataclass(frozen=True)
class Thumbnails:
    """JPEG files, one after the other. `places` has each one's offset and length."""

    path: Path
    places: np.ndarray

    def __getitem__(self, position: int) -> np.ndarray:
        offset, length = self.places[position].tolist()
        content = np.fromfile(self.path, np.uint8, length, offset=offset) if self.path.is_file() else np.empty(0)
        if len(content) != length or (small := cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)) is None:
            raise InputError(f"{self.path} is missing or damaged. Copy the dataset again, or rebuild it.")
        return small
