"""Finds the image files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfrecords_builder.errors import InputError
from tfrecords_builder.images.signatures import has_image_content, has_image_extension
from tfrecords_builder.storage.layout import is_dataset

_IGNORED = frozenset(("__macosx", "dicomdir", "$recycle.bin", "@eadir"))


def walk(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each visible file in order of name, as its path to show and its path to open. Links are followed."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from None
    if above and any(name == "summary.json" for name, _ in entries) and is_dataset(folder):
        return
    for name, is_folder in entries:
        if name.startswith((".", "~$")) or name.lower() in _IGNORED:
            continue
        path, shown = folder + os.sep + name, prefix + os.fsencode(name).decode(errors="backslashreplace")
        if is_folder:
            yield from walk(path, f"{shown}/", (*above, real))
        else:
            yield shown, path


def is_image(path: str) -> bool:
    """A file that is named like an image counts whatever it holds, so that a damaged one is reported."""
    return has_image_extension(path) or (Path(path).is_file() and has_image_content(path))


def find_images(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """The image files that a build would find under the folder, in order of name."""
    return (Path(path) for _, path in walk(os.fspath(folder)) if is_image(path))
