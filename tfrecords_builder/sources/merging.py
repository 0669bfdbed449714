"""Merges the rows of label tables into one row for each image."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import SPLITS, TRAIN, Finding, Listing, Row
from tfrecords_builder.sources import folders
from tfrecords_builder.sources.matching import FileIndex
from tfrecords_builder.sources.tables import Table


def _same_label(first: Row, second: Row) -> bool:
    labels = {names.plain_number(row.label).casefold() for row in (first, second)}
    return len(labels) == 1 and first.marks == second.marks


def _has_label(row: Row) -> bool:
    return row.marks is not None or row.label == "-" or not names.is_missing(row.label)


class _Merger:
    def __init__(self) -> None:
        self.conflicting: dict[Row, None] = {}
        self.in_two_splits: dict[Row, None] = {}
        self._listed_splits: dict[Row, str] = {}

    def add(self, image: Row, listed: Row, split: str) -> None:
        if _has_label(image) and _has_label(listed) and not _same_label(image, listed):
            self.conflicting[image] = None
        elif _has_label(listed):
            image.label, image.marks = listed.label, listed.marks
        image.patient = image.patient or listed.patient
        image.source = image.source or listed.source
        image.extras = listed.extras | image.extras if image.extras else listed.extras
        if split:
            earlier = self._listed_splits.setdefault(image, split)
            if earlier != split:
                self.in_two_splits[image] = None
            image.split = self._listed_splits[image] = max(earlier, split, key=SPLITS.index)

    def findings(self) -> list[Finding]:
        found = []
        if self.conflicting:
            message = (
                f"{len(self.conflicting):,} images are listed more than once with different labels, and count as "
                "unlabelled. For several findings an image, join them in one cell with |."
            )
            found.append(Finding("conflicting_labels", message, [[row] for row in self.conflicting]))
        if self.in_two_splits:
            message = f"{len(self.in_two_splits):,} images are listed in two splits, and stay only in the held-out one."
            found.append(Finding("split_leak", message, [[row] for row in self.in_two_splits]))
        return found


def _folder_of(table: Table, options: BuildOptions) -> str:
    folder, root = table.path.parent.resolve(), Path(options.input).expanduser().resolve()
    return f"{folder.relative_to(root).as_posix()}/" if root in folder.parents else ""


def merge_tables(tables: Sequence[Table], files: list[Row], options: BuildOptions) -> Listing:
    """Labels the `files`; those in no table stay unlabelled. Without `files`, the tables' own names are the images."""
    labelled = [table for table in tables if table.has_labels]
    if len({bool(table.mark_names) for table in labelled}) > 1:
        files_named = ", ".join(table.path.name for table in labelled)
        raise InputError(f"Some of {files_named} are multi-label and some are not. Build them as separate datasets.")
    index, merger = FileIndex(files, tables), _Merger()
    listing = Listing(list(files), list(dict.fromkeys(name for table in tables for name in table.mark_names)))
    fileless: dict[tuple[str, str], Row] = {}
    matched: set[Row] = set()
    best_rank = min((table.format.label_rank for table in labelled), default=0)
    for table in tables:
        listing.notes += table.notes
        table_folder, found = _folder_of(table, options), 0
        # A sole train.csv is simply the label file, and does not overrule the folders.
        table_split = (
            "" if table.split == TRAIN and not any(t.split not in ("", TRAIN) for t in tables) else table.split
        )
        for listed in table.rows:
            image = index.find(listed, table, table_folder) if files else None
            if image is None and files and not (table.has_labels or options.labels):
                continue  # such as a competition's test.csv, whose images were not downloaded
            if image is None:
                key = (table.split if table.format.names_restart else "", listed.path)
                image = fileless.setdefault(key, Row(listed.path, split=folders.split_of(listed)))
            else:
                matched.add(image)
                found += 1
            if table.format.label_rank > best_rank:
                listed.extras[table.label_name], listed.label = listed.label, ""
            merger.add(image, listed, listed.split or table_split)
        if files and not found and table.has_labels:
            raise InputError(
                f"None of the images that {table.path} lists, such as {table.rows[0].path}, is in {options.input}, "
                f"which holds {files[0].path} and the like. Check --input, --labels and --file_column, or pass "
                "--format=folders to use no label file."
            )
    for row in merger.conflicting:
        row.label, row.marks = "", None
    unlisted = [row for row in listing.rows if row not in matched]
    listing.rows += fileless.values()
    listing.findings += merger.findings()
    _apply_format(listing, unlisted, tables, options)
    return listing


def _apply_format(listing: Listing, unlisted: Sequence[Row], tables: Sequence[Table], options: BuildOptions) -> None:
    """What a format knows from a file's name holds for the files that its table omits, too."""
    for form in {table.format.name: table.format for table in tables}.values():
        for row in unlisted:
            if patient := form.patient_of(row.path):
                row.patient, row.source = patient, form.origin
        for row in listing.rows if form.lateral_pattern and options.views == "frontal" else ():
            if re.search(form.lateral_pattern, row.path, re.IGNORECASE):
                row.left_out = "lateral view: pass --views=all to keep it"
    for row in unlisted:
        row.left_out = row.left_out or folders.mask_reason(row)
    if tables and (count := sum(not row.left_out for row in unlisted)):
        listing.notes.append(f"{count:,} images are in no label file.")
