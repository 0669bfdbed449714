"""The sizes that the ViT comes in."""

import dataclasses
from typing import Literal

from tfrecords_builder import InputError

SizeName = Literal["vit_micro", "vit_tiny", "vit_small", "vit_base"]
_LARGE_IMAGE = 128


@dataclasses.dataclass(frozen=True)
class Size:
    width: int
    depth: int
    heads: int
    image_size: int
    patch_sizes: tuple[int, ...]  # the first that divides the image is the default

    def patch_for(self, image_size: int) -> int:
        if self.image_size < _LARGE_IMAGE < image_size and image_size % 8 == 0:
            return image_size // 8  # a CPU's backbone keeps its 8 by 8 grid, or it would be the slowest of all
        return next((patch for patch in self.patch_sizes if image_size % patch == 0), self.patch_sizes[-1])


SIZES: dict[str, Size] = {
    "vit_micro": Size(width=128, depth=4, heads=2, image_size=64, patch_sizes=(8,)),
    "vit_tiny": Size(width=192, depth=12, heads=3, image_size=224, patch_sizes=(20, 16)),
    "vit_small": Size(width=384, depth=12, heads=6, image_size=320, patch_sizes=(20, 16)),
    "vit_base": Size(width=768, depth=12, heads=12, image_size=224, patch_sizes=(20, 16)),
}


def check_patch_divides(image_size: int, patch_size: int) -> None:
    if patch_size < 1 or image_size < 2 * patch_size or image_size % patch_size:
        nearest = max(2, round(image_size / max(patch_size, 1))) * patch_size
        raise InputError(
            f"Patches of {patch_size} px do not divide an image of {image_size} px into a grid. "
            f"Choose an image size that is a multiple of the patch size, such as {nearest}, or another patch size."
        )
