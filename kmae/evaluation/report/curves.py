"""Losses and validation scores, epoch by epoch."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kmae.evaluation.formatting import format_fraction, in_sentence
from kmae.evaluation.metrics import headline_metric
from kmae.evaluation.report.page import Page
from kmae.evaluation.report.style import GUIDE, add_legend, label, panels, series
from kmae.evaluation.results import RunResults
from kmae.evaluation.study import arms_of, pretrainings

PRETRAINING_LOSSES = {
    "loss": "Pretraining loss",
    "reconstruction_loss": "Reconstruction loss",
    "contrastive_loss": "Contrastive loss",
}


def add_curves(page: Page, cells: Sequence[RunResults]) -> None:
    if any(not cell.history.empty for cell in cells):
        page.heading("Training")
        _add_pretraining(page, cells)
        _add_fine_tuning(page, [cell for cell in cells if not cell.stage("finetune").empty])


def _add_pretraining(page: Page, cells: Sequence[RunResults]) -> None:
    histories = defaultdict(list)
    for name, sharing in pretrainings(cells).items():
        for cell in sharing:
            history = cell.stage("pretrain")
            parts = [loss for loss in PRETRAINING_LOSSES if loss != "loss" and loss in history]
            for loss in parts or ["loss"]:
                histories[name, loss].append(history)
    if not histories:
        return
    figure, axes = panels(len(histories), width=4.5 if len(histories) == 1 else 3, height=2.4)
    for panel, ((name, loss), runs) in zip(axes, histories.items(), strict=True):
        _draw(panel, runs, loss, 0)
        _draw(panel, runs, f"val_{loss}", 1)
        panel.set(title=label(name if len(cells) > 1 else "", 36), ylabel=PRETRAINING_LOSSES[loss])
    validated = any(f"val_{loss}" in run for (_, loss), runs in histories.items() for run in runs)
    add_legend(figure, ["Training", "Validation"] if validated else ["Training"])
    page.figure("pretraining", figure, "Pretraining, which uses no labels.")


def _add_fine_tuning(page: Page, cells: Sequence[RunResults]) -> None:
    arms = arms_of(cells)
    if not arms:
        return
    titles = {"loss": "Training loss", "val_loss": "Validation loss"}
    titles |= {f"val_{m}": f"Validation {in_sentence(m)}" for m in ("accuracy", headline_metric(arms[0].first.space))}
    columns = [column for column in titles if any(column in cell.stage("finetune") for cell in cells)]
    experiments = list(dict.fromkeys(arm.experiment for arm in arms))
    fractions = sorted({arm.label_fraction for arm in arms})
    figure, axes = panels(len(fractions) * len(columns), len(columns), width=min(3, 9 / len(columns)), height=2.4)
    for arm in arms:
        row = axes[fractions.index(arm.label_fraction) * len(columns) :]
        for panel, column in zip(row, columns, strict=False):
            _draw(panel, [cell.stage("finetune") for cell in arm.cells], column, experiments.index(arm.experiment))
            panel.set_ylabel(titles[column])
            if len(fractions) > 1:
                panel.set_title(f"{format_fraction(arm.label_fraction)} of the labels")
    if len(cells) > 1:
        add_legend(figure, experiments)
        caption = (
            "Fine-tuning. Lines are means over seeds and folds, and bands their range. Losses of different kinds, such "
            "as triplet and cross-entropy, cannot be compared by height."
        )
    elif (best_epoch := cells[0].info.best_epoch) is None:
        caption = "Fine-tuning."
    else:
        for panel in axes:
            panel.axvline(best_epoch, **GUIDE)
        caption = f"Fine-tuning. The dotted line marks epoch {best_epoch}, whose model was kept."
    page.figure("fine_tuning", figure, caption)


def _draw(axes: Axes, histories: Sequence[pd.DataFrame], column: str, index: int) -> None:
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    joined = pd.concat(histories)
    if column in joined:
        values = joined.dropna(subset=column).groupby("epoch")[column].agg(["mean", "min", "max"]).astype(float)
        axes.plot(values.index, values["mean"], markevery=max(1, len(values) // 8), **series(index))
        axes.fill_between(values.index, values["min"], values["max"], color=series(index)["color"], alpha=0.15, lw=0)
