"""Fits probabilities that were learnt on balanced classes, and the decisions made from them, to the data."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from kmae.labels import DecisionRule, LabelSpace, grade_score, kappa

_TRIED_CUTS = 2000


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
    """Where to cut the scores, of which the first have `labels`, into about the grades' expected `shares`.

    So every grade is reached, however unsure the model is. The labels may move a share towards better kappas, by up to
    three times if they are many. Scores that order all labels rightly are cut between them.
    """
    labelled = scores[: len(labels)]
    by_grade = [labelled[labels == grade] for grade in range(len(shares))]
    if all(map(len, by_grade)) and all(low.max() < high.min() for low, high in pairwise(by_grade)):
        return np.array([(low.max() + high.min()) / 2 for low, high in pairwise(by_grade)])
    freedom = 1 + 2 * len(labels) / (len(labels) + 150)
    tried = shares * freedom ** np.random.default_rng(0).uniform(-1, 1, (_TRIED_CUTS, len(shares)))
    levels = (tried.cumsum(axis=1) / tried.sum(axis=1, keepdims=True))[:, :-1].clip(0, 1)
    # The single best would follow the labels' noise, so all count, by how good they are.
    weights = softmax(_agreement(np.quantile(scores, levels), by_grade) * 5 * len(labels) ** 0.5)
    return np.quantile(scores, (weights @ levels).clip(0, 1))


def _agreement(cuts: np.ndarray, by_grade: list[np.ndarray]) -> np.ndarray:
    """Quadratic kappa plus half of plain kappa, for each row of cut points."""
    edges, grades = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)), np.arange(len(by_grade))
    confusion = np.stack([np.diff(np.searchsorted(np.sort(own), edges, "right")) for own in by_grade], axis=1)
    quadratic, plain = (
        kappa((confusion * costs).sum(axis=(1, 2)), confusion.sum(axis=2), confusion.sum(axis=1), costs)
        for costs in ((grades[:, None] - grades) ** 2, grades[:, None] != grades)
    )
    return np.nan_to_num(quadratic + plain / 2)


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
