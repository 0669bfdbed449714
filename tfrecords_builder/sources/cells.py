"""A label file as rows of text cells."""

import csv
import io
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrecords_builder.errors import InputError

Cells = list[list[str]]

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", *SPREADSHEETS)
HEADER_ROWS = 50  # how far down a header is looked for
_SEPARATORS = ",;\t| "


def read_cells(path: Path, score: Callable[[Cells], float]) -> Cells:
    """Every cell stays text, so ids keep their zeros. Of a workbook's sheets, or the possible separators, the one
    is taken whose first rows `score` highest."""
    try:
        if path.suffix.lower() in SPREADSHEETS:
            return max(_sheets(path), key=lambda cells: score(cells[:HEADER_ROWS]))
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        head = "\n".join(text.split("\n", HEADER_ROWS)[:HEADER_ROWS])
        return _parse(text, max(_SEPARATORS, key=lambda separator: score(_parse(head, separator))), strict=True)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except csv.Error as error:
        raise InputError(f"{path} is no valid table: {error}. Look for a stray quotation mark.") from None
    except OSError as error:
        raise InputError(f"Cannot read the label file {path}: {error.strerror}. Check --labels.") from None


def _parse(text: str, separator: str, strict: bool = False) -> Cells:
    lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    cells = [[cell.strip("\0").strip() for cell in line] for line in lines]
    # An unclosed quotation mark would swallow the rest of the file as one cell.
    if strict and cells and any("\n" in cell for cell in cells[-1]) and text.count('"') % 2:
        raise csv.Error(f"a quotation in row {len(cells)} is never closed")
    return cells


def _sheets(path: Path) -> list[Cells]:
    import python_calamine

    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        merges = path.suffix.lower() != ".ods"  # calamine cannot tell them there
        return [
            _sheet_cells(book.get_sheet_by_name(name, load_merged_cells=merges), merges) for name in book.sheet_names
        ]
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} is no readable workbook: {error}. Save it again as .xlsx or CSV.") from None


def _sheet_cells(sheet: Any, merges: bool) -> Cells:
    cells = [list(map(_text, line)) for line in sheet.to_python(skip_empty_area=False)]
    # A cell merged down several rows, such as a patient's id, holds for each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for line in cells[top + 1 : bottom + 1]:
            line[left : left + 1] = cells[top][left : left + 1]
    return cells


def _text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()
