"""A page that sections add to. Each table and figure also goes to a file of its own as it is added."""

import base64
import io
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from kmae.evaluation.formatting import cell_lines
from kmae.evaluation.spreadsheet import write_csv

# It logs a hundred lines for each PDF at the INFO level, which absl shows.
logging.getLogger("fontTools").setLevel(logging.WARNING)

Row = dict[str, Any]
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass
class Page:
    path: Path
    files: Path
    title: str
    subtitle: str
    cautions: list[str] = field(default_factory=list)
    highlights: dict[str, list[str]] = field(default_factory=dict)
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def paragraph(self, text: str) -> None:
        self.blocks.append({"kind": "paragraph", "text": text})

    def link(self, text: str, target: str) -> None:
        self.blocks.append({"kind": "link", "text": text, "target": target})

    def csv(self, name: str, rows: Sequence[Row]) -> None:
        write_csv(pd.DataFrame(rows), self.file("tables", f"{name}.csv"))

    def table(self, name: str, rows: Sequence[Row], caption: str) -> None:
        if not rows:
            return
        self.csv(name, [_csv_row(row) for row in rows])
        columns = list(dict.fromkeys(column for row in rows for column in row))
        self.blocks.append(
            {
                "kind": "table",
                "file": f"{name}.csv",
                "caption": caption,
                "columns": columns,
                "is_text": [all(isinstance(row.get(column, ""), str) for row in rows) for column in columns],
                "rows": [[cell_lines(row.get(column, "")) for column in columns] for row in rows],
            }
        )

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        figure.savefig(self.file("figures", f"{name}.pdf"), dpi=300, metadata={"CreationDate": None})
        figure.set_layout_engine("none")  # Laying out takes longer than drawing, and is done.
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
        self.blocks.append(
            {
                "kind": "figure",
                "file": f"{name}.pdf",
                "caption": caption,
                "svg": base64.b64encode(svg.getvalue()).decode(),
            }
        )

    def file(self, kind: str, name: str) -> Path:
        (self.files / kind).mkdir(parents=True, exist_ok=True)
        return self.files / kind / name

    def write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(TEMPLATES.get_template("page.html").render(page=self), encoding="utf-8")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]


def _csv_row(row: Row) -> Row:
    """An estimate becomes one numeric column for each of its parts."""
    return {
        slug(column) + ("" if part == "value" else f"_{part}"): value
        for column, cell in row.items()
        for part, value in (cell._asdict() if hasattr(cell, "_asdict") else {"value": cell}).items()
    }
