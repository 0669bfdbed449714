"""Finds copies: fingerprints and landmarks suggest pairs, and the aligned pictures confirm them."""

import functools
from collections.abc import Callable

import cv2
import numpy as np

from tfrecords_builder.components import connect
from tfrecords_builder.images import textures
from tfrecords_builder.images.descriptions import Descriptions
from tfrecords_builder.images.thumbnails import Thumbnails
from tfrecords_builder.splitting.alignment import align, likely_pairs
from tfrecords_builder.splitting.likeness import alike_pairs

_GRID = np.mgrid[8:256:16, 8:256:16, 1:2].reshape(3, -1)
_CANDIDATES, _FAILURES, _ROUNDS = 3, 6, 3

_Confirm = Callable[[int, int, np.ndarray | None], bool]


def _is_confirmed(small: np.ndarray, texture: np.ndarray, onto: np.ndarray | None) -> bool:
    return textures.agrees(small, texture, onto, _needed_agreement(onto))


def _needed_agreement(onto: np.ndarray | None) -> float:
    if onto is None:  # the fingerprints are evidence already
        return 0.25
    moved = np.array([matrix @ _GRID for matrix in (onto, cv2.invertAffineTransform(onto))])
    is_within = ((moved >= 0) & (moved <= 256)).all(axis=1).mean(axis=1).max() >= 0.75
    # Two exposures of one chest reach 0.5, and two fields of one eye more.
    return 0.53 if is_within else 0.75


def identical(fingerprints: np.ndarray) -> np.ndarray:
    """A number for each fingerprint; equal ones share it."""
    whole = np.ascontiguousarray(fingerprints).view(f"V{fingerprints.itemsize * fingerprints.shape[1]}")
    return np.unique(whole[:, 0], return_inverse=True)[1]


def _link(described: Descriptions, pairs: np.ndarray, sets: np.ndarray, confirm: _Confirm, turned: bool) -> np.ndarray:
    """The sets, after joining those of the pairs that are confirmed. A picture gets only so many tries."""
    parents, failures = np.arange(len(sets)), np.zeros(len(sets), int)

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for pair in pairs:
        first, second = map(root, sets[pair].tolist())
        if first == second or failures[pair].min() >= _FAILURES:
            continue
        onto = align(described.codes[pair], described.places[pair]) if turned else None
        if (onto is not None or not turned) and confirm(int(pair[0]), int(pair[1]), onto):
            parents[second] = first
        else:
            failures[pair] += 1
    return connect(len(sets), np.arange(len(sets)), parents)[sets]


def find_copies(described: Descriptions, thumbnails: Thumbnails) -> np.ndarray:
    """A number for each picture; copies share it."""
    texture_of = functools.lru_cache(1024)(lambda position: textures.texture(thumbnails[position]))

    def confirm(first: int, second: int, onto: np.ndarray | None) -> bool:
        if onto is not None and abs(np.linalg.det(onto[:, :2])) < 1:  # it is clearest in the cropped one's frame
            first, second, onto = second, first, cv2.invertAffineTransform(onto)
        return _is_confirmed(thumbnails[first], texture_of(second), onto)

    sets = identical(described.fingerprints)
    sets = _link(described, alike_pairs(described.fingerprints, sets), sets, confirm, turned=False)
    pairs = likely_pairs(described.codes, sets, _CANDIDATES)
    for _ in range(_ROUNDS):
        before, sets = sets, _link(described, pairs, sets, confirm, turned=True)
        # A picture's landmarks point to its closest copies only, so sets that have grown may be parts of one.
        grown = np.flatnonzero(np.bincount(sets)[sets] > np.bincount(before)[before])
        pairs = grown[likely_pairs(described.codes[grown], sets[grown], _CANDIDATES)]
    return sets


def copies_between(
    own: Descriptions, thumbnails: Thumbnails | None, others: Descriptions, their_textures: np.ndarray
) -> np.ndarray:
    """(pairs, 2) of an own picture and another that it is a copy of; one pair for each own picture that is one.

    Format 1 kept neither thumbnails nor textures. There the fingerprints decide alone.
    """
    both, count = Descriptions.join([own, others]), len(own)
    sides = np.arange(len(both)) >= count
    sets = identical(both.fingerprints)
    twins = np.full(len(both), -1)
    twins[sets[count:]] = np.arange(len(others))
    found = twins[sets[:count]]
    searches = [(alike_pairs(both.fingerprints, sides), False), (likely_pairs(both.codes, sides, _CANDIDATES), True)]
    for pairs, turned in searches:
        for pair in pairs:
            first, second = int(pair[0]), int(pair[1]) - count
            if found[first] >= 0:
                continue
            onto = align(both.codes[pair], both.places[pair]) if turned else None
            if turned and onto is None:
                continue
            texture = their_textures[second]
            is_format_1 = thumbnails is None or (texture == textures.UNKNOWN).all()
            if is_format_1 or (thumbnails and _is_confirmed(thumbnails[first], texture, onto)):
                found[first] = second
    return np.column_stack([np.arange(count), found])[found >= 0]
