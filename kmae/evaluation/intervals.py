"""95% intervals that resample patients, and stay honest where the sample holds few mistakes or none.

Each draw gives every patient a random weight (the Bayesian bootstrap), so no draw loses a class. It also adds one
imagined patient: in half of the draws the one who would lower the metric most, in the rest the one who would raise it
most. For a proportion of independent images this is the mid-p binomial interval.

Weights cannot vary the score of a class with one patient, and vary that of a small class too little. So with such
classes, an interval is at least as wide as the exact binomial one for the effective number of patients.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from kmae.evaluation.metrics import class_metrics, metrics_of, patient_tallies, sum_rows, tally
from kmae.evaluation.results import Predictions
from kmae.labels import MASKED, LabelSpace

DRAWS = 4000
MAX_UNITS = 2000
# Under so many patients in a class, simulations show these intervals too narrow without the binomial one.
_SMALL_CLASS = {"balanced_accuracy": 20, "recall": 20, "precision": 20, "f1": 20, "auc": 10, "kappa": 3}


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate(runs: Sequence[Predictions], names: Iterable[str] | None = None) -> dict[str, Estimate]:
    """Each metric's mean over `runs` (the seeds of one method), with its interval over patients."""
    space = runs[0].space
    tallies = patient_tallies(runs)
    totals = tallies.sum(axis=0)
    random = np.random.default_rng(0)
    units = bundle(tallies)
    draws = np.tensordot(random.standard_exponential((DRAWS, len(units))), units, axes=1)
    imagined_weights = random.standard_exponential((DRAWS, 1, 1, 1))
    imagined = imagined_patients(space, tallies)
    values, with_imagined = metrics_of(space, totals), metrics_of(space, totals + imagined)

    @cache  # Most metrics have the same worst and best patient.
    def resampled(worst: int, best: int) -> dict[str, np.ndarray]:
        return metrics_of(space, draws + imagined_weights * imagined[np.tile([worst, best], DRAWS // 2)])

    estimates, effective = {}, _effective_patients(space, tallies[:, 0])
    for name in names or values:
        value = float(values[name].mean())
        if np.isnan(value):
            estimates[name] = Estimate(value, value, value)
            continue
        effect = with_imagined[name].mean(axis=-1)
        drawn = resampled(np.nanargmin(effect), np.nanargmax(effect))[name].mean(axis=-1)
        low, high = np.nanquantile(drawn, [0.025, 0.975])
        ends = [value, low, high]
        if name in effective:
            ends += _exact_binomial(value, effective[name], lowest=-1 if "kappa" in name else 0)
        estimates[name] = Estimate(value, float(min(ends)), float(max(ends)))
    return estimates


def _effective_patients(space: LabelSpace, tallies: np.ndarray) -> dict[str, float]:
    """For the metrics that rest on a small class: how many patients would make a plain proportion as uncertain."""
    sides = [tallies[..., at : at + 2].any(axis=-1).sum(axis=0) for at in (0, 2)]  # with each class, and without
    sizes = np.minimum(*sides) if space.multilabel else sides[0]
    sizes, of_one_class = sizes[sizes > 0], () if space.positive_index is None else ("recall", "precision", "f1")
    return {
        name: sizes.sum() if name == "kappa" else len(sizes) * stats.hmean(sizes)
        for name, small in _SMALL_CLASS.items()
        if sizes.min(initial=small) < small and name not in of_one_class
    }


def _exact_binomial(value: float, count: float, lowest: float) -> list[float]:
    """Clopper and Pearson's interval, for a metric that runs from `lowest` to 1."""
    right = count * np.clip((value - lowest) / (1 - lowest), 0, 1)
    ends = stats.beta.ppf([0.025, 0.975], [right, right + 1], [count - right + 1, count - right])
    return list(lowest + (1 - lowest) * np.where(np.isnan(ends), [0, 1], ends))


def bundle(tallies: np.ndarray) -> np.ndarray:
    """Random bundles of patients are independent units too, and bound the cost of resampling a large split."""
    count = min(len(tallies), MAX_UNITS)
    return sum_rows(tallies, np.random.default_rng(0).permutation(len(tallies)) % count, count)


def imagined_patients(space: LabelSpace, tallies: np.ndarray) -> np.ndarray:
    """(candidates, runs, classes, 7): a patient of usual size for each label that occurs and each decision."""
    identity = np.eye(len(space.classes), dtype=int)
    tp, fn, fp, tn = np.moveaxis(tallies[:, 0, :, :4], -1, 0)
    if space.multilabel:
        labels = np.concatenate([np.where(identity, side, MASKED) for side in (1, 0)])
        images = np.concatenate([tp + fn, fp + tn], axis=1)
        decisions = np.stack([np.zeros_like(identity[0]), np.ones_like(identity[0])])
    else:
        labels, images, decisions = identity, tp + fn, identity
    occurs = images.any(axis=0)
    # The size of the patient that a random image belongs to: one unseen mistake may repeat on all of their images.
    sizes = (images[:, occurs] ** 2).sum(axis=0) / images[:, occurs].sum(axis=0)
    truth, decided = np.repeat(labels[occurs], len(decisions), axis=0), np.tile(decisions, (len(sizes), 1))
    # A patient who is decided wrongly passes for one of the other side, so is ranked correctly half as often.
    aucs = np.nan_to_num(class_metrics(tallies.sum(axis=0))["auc"])
    candidates = [tally(truth, decided, np.where(truth == decided, 1, auc / 2), auc) for auc in aucs]
    return np.stack(candidates, axis=1) * np.repeat(sizes, len(decisions))[:, None, None, None]
