"""Turns the probabilities of a classifier that was trained on balanced classes into ones that hold in the data."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from kmae.models import Classifier
from kmae.training.inference import outputs_and_labels


def calibrate(classifier: Classifier, validation: Any, prevalence: Any) -> None:
    """Rescales the head to fit the validation split, then shifts it from equal classes to `prevalence`.

    `Classifier.decide` then gives unordered classes the same decisions as the likeliest class did before.
    """
    prevalence = np.asarray(prevalence, float).clip(1e-9)
    probabilities, labels = outputs_and_labels(classifier, validation)
    scale, shift = _best_scale(np.log(probabilities.astype(float).clip(1e-38)), labels), np.log(prevalence)
    kernel, bias = classifier.head.get_weights()
    classifier.head.set_weights([kernel * scale, bias * scale + (np.diff(shift) if classifier.binary else shift)])
    classifier.prevalence = (prevalence / prevalence.sum()).tolist()


def _best_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The inverse temperature with the least class-balanced log loss."""
    classes, counts = logits.shape[1], np.bincount(labels)[labels][:, None]
    # Platt's soft targets: a perfect score on a few images is no ground for certainty.
    targets = np.where(np.eye(classes, dtype=bool)[labels], counts + 1, 1 / (classes - 1)) / (counts + 2)

    def loss(log_scale: float) -> float:
        return -float((targets / counts * log_softmax(logits * np.exp(log_scale), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))
