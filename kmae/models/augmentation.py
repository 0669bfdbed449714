"""Random geometry and tone, in operations that compile on every backend."""

import math
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from kmae.models.backbones.transformer import Tensor
from kmae.runtime import replicas
from kmae.runtime.fusion import fused

AugmentationName = Literal["auto", "xray", "fundus", "crop", "none"]

PRESETS: dict[str, dict[str, Any]] = {
    "xray": {"zoom": 0.6, "rotation": 15, "contrast": 0.4, "brightness": 0.15},
    "fundus": {"zoom": 0.75, "rotation": 180, "contrast": 0.3, "brightness": 0.1},
    "crop": {"zoom": 0.45},
}


@keras.saving.register_keras_serializable("kmae")
class Augmentation(keras.Layer):
    """Crops, turns and flips each image in one bilinear resampling, then changes its tone. Pixels stay in [0, 255].

    Args:
        zoom: The smallest crop, as a share of the image's side.
        stretch: The largest ratio of a crop's sides.
        rotation: The largest turn, in degrees.
        flip: Mirrors half of the images left to right.
        contrast: The largest change of contrast, as a natural logarithm.
        brightness: The largest change of brightness, as a share of white.
    """

    def __init__(
        self,
        zoom: float = 1.0,
        stretch: float = 4 / 3,
        rotation: float = 0.0,
        flip: bool = True,
        contrast: float = 0.0,
        brightness: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32", "autocast": False})
        self.zoom, self.stretch, self.rotation, self.flip = zoom, stretch, rotation, flip
        self.contrast, self.brightness = contrast, brightness
        self.seed = keras.random.SeedGenerator()
        self.built = True

    @classmethod
    def from_preset(cls, name: str, channels: int) -> "Augmentation | None":
        """ "auto" keeps grey images upright, as radiographs are, and turns colour ones freely."""
        if name == "auto":
            name = "xray" if channels == 1 else "fundus"
        return None if name == "none" else cls(**PRESETS[name])

    def call(self, images: Tensor, training: bool = False, tone: bool = True) -> Tensor:
        images = ops.cast(images, "float32")
        if not training:
            return images
        draws = 2 * replicas.uniform(images, 8, self.seed)[..., None, None] - 1
        size, aspect, turn, mirror, right, down, contrast, brightness = ops.unstack(draws, 8, axis=1)
        side = 1 - (1 - self.zoom) * ops.abs(size)
        aspect = ops.exp(aspect * math.log(self.stretch) / 2)
        wide, tall = ops.minimum(side * aspect, 1), ops.minimum(side / aspect, 1)
        angle = turn * math.radians(self.rotation)

        _, height, width, _ = images.shape
        y = (np.arange(height, dtype="float32") - (height - 1) / 2)[:, None] * tall
        x = (np.arange(width, dtype="float32") - (width - 1) / 2)[None, :] * wide
        if self.flip:
            x = ops.where(mirror < 0, -x, x)
        centre_y = (height - 1) / 2 + down * (1 - tall) * (height / 2)
        centre_x = (width - 1) / 2 + right * (1 - wide) * (width / 2)
        rows = (centre_y + y * ops.cos(angle)) + x * ops.sin(angle)
        columns = (centre_x - y * ops.sin(angle)) + x * ops.cos(angle)
        images = resample(images, rows, columns)
        return self._toned(images, contrast, brightness) if tone else images

    def change_tone(self, images: Tensor) -> Tensor:
        """What a call with `tone=False` leaves out."""
        return self._toned(images, *ops.unstack(2 * replicas.uniform(images, 2, self.seed)[..., None, None] - 1, 2, 1))

    def _toned(self, images: Tensor, contrast: Tensor, brightness: Tensor) -> Tensor:
        if not (self.contrast or self.brightness):
            return images
        gain = ops.exp(contrast * self.contrast)[..., None]
        shift = 127.5 * (1 - gain) + (255 * self.brightness * brightness)[..., None]
        return ops.clip(images * gain + shift, 0, 255)

    def compute_output_spec(self, images: Any, training: bool = False, tone: bool = True) -> keras.KerasTensor:
        return keras.KerasTensor(images.shape, "float32")

    def get_config(self) -> dict[str, Any]:
        names = ("zoom", "stretch", "rotation", "flip", "contrast", "brightness", "name")
        return {name: getattr(self, name) for name in names}


@fused
def resample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Bilinear samples at (batch, height, width) coordinates; the edge continues outside the image."""
    _, height, width, channels = images.shape
    rows, columns = ops.clip(rows, 0, height - 1), ops.clip(columns, 0, width - 1)
    top, left = ops.minimum(ops.floor(rows), height - 2), ops.minimum(ops.floor(columns), width - 2)
    starts = ops.arange(ops.shape(images)[0], dtype="int32")[:, None, None] * (height * width)
    corner = starts + ops.cast(top * width + left, "int32")
    pixels = ops.reshape(images, (-1, channels))
    a, b, c, d = (ops.take(pixels, corner + offset, axis=0) for offset in (0, 1, width, width + 1))
    across, down = (columns - left)[..., None], (rows - top)[..., None]
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return upper + (lower - upper) * down
