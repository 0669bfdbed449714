"""Keeps the given splits, and makes the missing ones: stratified, seeded, and of whole groups."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import SPLITS

_TRAIN, _VALIDATION, _TEST = range(3)
_ENOUGH_TO_VALIDATE = 100
_MISJUDGED = "If different patients were taken for one, see --patient_pattern, --nogroup_by_name and --nonear_copies."


@dataclasses.dataclass
class Splitting:
    splits: np.ndarray  # each row's index in SPLITS
    leaks: np.ndarray  # whether a row's group also lies in a later split of the user's
    notes: list[str]


def _share(fraction: float | None, count: int) -> float:
    """A tenth, and up to a fifth where a tenth would be under 200 images."""
    return float(np.clip(200 / max(count, 1), 0.1, 0.2)) if fraction is None else fraction


def _draw(counts: np.ndarray, free: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Picks among the `free` groups about `wanted` images of each stratum, given (groups, strata) counts.

    The rarest stratum goes first. Each gets at least one group, but never the last one that training has of it.
    """
    order = rng.permutation(np.flatnonzero(free & counts.any(axis=1)))
    left = np.count_nonzero(counts[order], axis=0)
    taken, have = np.zeros(len(counts), bool), np.zeros(counts.shape[1])

    def take(group: int) -> bool:
        strata = counts[group] > 0
        if (left[strata] <= 1).any():
            return False
        taken[group] = True
        have[:] += counts[group]
        left[strata] -= 1
        return True

    for stratum in np.argsort(counts[order].sum(axis=0), kind="stable"):
        candidates = order[(counts[order, stratum] > 0) & ~taken[order]]
        sizes = counts[candidates, stratum]
        for group, size in zip(candidates.tolist(), sizes.tolist(), strict=True):
            missing = wanted[stratum] - have[stratum]
            if missing < 0.5:
                break
            if size <= 2 * missing:  # it brings the count closer
                take(group)
        if wanted[stratum] > 0 and not have[stratum]:
            any(take(group) for group in candidates[np.argsort(sizes, kind="stable")])
    return taken


def given_splits(given: Sequence[str], groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The split of each row and of each group, and which rows leak. A row without a split follows its group."""
    numbers = np.array([SPLITS.index(name) if name else -1 for name in given])
    group_splits = np.zeros(groups.max() + 1, int)
    np.maximum.at(group_splits, groups, numbers)
    splits = np.where(numbers < 0, group_splits[groups], numbers)
    return splits, group_splits, splits < group_splits[groups]


def split_rows(given: Sequence[str], groups: np.ndarray, strata: np.ndarray, options: BuildOptions) -> Splitting:
    """`strata` is bool (rows, strata): a labelled row is in one or more. With no columns, nothing is labelled."""
    if options.only_split:
        return Splitting(np.full(len(given), SPLITS.index(options.only_split)), np.zeros(len(given), bool), [])
    splits, group_splits, leaks = given_splits([""] * len(given) if options.resplit else given, groups)
    kept = ~leaks | options.keep_leaks

    fractions = {_VALIDATION: options.validation_fraction, _TEST: options.test_fraction}
    what = "labelled images"
    if not strata.shape[1]:
        strata, what = np.ones((len(given), 1), bool), "images"
        fractions = {_VALIDATION: 0.1 if fractions[_VALIDATION] is None else fractions[_VALIDATION], _TEST: 0}
    counted = strata.any(axis=1) & kept
    if not (counted & (splits == _TRAIN)).any():
        if (strata.any(axis=1) & (splits == _TRAIN)).any():
            raise InputError(
                f"Every training image in {options.input} shares a patient or a picture with a held-out one. Pass "
                f"--resplit for new splits. {_MISJUDGED}"
            )
        note = f"No {what} are given for training, so no split was made. Pass --resplit to train on them."
        return Splitting(splits, leaks, [note])

    counts = np.zeros((len(group_splits), strata.shape[1]), np.int32)
    np.add.at(counts, groups[counted], strata[counted])
    pool = counted & (splits != _TEST)
    pool_counts, pool_size = strata[pool].sum(axis=0), int(pool.sum())
    rng = np.random.default_rng(options.seed)
    notes = []
    for split, fraction in fractions.items():
        held = counted & (splits == split)
        have, size = strata[held].sum(axis=0), int(held.sum())
        wanted = _share(fraction, pool_size) * pool_counts - have
        if size and split == _TEST:
            continue
        if size >= min(_ENOUGH_TO_VALIDATE, 0.1 * pool_size):
            wanted[have > 0] = 0  # large enough, but for the classes that it lacks
            if strata.sum(axis=1).max() > 1:
                continue
        taken = _draw(counts, group_splits == _TRAIN, wanted, rng)
        group_splits[taken] = split
        splits[taken[groups]] = split
        if added := int((taken[groups] & counted).sum()):
            notes.append(
                f"The given validation split of {size:,} {what} was too small to choose a checkpoint on, or lacked a "
                f"class: {added:,} were moved there from the training split."
                if size
                else f"A {SPLITS[split]} split of {added:,} {what} was made, of whole groups, with seed {options.seed}."
            )
        elif not size and split == _VALIDATION and fraction != 0:
            raise InputError(
                f"The {pool_size:,} {what} in {options.input} are of too few patients or distinct pictures "
                f"({len(np.unique(groups[pool]))}) to set a validation split aside. Add images. {_MISJUDGED}"
            )
        elif not size and fraction != 0:
            notes.append("There are too few patients for a test split.")
    return Splitting(splits, leaks, notes)
