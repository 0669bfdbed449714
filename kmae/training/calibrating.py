"""Calibrates a `Classifier` and sets its decisions."""

from typing import Any

import numpy as np

from kmae.heads.calibration import fit_calibration, threshold_for
from kmae.labels import checked_labels
from kmae.models import Classifier
from kmae.models.inference import outputs_and_labels
from tfrecords_builder import InputError


def calibrate(classifier: Classifier, validation: Any, prevalence: Any, unlabelled: Any = None) -> None:
    """Rescales the head to fit the validation split, then shifts it from equal classes to `prevalence`.

    `Classifier.decide` undoes that shift, so a rare class weighs as much as a common one. Grades get cut points, for
    which `unlabelled` may give batches of further images, with any labels.
    """
    space = classifier.label_space
    if space.multilabel or np.shape(prevalence) != (len(space.classes),):
        raise InputError(f"Calibration needs one class an image, and a count or share for each of {space.classes}.")
    further = outputs_and_labels(classifier, unlabelled)[0] if unlabelled is not None and space.ordered else None
    (scale, shift), rule = fit_calibration(space, *_scored(classifier, validation), np.asarray(prevalence), further)
    kernel, bias = classifier.head.get_weights()
    classifier.head.set_weights([kernel * scale, bias * scale + (np.diff(shift) if classifier.binary else shift)])
    classifier.prevalence, classifier.cut_points = rule.prevalence, rule.cut_points


def set_sensitivity(classifier: Classifier, validation: Any, sensitivity: float, positive: int = 1) -> None:
    """For two classes: moves the threshold to where that share of the validation split's positives is found."""
    if not classifier.binary or not 0 < sensitivity <= 1:
        raise InputError(f"A sensitivity needs two classes, and a value above 0 and at most 1, not {sensitivity}.")
    probabilities, labels = _scored(classifier, validation)
    threshold = threshold_for(sensitivity, probabilities[:, positive].astype(float), labels == positive)
    classifier.baseline = [threshold if index == positive else 1 - threshold for index in range(2)]


def _scored(classifier: Classifier, validation: Any) -> tuple[np.ndarray, np.ndarray]:
    probabilities, labels = outputs_and_labels(classifier, validation)
    return probabilities, checked_labels(labels, len(classifier.classes))
