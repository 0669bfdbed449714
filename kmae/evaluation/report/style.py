"""The look that all figures share."""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kmae.evaluation.intervals import Estimate

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers say the same again.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
MARKERS = "os^DvPX*<>"
GUIDE: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "linestyle": ":"}
SETTINGS = {
    "text.parse_math": False,  # A class may be named "$5 or $6".
    "pdf.fonttype": 42,  # Journals refuse the default Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "kmae",
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Ignores a notebook's own style while figures are drawn, and gives it back afterwards."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # On the page, the browser's fonts have it.
        yield


def series(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def label(text: str, width: int = 26, lines: int = 3) -> str:
    if lines == 1:
        return text if len(text) <= width else f"{text[: width - 1]}…"
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")


def panels(count: int, columns: int = 3, width: float = 3.0, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def add_legend(
    figure: Figure, names: Iterable[str], title: str | None = None, linestyle: Literal["-", "none"] = "-"
) -> None:
    """Names `series(0)`, `series(1)`... in room of its own at the right."""
    labels = [label(name) for name in names]
    handles = [Line2D([], [], linestyle=linestyle, **series(index)) for index in range(len(labels))]
    legend = figure.legend(handles, labels, loc="outside right upper", title=title and label(title), alignment="left")
    size = np.array(legend.get_window_extent().size) / figure.dpi + 0.2
    figure.set_size_inches(figure.get_figwidth() + size[0], max(figure.get_figheight(), size[1]))


def error_bars(estimates: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray]:
    value, low, high = np.reshape(estimates, (-1, 3)).T
    return value, np.array([value - low, high - value])


def spread_out(index: int, count: int, width: float) -> float:
    """The offset that keeps one of `count` error bars clear of the others at the same place."""
    return width * ((index + 0.5) / count - 0.5)
