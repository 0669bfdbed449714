"""Where a classifier is right and wrong: confusion matrix, ROC and calibration."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, confusion_matrix, roc_curve

from kmae.evaluation.intervals import estimate
from kmae.evaluation.metrics import TITLES, image_tallies
from kmae.evaluation.report.page import Page
from kmae.evaluation.report.style import GUIDE, add_legend, label, panels, series
from kmae.evaluation.results import Predictions
from kmae.labels import LabelSpace

CLASS_METRICS = ("recall", "specificity", "precision", "f1", "auc")
MAX_NUMBERED_CLASSES = 14
UNIT_RANGE = (-0.03, 1.03)


def add_decisions(page: Page, methods: Mapping[str, Predictions]) -> None:
    caption = (
        "Confusion matrix: counts of images, shaded by their share of the row. ROC: each class against the rest; the "
        "marker is where the decisions stand. Calibration: images in groups of equal size by predicted probability; "
        "on the diagonal, a probability means what it says."
    )
    space = next(iter(methods.values())).space
    size = 2.9 if len(space.classes) <= 6 else 4.2
    figure, axes = panels(3 * len(methods), width=size, height=size - 0.1)
    classes = list(dict.fromkeys(name for split in methods.values() for name in split.by_class()))
    counts, by_class = [], []
    for row, (method, split) in enumerate(methods.items()):
        confusion, roc, calibration = axes[3 * row : 3 * row + 3]
        matrix, columns = _confusion(split)
        _draw_confusion(confusion, matrix, space)
        counts += [
            {"method": method, "class": name, "outcome" if space.multilabel else "prediction": column, "images": count}
            for name, line in zip(space.classes, matrix, strict=True)
            for column, count in zip(columns, line, strict=True)
        ]
        for name, view in split.by_class().items():
            _draw_roc(roc, view, classes.index(name))
            _draw_calibration(calibration, view, classes.index(name))
            by_class.append({"Method": method, "Class": name} | _class_scores(view))
        for panel, title, x_label, y_label in [
            (roc, "ROC", "1 - specificity", "Recall"),
            (calibration, "Calibration", "Predicted probability", "Share that has the class"),
        ]:
            panel.plot([0, 1], [0, 1], **GUIDE)
            panel.set(title=f"{title}, {method}", xlabel=x_label, ylabel=y_label, xlim=UNIT_RANGE, ylim=UNIT_RANGE)
        confusion.set_title(f"Confusion, {method}")
    add_legend(figure, classes, "Class")
    page.figure("confusion_roc_calibration", figure, caption)
    page.csv("confusion", counts)
    page.table(
        "classes",
        by_class,
        "Each class against the rest. Where the mean probability is far from the class's share, probabilities are off "
        "on these images. The Brier score is their mean squared error: lower is better.",
    )


def _class_scores(view: Predictions) -> dict:
    return {
        "Images": int(view.labels.sum()),
        **{TITLES[metric]: score for metric, score in estimate([view], CLASS_METRICS).items()},
        "Share": view.labels.mean(),
        "Mean probability": view.probabilities[:, 1].mean(dtype=float),
        "Brier": brier_score_loss(view.labels, _score(view), pos_label=1),
    }


def _score(view: Predictions) -> np.ndarray:
    """Rounding can put a sum of probabilities just above 1, which scikit-learn refuses."""
    return view.probabilities[:, 1].clip(0, 1)


def _confusion(split: Predictions) -> tuple[np.ndarray, tuple[str, ...]]:
    if split.space.multilabel:
        totals = image_tallies(split.space, split.labels, split.probabilities, split.decisions).sum(axis=0)
        return totals[:, :4].astype(int), ("true positive", "false negative", "false positive", "true negative")
    return confusion_matrix(split.labels, split.decisions, labels=range(len(split.space.classes))), split.space.classes


def _draw_confusion(axes: Axes, matrix: np.ndarray, space: LabelSpace) -> None:
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    rows = [label(name, 24, lines=1) for name in space.classes]
    if space.multilabel:
        ticks = ["TP", "FN", "FP", "TN"]
    elif max(map(len, rows)) * len(rows) <= 24:
        ticks = rows
    else:  # The names do not fit side by side.
        ticks = [str(number + 1) for number in range(len(rows))]
        rows = [f"{name} ({number + 1})" for number, name in enumerate(rows)]
    axes.set_xticks(np.arange(len(ticks)) + 0.5, ticks)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlabel="Outcome" if space.multilabel else "Predicted", ylabel="Label")
    axes.spines[:].set_visible(False)
    if len(matrix) <= MAX_NUMBERED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", color=colour, in_layout=False)


def _draw_roc(axes: Axes, view: Predictions, index: int) -> None:
    positive = view.labels == 1
    if positive.any() and not positive.all():
        false_alarms, recall, _ = roc_curve(view.labels, view.probabilities[:, 1])
        axes.plot(false_alarms, recall, color=series(index)["color"])
        axes.plot(view.decisions[~positive].mean(), view.decisions[positive].mean(), markersize=6, **series(index))


def _draw_calibration(axes: Axes, view: Predictions, index: int) -> None:
    bins = int(np.clip(len(view) // 20, 2, 10))
    observed, predicted = calibration_curve(view.labels, _score(view), pos_label=1, n_bins=bins, strategy="quantile")
    axes.plot(predicted, observed, **series(index))
