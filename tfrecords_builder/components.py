"""Joins things that are linked, directly or through others."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def connect(count: int, first: Sequence[int] | np.ndarray, second: Sequence[int] | np.ndarray) -> np.ndarray:
    """A number for each of `count` things, shared by those that the pairs (first[i], second[i]) link."""
    ends = (np.asarray(first, np.int32), np.asarray(second, np.int32))
    return connected_components(coo_array((np.ones(len(first), bool), ends), (count, count)), directed=False)[1]


def join(count: int, *keyings: Iterable[Hashable | None]) -> np.ndarray:
    """Like `connect`, for things that have the same key in any of the keyings. None is no key."""
    first, second = [], []
    for keys in keyings:
        seen: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            if key is not None and seen.setdefault(key, index) != index:
                first.append(seen[key])
                second.append(index)
    return connect(count, first, second)


def members(numbers: np.ndarray) -> list[np.ndarray]:
    """The positions that share a number, for each number that occurs more than once."""
    shared = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    shared = shared[np.argsort(numbers[shared], kind="stable")]
    return np.split(shared, np.flatnonzero(np.diff(numbers[shared])) + 1) if len(shared) else []
