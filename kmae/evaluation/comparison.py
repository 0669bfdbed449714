"""Whether one method beats another by more than the luck of the test patients and of the seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from kmae.evaluation.intervals import Estimate, bundle, imagined_patients
from kmae.evaluation.metrics import metrics_of, patient_tallies
from kmae.evaluation.results import Predictions

PERMUTATIONS = 9999


class Comparison(NamedTuple):
    difference: Estimate
    permutation_p: float
    t_test_p: float

    @property
    def p(self) -> float:
        """Both tests must agree: the first is blind to seeds, the second too bold where few patients differ."""
        return float(np.maximum(self.permutation_p, self.t_test_p))


def compare(first: Sequence[Predictions], second: Sequence[Predictions], metric: str) -> Comparison:
    """`first` less `second`, which hold a run for each seed, paired in order and scored on the same images."""
    space, seeds = first[0].space, len(first)

    def differences(totals: np.ndarray) -> np.ndarray:
        values = metrics_of(space, totals)[metric]
        return values[..., :seeds] - values[..., seeds:]

    tallies = patient_tallies([*first, *second])
    units, totals = bundle(tallies), tallies.sum(axis=0)
    by_seed = differences(totals)
    difference = float(by_seed.mean())
    if np.isnan(difference) or len(units) < 2:
        return Comparison(Estimate(difference, np.nan, np.nan), np.nan, np.nan)

    swapped = np.random.default_rng(0).integers(0, 2, (PERMUTATIONS, len(units)), dtype=bool)
    permuted = differences(totals + np.tensordot(swapped, np.roll(units, seeds, axis=1) - units, axes=1)).mean(axis=-1)
    permutation_p = (1 + np.sum(~(np.abs(permuted) < abs(difference) - 1e-12))) / (1 + PERMUTATIONS)

    patient_variance = (len(units) - 1) * np.nanvar(differences(totals - units).mean(axis=-1))  # the jackknife's
    seed_variance = by_seed.var(ddof=1) / seeds if seeds > 1 else 0.0
    variance = max(patient_variance + seed_variance, 1e-24)
    shares = np.array([patient_variance, seed_variance]) / variance
    freedom = 1 / max(np.sum(shares**2 / [len(units) - 1, max(seeds - 1, 1)]), 1 / (len(units) + seeds))  # Welch's
    t_test_p = 2 * stats.t.sf(abs(difference) / np.sqrt(variance), freedom)

    # Methods that agree on every image here may still differ on three patients in as many again (the rule of three).
    with_imagined = metrics_of(space, totals + imagined_patients(space, tallies))[metric].mean(axis=-1)
    margin = float(np.hypot(stats.t.ppf(0.975, freedom) * np.sqrt(variance), 3 * np.ptp(with_imagined)))
    interval = Estimate(difference, difference - margin, difference + margin)
    return Comparison(interval, float(permutation_p), float(t_test_p))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjusts p-values for how many there are. NaN stays NaN."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
