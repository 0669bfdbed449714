"""Predictions image by image: the table that users get, and the mistakes worth a look."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmae.evaluation.results import Predictions
from kmae.labels import MASKED, LabelSpace

NO_FINDING = "(none)"


def label_names(space: LabelSpace, labels: np.ndarray) -> list[str]:
    """Each image's class, or for multi-label data its findings joined by `|`."""
    classes = np.array(space.classes, dtype=object)
    return ["|".join(classes[row == 1]) for row in space.one_versus_rest(labels)]


def predictions_table(
    space: LabelSpace, paths: Iterable[str], probabilities: np.ndarray, decisions: np.ndarray
) -> pd.DataFrame:
    columns = {f"probability_{name}": column for name, column in zip(space.classes, probabilities.T, strict=True)}
    return pd.DataFrame({"path": list(paths), "prediction": label_names(space, decisions), **columns})


def probability_of_truth(predictions: Predictions) -> np.ndarray:
    """For each image with a wrong decision, the probability that its label was given; infinity for the others."""
    labels, probabilities = predictions.labels, predictions.probabilities
    wrong = (labels != predictions.decisions) & (labels != MASKED)
    if predictions.space.multilabel:
        return np.where(wrong, np.where(labels == 1, probabilities, 1 - probabilities), np.inf).min(axis=1)
    return np.where(wrong, probabilities[np.arange(len(labels)), labels], np.inf)


def most_confident_mistakes(predictions: Predictions, count: int = 12) -> np.ndarray:
    """The rows of the wrong decisions that gave the truth the least probability, worst first."""
    of_truth = probability_of_truth(predictions)
    rows = np.argsort(of_truth, kind="stable")[:count]
    return rows[np.isfinite(of_truth[rows])]
