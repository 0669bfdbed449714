"""Keeps the given splits, and makes the missing ones of whole groups.

Each group has a lot between 0 and 1, which depends on nothing but its name and the seed. The low lots are the test
split and the high ones the validation split, so further labels or images move nobody who is held out.
"""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import SPLITS

_TRAIN, _VALIDATION, _TEST = range(3)
_SHARE, _UNLABELLED_SHARE = 0.15, 0.1
_ENOUGH_TO_VALIDATE = 100
_MISJUDGED = "If different patients were taken for one, see --patient_pattern, --nogroup_by_name and --nonear_copies."


@dataclasses.dataclass
class Splitting:
    splits: np.ndarray  # each row's index in SPLITS
    leaks: np.ndarray  # whether a row's group also lies in a later split of the user's
    notes: list[str]


def _lots(anchors: Sequence[str], seed: int) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(f"{seed} {name}".encode(), digest_size=4).digest() for name in anchors)
    return np.frombuffer(digests, "<u4") / 2**32


def _draw(
    has: np.ndarray, in_training: np.ndarray, free: np.ndarray, lots: np.ndarray, share: float, held: np.ndarray
) -> tuple[np.ndarray, int]:
    """Picks among the `free` groups, given whether each `has` each stratum, and those that the split has `held`.

    Training keeps a group of every stratum. A split that the lots leave with under two strata could not be scored, so
    it gets the next in line; their number is returned too.
    """
    taken = free & (lots < share)
    for stratum in np.flatnonzero(has[taken].any(axis=0)):
        if not has[in_training & ~taken, stratum].any():
            taken[np.argmax(np.where(taken & has[:, stratum], lots, -1))] = False
    added = 0
    while share and (present := held | has[taken].any(axis=0)).sum() < min(2, has.shape[1]):
        is_last = has[in_training & ~taken].sum(axis=0) <= 1
        spare = free & ~taken & has[:, ~present].any(axis=1) & ~has[:, is_last].any(axis=1)
        if not spare.any():
            break
        taken[np.argmin(np.where(spare, lots, 2))] = True
        added += 1
    return taken, added


def given_splits(given: Sequence[str], groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The split of each row and of each group, and which rows leak. A row without a split follows its group."""
    numbers = np.array([SPLITS.index(name) if name else -1 for name in given])
    group_splits = np.zeros(groups.max() + 1, int)
    np.maximum.at(group_splits, groups, numbers)
    splits = np.where(numbers < 0, group_splits[groups], numbers)
    return splits, group_splits, splits < group_splits[groups]


def split_rows(
    given: Sequence[str],
    groups: np.ndarray,
    anchors: Sequence[str],
    strata: np.ndarray,
    options: BuildOptions,
    earlier: Sequence[str] = (),
) -> Splitting:
    """`strata` is bool (rows, strata): a labelled row is in one or more. With no columns, nothing is labelled.

    `earlier` has the rows' splits in the dataset of --keep_splits, which only the given ones overrule.
    """
    if options.only_split:
        return Splitting(np.full(len(given), SPLITS.index(options.only_split)), np.zeros(len(given), bool), [])
    splits, group_splits, leaks = given_splits([""] * len(given) if options.resplit else given, groups)
    kept = ~leaks | options.keep_leaks

    shares = {_TEST: options.test_fraction, _VALIDATION: options.validation_fraction}
    what, usual_share = "labelled images", _SHARE
    if not strata.shape[1]:
        strata, what, usual_share, shares[_TEST] = np.ones((len(given), 1), bool), "images", _UNLABELLED_SHARE, 0
    counted = strata.any(axis=1) & kept
    if not (counted & (splits == _TRAIN)).any():
        if (strata.any(axis=1) & (splits == _TRAIN)).any():
            raise InputError(
                f"Every training image in {options.input} shares a patient or a picture with a held-out one. Pass "
                f"--resplit for new splits. {_MISJUDGED}"
            )
        note = f"No {what} are given for training, so no split was made. Pass --resplit to train on them."
        return Splitting(splits, leaks, [note])

    has = np.zeros((len(group_splits), strata.shape[1]), bool)
    np.logical_or.at(has, groups[counted], strata[counted])
    pool = counted & (splits != _TEST)
    given_sizes = np.bincount(splits[counted], minlength=len(SPLITS)).tolist()
    free = has.sum(axis=1) > 0
    if earlier:
        before = given_splits(earlier, groups)[1]
        free[groups[np.array(earlier) != ""]] = False
        moved = (group_splits == _TRAIN) & (before != _TRAIN)
        group_splits[moved], splits[moved[groups]] = before[moved], before[groups][moved[groups]]

    lots, notes = _lots(anchors, options.seed), []
    for split in (_VALIDATION, _TEST):
        share, size = usual_share if shares[split] is None else shares[split] or 0, given_sizes[split]
        held, candidates = has[group_splits == split].any(axis=0), free & (group_splits == _TRAIN)
        if size and split == _TEST:
            continue
        if size >= min(_ENOUGH_TO_VALIDATE, 0.1 * pool.sum()):  # large enough, but for the classes that it lacks
            candidates &= has[:, ~held].any(axis=1) & (strata.sum(axis=1).max() == 1)
        own_lots = lots if split == _TEST else 1 - lots
        taken, added = _draw(has, group_splits == _TRAIN, candidates, own_lots, share, held)
        group_splits[taken], splits[taken[groups]] = split, split
        count = int((counted & (splits == split)).sum())
        if count > size:
            notes.append(_note(split, size, count - size, added, what, options.seed))
        elif not count and share and split == _VALIDATION:
            raise InputError(
                f"The {pool.sum():,} {what} in {options.input} are of too few patients or distinct pictures "
                f"({len(np.unique(groups[pool]))}) to set a validation split aside. Add images. {_MISJUDGED}"
            )
        elif not count and share:
            notes.append("There are too few patients for a test split.")
    return Splitting(splits, leaks, notes)


def _note(split: int, given: int, drawn: int, added: int, what: str, seed: int) -> str:
    note = (
        f"The given validation split of {given:,} {what} was too small to choose a checkpoint on, or lacked a class: "
        f"{drawn:,} were moved there from the training split."
        if given
        else f"A {SPLITS[split]} split of {drawn:,} {what} was made, of whole groups, with seed {seed}."
    )
    if added:
        note += f" For want of labels, {added} groups joined it out of turn; --keep_splits holds them in a later build."
    return note
