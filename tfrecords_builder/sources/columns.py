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

_DEMOGRAPHICS = ("sex", "gender", "age", "view")
_MAX_CLASSES = 20
_ROLES = ("file", "split", "patient", "source")
_KNOWN = {key for form in (GENERIC, *FORMATS) for key in (*form.file, *form.label, *form.patient, *form.required)}


class NoFileColumn(InputError):
    """The file may be no table of images at all."""


class NoLabelColumn(InputError):
    def __init__(self, message: str, has_patients: bool) -> None:
        super().__init__(message)
        self.has_patients = has_patients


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


def _split_column(keys: Sequence[str], body: Cells, form: TableFormat) -> int | None:
    """Names such as `set` or `dataset` mean the split only if the values say so."""
    for column in (keys.index(key) for key in form.split if key in keys):
        if keys[column] == "split" or any(map(names.split_named, set(_values(body, column)))):
            return column
    return None


def _guess_labels(columns: Columns, header: Sequence[str], body: Cells) -> bool:
    """Takes the only further column as the label, or further columns that are all 0 and 1 as findings."""
    further = {name: at for name, at in columns.extras.items() if column_key(name) not in _DEMOGRAPHICS}
    values = [set(_values(body, at)) for at in further.values()]
    if len(further) == 1 and 1 < len(values[0]) <= min(_MAX_CLASSES, len(body) / 2):
        columns.labels = list(further.values())
    elif len(further) > 1 and {names.plain_number(value) for value in set().union(*values)} <= {"0", "1", "-1"}:
        columns.marks = {header[at]: at for at in further.values()}
    else:
        return not further
    columns.extras = {name: at for name, at in columns.extras.items() if name not in further}
    return True


def find_columns(header: list[str], body: Cells, options: BuildOptions, need_labels: bool, name: str) -> Columns:
    """Without `need_labels`, the labels may come from elsewhere, and only a column named like one is taken."""
    keys = list(map(column_key, header))
    form = _recognise(keys, body, options)
    listed = f"Its columns are: {', '.join(filter(None, header))[:500]}."

    def given(column: str | None, flag: str) -> int | None:
        if column and column not in header and (not column_key(column) or column_key(column) not in keys):
            raise NoFileColumn(f"{name} has no column {column!r}. Correct --{flag}. {listed}")
        return None if not column else header.index(column) if column in header else keys.index(column_key(column))

    labels = [at for column in options.label_column if (at := given(column, "label_column")) is not None]
    roles = {role: given(getattr(options, f"{role}_column"), f"{role}_column") for role in _ROLES}
    for role in _ROLES:
        if roles[role] is None:
            free = ["" if at in (*labels, *roles.values()) else key for at, key in enumerate(keys)]
            finder = {"file": _file_column, "split": _split_column}.get(role)
            roles[role] = finder(free, body, form) if finder else _first(free, getattr(form, role))
    if (file := roles.pop("file")) is None:
        raise NoFileColumn(f"{name} has no evident column of file names. Name it with --file_column. {listed}")

    marks = {}
    if len(labels) > 1:
        labels, marks = [], {header[column]: column for column in labels}
    elif labels and keys[labels[0]] in map(column_key, form.marks):
        raise InputError(f"{name} is multi-label. Pick one finding with --finding={header[labels[0]]!r} instead.")
    elif labels:
        is_own = keys[labels[0]] in form.label
        form = dataclasses.replace(form, values=(), several_labels=form.several_labels and is_own)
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
    columns = Columns(form, file, labels, marks, extras=extras, **roles)
    if need_labels and not (labels or marks or (form is GENERIC and _guess_labels(columns, header, body))):
        remedy = "Name it, or several of 0 and 1, with --label_column, or pass --format=unlabelled."
        raise NoLabelColumn(f"{name} has no evident label column. {remedy} {listed}", columns.patient is not None)
    return columns
