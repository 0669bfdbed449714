"""Holds the resized images on disk from when they are read until their splits are known."""

import bisect
import itertools
from collections.abc import Iterator
from pathlib import Path

_FILE_BYTES = 64 * 2**20


class Spool:
    """A list of byte strings in several files, so that `drain` frees the disk as the shards fill it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: list[list[int]] = []  # by file
        self._starts: list[int] = []  # each file's first position in the list
        self._count = 0
        self._room = 0

    def _path(self, number: int) -> Path:
        return self._folder / f"spool-{number}"

    def extend(self, items: list[bytes]) -> None:
        if self._room <= 0:
            self._sizes.append([])
            self._starts.append(self._count)
            self._room = _FILE_BYTES
        with self._path(len(self._sizes) - 1).open("ab") as file:
            file.writelines(items)
        self._sizes[-1].extend(map(len, items))
        self._count += len(items)
        self._room -= sum(map(len, items))

    def __getitem__(self, position: int) -> bytes:
        number = bisect.bisect_right(self._starts, position) - 1
        sizes, within = self._sizes[number], position - self._starts[number]
        with self._path(number).open("rb") as file:
            file.seek(sum(itertools.islice(sizes, within)))
            return file.read(sizes[within])

    def drain(self) -> Iterator[bytes]:
        for number, sizes in enumerate(self._sizes):
            with self._path(number).open("rb") as file:
                yield from map(file.read, sizes)
            self._path(number).unlink()
