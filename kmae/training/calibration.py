"""Turns the probabilities of a classifier that was trained on balanced classes into ones that hold in the data."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from kmae.models import Classifier
from kmae.training.inference import outputs_and_labels
from tfrecords_builder import InputError


def calibrate(classifier: Classifier, validation: Any, prevalence: Any) -> None:
    """Rescales the head to fit the validation split, then shifts it from equal classes to `prevalence`.

    `Classifier.decide` undoes that shift, so a rare class or grade weighs as much as a common one.
    """
    prevalence = np.asarray(prevalence, float).clip(1e-9)
    probabilities, labels = outputs_and_labels(classifier, validation)
    scale, shift = _best_scale(_logits(probabilities), labels), np.log(prevalence)
    kernel, bias = classifier.head.get_weights()
    classifier.head.set_weights([kernel * scale, bias * scale + (np.diff(shift) if classifier.binary else shift)])
    classifier.prevalence = (prevalence / prevalence.sum()).tolist()


def tempered(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The probabilities at the temperature that `calibrate` would choose."""
    logits = _logits(probabilities)
    return softmax(logits * _best_scale(logits, labels), axis=1)


def set_sensitivity(classifier: Classifier, validation: Any, sensitivity: float, positive: int = 1) -> None:
    """For two classes: moves the threshold to where that share of the validation split's positives is found."""
    if not classifier.binary or not 0 < sensitivity <= 1:
        raise InputError(f"A sensitivity needs two classes, and a value above 0 and at most 1, not {sensitivity}.")
    probabilities, labels = outputs_and_labels(classifier, validation)
    chances = probabilities[:, positive].astype(float)
    positives = np.sort(chances[labels == positive])[::-1]
    last = positives[math.ceil(round(sensitivity * len(positives), 6)) - 1]
    threshold = float(last + chances[chances < last].max(initial=0)) / 2  # half way to the next image
    classifier.baseline = [threshold if index == positive else 1 - threshold for index in range(2)]


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(1e-38))


def _best_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The inverse temperature with the least class-balanced log loss."""
    classes, counts = logits.shape[1], np.bincount(labels)[labels][:, None]
    # Platt's soft targets: a perfect score on a few images is no ground for certainty.
    targets = np.where(np.eye(classes, dtype=bool)[labels], counts + 1, 1 / (classes - 1)) / (counts + 2)

    def loss(log_scale: float) -> float:
        return -float((targets / counts * log_softmax(logits * np.exp(log_scale), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))
