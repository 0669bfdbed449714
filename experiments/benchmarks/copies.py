"""How many altered copies the builder finds among a folder's images, and how many of the originals it merges.

python -m experiments.benchmarks.copies FOLDER...
"""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tfrecords_builder import BuildOptions, build, find_images

_COPIES = 600


def _cropped(image: Image.Image, rng: np.random.Generator, share: float) -> Image.Image:
    corner = rng.uniform(0, 1 - share, 2) * image.size
    left, top, right, bottom = np.rint([*corner, *(corner + share * np.array(image.size))]).tolist()
    part = image.crop((left, top, right, bottom))
    return part.resize(image.size, Image.Resampling.BILINEAR) if rng.random() < 0.5 else part


def _turned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    resampling = Image.Resampling.BILINEAR if rng.random() < 0.5 else Image.Resampling.NEAREST
    return image.rotate(rng.uniform(-20, 20), resampling, expand=rng.random() < 0.25)


CHANGES: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "mirrored": lambda image, rng: ImageOps.mirror(image) if rng.random() < 0.5 else ImageOps.flip(image),
    "quarter turns": lambda image, rng: image.rotate(90 * int(rng.integers(1, 4)), expand=True),
    "turned": _turned,
    "cropped": lambda image, rng: _cropped(image, rng, rng.uniform(0.7, 1)),
    "cropped to 70%": lambda image, rng: _cropped(image, rng, 0.7),
    "all at once": lambda image, rng: _cropped(_turned(ImageOps.mirror(image), rng), rng, rng.uniform(0.7, 1)),
}


def measure(folder: Path, count: int | None = None) -> tuple[dict[str, float], int, int]:
    """The share of each change's copies in their original's group; the originals that share one; all originals."""
    rng, kinds = np.random.default_rng(1), list(CHANGES)
    originals = list(dict.fromkeys(path.read_bytes() for path in find_images(folder)))[:count]
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for number, content in enumerate(originals):
            (images / f"original{number}").write_bytes(content)
            if number < _COPIES:
                copy = CHANGES[kinds[number % len(kinds)]](Image.open(io.BytesIO(content)), rng)
                copy.save(images / f"copy{number}", "JPEG", quality=75)
        options = BuildOptions(str(images), f"{scratch}/dataset", image_size=32, group_by_name=False, only_split="test")
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            group = build(options).index.set_index("path")["group"]
    own = group[[f"original{number}" for number in range(len(originals))]]
    is_found = [group[f"copy{number}"] == own.iloc[number] for number in range(min(_COPIES, len(own)))]
    found = {kind: float(np.mean(is_found[at :: len(kinds)])) for at, kind in enumerate(kinds)}
    return found, int(own.duplicated(keep=False).sum()), len(own)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        shares, merged, distinct = measure(Path(name))
        print(
            name, *(f"{kind} {share:.0%}" for kind, share in shares.items()), f"merged {merged} of {distinct}", sep="; "
        )
