"""The one reader of label tables."""

import collections
import dataclasses
import re
import sys
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import ABSENT, BLANK, PRESENT, UNCERTAIN, Row
from tfrecords_builder.sources import covidx
from tfrecords_builder.sources.cells import HEADER_ROWS, Cells, read_cells
from tfrecords_builder.sources.columns import Columns, NoFileColumn, find_columns, find_header
from tfrecords_builder.sources.files import has_image_extension
from tfrecords_builder.sources.table_formats import GENERIC, TableFormat

_MARKS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x"], PRESENT),
    **dict.fromkeys(["0", "false", "no", "n"], ABSENT),
    "-1": UNCERTAIN,
}
_RESERVED = ("path", "split", "label", "patient", "source", "group", "left_out", "copy_of")


@dataclasses.dataclass
class Table:
    path: Path
    format: TableFormat
    rows: list[Row]
    label_name: str  # empty if it has no label column
    mark_names: list[str]
    split: str  # that of the whole file
    notes: list[str]

    @property
    def has_labels(self) -> bool:
        return bool(self.label_name or self.mark_names)


def read_table(path: Path, options: BuildOptions, need_labels: bool, split: str = "") -> Table:
    """Rows as they are listed: their files are not looked for, and an image may come more than once."""
    cells = read_cells(path, lambda head: _plausibility(head, options))
    start, known = find_header(cells, options)
    header, first_line, is_covidx = cells[start] if cells else [], start + 2, False
    if options.format == "covidx" or (not known and covidx.looks_like_covidx(cells[:HEADER_ROWS])):
        (header, *body), first_line, is_covidx = covidx.as_table(cells, str(path)), 1, True
    elif known or not any(map(has_image_extension, header)):
        body = cells[start + 1 :]
    else:
        header, body, first_line = _implied_header(header, path), cells, 1
    if not any(map(any, body)):
        raise NoFileColumn(f"{path} lists no images. Check that it is the label file, and that it was saved whole.")

    columns = find_columns(header, body, options, need_labels, str(path))
    form = dataclasses.replace(GENERIC, name="covidx") if is_covidx else columns.format
    extras = {f"table_{name}" if name in _RESERVED else name: at for name, at in columns.extras.items()}
    columns = dataclasses.replace(columns, format=form, extras=extras)
    rows, nameless = {}, 0
    for number, line in enumerate(body, first_line):
        if not any(line) or line == header or line[0].startswith("```") or re.fullmatch(r"(?i)totals?:?", line[0]):
            continue
        if any(line[len(header) :]):
            raise InputError(f"{path}, row {number} has more cells than the header. Quote any value with a separator.")
        line += [""] * (len(header) - len(line))
        if not line[columns.file]:
            nameless += 1
            continue
        try:
            rows[number] = _row(line, columns, options)
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
    if not rows:
        raise InputError(f"{path} lists no images in its column {header[columns.file]!r}. Check --file_column.")
    _check_labels(rows, form, path)

    label_name = " or ".join(header[at] for at in columns.labels)
    read = {"labels": label_name or ", ".join(columns.marks)[:80]}
    read |= {role: header[at] for role in ("patient", "source", "split") if (at := getattr(columns, role)) is not None}
    details = "; ".join(f"{role}: {name}" for role, name in read.items() if name) if form.name == GENERIC.name else ""
    notes = [f"Read {path.name} ({details or form.name})."]
    notes += [f"{nameless:,} rows of {path.name} name no file and were passed over."] if nameless else []
    split = split or names.split_named(path.stem)
    table = Table(path, form, list(rows.values()), label_name, list(columns.marks), split, notes)
    if form.several_labels or any("|" in row.label for row in table.rows):
        _split_joined_labels(table)
    return table


def _plausibility(head: Cells, options: BuildOptions) -> float:
    """Known column names count most; then whether cells come out as image names, beside other cells."""
    named = [
        line for line in head if any(has_image_extension(cell) and not re.search(r"[,;\t|]", cell) for cell in line)
    ]
    start, known = find_header(head, options)
    width = len(head[start]) if head else 0
    regular = sum(len(line) == width > 1 for line in head[start:])
    return known + (len(named) + regular / 10) / (2 * HEADER_ROWS)


def _implied_header(first_line: list[str], path: Path) -> list[str]:
    """A list of files, or of files and labels, needs no header."""
    header = ["file" if has_image_extension(cell) else "label" for cell in first_line if cell]
    if sorted(header) not in (["file"], ["file", "label"]):
        raise InputError(f"{path} has no header. Add a first row that names the columns, such as file,label,patient.")
    return header


def _row(line: list[str], columns: Columns, options: BuildOptions) -> Row:
    form = columns.format
    row = Row(re.sub(r"^(\.?/)+", "", line[columns.file].replace("\\", "/")))
    row.label = sys.intern(next(filter(None, (line[at] for at in columns.labels)), ""))
    row.extras = {name: sys.intern(line[at]) for name, at in columns.extras.items()}
    if columns.marks:
        row.marks = {name: mark for name, at in columns.marks.items() if (mark := _mark(name, line[at])) != ABSENT}
        if not form.marks and not any(line[at] for at in columns.marks.values()):
            row.marks = None
    if columns.patient is not None and not names.is_no_patient(patient := line[columns.patient]):
        row.patient = re.sub(r"^(\d+)\.0$", r"\1", patient)  # as pandas writes ids beside empty cells
    else:
        row.patient = form.patient_of(row.path)
    has_source = columns.source is not None and not names.is_missing(line[columns.source])
    row.source = sys.intern(line[columns.source or 0] if has_source else form.origin)
    if columns.split is not None and not options.resplit and not names.is_missing(split := line[columns.split]):
        row.split = names.split_named(split)
        if not row.split and not names.is_unlabelled(split):
            raise InputError(f"the split {split!r} is not train, validation or test. Mend it, or pass --resplit.")
    return row


def _mark(finding: str, cell: str) -> int:
    mark = _MARKS.get(names.plain_number(cell).lower())
    if mark is None and not names.is_missing(cell):
        raise InputError(f"{finding} is {cell!r}, but must be 1, 0, -1 (uncertain) or empty. Mend it.")
    return BLANK if mark is None else mark


def _check_labels(rows: dict[int, Row], form: TableFormat, path: Path) -> None:
    """A slip in one cell must not become a class of its own."""
    counts = collections.Counter(row.label for row in rows.values())
    labels = {text: names.plain_number(text) for text in counts if not names.is_missing(text)}
    labels = {text: label for text, label in labels.items() if not names.is_unlabelled(text)}
    words = {text for text, label in labels.items() if not re.fullmatch(r"-?\d+(\.\d+)?", label)}
    if form.values:
        wrong = {text for text, label in labels.items() if label not in (*form.values, "-1")}
        expected = f"one of {form.name}'s ({', '.join(form.values)}; --format=table allows any)"
    elif sum(counts[text] for text in words) <= 0.1 * sum(counts[text] for text in labels):
        wrong, expected = {text for text in words if counts[text] <= 2 and "|" not in text}, "a number like the rest"
    else:
        wrong, expected = {text for text in words if re.fullmatch(r"#[A-Z/0]+[!?]", text)}, "a class"
    for number, row in rows.items() if wrong else ():
        if row.label in wrong:
            raise InputError(f"{path}, row {number}: the label {row.label!r} is not {expected}. Mend it or empty it.")


def _split_joined_labels(table: Table) -> None:
    spellings: dict[str, str] = {}
    marks: dict[str, dict[str, int] | None] = {}  # shared by the rows with the same text
    for text, _ in collections.Counter(row.label for row in table.rows).most_common():
        parts = [part.strip() for part in text.split("|") if not (names.is_missing(part) or names.is_unlabelled(part))]
        marks[text] = {spellings.setdefault(names.simplified(part), part): PRESENT for part in parts} or None
    for row in table.rows:
        row.label, row.marks = "", marks[row.label]
    table.mark_names = sorted(spellings.values())
