"""Finds the file that a table's row means. Listed paths often lack an extension, or have more or fewer folders."""

import collections
import unicodedata
from collections.abc import Iterable, Sequence

from tfrecords_builder.errors import InputError
from tfrecords_builder.rows import Row
from tfrecords_builder.sources import folders
from tfrecords_builder.sources.files import without_extension
from tfrecords_builder.sources.tables import Table


def path_key(path: str) -> str:
    return without_extension(unicodedata.normalize("NFC", path).casefold())


def _endings(key: str) -> list[str]:
    """a/b/c, b/c, c."""
    endings = [key]
    while "/" in endings[-1]:
        endings.append(endings[-1].partition("/")[2])
    return endings


class FileIndex:
    def __init__(self, files: Iterable[Row], tables: Sequence[Table]) -> None:
        listed = {path_key(row.path) for table in tables for row in table.rows}
        wanted = {ending for key in listed for ending in _endings(key)}
        self._listed_names = collections.Counter(key.rpartition("/")[2] for key in listed)
        self._by_ending: dict[str, list[Row]] = collections.defaultdict(list)
        self._by_path: dict[str, list[Row]] = collections.defaultdict(list)
        for file in files:
            endings = _endings(path_key(file.path))
            if endings[0] in wanted:
                self._by_path[endings[0]].append(file)
            for ending in wanted.intersection(endings):
                self._by_ending[ending].append(file)

    def _candidates(self, key: str) -> list[Row]:
        if key in self._by_ending:
            return self._by_ending[key]
        endings = _endings(key)
        for ending in endings:
            if ending in self._by_path and ("/" in ending or self._listed_names[ending] == 1):
                return self._by_path[ending]
        # The folders differ, so only a name that is unique on both sides will do.
        named = self._by_ending.get(endings[-1], [])
        return named if len(named) == 1 and self._listed_names[endings[-1]] == 1 else []

    def find(self, row: Row, table: Table, table_folder: str) -> Row | None:
        """`table_folder` is where the table lies, relative to the input."""
        key, split = path_key(row.path), row.split or table.split
        candidates = self._candidates(key) or self._candidates(key.removesuffix(".0"))
        if table.format.names_restart and split:
            candidates = [file for file in candidates if file.split in (split, "")]
        preferences = (
            lambda file: path_key(file.path) == path_key(table_folder) + key,
            lambda file: path_key(file.path) == key,
            lambda file: not folders.mask_reason(file),
            lambda file: file.split == split,
            lambda file: file.path.startswith(table_folder),
            lambda file: row.label.casefold() in map(str.casefold, file.folders),
            lambda file: file.path.casefold().endswith(row.path.casefold()),
            lambda file: without_extension(file.path).endswith(without_extension(row.path)),
        )
        for prefer in preferences:
            if len(candidates) > 1:
                candidates = list(filter(prefer, candidates)) or candidates
        if len(candidates) > 1:
            raise InputError(
                f"{table.path} lists {row.path}, which could be {candidates[0].path} or {candidates[1].path}. List "
                "it with its folder and extension, or point --input at the one folder that is meant."
            )
        return candidates[0] if candidates else None
