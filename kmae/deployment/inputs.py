"""The images that a user names, and their pixels as a run's model takes them."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from kmae.training.run_folder import Run
from tfrecords_builder import InputError, is_dataset, is_image, read_medmnist, resize, walk, with_channels

Source = str | os.PathLike[str] | np.ndarray
Inputs = Source | Iterable[Source]


def named_images(inputs: Inputs) -> Iterator[tuple[str, Source]]:
    """Each image with the name to show: for one folder, its path inside, as in the run's own predictions.csv."""
    if isinstance(inputs, str | os.PathLike):
        yield from _images_at(inputs, "")
    elif isinstance(inputs, np.ndarray) and _is_one_image(inputs):
        yield "0", inputs
    else:
        for number, item in enumerate(inputs):
            if isinstance(item, str | os.PathLike):
                yield from _images_at(item, f"{Path(item).as_posix()}/")
            elif _is_one_image(array := np.asarray(item)):
                yield str(number), array
            else:
                raise InputError(f"Image {number} has the shape {array.shape}. Give (height, width, 1 or 3 channels).")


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
