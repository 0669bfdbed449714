"""A label file's sheets as named columns. What the columns mean is settled later."""

import collections
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.images.signatures import has_image_extension
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources import covidx
from tfrecords_builder.sources.cells import HEADER_ROWS, JSON, Cells, Sheet, extension, read_sheets
from tfrecords_builder.sources.table_formats import FORMATS, GENERIC, TableFormat, column_key

_KNOWN = {key for form in (GENERIC, *FORMATS) for key in (*form.file, *form.label, *form.patient, *form.required)}
IsFile = Callable[[str], bool]


@dataclasses.dataclass(eq=False)
class Table:
    path: Path
    name: str  # as shown: the file, and the sheet if it has several
    title: str  # the sheet's name, or else the file's
    header: list[str]
    columns: list[list[str]]
    lines: list[int]  # each row's number in the file
    split: str  # that of the whole table
    format: TableFormat = GENERIC
    encoding: str = ""

    @property
    def keys(self) -> list[str]:
        return list(map(column_key, self.header))

    def first(self, *keys: str) -> int | None:
        own = self.keys
        return next((own.index(key) for key in keys if key in own), None)

    def named(self, column: str) -> int | None:
        """The column that a flag names."""
        if column and column in self.header:
            return self.header.index(column)
        return self.first(column_key(column)) if column_key(column) else None

    def list_columns(self) -> str:
        return f"Its columns are: {', '.join(filter(None, self.header))[:500]}."


def read_tables(path: Path, shown: str, options: BuildOptions, is_file: IsFile) -> tuple[list[Table], list[str]]:
    """The file's tables, and notes on the sheets that are passed over."""

    def names_image(cell: str) -> bool:
        return not re.search(r"[,;\t|]", cell) and (has_image_extension(cell) or is_file(cell))

    wanted = _KNOWN | {column_key(name) for name in options.named_columns()}
    sheets = read_sheets(path, lambda head: _plausibility(head, wanted, names_image))
    tables, notes = [], []
    for sheet in sheets:
        name = f"{shown}, sheet {sheet.name!r}" if sheet.name and len(sheets) > 1 else shown
        if sheet.hidden:
            notes.append(f"Not used: {name}, which is hidden. Unhide it to use it.")
        elif options.sheets and len(sheets) > 1 and sheet.name.casefold() not in map(str.casefold, options.sheets):
            notes.append(f"Not used: {name}, which --sheets does not name.")
        elif table := _table(_with_whole_names(sheet, is_file), path, name, options, wanted, names_image):
            tables.append(table)
    return tables, notes


def _with_whole_names(sheet: Sheet, is_file: IsFile) -> Sheet:
    """A list that is separated by spaces may have them in its file names, too."""
    for line in sheet.cells if sheet.separator == " " else ():
        end = next((at for at, cell in enumerate(line, 1) if has_image_extension(cell)), 0)
        if end > 1 and not is_file(line[end - 1]):
            start = next((at for at in range(end) if is_file(" ".join(line[at:end]))), end - 1)
            line[start:end] = [" ".join(line[start:end])]
    return sheet


def _known_header(cells: Cells, wanted: set[str]) -> tuple[int, int]:
    """The row with the most column names that are known or that the user gave, and how many it has."""
    best = (0, 0)
    for number, line in enumerate(cells[:HEADER_ROWS]):
        if any(map(has_image_extension, line)):
            break
        # A line that the separator does not divide is one cell, however many names it holds.
        count = len({column_key(cell) for cell in line if not re.search(r"[,;\t|]", cell)} & wanted)
        if count > best[1]:
            best = (number, count)
    return best


def _usual_width(head: Cells) -> tuple[int, int]:
    """The most frequent number of cells in a line, and how many lines have it."""
    return next(iter(collections.Counter(len(line) for line in head if any(line)).most_common(1)), (0, 0))


def _plausibility(head: Cells, wanted: set[str], names_image: IsFile) -> float:
    """Whether cells come out as known column names or as images, and in rows of one width."""
    start, known = _known_header(head, wanted)
    width, regular = _usual_width(head[start:])
    # The words of a title, or of a longer column name, may be known too.
    known *= bool(head) and (len(head[start]) >= width > 1 or len(head[start]) == width)
    named = sum(any(map(names_image, line)) for line in head)
    return known + (named + regular * (width > 1) / 10) / (2 * HEADER_ROWS)


def _header_row(cells: Cells, wanted: set[str], names_image: IsFile) -> int | None:
    """Where the column names are. A list without them starts with a row that looks like the rest."""
    start, known = _known_header(cells, wanted)
    head = cells[:HEADER_ROWS]
    filled = [sum(map(bool, line)) for line in head]
    if known > 1 or (known and filled[start] >= max(filled[start:]) - 1 and not _is_data(head, start, names_image)):
        return start
    usual = collections.Counter(filter(None, filled)).most_common(1)[0][0]
    start = next(at for at, count in enumerate(filled) if count >= usual - (count > 1 and not head[at][0]))
    return None if _is_data(head, start, names_image) else start


def _is_data(head: Cells, at: int, names_image: IsFile) -> bool:
    line, below = head[at], [other for other in head[at + 1 :] if any(other)]
    if any(has_image_extension(cell) or (not cell.isdigit() and names_image(cell)) for cell in line):
        return True
    shapes = {(place, names.shape(cell)) for other in below for place, cell in enumerate(other)}
    alike = [(place, names.shape(cell)) in shapes for place, cell in enumerate(line) if cell]
    return (
        bool(below) and (alike[0] or sum(alike) > len(alike) / 2) and any(re.search(r"\d", cell) for cell in line[:1])
    )


def _table(
    sheet: Sheet, path: Path, name: str, options: BuildOptions, wanted: set[str], names_image: IsFile
) -> Table | None:
    cells, form = sheet.cells, None
    if not any(map(any, cells[:HEADER_ROWS])):
        return None
    start = 0 if extension(path.name) in JSON else _header_row(cells, wanted, names_image)
    is_covidx = not _known_header(cells, wanted)[1] and covidx.looks_like_covidx(cells[:HEADER_ROWS])
    if options.format == "covidx" or is_covidx:
        (header, *cells), first_line = covidx.as_table(cells, str(path)), 1
        form = dataclasses.replace(GENERIC, name="covidx")
    elif start is None:
        width = max(len(line) - next((n for n, cell in enumerate(line[::-1]) if cell), len(line)) for line in cells)
        header, first_line = [f"column {number}" for number in range(1, width + 1)], 1
    else:
        header, cells, first_line = cells[start], cells[start + 1 :], start + 2

    body, lines = [], []
    for number, line in enumerate(cells, first_line):
        if not any(line) or line == header or line[0].startswith("```") or re.fullmatch(r"(?i)totals?:?", line[0]):
            continue
        if any(line[len(header) :]):
            raise InputError(f"{path}, row {number} has more cells than the header. Quote any value with a separator.")
        body.append(line + [""] * (len(header) - len(line)))
        lines.append(number)
    if not body:
        return None
    stem = Path(path.name.removesuffix(".gz")).stem
    split = names.split_named(sheet.name) or names.split_named(stem)
    columns = [[line[at] for line in body] for at in range(len(header))]
    table = Table(path, name, sheet.name or stem, list(header), columns, lines, split, encoding=sheet.encoding)
    table.format = form or _recognise(table, options)
    return table


def _fits(form: TableFormat, table: Table) -> bool:
    file, label = table.first(*form.file), table.first(*form.label)
    if file is None or not set(form.required) <= set(table.keys) or (form.label and label is None):
        return False
    files = list(filter(None, table.columns[file][:HEADER_ROWS]))
    if form.file_pattern and sum(bool(re.fullmatch(form.file_pattern, name)) for name in files) <= len(files) / 2:
        return False
    # A user's own table may borrow a known one's column names.
    labels = list(filter(None, table.columns[label or 0][:HEADER_ROWS])) if form.values else []
    return sum(names.plain_number(label) in form.values for label in labels) >= len(labels) / 2


def _recognise(table: Table, options: BuildOptions) -> TableFormat:
    if options.format == "table":
        return GENERIC
    if named := [form for form in FORMATS if form.name == options.format and table.first(*form.file) is not None]:
        return next((form for form in named if table.first(*form.label) is not None), named[0])
    return next((form for form in FORMATS if _fits(form, table)), GENERIC)
