"""Finds a table's header, its format, and the column for each role."""

import dataclasses
import re
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources.cells import HEADER_ROWS, Cells
from tfrecords_builder.sources.files import has_image_extension
from tfrecords_builder.sources.table_formats import FORMATS, GENERIC, TableFormat, column_key

_KNOWN = {key for form in (GENERIC, *FORMATS) for key in (*form.file, *form.label, *form.patient, *form.required)}


@dataclasses.dataclass
class Columns:
    """Positions in a row."""

    format: TableFormat
    file: int
    labels: list[int]
    marks: dict[str, int]
    patient: int | None
    source: int | None
    split: int | None
    extras: dict[str, int]


def find_header(cells: Cells, options: BuildOptions) -> tuple[int, int]:
    """The row with the most column names that are known or that the user gave, and how many it has."""
    given = (options.file_column, *options.label_column, options.patient_column, options.source_column)
    wanted = _KNOWN | {column_key(name) for name in given if name}
    best = (0, 0)
    for number, line in enumerate(cells[:HEADER_ROWS]):
        if any(map(has_image_extension, line)):
            break
        # A line that the separator does not divide is one cell, however many names it holds.
        count = len({column_key(cell) for cell in line if not re.search(r"[,;\t|]", cell)} & wanted)
        if count > best[1]:
            best = (number, count)
    return best


def _first(keys: Sequence[str], candidates: Sequence[str]) -> int | None:
    return next((keys.index(key) for key in candidates if key in keys), None)


def _values(body: Cells, column: int) -> list[str]:
    return [line[column] for line in body if column < len(line) and line[column]]


def _fits(form: TableFormat, keys: Sequence[str], body: Cells) -> bool:
    file = _first(keys, form.file)
    if file is None or not set(form.required) <= set(keys) or (form.label and _first(keys, form.label) is None):
        return False
    files = _values(body[:HEADER_ROWS], file)
    if form.file_pattern and sum(bool(re.fullmatch(form.file_pattern, name)) for name in files) <= len(files) / 2:
        return False
    # A user's own table may borrow a known one's column names.
    labels = _values(body[:HEADER_ROWS], _first(keys, form.label) or 0) if form.values else []
    return sum(names.plain_number(label) in form.values for label in labels) >= len(labels) / 2


def _recognise(keys: Sequence[str], body: Cells, options: BuildOptions) -> TableFormat:
    if options.format == "table":
        return GENERIC
    if named := [form for form in FORMATS if form.name == options.format]:
        return next((form for form in named if _first(keys, form.label) is not None), named[0])
    return next((form for form in FORMATS if _fits(form, keys, body)), GENERIC)


def _file_column(keys: Sequence[str], body: Cells, form: TableFormat) -> int | None:
    """A column of names with image extensions beats one that is merely called `id`."""
    named = [keys.index(key) for key in (*form.file, *GENERIC.file) if key in keys]
    if form is not GENERIC and named:
        return named[0]
    for column in (*named, *range(len(keys))):
        values = _values(body[:HEADER_ROWS], column)
        if sum(map(has_image_extension, values)) > len(values) / 2 and "mask" not in keys[column]:
            return column
    return named[0] if named else None


def find_columns(header: list[str], body: Cells, options: BuildOptions, name: str) -> Columns:
    keys = list(map(column_key, header))
    form = _recognise(keys, body, options)
    listed = f"Its columns are: {', '.join(filter(None, header))[:500]}."

    def given(column: str, flag: str) -> int:
        if column in header:
            return header.index(column)
        if not column_key(column) or column_key(column) not in keys:
            raise InputError(f"{name} has no column {column!r}. Correct --{flag}. {listed}")
        return keys.index(column_key(column))

    file = given(options.file_column, "file_column") if options.file_column else _file_column(keys, body, form)
    if file is None:
        raise InputError(f"{name} has no evident column of file names. Name it with --file_column. {listed}")
    roles = {}
    for role in ("patient", "source", "split"):
        column = getattr(options, f"{role}_column")
        roles[role] = given(column, f"{role}_column") if column else _first(keys, getattr(form, role))

    labels = [given(column, "label_column") for column in options.label_column]
    marks = {}
    if len(labels) > 1:
        labels, marks = [], {header[column]: column for column in labels}
    elif labels and keys[labels[0]] in map(column_key, form.marks):
        raise InputError(f"{name} is multi-label. Pick one finding with --finding={header[labels[0]]!r} instead.")
    elif labels:
        form = dataclasses.replace(
            form, values=(), several_labels=form.several_labels and keys[labels[0]] in form.label
        )
    elif form.marks:
        marks = {finding: keys.index(column_key(finding)) for finding in form.marks if column_key(finding) in keys}
    else:
        labels = [keys.index(key) for key in form.label if key in keys][: None if form.any_label else 1]
    for column in (file, *labels):
        if keys[column] and keys.count(keys[column]) > 1:
            raise InputError(f"{name} has two columns named {header[column]!r}. Rename or remove one.")

    used = {file, *labels, *marks.values(), *roles.values()}
    extras = {form.renamed.get(key, header[at]): at for at, key in enumerate(keys) if key and at not in used}
    extras.pop("", None)
    if not (labels or marks or options.format == "unlabelled") and (form is not GENERIC or _may_hide_label(extras)):
        raise InputError(
            f"{name} has no evident label column. Name it, or several of 0 and 1, with --label_column, or pass "
            f"--format=unlabelled. {listed}"
        )
    return Columns(form, file, labels, marks, extras=extras, **roles)


def _may_hide_label(extras: dict[str, int]) -> bool:
    """A table of only files, patients, sources, splits and demographics is plainly without labels."""
    return bool({column_key(name) for name in extras} - {"sex", "gender", "age", "view"})
