"""Scores by source and by the user's other columns."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from kmae.evaluation.intervals import estimate
from kmae.evaluation.metrics import TITLES, leading_metrics
from kmae.evaluation.report.page import Page, Row
from kmae.evaluation.report.style import add_legend, error_bars, label, panels, series, spread_out
from kmae.evaluation.results import Predictions
from kmae.evaluation.subgroups import MIN_PATIENTS, subgroups, withheld_columns


def add_breakdown(page: Page, methods: Mapping[str, Predictions]) -> None:
    first = next(iter(methods.values()))
    metrics = leading_metrics(first.space)
    rows = [
        {"Column": column, "Value": value, "Method": method, "Images": len(part), "Patients": part.patients}
        | {TITLES[metric]: score for metric, score in estimate([part], metrics).items()}
        for method, split in methods.items()
        for column, values in subgroups(split).items()
        for value in values.categories
        if (part := split.take(np.flatnonzero(values == value))).patients >= MIN_PATIENTS
    ]
    withheld = withheld_columns(first)
    if rows or withheld:
        page.heading("Sources and subgroups")
    if rows:
        order = list(dict.fromkeys(_subgroup(row) for row in rows))
        rows.sort(key=lambda row: order.index(_subgroup(row)))
        titles = [TITLES["accuracy"]]
        if any(np.isfinite(row[TITLES[metrics[0]]].value) for row in rows):
            titles.append(TITLES[metrics[0]])
        page.figure("subgroups", _figure(rows, order, list(methods), titles), "Subgroups, with 95% intervals.")
        page.table(
            "subgroups",
            rows,
            f"Subgroups of at least {MIN_PATIENTS} patients. A score is n/a where the subgroup lacks the classes that "
            "it needs. Among many subgroups, one may stand out by chance.",
        )
    if withheld:
        page.paragraph(
            f"Columns left out, as they could point at a patient or have too many values: {len(withheld)}. To see a "
            "harmless one here, name it in --subgroups when the dataset is built."
        )


def _subgroup(row: Row) -> tuple[str, str]:
    return row["Column"], row["Value"]


def _figure(rows: list[Row], order: list[tuple[str, str]], methods: list[str], titles: list[str]) -> Figure:
    figure, axes = panels(
        len(titles), width=1.6 / len(titles) + 3, height=0.7 + len(order) * (0.2 + 0.08 * len(methods))
    )
    for panel, title in zip(axes, titles, strict=True):
        for index, method in enumerate(methods):
            own = [row for row in rows if row["Method"] == method]
            places = np.array([order.index(_subgroup(row)) for row in own]) + spread_out(index, len(methods), 0.7)
            value, errors = error_bars([row[title] for row in own])
            panel.errorbar(value, places, xerr=errors, linestyle="none", **series(index))
        names = [label(f"{column}: {value}", 40) for column, value in order] if panel is axes[0] else [""] * len(order)
        panel.set_yticks(range(len(order)), names)
        panel.set(xlabel=title, ylim=(len(order) - 0.5, -0.5))
        panel.locator_params(axis="x", nbins=5)
        panel.grid(axis="x", color="#e3e7ec")
    if len(methods) > 1:
        add_legend(figure, methods)
    return figure
