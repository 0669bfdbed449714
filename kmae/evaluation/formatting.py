"""Numbers as people read them."""

import pandas as pd

from kmae.evaluation.metrics import TITLES

UNDEFINED = "n/a"


def format_number(value: float) -> str:
    return UNDEFINED if pd.isna(value) else f"{value:z.3f}"


def format_estimate(value: float, low: float, high: float) -> str:
    return UNDEFINED if pd.isna(value) else f"{value:z.3f} [{low:z.3f}, {high:z.3f}]"


def format_table(metrics: dict) -> str:
    """The content of metrics.json as a short table for the screen."""
    columns = {
        split: {TITLES[name]: format_estimate(**estimate) for name, estimate in metrics[split].items()}
        for split in ("validation", "test")
        if split in metrics
    }
    if not columns:
        return "No scores: this run trained no classifier."
    legend = "In brackets: 95% intervals over patients."
    if metrics["positive_class"] is not None:
        legend += f" The positive class is {metrics['positive_class']}."
    return f"{pd.DataFrame(columns).to_string(col_space=23)}\n{legend}"
