"""Fits probabilities that were learnt on balanced classes, and the decisions made from them, to the data."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from kmae.labels import DecisionRule, LabelSpace, grade_score


class Calibrator(NamedTuple):
    """The logits are multiplied by `scale`, and then `shift` is added."""

    scale: float
    shift: np.ndarray

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        return softmax(_logits(probabilities) * self.scale + self.shift, axis=1)


def fit_calibration(
    space: LabelSpace,
    probabilities: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    unlabelled: np.ndarray | None = None,
) -> tuple[Calibrator, DecisionRule]:
    """From held-out images, and the `counts` or shares of the training labels.

    `unlabelled` has the probabilities of further images, which place the cut points of grades more exactly.
    """
    prevalence = np.asarray(counts / np.sum(counts), float).clip(1e-9)
    calibrator = Calibrator(_inverse_temperature(_logits(probabilities), labels), np.log(prevalence))
    if not space.ordered:
        return calibrator, DecisionRule(space, prevalence.tolist())
    held_out = calibrator(probabilities if unlabelled is None else np.concatenate([probabilities, unlabelled]))
    cuts = cut_points(grade_score(held_out, prevalence), labels, held_out.mean(axis=0))
    return calibrator, DecisionRule(space, prevalence.tolist(), cut_points=cuts.tolist())


def cut_points(scores: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Where to cut the scores, of which the first have `labels`, so that they fall into the grades' expected shares.

    So every grade is reached, however unsure the model is. One that orders all labels rightly is cut between them.
    """
    by_grade = [scores[: len(labels)][labels == grade] for grade in range(len(shares))]
    if all(map(len, by_grade)) and all(low.max() < high.min() for low, high in pairwise(by_grade)):
        return np.array([(low.max() + high.min()) / 2 for low, high in pairwise(by_grade)])
    return np.quantile(scores, np.cumsum(shares)[:-1].clip(0, 1))


def threshold_for(sensitivity: float, chances: np.ndarray, is_positive: np.ndarray) -> float:
    """The probability above which that share of the positives lies, half way to the next image."""
    positives = np.sort(chances[is_positive].astype(float))[::-1]
    last = positives[math.ceil(round(sensitivity * len(positives), 6)) - 1]
    return float(last + chances[chances < last].max(initial=0)) / 2


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(1e-38))


def _inverse_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least class-balanced log loss."""
    classes, counts = logits.shape[1], np.bincount(labels)[labels][:, None]
    # Platt's soft targets: a perfect score on a few images is no ground for certainty.
    targets = np.where(np.eye(classes, dtype=bool)[labels], counts + 1, 1 / (classes - 1)) / (counts + 2)

    def loss(log_scale: float) -> float:
        return -float((targets / counts * log_softmax(logits * np.exp(log_scale), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))
