"""The images that a user names, and their pixels as a run's model takes them."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from kmae.runs.reader import Run
from tfrecords_builder import InputError, is_dataset, is_image, read_medmnist, resize, walk, with_channels

Source = str | os.PathLike[str] | np.ndarray
Inputs = Source | Iterable[Source]


def named_images(inputs: Inputs) -> Iterator[tuple[str, Source]]:
    """Each image with the name to show: for one folder, its path inside, as in the run's own predictions.csv."""
    if isinstance(inputs, str | os.PathLike):
        yield from _images_at(inputs, "")
    elif isinstance(inputs, np.ndarray) and _is_one_image(inputs):
        yield "0", as_image(inputs)
    else:
        for number, item in enumerate(inputs):
            if isinstance(item, str | os.PathLike):
                yield from _images_at(item, f"{Path(item).as_posix()}/")
            else:
                yield str(number), as_image(np.asarray(item), number)


def as_image(array: np.ndarray, number: int = 0) -> np.ndarray:
    """The same pixels are the same image in any type, and are never stretched to their own range."""
    if not _is_one_image(array) or not array.size:
        raise InputError(f"Image {number} has the shape {array.shape}. Give (height, width, 1 or 3 channels).")
    if array.dtype == np.uint8:
        return array
    low, high = array.min(), array.max()
    if 0 <= low <= high <= 255:
        return np.rint(array * 255.0 if array.dtype.kind in "bf" and high <= 1 else array).astype(np.uint8)
    if (array % 1 != 0).any():
        raise InputError(f"Image {number} has values from {low:g} to {high:g}. Give pixels from 0 to 255, or 0 to 1.")
    return array  # of more than 8 bits, and read as a file of that depth is


def _is_one_image(array: np.ndarray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3))


def _images_at(name: str | os.PathLike[str], prefix: str) -> Iterator[tuple[str, Source]]:
    path = Path(name).expanduser()
    if is_dataset(path):
        raise InputError(f"{path} is a built dataset. Name its image folder, or score it with python -m kmae.evaluate.")
    if path.is_dir():
        yield from ((shown, file) for shown, file in walk(str(path), prefix) if is_image(file))
    elif not path.exists() and not prefix:  # in a list, a missing file is one bad row among the others
        raise InputError(f"{path} does not exist. Name an image file or a folder of images.")
    elif path.suffix == ".npz":
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            yield from ((prefix + row.path, np.array(row.image)) for row in read_medmnist(path, Path(scratch)).rows)
    else:
        yield os.fsencode(name).decode(errors="backslashreplace"), path


def model_pixels(run: Run, image: Source) -> np.ndarray:
    """As the dataset stored the image, then as training read it from there."""
    size, _, channels = run.image_shape
    stored = with_channels(run.preprocessing.square(run.preprocessing.open(image).pixels), run.preprocessing.channels)
    return with_channels(resize(stored, size), channels)
