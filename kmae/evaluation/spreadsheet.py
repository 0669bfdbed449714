"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    table.map(_as_text).rename(columns=_as_text).to_csv(path, index=False)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
