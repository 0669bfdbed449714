"""From a picture to the square array that is stored. Building and prediction share this code."""

import dataclasses
import os

import cv2
import numpy as np
from PIL import Image

from tfrecords_builder.images.opening import open_picture
from tfrecords_builder.images.picture import Picture
from tfrecords_builder.options import Fit

_MIN_DECODED_SIDE = 256  # keeps fingerprints independent of the stored size


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """The antialiased square resize of a uint8 (height, width, channels) array."""
    return resize_to(image, size, size)


def resize_to(image: np.ndarray, height: int, width: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    resized = picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3.0)
    return np.array(resized).reshape(height, width, -1)


def with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] == channels:
        return image
    return np.repeat(image, 3, axis=2) if channels == 3 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]


def _without_black_border(image: np.ndarray) -> np.ndarray:
    brightness = np.maximum.reduce(cv2.split(image))
    lit = brightness > max(10, int(brightness.max()) // 16)
    # A few lit pixels in a line are noise or a printed date.
    rows, columns = (np.flatnonzero(lit.mean(axis=axis) > 0.03) for axis in (1, 0))
    if len(rows) < image.shape[0] / 8 or len(columns) < image.shape[1] / 8:
        return image
    return image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a dataset's images were made. `dataclasses.asdict` gives JSON, and `Preprocessing(**fields)` undoes it."""

    size: int = 320
    channels: int = 1
    fit: Fit = "stretch"
    trim_border: bool = False
    # How deep pixels become 8 bits. Records of format 1 lack the field, and their digests must not change.
    pixel_rules: int = dataclasses.field(default=1, repr=False)

    def load(self, path: str | os.PathLike[str]) -> np.ndarray:
        """The uint8 (size, size, channels) array that a build stores for this file."""
        return with_channels(self.square(self.open(path).pixels), self.channels).copy()

    def open(self, image: str | os.PathLike[str] | np.ndarray) -> Picture:
        return open_picture(image, min_side=max(self.size * 3 // 2, _MIN_DECODED_SIDE), rules=self.pixel_rules)

    def square(self, image: np.ndarray) -> np.ndarray:
        """Trims, fits and resizes; the channels stay as they are."""
        if self.trim_border:
            image = _without_black_border(image)
        height, width = image.shape[:2]
        if self.fit == "crop":
            side = min(height, width)
            top, left = (height - side) // 2, (width - side) // 2
            return resize(image[top : top + side, left : left + side], self.size)
        if self.fit == "pad":
            inner = [max(1, round(side * self.size / max(height, width))) for side in (height, width)]
            margins = [((self.size - side) // 2, (self.size - side + 1) // 2) for side in inner]
            return np.pad(resize_to(image, *inner), [*margins, (0, 0)])
        return resize(image, self.size)
