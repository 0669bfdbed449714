"""The report of one run."""

from pathlib import Path

import numpy as np

from kmae.evaluation.formatting import cell_lines, format_fraction, format_number, in_sentence
from kmae.evaluation.intervals import Estimate, estimate
from kmae.evaluation.metrics import TITLES, headline_metric, leading_metrics
from kmae.evaluation.report.assembly import reading_of, report, size_of
from kmae.evaluation.report.page import Page
from kmae.evaluation.results import Predictions, RunResults


def write_run_report(folder: str | Path, results: RunResults) -> None:
    """Writes report.html and report/, which are safe to pass on, and private/, which is not."""
    info = results.info
    facts = [info.backbone, f"{info.recipe} recipe", f"seed {info.seed}"]
    if results.final is not None:
        facts.append(f"{format_fraction(info.label_fraction)} of the labels")
    if info.fold is not None:
        facts.append(f"fold {info.fold}")
    with report(Path(folder), [results], f"{info.experiment} on {info.dataset}", " · ".join(facts)) as page:
        if results.final is None:
            page.paragraph("This run only pretrained a backbone, so it has no scores.")
        else:
            _add_scores(page, results, results.final)


def _add_scores(page: Page, results: RunResults, final: Predictions) -> None:
    estimates = {name: estimate([split]) for name, split in results.splits.items()}
    page.highlights = {
        f"{results.final_name.capitalize()} {in_sentence(metric)}": cell_lines(estimates[results.final_name][metric])
        for metric in leading_metrics(final.space)
    }
    if len(estimates) == 2:
        page.cautions += _shift(estimates["validation"], estimates["test"], headline_metric(final.space))
    page.heading("Scores")
    rows = [
        {"Split": name} | {TITLES[metric]: score for metric, score in scores.items()}
        for name, scores in estimates.items()
    ]
    sizes = " ".join(f"{name.capitalize()}: {size_of(split)}." for name, split in results.splits.items())
    caption = f"{sizes} {reading_of(final.space)} The 95% intervals resample patients, not seeds."
    if not final.space.multilabel:
        guess = format_number(np.bincount(final.labels).max() / len(final))
        caption += f" Always answering the commonest class has a {results.final_name} accuracy of {guess}."
    page.table("scores", rows, caption)


def _shift(validation: dict[str, Estimate], test: dict[str, Estimate], metric: str) -> list[str]:
    if not test[metric].high < validation[metric].low:
        return []
    return [
        f"The {in_sentence(metric)} falls from {validation[metric].value:.3f} on validation to "
        f"{test[metric].value:.3f} on test, beyond both intervals. The splits may differ in kind, or the model may be "
        "overfitted to the validation split. Quote the test score."
    ]
