"""What each row of a linked table says: its label, patient, source and split, and its further columns."""

import dataclasses
import re
from collections.abc import Iterator

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import PRESENT, Row
from tfrecords_builder.sources.columns import Roles, read_splits
from tfrecords_builder.sources.label_columns import LabelColumns, classes_in
from tfrecords_builder.sources.linking import Link
from tfrecords_builder.sources.marks import Marks, is_one_hot, joined_findings, read_marks
from tfrecords_builder.sources.table_formats import column_key
from tfrecords_builder.sources.tables import Table

_RESERVED = ("path", "split", "label", "patient", "source", "group", "left_out", "copy_of")


@dataclasses.dataclass(eq=False)
class Reading:
    """How a table is read."""

    link: Link
    roles: Roles
    labels: LabelColumns | None = None
    list_class: str = ""  # of a bare list of files that is named after their class

    @property
    def table(self) -> Table:
        return self.link.table

    @property
    def label_name(self) -> str:
        return ", ".join(self.table.header[at] for at in self.labels.columns)[:80] if self.labels else ""

    @property
    def extras(self) -> dict[str, int]:
        table = self.table
        used = {*self.roles.taken().values(), *(self.labels.columns if self.labels else ())}
        used |= set() if self.link.through else {self.link.column}
        renamed = {table.format.renamed.get(key, table.header[at]): at for at, key in enumerate(table.keys) if key}
        return {f"table_{n}" if n in _RESERVED else n: at for n, at in renamed.items() if n and at not in used}

    def findings(self) -> dict[str, int]:
        """The columns of marks, by their finding."""
        spelt = {column_key(name): name for name in self.table.format.marks}
        columns = self.labels.columns if self.labels and self.labels.are_marks else []
        return {spelt.get(self.table.keys[at], self.table.header[at]): at for at in columns}

    def is_one_hot(self, options: BuildOptions) -> bool:
        columns = [self.table.columns[at] for at in self.findings().values()]
        has_blank_rows = not all(map(any, zip(*columns, strict=True)))
        return not (self.table.format.marks or (options.blank == "negative" and has_blank_rows)) and is_one_hot(columns)


def read_entries(reading: Reading, options: BuildOptions, as_classes: bool) -> Iterator[tuple[Row, list[Row]]]:
    """What each row says, and its images. `as_classes` reads columns of marks as exclusive classes."""
    table, roles, form, extras = reading.table, reading.roles, reading.table.format, reading.extras
    nothing = [""] * len(table.lines)
    patients, sources = (nothing if at is None else table.columns[at] for at in (roles.patient, roles.source))
    splits = nothing if roles.split is None or options.resplit else read_splits(table, roles.split)
    labels = _label_cells(reading, options)
    marks: list[Marks | None] = [None] * len(labels)
    if findings := reading.findings():
        marks = read_marks(table, findings, options)
    if findings and as_classes:
        labels = [next((name for name, mark in (own or {}).items() if mark == PRESENT), "") for own in marks]
        marks = [None] * len(labels)
    for at, images in enumerate(reading.link.images):
        if not images:
            continue
        entry = Row(images[0].path, label=labels[at], marks=marks[at], split=splits[at])
        # pandas writes ids beside empty cells as 17.0.
        patient = "" if names.is_no_patient(patients[at]) else re.sub(r"^(\d+)\.0$", r"\1", patients[at])
        entry.patient = patient or form.patient_of(entry.path)
        entry.source = form.origin if names.is_missing(sources[at]) else sources[at]
        entry.extras = {name: table.columns[column][at] for name, column in extras.items()}
        entry.ties = (reading.link.row_ids[at],) if reading.link.row_ids else ()
        yield entry, images


def _label_cells(reading: Reading, options: BuildOptions) -> list[str]:
    table = reading.table
    if not reading.labels or reading.labels.are_marks:
        return [reading.list_class] * len(table.lines)
    columns = [table.columns[at] for at in reading.labels.columns]
    labels = [next(filter(None, cells), "") for cells in zip(*columns, strict=True)]
    joined = joined_findings(labels)
    labels = ["" if names.plain_number(label) in options.missing else joined[label] for label in labels]
    _check_cells(labels, table, options)
    if options.blank == "negative" and len(found := classes_in(labels)) == 1:
        (tick,) = found
        return [label or ("0" if names.plain_number(tick) == "1" else f"no {tick}") for label in labels]
    return labels


def _check_cells(labels: list[str], table: Table, options: BuildOptions) -> None:
    """A slip in one cell must not become a class of its own."""
    counts, form = classes_in(labels), table.format
    numbers = {text: names.plain_number(text) for text in counts}
    words = {text for text, number in numbers.items() if not names.is_number(number)}
    if options.classes or options.grades:
        return
    if form.values and not options.label_column:
        wrong = {text for text, number in numbers.items() if number not in (*form.values, "-1")}
        expected = f"one of {form.name}'s ({', '.join(form.values)}; --format=table allows any)"
    elif sum(counts[text] for text in words) <= 0.1 * counts.total():
        wrong, expected = {text for text in words if counts[text] <= 2 and "|" not in text}, "a number like the rest"
    else:
        wrong, expected = {text for text in words if re.fullmatch(r"#[A-Z/0]+[!?]", text)}, "a class"
    for line, label in zip(table.lines, labels, strict=True) if wrong else ():
        if label in wrong:
            raise InputError(f"{table.path}, row {line}: the label {label!r} is not {expected}. Mend it or empty it.")
