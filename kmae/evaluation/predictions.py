"""Predictions image by image: the table that users get, and the mistakes worth a look."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmae.evaluation.results import MASKED, LabelSpace, Predictions


def label_names(space: LabelSpace, labels: np.ndarray) -> list[str]:
    """Each image's class, or for multi-label data its findings joined by `|`."""
    classes = np.array(space.classes, dtype=object)
    return ["|".join(classes[row == 1]) for row in space.one_versus_rest(labels)]


def predictions_table(
    space: LabelSpace, paths: Iterable[str], probabilities: np.ndarray, decisions: np.ndarray
) -> pd.DataFrame:
    columns = {f"probability_{name}": column for name, column in zip(space.classes, probabilities.T, strict=True)}
    return pd.DataFrame({"path": list(paths), "prediction": label_names(space, decisions), **columns})


def most_confident_mistakes(predictions: Predictions, count: int = 12) -> np.ndarray:
    """The rows of the wrong decisions that gave the truth the least probability, worst first."""
    labels, probabilities = predictions.labels, predictions.probabilities
    wrong = (labels != predictions.decisions) & (labels != MASKED)
    if predictions.space.multilabel:
        of_truth = np.where(labels == 1, probabilities, 1 - probabilities)
        of_truth, wrong = np.where(wrong, of_truth, np.inf).min(axis=1), wrong.any(axis=1)
    else:
        of_truth = probabilities[np.arange(len(labels)), labels]
    rows = np.flatnonzero(wrong)
    return rows[np.argsort(of_truth[rows], kind="stable")][:count]
