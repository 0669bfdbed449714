"""Joins things that are linked, directly or through others."""

from collections.abc import Callable, Sequence

import numpy as np


def connect(count: int, first: Sequence[int] | np.ndarray, second: Sequence[int] | np.ndarray) -> np.ndarray:
    """A number for each of `count` things, shared by those that the pairs (first[i], second[i]) link."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and a process that only decodes does not need it

    ends = (np.asarray(first, np.int32), np.asarray(second, np.int32))
    return csgraph.connected_components(coo_array((np.ones(len(first), bool), ends), (count, count)), directed=False)[1]


def codes_of(keys: Sequence[str], spelling: Callable[[str], str] = str) -> np.ndarray:
    """A number for each key, the same for those of one `spelling`; -1 for an empty one."""
    seen: dict[str, int] = {}
    numbers = {key: seen.setdefault(spelling(key), len(seen)) if key else -1 for key in dict.fromkeys(keys)}
    return np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys))


def join(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The groups, numbered anew after merging those that share a code. A negative code is none."""
    known, count = codes >= 0, int(groups.max()) + 1
    merged = connect(count + int(codes.max()) + 1, groups[known], count + codes[known])[groups]
    return np.unique(merged, return_inverse=True)[1]


def members(numbers: np.ndarray) -> list[np.ndarray]:
    """The positions that share a number, for each number that occurs more than once."""
    shared = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    shared = shared[np.argsort(numbers[shared], kind="stable")]
    return np.split(shared, np.flatnonzero(np.diff(numbers[shared])) + 1) if len(shared) else []
