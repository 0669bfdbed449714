"""The report of a study: methods side by side."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kmae.evaluation.comparison import holm
from kmae.evaluation.formatting import PValue, SeedEstimate, SeedMean, cell_lines, format_fraction, in_sentence
from kmae.evaluation.metrics import TITLES, headline_metric
from kmae.evaluation.report.assembly import reading_of, report, size_of
from kmae.evaluation.report.page import Page, Row
from kmae.evaluation.report.style import add_legend, error_bars, panels, series, spread_out
from kmae.evaluation.results import RunResults
from kmae.evaluation.spreadsheet import write_csv
from kmae.evaluation.study import Arm, arms_of, compare_arms, distinct_pretrainings, results_table

SIGNIFICANCE = 0.05
THESIS_METRICS = ("accuracy", "f1", "recall", "specificity", "precision")


def write_study_report(folder: str | Path, cells: Sequence[RunResults]) -> str:
    """Writes results.csv and a report laid out like a run's, and returns a short table for the screen."""
    arms, folder = arms_of(cells), Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(results_table(arms), folder / "results.csv")
    info = cells[0].info
    subtitle = f"{info.backbone} · {info.recipe} recipe · {len(cells)} runs"
    with report(folder, cells, f"Study on {info.dataset}", subtitle) as page:
        if not arms:
            page.paragraph(text := "No scores: this study trained no classifier.")
            return text
        metric = headline_metric(arms[0].first.space)
        page.cautions += _seed_cautions(arms)
        _add_scores(page, arms, metric)
        verdicts = _add_comparisons(page, arms, metric)
    rows = [_row(arm, dict.fromkeys([metric, "accuracy"])) for arm in arms]
    table = pd.DataFrame(rows).map(lambda cell: " ".join(cell_lines(cell))).to_string(index=False)
    legend = f"Mean {arms[0].cells[0].final_name} score ± deviation over seeds [95% interval over patients]."
    return "\n".join([table, legend, *verdicts])


def _seed_cautions(arms: Sequence[Arm]) -> list[str]:
    found = []
    if any(len(arm.by_seed) == 1 for arm in arms):
        found.append(
            "Some scores rest on one seed. They describe one trained model, and another seed may reorder them."
        )
    if any(0 < len(distinct_pretrainings(arm.cells)) < len(arm.by_seed) for arm in arms):
        found.append("Seeds share a pretraining, so their spread leaves out how much pretraining itself varies.")
    return found


def _row(arm: Arm, metrics: Iterable[str]) -> Row:
    row: Row = {"Method": arm.experiment, "Labels": format_fraction(arm.label_fraction), "Seeds": len(arm.by_seed)}
    for metric in metrics:
        row[TITLES[metric]] = SeedEstimate(*arm.estimates[metric], sd=SeedMean.of(arm.seed_values(metric)).sd)
    return row


def _add_scores(page: Page, arms: Sequence[Arm], metric: str) -> None:
    first = arms[0].first
    folded = any(cell.info.fold is not None for cell in arms[0].cells)
    page.heading("Scores")
    scored = "Out-of-fold scores" if folded else f"{arms[0].cells[0].final_name.capitalize()} scores"
    page.paragraph(f"{scored}, on {size_of(first)}. {reading_of(first.space)}")
    page.figure(
        "label_fraction",
        _fraction_figure(arms, [metric, "accuracy"]),
        "Score against the share of labels used: the mean over seeds with its 95% interval, and each seed as a dash.",
    )
    caption = "The mean ± the standard deviation over seeds, and below it the mean's 95% interval over patients."
    page.table("scores", [_row(arm, THESIS_METRICS) for arm in arms], caption)
    others = [name for name in arms[0].estimates if name not in THESIS_METRICS]
    page.table("more_scores", [_row(arm, others) for arm in arms], "Further scores, in the same form.")


def _fraction_figure(arms: Sequence[Arm], metrics: Sequence[str]) -> Figure:
    experiments = list(dict.fromkeys(arm.experiment for arm in arms))
    fractions = sorted({arm.label_fraction for arm in arms})
    figure, axes = panels(len(metrics), width=4, height=3)
    for panel, metric in zip(axes, metrics, strict=True):
        for index, experiment in enumerate(experiments):
            own = [arm for arm in arms if arm.experiment == experiment]
            places = np.log10([arm.label_fraction for arm in own]) + spread_out(index, len(experiments), 0.2)
            values, errors = error_bars([arm.estimates[metric] for arm in own])
            panel.errorbar(places, values, errors, elinewidth=0.9, **series(index))
            for place, arm in zip(places, own, strict=True):
                seeds = arm.seed_values(metric)
                panel.plot([place] * len(seeds), seeds, "_", color=series(index)["color"], markersize=8)
        panel.set_xticks(np.log10(fractions), map(format_fraction, fractions))
        panel.set(xlabel="Labels used", ylabel=TITLES[metric], xlim=np.log10(fractions)[[0, -1]] + [-0.3, 0.3])
    add_legend(figure, experiments)
    return figure


def _add_comparisons(page: Page, arms: Sequence[Arm], metric: str) -> list[str]:
    """Returns the verdicts."""
    compared = compare_arms(arms)
    if not compared:
        return []
    rows = [
        {
            "Labels": format_fraction(one.label_fraction),
            "Methods": f"{one.experiment} minus {other.experiment}",
            "Difference": comparison.difference,
            "p": PValue(comparison.p),
            "Adjusted p": PValue(adjusted),
            "Verdict": _verdict(one, other, comparison.difference.value, adjusted),
        }
        for (one, other, comparison), adjusted in zip(compared, holm([each.p for *_, each in compared]), strict=True)
    ]
    page.heading("Comparisons")
    page.table(
        "comparisons",
        rows,
        f"Paired differences in {in_sentence(metric)} on the same images, with 95% intervals and p-values that allow "
        f"for both patients and seeds. The verdict uses Holm's adjustment for all {len(rows)} rows, at {SIGNIFICANCE}. "
        "Within noise does not mean equal: the interval shows how large a difference may remain.",
    )
    return [f"With {row['Labels']} of the labels: {row['Verdict']}" for row in rows]


def _verdict(one: Arm, other: Arm, difference: float, p: float) -> str:
    if np.isnan(p):
        return f"These images cannot compare {one.experiment} and {other.experiment}."
    if p >= SIGNIFICANCE:
        return f"The difference between {one.experiment} and {other.experiment} is within noise."
    better, worse = (one, other) if difference > 0 else (other, one)
    one_seed = " for this seed; others may differ" if len(one.by_seed.keys() & other.by_seed.keys()) == 1 else ""
    return f"{better.experiment} scores higher than {worse.experiment}{one_seed}."
