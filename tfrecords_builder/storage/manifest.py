"""manifest.csv: what became of each input file, for people to read."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrecords_builder.rows import Row
from tfrecords_builder.storage import layout
from tfrecords_builder.storage.contents import Contents

COLUMNS = ("path", "split", "label", "patient", "source", "left_out", "group", "copy_of")


def as_text(cell: str) -> str:
    """The cell in a form that a spreadsheet shows instead of running it as a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"[-+][\d.]*", cell)
    return f"'{cell}" if is_formula else cell


def write_manifest(folder: Path, rows: Sequence[Row], contents: Contents) -> None:
    scanned = contents.scan.rows
    positions = {row: position for position, row in enumerate(scanned)}
    stored = contents.stored
    groups = np.full(len(scanned), -1)
    groups[stored] = np.unique(contents.groups[stored], return_inverse=True)[1]
    extra_names = list(dict.fromkeys(name for row in rows for name in row.extras))
    first_of_copies: dict[int, Row] = {}
    with (folder / layout.MANIFEST).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, [*COLUMNS, *extra_names]))
        for row in sorted(rows, key=lambda row: row.path):
            label, group, copy_of = row.label, "", ""
            if (position := positions.get(row)) is not None:
                label = contents.task.describe(contents.labels[position])
                group = "" if row.left_out else str(groups[position])
                first = first_of_copies.setdefault(int(contents.copies[position]), row)
                copy_of = "" if first is row else first.path
            split = "" if row.left_out else row.split
            cells = [row.path, split, label, row.patient, row.source, row.left_out, group, copy_of]
            writer.writerow(map(as_text, [*cells, *(row.extras.get(name, "") for name in extra_names)]))
