"""Numbers as people read them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd

from kmae.evaluation.intervals import Estimate
from kmae.evaluation.metrics import TITLES

UNDEFINED = "n/a"


class SeedMean(NamedTuple):
    value: float
    sd: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "SeedMean":
        return cls(pd.Series(values).mean(), pd.Series(values).std())


class SeedEstimate(NamedTuple):
    value: float
    low: float
    high: float
    sd: float


class PValue(float):
    """Shown as a bound where three decimals would make it zero."""


def cell_lines(cell: Any) -> list[str]:
    """A table's cell as text: the value, and below it any interval."""
    match cell:
        case str():
            return [cell]
        case Integral():
            return [f"{cell:,}"]
        case PValue() if cell < 0.001:
            return ["< 0.001"]
        case SeedMean(value, sd):
            return [format_number(value) + ("" if pd.isna(sd) else f" ± {sd:.3f}")]
        case Estimate(value, low, high):
            return [format_number(value), *([] if pd.isna(low) else [f"[{low:z.3f}, {high:z.3f}]"])]
        case SeedEstimate(value, low, high, sd):
            return cell_lines(SeedMean(value, sd)) + cell_lines(Estimate(value, low, high))[1:]
    return [format_number(cell)]


def in_sentence(metric: str) -> str:
    title = TITLES[metric]
    return title if title.isupper() else title.lower()


def format_fraction(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def format_number(value: float) -> str:
    return UNDEFINED if pd.isna(value) else f"{value:z.3f}"


def format_table(metrics: dict) -> str:
    """The content of metrics.json as a short table for the screen."""
    columns = {
        split: {TITLES[name]: " ".join(cell_lines(Estimate(**score))) for name, score in metrics[split].items()}
        for split in ("validation", "test")
        if split in metrics
    }
    if not columns:
        return "No scores: this run trained no classifier."
    legend = "In brackets: 95% intervals over patients."
    if metrics["positive_class"] is not None:
        legend += f" The positive class is {metrics['positive_class']}."
    return f"{pd.DataFrame(columns).to_string(col_space=23)}\n{legend}"
