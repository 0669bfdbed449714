"""Which pictures share landmarks, and how one of them lies on the other."""

import cv2
import numpy as np

from tfrecords_builder.images.landmarks import COUNT, HALF_TURN, MIRROR, NO_CODE, VARIANTS

_PASSES, _NEIGHBOURS, _CHUNK = 64, 2, 2**20
_SEARCH_BITS, _PAIR_BITS = 15, 18  # in how many bits the codes of one spot may differ
_MIN_VOTES, _MIN_INLIERS = 2, 5
_MAX_STRETCH, _MAX_ZOOM = 2.2, 2.5
_NOBODY = np.iinfo(np.int64).max
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def _one_variant(codes: np.ndarray, turn_bit: int, mirror_bit: int) -> np.ndarray:
    """Of each code's variants, the one in which these two bits are clear."""
    one = np.uint64(1)
    return codes ^ (codes >> np.uint64(turn_bit) & one) * HALF_TURN ^ (codes >> np.uint64(mirror_bit) & one) * MIRROR


def _nearest_landmarks(codes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For each landmark, the closest one found on another side, as its distance << 32 | its picture; or _NOBODY.

    Comparing all pairs would take quadratic time. Each pass sorts the codes by a random choice of their bits, and
    compares those that agree in all of them.
    """
    rng, count = np.random.default_rng(0), len(codes)
    nearest, keys = np.full(count, _NOBODY), np.empty(count, np.uint64)
    width = np.uint64(count.bit_length())
    for _ in range(_PASSES):
        pivots = int(rng.integers(16)), 48 + int(rng.integers(16))
        chosen = np.uint64(sum(1 << bit for bit in rng.permutation(64)[: max(count.bit_length(), 12)].tolist()))
        filled = 0
        for start in range(0, count, _CHUNK):
            at = start + np.flatnonzero(codes[start : start + _CHUNK] != NO_CODE)
            mixed = _one_variant(codes[at], *pivots) & chosen
            mixed = (mixed ^ mixed >> np.uint64(31)) * _MIXER
            keys[filled : filled + len(at)] = mixed >> width << width | at.astype(np.uint64)
            filled += len(at)
        keys[:filled].sort()
        for start in range(0, filled, _CHUNK):
            part = keys[start : min(start + _CHUNK + _NEIGHBOURS, filled)]
            order = (part & (np.uint64(1) << width) - np.uint64(1)).astype(np.int64)
            ordered = _one_variant(codes[order], *pivots)
            for step in range(1, _NEIGHBOURS + 1):
                distances = np.bitwise_count(ordered[:-step] ^ ordered[step:])
                near = np.flatnonzero(distances <= _SEARCH_BITS)
                near = near[sides[order[near] // COUNT] != sides[order[near + step] // COUNT]]
                for own, other in ((order[near], order[near + step]), (order[near + step], order[near])):
                    nearest[own] = np.minimum(nearest[own], distances[near].astype(np.int64) << 32 | other // COUNT)
    return nearest


def likely_pairs(codes: np.ndarray, sides: np.ndarray, most: int) -> np.ndarray:
    """(pairs, 2) pictures on different `sides` that share landmarks, the likeliest first; `most` for each picture."""
    if not codes.any():
        return np.empty((0, 2), np.int64)
    nearest = _nearest_landmarks(codes.ravel(), sides).reshape(codes.shape)
    found, step = [], _CHUNK // COUNT
    for start in range(0, len(codes), step):
        own, slot = np.nonzero(nearest[start : start + step] != _NOBODY)
        hits = nearest[own + start, slot]
        pairs, inverse, votes = np.unique((own + start) << 32 | hits & 0xFFFFFFFF, False, True, True)
        scores = np.bincount(inverse, _SEARCH_BITS + 3 - (hits >> 32))[votes >= _MIN_VOTES]
        first, second = np.divmod(pairs[votes >= _MIN_VOTES], 2**32)
        order = np.lexsort((-scores, first))
        rank = np.arange(len(order)) - np.searchsorted(first[order], first[order])
        found.append(np.column_stack([first, second, scores.astype(np.int64)])[order[rank < most]])
    table = np.concatenate(found)
    ranked = np.sort(table[np.argsort(-table[:, 2], kind="stable"), :2], axis=1)
    return ranked[np.sort(np.unique(ranked[:, 0] << 32 | ranked[:, 1], return_index=True)[1])]


def align(codes: np.ndarray, places: np.ndarray) -> np.ndarray | None:
    """Given the landmarks of two pictures, the 2 x 3 map from the first one's places to the second one's, if any."""
    first, second = (own[own != NO_CODE] for own in codes)
    distances = np.bitwise_count((first ^ VARIANTS[:, None])[..., None] ^ second).min(axis=0)
    partner, distance = distances.argmin(axis=1), distances.min(axis=1)
    own = np.flatnonzero((distance <= _PAIR_BITS) & (distance == distances.min(axis=0)[partner]))
    if len(own) < _MIN_INLIERS:
        return None
    own = own[np.argsort(distance[own], kind="stable")]
    points = places[0][own].astype(np.float32) + 0.5, places[1][partner[own]].astype(np.float32) + 0.5
    matrix, inliers = cv2.estimateAffine2D(*points, method=cv2.RANSAC, ransacReprojThreshold=3, maxIters=300)
    if matrix is None or inliers.sum() < _MIN_INLIERS:
        return None
    longer, shorter = np.linalg.svd(matrix[:, :2], compute_uv=False)
    is_plausible = longer <= _MAX_STRETCH * shorter and _MAX_ZOOM**-2 <= longer * shorter <= _MAX_ZOOM**2
    return matrix if is_plausible else None
