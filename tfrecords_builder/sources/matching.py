"""Finds the file that a listed name means. It often lacks an extension, or has more, fewer or other folders."""

import collections
import functools
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence

from tfrecords_builder import names
from tfrecords_builder.images.signatures import without_extension
from tfrecords_builder.rows import Row


def listed_path(cell: str) -> str:
    return re.sub(r"^(\.?/)+", "", cell.replace("\\", "/"))


def path_key(path: str) -> str:
    return without_extension(unicodedata.normalize("NFC", listed_path(path)).casefold())


def ending(key: str, parts: int) -> str:
    return "/".join(key.split("/")[-parts:])


class FileIndex:
    def __init__(self, files: Sequence[Row]) -> None:
        self.files = files
        self._levels: dict[int, dict[str, list[Row]]] = {}

    def ending_in(self, key: str) -> list[Row]:
        parts = key.count("/") + 1
        if parts not in self._levels:
            self._levels[parts] = collections.defaultdict(list)
            for file in self.files:
                if file.path.count("/") + 1 >= parts:
                    self._levels[parts][ending(path_key(file.path), parts)].append(file)
        return self._levels[parts].get(key, [])

    @functools.cached_property
    def _padded(self) -> dict[str, str]:
        """Numbered names by their number, as a spreadsheet drops the zeros."""
        stems = (ending(path_key(file.path), 1) for file in self.files)
        return {stem.lstrip("0") or "0": stem for stem in stems if stem.isdecimal()}

    def _spellings(self, cell: str) -> Iterator[str]:
        yield (key := path_key(cell))
        number = key.removesuffix(".0")
        yield self._padded.get(number.lstrip("0") or "0", number) if number.isdecimal() else number
        # Labelling tools list an address, and Label Studio puts a code before an uploaded file's name.
        address = urllib.parse.unquote(cell).rpartition("?d=")[2].partition("?")[0]
        yield path_key(address)
        yield re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]*$)", r"\1", path_key(address))

    def key_of(self, cell: str) -> str:
        """The cell in the spelling of the files, or nothing if no file has its name."""
        return next((key for key in self._spellings(cell) if self.ending_in(ending(key, 1))), "") if cell else ""


class ListedPaths:
    """Matches a column's paths on their longest ending. A part of a path must be unique among them to count."""

    def __init__(self, index: FileIndex, keys: Iterable[str]) -> None:
        self._index, self._keys = index, set(keys)
        self._counts: dict[int, collections.Counter[str]] = {}

    def _is_unique(self, end: str, parts: int) -> bool:
        if parts not in self._counts:
            self._counts[parts] = collections.Counter(ending(key, parts) for key in self._keys)
        return self._counts[parts][end] == 1

    def candidates(self, key: str) -> list[Row]:
        folders, found, parts = key.split("/"), list[Row](), 0
        while parts < len(folders) and (longer := self._index.ending_in(ending(key, parts + 1))):
            found, parts = longer, parts + 1
        if parts in (0, len(folders)):
            return found
        if not self._is_unique(ending(key, parts), parts):
            return [file for file in found[:2] if parts > 1 and path_key(file.path) == ending(key, parts)]
        differing = folders[-parts - 1]
        return [file for file in found if not _are_two_patients(differing, ending(f"/{file.path}", parts + 1))]


def _are_two_patients(listed_folder: str, file_ending: str) -> bool:
    return names.is_patient(listed_folder) and names.is_patient(file_ending.partition("/")[0])
