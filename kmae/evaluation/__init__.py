"""Metrics, intervals, stored results and reports. Needs no Keras."""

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
]


def write_run_report(folder: str | Path, results: RunResults) -> None:
    """Writes report.html."""
    import html

    from kmae.evaluation.intervals import estimate

    metrics = {name: {k: v._asdict() for k, v in estimate([split]).items()} for name, split in results.splits.items()}
    table = format_table({"positive_class": None, **metrics})
    (Path(folder) / "report.html").write_text(f"<pre>{html.escape(table)}</pre>", encoding="utf-8")
