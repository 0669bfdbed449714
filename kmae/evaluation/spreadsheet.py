"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path
from typing import TextIO

import pandas as pd

from tfrecords_builder import as_text


def write_csv(table: pd.DataFrame, path: str | Path | TextIO, header: bool = True) -> None:
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    safe.rename(columns=as_text).to_csv(path, index=False, header=header)
