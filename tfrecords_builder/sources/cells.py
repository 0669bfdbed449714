"""A label file as sheets of text cells."""

import csv
import dataclasses
import gzip
import io
import re
import sys
import unicodedata
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import charset_normalizer

from tfrecords_builder.errors import InputError
from tfrecords_builder.sources.json_cells import json_sheets

Cells = list[list[str]]

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
TABLE_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", *JSON, *SPREADSHEETS)
HEADER_ROWS = 50  # how far down a header is looked for
MAX_BYTES = 2**30
_SEPARATORS = ",;\t| "
_EXCEL_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]


@dataclasses.dataclass
class Sheet:
    name: str  # empty if the file is one table
    cells: Cells
    hidden: bool = False
    encoding: str = ""  # unless it is UTF-8
    separator: str = ""


def extension(name: str) -> str:
    """That of what a gzipped file holds."""
    return Path(name.lower().removesuffix(".gz")).suffix


def read_sheets(path: Path, score: Callable[[Cells], float]) -> list[Sheet]:
    """Every cell stays text, so ids keep their zeros. The separator is the one whose first rows `score` highest."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
        if max(len(content), path.stat().st_size) > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for a label file. Keep only the columns you need.")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the label file {path}: {reason}. Check --labels.") from None
    if extension(path.name) in SPREADSHEETS:
        return _workbook_sheets(content, path)
    readings = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=_EXCEL_ENCODINGS)
    decoded = min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=None)
    if decoded is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as 'CSV UTF-8' or as .xlsx.")
    text = unicodedata.normalize("NFC", re.sub("\r\n?", "\n", str(decoded)))
    if extension(path.name) in JSON:
        return [Sheet(name, cells) for name, cells in json_sheets(text, path).items()]
    try:
        head = "\n".join(text.split("\n", HEADER_ROWS)[:HEADER_ROWS])
        separator = max(_SEPARATORS, key=lambda separator: score(_parse(head, separator)))
        cells = _parse(text, separator, strict=True)
    except csv.Error as error:
        raise InputError(f"{path} is no valid table: {error}. Look for a stray quotation mark.") from None
    encoding = "" if "utf_8" in decoded.could_be_from_charset or content.isascii() else decoded.encoding
    return [Sheet("", cells, encoding=encoding, separator=separator)]


def _parse(text: str, separator: str, strict: bool = False) -> Cells:
    lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    cells = [[sys.intern(cell.strip("\0").strip()) for cell in line] for line in lines]
    # An unclosed quotation mark would swallow the rest of the file as one cell.
    if strict and cells and any("\n" in cell for cell in cells[-1]) and text.count('"') % 2:
        raise csv.Error(f"a quotation in row {len(cells)} is never closed")
    return cells


def _workbook_sheets(content: bytes, path: Path) -> list[Sheet]:
    import python_calamine

    merges = extension(path.name) not in (".ods", ".xlsb")  # calamine cannot tell them there
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        return [
            Sheet(sheet.name, _sheet_cells(book.get_sheet_by_name(sheet.name, load_merged_cells=merges), merges))
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
            else Sheet(sheet.name, [], hidden=True)
            for sheet in book.sheets_metadata
            if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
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
