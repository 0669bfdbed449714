"""Metrics, intervals, stored results and reports. Needs no Keras."""

from collections.abc import Sequence
from pathlib import Path

from kmae.evaluation.formatting import format_table
from kmae.evaluation.metrics import headline_metric, scores
from kmae.evaluation.predictions import most_confident_mistakes, predictions_table
from kmae.evaluation.results import Embeddings, LabelSpace, Predictions, Reconstructions, RunInfo, RunResults
from kmae.evaluation.spreadsheet import write_csv
from kmae.evaluation.storage import read_results, write_results

__all__ = [
    "Embeddings",
    "LabelSpace",
    "Predictions",
    "Reconstructions",
    "RunInfo",
    "RunResults",
    "format_table",
    "headline_metric",
    "most_confident_mistakes",
    "predictions_table",
    "read_results",
    "scores",
    "write_csv",
    "write_results",
    "write_run_report",
    "write_study_report",
]


def write_run_report(folder: str | Path, results: RunResults) -> None:
    """Writes report.html and report/, which are safe to pass on, and private/, which is not."""
    from kmae.evaluation.report import run  # Late, as matplotlib is slow to import.

    run.write(Path(folder), results)


def write_study_report(folder: str | Path, cells: Sequence[RunResults]) -> str:
    """Writes results.csv and a report laid out like a run's, and returns a short table for the screen."""
    from kmae.evaluation.report import study

    return study.write(Path(folder), cells)
