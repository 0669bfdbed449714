"""Which images go into a label subset, a fold or a batch. Everything here is positions and seeds, never pixels."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

MIN_PER_CLASS = 2


def strata(labels: np.ndarray) -> np.ndarray:
    """The class, or for multi-label data the image's rarest finding, with one more stratum for none."""
    if labels.ndim == 1:
        return labels
    present = labels == 1
    rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
    return np.where(present.any(axis=1), rarest, labels.shape[1])


def label_subset(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Sorted positions of a stratified sample. With one seed, a smaller sample lies inside each larger one."""
    order = np.random.default_rng(seed).permutation(len(labels))
    shuffled = strata(labels)[order]
    members = [order[shuffled == stratum] for stratum in np.unique(shuffled)]
    return np.sort(np.concatenate([rows[: max(MIN_PER_CLASS, round(len(rows) * fraction))] for rows in members]))


def fold_numbers(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int = 0) -> np.ndarray:
    """Each image's fold: stratified, with every group in one fold."""
    numbers = np.empty(len(labels), int)
    # Renumbering shuffles the groups; before 1.8, scikit-learn's own shuffle loses the stratification.
    renumbered = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class rarer than the folds
        for fold, (_, held_out) in enumerate(StratifiedGroupKFold(folds).split(groups, strata(labels), renumbered)):
            numbers[held_out] = fold
    return numbers


def in_batches(items: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """The last may be short."""
    return np.split(items, range(batch_size, len(items), batch_size))


def evened(batches: Sequence[np.ndarray] | np.ndarray, size: int) -> np.ndarray:
    """(steps, size): the positions in their order, shared out evenly. Repeats fill up, marked as `~position`."""
    parts = np.array_split(np.concatenate(batches), len(batches))
    return np.stack([part if len(part) == size else np.r_[part, ~np.resize(part, size - len(part))] for part in parts])


def unmarked(positions: np.ndarray) -> np.ndarray:
    return np.where(positions < 0, ~positions, positions)


def shuffled_batches(labels: np.ndarray, batch_size: int, min_steps: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, batch) positions that hold every image. The last batch is filled up, as another shape compiles anew."""
    count, batch_size = len(labels), min(batch_size, len(labels))
    steps = max(math.ceil(count / batch_size), min_steps)
    return _cycle(np.arange(count), steps * batch_size, rng, reshuffle=min_steps > 1).reshape(steps, batch_size)


def balanced_batches(labels: np.ndarray, batch_size: int, min_steps: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, batch) positions. In every batch, the counts of any two classes differ by at most one.

    Where the classes are too many for that to leave a pair of each, a batch holds pairs of some of them.
    """
    steps = max(math.ceil(len(labels) / batch_size), min_steps)
    classes = rng.permutation(np.unique(labels))
    if 2 * len(classes) <= batch_size:
        wanted = np.resize(classes, steps * batch_size)
    else:
        wanted = _cycle(classes, math.ceil(steps * batch_size / 2), rng).repeat(2)[: steps * batch_size]
    positions = np.empty(len(wanted), int)
    for label in classes:
        places = np.flatnonzero(wanted == label)
        positions[places] = _cycle(np.flatnonzero(labels == label), len(places), rng)
    return positions.reshape(steps, batch_size)


def _cycle(items: np.ndarray, length: int, rng: np.random.Generator, reshuffle: bool = True) -> np.ndarray:
    """Shuffled passes over the items, so that none comes again before all have come."""
    passes = math.ceil(length / len(items)) if reshuffle else 1
    return np.resize(rng.permuted(np.tile(items, (passes, 1)), axis=1), length)
