"""The metrics, as functions of tallies that add up over images.

Resampling patients is then one matrix product, where calling scikit-learn for each of thousands of draws takes minutes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from kmae.evaluation.results import Predictions
from kmae.labels import LabelSpace

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "recall": "Recall",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "auc": "AUC",
    "kappa": "Kappa",
    "quadratic_kappa": "Quadratic kappa",
}


def headline_metric(space: LabelSpace) -> str:
    """The one metric on which methods are compared, fixed beforehand so that nobody picks the best-looking one."""
    return {"classes": "balanced_accuracy", "grades": "quadratic_kappa", "multilabel": "auc"}[space.kind]


def leading_metrics(space: LabelSpace) -> list[str]:
    return list(dict.fromkeys([headline_metric(space), "accuracy", "recall", "specificity", "auc"]))


def scores(space: LabelSpace, labels: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
    """Each metric's value; NaN where these labels leave it undefined."""
    totals = image_tallies(space, labels, probabilities, decisions).sum(axis=0)
    return {name: float(value) for name, value in metrics_of(space, totals).items()}


def image_tallies(
    space: LabelSpace, labels: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray
) -> np.ndarray:
    truth = space.one_versus_rest(labels)
    placements = np.zeros(truth.shape)
    for column in range(truth.shape[1]):
        positive, negative = truth[:, column] == 1, truth[:, column] == 0
        if positive.any() and negative.any():
            score, known = probabilities[:, column], positive | negative
            rank = np.zeros(len(truth))
            rank[known] = rankdata(score[known])
            placements[positive, column] = (rank[positive] - rankdata(score[positive])) / negative.sum()
            placements[negative, column] = 1 - (rank[negative] - rankdata(score[negative])) / positive.sum()
    auc = ratio((placements * (truth == 1)).sum(axis=0), (truth == 1).sum(axis=0))
    return tally(truth, space.one_versus_rest(decisions), placements, auc)


def tally(truth: np.ndarray, decided: np.ndarray, placements: np.ndarray, auc: np.ndarray) -> np.ndarray:
    """(images, classes, 7): each image's share in the sums that `metrics_of` needs, one class against the rest.

    An image's placement is the share of the other side's images that it is ranked correctly against (DeLong). The
    positives' mean placement is the AUC. The negatives' placements, less the AUC, sum to zero until they are
    reweighted, and then give the change that is due to them.
    """
    positive, negative, called = truth == 1, truth == 0, decided == 1
    grade_error = (decided - truth) @ np.arange(truth.shape[1])
    parts = [
        positive & called,
        positive & ~called,
        negative & called,
        negative & ~called,
        positive * placements,
        negative * (placements - np.nan_to_num(auc)),
        positive * grade_error[:, None] ** 2,
    ]
    return np.stack(parts, axis=-1, dtype=float)


def patient_tallies(runs: Sequence[Predictions]) -> np.ndarray:
    """(patients, runs, classes, 7)."""
    patients = np.unique(np.concatenate([run.groups for run in runs]))
    per_run = [
        sum_rows(
            image_tallies(run.space, run.labels, run.probabilities, run.decisions),
            np.searchsorted(patients, run.groups),
            len(patients),
        )
        for run in runs
    ]
    return np.stack(per_run, axis=1)


def sum_rows(rows: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """Adds each row to its target, one of `count`."""
    membership = csr_array((np.ones(len(rows)), (targets, np.arange(len(rows)))), shape=(count, len(rows)))
    return (membership @ rows.reshape(len(rows), -1)).reshape(count, *rows.shape[1:])


def class_metrics(totals: np.ndarray) -> dict[str, np.ndarray]:
    """Summed tallies (..., classes, 7) to the metrics of each class against the rest, (..., classes)."""
    tp, fn, fp, tn, placements, excess, _ = np.moveaxis(totals, -1, 0)
    positives, negatives = tp + fn, fp + tn
    recall, specificity = ratio(tp, positives), ratio(tn, negatives)
    return {
        "accuracy": ratio(tp + tn, positives + negatives),
        "balanced_accuracy": (recall + specificity) / 2,
        "recall": recall,
        "specificity": specificity,
        "precision": ratio(tp, tp + fp),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "auc": np.clip(ratio(placements, positives) + ratio(excess, negatives), 0, 1),
        "kappa": ratio(2 * (tp * tn - fn * fp), (tp + fp) * negatives + positives * (fn + tn)),
    }


def metrics_of(space: LabelSpace, totals: np.ndarray) -> dict[str, np.ndarray]:
    """Summed tallies (..., classes, 7) to the metrics, (...)."""
    per_class = class_metrics(totals)
    tp, fn, fp, tn, _, _, squared_error = np.moveaxis(totals, -1, 0)
    true, called = tp + fn, tp + fp
    if space.positive_index is not None:
        metrics = {name: values[..., space.positive_index] for name, values in per_class.items()}
    else:
        # Leaving out a class that is never predicted would reward the model for ignoring it.
        per_class["precision"] = np.nan_to_num(per_class["precision"])
        metrics = {name: _mean_where(values, true > 0) for name, values in per_class.items()}
        if space.multilabel:
            metrics["accuracy"] = ratio((tp + tn).sum(axis=-1), (true + fp + tn).sum(axis=-1))
        else:
            metrics["accuracy"] = ratio(tp.sum(axis=-1), true.sum(axis=-1))
            metrics["balanced_accuracy"] = np.where((true > 0).sum(axis=-1) > 1, metrics["recall"], np.nan)
            metrics["kappa"] = _kappa(fn.sum(axis=-1), true, called, 1 - np.eye(len(space.classes)))
    if space.kind == "grades":
        grades = np.arange(len(space.classes))
        metrics["quadratic_kappa"] = _kappa(squared_error.sum(axis=-1), true, called, (grades[:, None] - grades) ** 2)
    return metrics


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN, and no warning, where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _mean_where(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    wanted = wanted & ~np.isnan(values)
    return ratio(np.where(wanted, values, 0).sum(axis=-1), wanted.sum(axis=-1))


def _kappa(observed_cost: np.ndarray, true: np.ndarray, called: np.ndarray, costs: np.ndarray) -> np.ndarray:
    cost_by_chance = ratio(((true @ costs) * called).sum(axis=-1), true.sum(axis=-1))
    return 1 - ratio(observed_cost, cost_by_chance)
