"""Files appear whole or not at all."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from tfrecords_builder import InputError

PARTIAL = ".partial-"


@contextlib.contextmanager
def needing_room(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"There is no room for {path}: {os.strerror(error.errno)}. Free some space, and start it again."
        ) from None


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` once it is whole."""
    partial = path.with_name(PARTIAL + path.name)
    try:
        with needing_room(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists, and kmae never overwrites. Name another --output, or remove it.")


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")
