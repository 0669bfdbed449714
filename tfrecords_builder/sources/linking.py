"""Which images each row of a table speaks of: by their files, or by a folder, a part of a name or another table."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.images.signatures import has_image_extension, without_extension
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Row
from tfrecords_builder.sources import folders
from tfrecords_builder.sources.matching import FileIndex, ListedPaths, ending, listed_path, path_key
from tfrecords_builder.sources.table_formats import GENERIC
from tfrecords_builder.sources.tables import Table
from tfrecords_builder.sources.unfolding import one_image_a_row, one_side_a_row

_SAMPLE, _NAME_PARTS, _FOLDER_PARTS = 2000, 4, 6
_ByKey = dict[str, list[Row]]


@dataclasses.dataclass(eq=False)
class Link:
    table: Table
    column: int
    images: list[list[Row]]  # for each row; a listed file that is missing is a row without an image
    through: str = ""  # what the column matches, if not the files
    row_ids: list[str] | None = None  # shared by the images that stood in one row

    @property
    def found(self) -> set[Row]:
        return {image for images in self.images for image in images if image.image is not None}

    @functools.cached_property
    def images_by_cell(self) -> list[_ByKey]:
        """For each column, the images of the rows that have each value."""
        found: list[_ByKey] = []
        for column in self.table.columns:
            keys = {cell: _key(cell) for cell in set(column)}
            by_key: _ByKey = collections.defaultdict(list)
            for cell, images in zip(column, self.images, strict=True):
                by_key[keys[cell]] += images
            by_key.pop("", None)
            found.append(by_key)
        return found


class Linker:
    """Without files, as in a dry run, the listed names are the images."""

    def __init__(self, index: FileIndex, options: BuildOptions) -> None:
        self._index, self._options = index, options
        self._missing: dict[tuple[str, str], Row] = {}

    def by_files(self, table: Table) -> Link | None:
        if not (columns := self._file_columns(table)):
            return None
        row_ids = None
        if len(columns) > 1:
            table = one_image_a_row(table, columns)
            columns, row_ids = [0], [f"{table.name} {line}" for line in table.lines]
        return Link(table, columns[0], list(self._images(table, columns[0])), row_ids=row_ids)

    def _file_columns(self, table: Table) -> list[int]:
        given = table.named(self._options.file_column or "")
        if given is not None or (table.format.name not in ("table", "covidx")):
            return [given if given is not None else table.first(*table.format.file) or 0]
        ranks, files = {}, {}
        for at, (key, column) in enumerate(zip(table.keys, table.columns, strict=True)):
            values = list(dict.fromkeys(filter(None, column)))
            sample = values[:: len(values) // _SAMPLE + 1]
            found = [self._index.ending_in(ending(self._index.key_of(value), 1)) for value in sample]
            hits = sum(map(bool, found))
            is_spelt_out = sum(map(has_image_extension, sample)) > len(sample) / 2
            is_mask = names.has_word(table.header[at], "mask masks") or (hits and all(map(_are_masks, found)))
            place = GENERIC.file.index(key) if key in GENERIC.file else len(GENERIC.file)
            is_evident = is_spelt_out or key in GENERIC.file
            are_numbers = all(names.plain_number(value).isdecimal() for value in sample)
            is_chance = are_numbers and not (names.is_id_header(table.header[at]) or (key and at == 0))
            mostly = hits >= max(2, min(len(sample), len(self._index.files)) / 2) and len(values) > len(column) / 50
            if is_evident or (mostly and not is_chance and key not in GENERIC.label):
                ranks[at] = (hits > 0, not is_mask, is_spelt_out, mostly, -place, hits)
                if (is_spelt_out or (mostly and not are_numbers)) and not is_mask:
                    files[at] = set(map(self._identity, values))
        if not ranks:
            return []
        best = max(ranks, key=ranks.__getitem__)
        # Columns of other images, such as the second eye, and not the same ones under another name.
        chosen = [best]
        for at in files if best in files else ():
            if ranks[at][0] == ranks[best][0] and all(files[at].isdisjoint(files[other]) for other in chosen):
                chosen.append(at)
        return sorted(chosen)

    def _identity(self, cell: str) -> str:
        """The name alone, unless several files have it."""
        name = ending(key := path_key(cell), 1)
        return key if len(self._index.ending_in(name)) > 1 else name

    def _images(self, table: Table, column: int) -> Iterator[list[Row]]:
        keys = {cell: self._index.key_of(cell) for cell in set(table.columns[column])}
        listed, root = ListedPaths(self._index, keys.values()), Path(self._options.input).expanduser().resolve()
        place = table.path.parent.resolve()
        folder = f"{place.relative_to(root).as_posix()}/" if root in place.parents else ""
        for row, cell in enumerate(table.columns[column]):
            found = listed.candidates(keys[cell]) if keys[cell] else []
            if table.format.names_restart and table.split:
                found = [file for file in found if file.split in (table.split, "")]
            if len(found) > 1:
                found = self._narrowed(found, keys[cell], folder, [values[row] for values in table.columns], table)
            if len(found) > 1:
                found = [file for file in found if file.path.endswith(listed_path(cell))] or found
            if len(found) > 1:
                raise InputError(
                    f"{table.path} lists {cell}, which could be {found[0].path} or {found[1].path}. List it with "
                    "its folder and extension, or point --input at the one folder that is meant."
                )
            yield found or ([self._missing_row(cell, table, folder)] if cell else [])

    def _narrowed(self, found: list[Row], key: str, folder: str, cells: list[str], table: Table) -> list[Row]:
        """Of several files with a name, those that the table's place or the row's other cells point to."""
        if exact := [file for file in self._index.ending_in(path_key(folder + key)) if file.path.startswith(folder)]:
            found = exact if folder else found
        for cell in cells if len(found) > 8 else ():  # a name that every patient's folder has
            found = (self._index.ending_in(f"{path_key(cell)}/{key}") if cell else None) or found
        split = next(filter(None, map(names.split_value, cells)), table.split)
        said = {names.id_key(cell) for cell in cells}
        preferences = (
            lambda file: path_key(file.path) == path_key(folder) + key,
            lambda file: path_key(file.path) == key,
            lambda file: not file.left_out,
            lambda file: file.split == split,
            lambda file: file.path.startswith(folder),
            lambda file: sum(names.id_key(name) in said for name in folders.folders_of(file)),
            lambda file: any(file.path.casefold().endswith(listed_path(cell).casefold()) for cell in cells if cell),
            lambda file: any(without_extension(file.path).endswith(without_extension(cell)) for cell in cells if cell),
        )
        for prefer in preferences:
            scores = list(map(prefer, found))
            best = max(scores)
            found = [file for file, score in zip(found, scores, strict=True) if score == best]
        return found

    def _missing_row(self, cell: str, table: Table, folder: str) -> Row:
        row = Row(listed_path(cell))
        row.split = folders.split_of(row)
        return self._missing.setdefault((table.split if table.format.names_restart else folder, row.path), row)

    def by_groups(self, table: Table, linked: Sequence[Link]) -> Link | None:
        """For a table of studies or patients. The column and the clue that tell the most images apart are taken."""
        given = table.named(self._options.file_column or "")
        columns = {
            at: {_key(cell) for cell in column if cell}
            for at, column in enumerate(table.columns)
            if at == given or (given is None and table.keys[at] not in GENERIC.label)
        }
        best: tuple[int, int, str, _ByKey] | None = None
        if len(table.lines) < 2:
            return None
        for through, header, by_key in self._clues(linked):
            for at, values in columns.items():
                count = len(values & by_key.keys())
                is_named = at == given or (bool(header) and header == table.keys[at])
                if count > (best[0] if best else 1) and _is_key(table, at, values, by_key, is_named):
                    best = count, at, through, by_key
        best = best or self._by_folder_path(table)
        if not best:
            return None
        _, at, through, by_key = best
        images = [by_key.get(_key(cell), []) for cell in table.columns[at]]
        if sided := one_side_a_row(table):
            key_column = sided.header.index(table.header[at]) if table.header[at] in sided.header else 0
            if (narrowed := _by_side(sided, key_column, images * 2)) != images * 2:
                return Link(sided, key_column, narrowed, through)
        return Link(table, at, _by_side(table, at, images), through)

    def _clues(self, linked: Sequence[Link]) -> Iterator[tuple[str, str, _ByKey]]:
        """What each clue is, the column that it comes from, if any, and its images by key."""
        for link in linked:
            for name, key, by_key in zip(link.table.header, link.table.keys, link.images_by_cell, strict=True):
                yield f"the column {name!r} of {link.table.name}", key, by_key
        yield from ((through, "", by_key) for (through, _), by_key in self._path_clues.items())

    @functools.cached_property
    def _path_clues(self) -> dict[tuple[str, object], _ByKey]:
        clues: dict[tuple[str, object], _ByKey] = collections.defaultdict(lambda: collections.defaultdict(list))
        for file in filter(lambda file: not file.left_out, self._index.files):
            *above, name = path_key(file.path).split("/")
            for depth, folder in enumerate(above):
                clues["folders", depth][_key(folder)].append(file)
                if number := re.fullmatch(r"(\D+)(\d+)", folder):
                    clues["folders", number[1]][_key(number[2])].append(file)
            words = names.words(name)
            for kind, parts in enumerate((words, re.findall(r"\d+", name))):
                for at, part in enumerate(parts[:_NAME_PARTS]):
                    clues["a part of the names", (kind, at)][_key(part)].append(file)
            for count in range(2, len(words)):
                clues["a part of the names", count][_key(" ".join(words[:count]))].append(file)
        return clues

    @functools.cached_property
    def _folders(self) -> tuple[FileIndex, _ByKey]:
        contents = collections.defaultdict(list)
        for file in filter(lambda file: not file.left_out, self._index.files):
            parts = file.path.split("/")
            for depth in range(1, min(len(parts), _FOLDER_PARTS + 1)):
                contents["/".join(parts[:depth])].append(file)
        return FileIndex([Row(folder) for folder in contents]), contents

    def _by_folder_path(self, table: Table) -> tuple[int, int, str, _ByKey] | None:
        """Paths of folders, such as a study's, matched on their longest ending."""
        index, contents = self._folders
        for at, column in enumerate(table.columns):
            keys = {cell: path_key(cell).rstrip("/") for cell in column if re.search(r"[/\\]", cell)}
            listed = ListedPaths(index, keys.values())
            found = {cell: listed.candidates(key) for cell, key in keys.items()}
            if by_key := {_key(cell): contents[hits[0].path] for cell, hits in found.items() if len(hits) == 1}:
                return len(by_key), at, "folders", by_key
        return None


def _are_masks(files: list[Row]) -> bool:
    return all(file.left_out for file in files)


def _key(cell: str) -> str:
    return names.id_key(" ".join(names.words(cell.removesuffix(".0"))))


def _is_key(table: Table, at: int, values: set[str], by_key: _ByKey, is_named: bool) -> bool:
    """Whether a column's values match those of a clue by more than chance. Any two counters have numbers in common."""
    count, is_id = len(values & by_key.keys()), names.is_id_header(table.header[at])
    if not is_id and len(values) <= len(table.lines) / 3:
        return False
    if is_named and is_id:
        return True
    if all(value.isdecimal() and len(value) < 4 for value in values):
        return (is_id or is_named or (at == 0 and bool(table.header[at]))) and count == min(len(values), len(by_key))
    return count >= min(len(values), len(by_key)) / 2


def _by_side(table: Table, key_column: int, images: list[list[Row]]) -> list[list[Row]]:
    """Where a patient has a row for each eye or view, each row keeps the files whose names say the same."""
    if len(set(table.columns[key_column])) == len(images):
        return images
    for at, column in enumerate(table.columns):
        if at != key_column and 1 < len(set(column)) <= _NAME_PARTS * 2 and table.keys[at] not in GENERIC.label:
            narrowed = [
                [file for file in files if names.side_key(cell) in map(names.side_key, names.tokens(file.path))]
                for cell, files in zip(column, images, strict=True)
            ]
            if not all(map(str.isdecimal, column)) and sum(map(bool, narrowed)) > 0.8 * sum(map(bool, images)):
                images = narrowed
    return images
