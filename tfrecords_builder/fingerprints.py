"""Recognises the same picture after resizing or re-encoding.

Chest X-rays all share their coarse shapes, and fundus photographs their rim, so a fingerprint describes only the fine
texture, with every place weighted alike. Its bits are the signs of random projections of that texture: the share of
bits in which two fingerprints differ is the angle between the textures, over pi.
"""

import hashlib

import cv2
import numpy as np

from tfrecords_builder.components import connect
from tfrecords_builder.preprocessing import resize, with_channels

THUMBNAIL_SIDE = 64
BITS = 2048
WORDS = BITS // 64
MAX_DIFFERING_BITS = int(0.2 * BITS)
_NEIGHBOURS = 6
_MIN_TEXTURE = 0.02


def _fixed_bits(seed: bytes, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(seed).digest(count // 8), np.uint8)


_SIGNS = np.unpackbits(_fixed_bits(b"signs", THUMBNAIL_SIDE**2)).reshape(THUMBNAIL_SIDE, -1).astype(np.float32) * 2 - 1


def thumbnail(image: np.ndarray) -> np.ndarray:
    return resize(with_channels(image, 1), THUMBNAIL_SIDE)[..., 0]


def fingerprint(small: np.ndarray) -> np.ndarray:
    """The `WORDS` uint64 words that stand for a thumbnail."""
    values = small.astype(np.float32)
    detail = cv2.GaussianBlur(values, (0, 0), 0.8) - cv2.GaussianBlur(values, (0, 0), 1.4)
    texture = detail / (cv2.GaussianBlur(np.abs(detail), (0, 0), 2.0) + 0.2)
    if np.abs(texture).mean() < _MIN_TEXTURE:
        # Nothing to recognise a copy by: only the identical picture matches.
        return _fixed_bits(small.tobytes(), BITS).view("<u8")
    # Random signs followed by an orthogonal transform are a fast random projection.
    return np.packbits(cv2.dct(texture * _SIGNS).ravel()[:BITS] > 0).view("<u8")


def differing_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first ^ second).sum(axis=-1, dtype=np.int32)


def find_copies(fingerprints: np.ndarray, exact: bool = False) -> np.ndarray:
    """A number for each of (n, WORDS) fingerprints; copies share it.

    Comparing all pairs would take quadratic time. Sorted by any 32 of their bits, copies are likely to be neighbours;
    there are 64 such orders, and one is enough.
    """
    count, limit = len(fingerprints), 0 if exact else MAX_DIFFERING_BITS
    copies = np.arange(count)
    keys = fingerprints.view("<u4")
    for column in range(keys.shape[1]):
        order = np.argsort(keys[:, column].astype(np.uint64) << np.uint64(32) | np.arange(count, dtype=np.uint64))
        # Two words, other than the key's, rule out most pairs cheaply.
        samples = [fingerprints[:, (column // 2 + shift) % WORDS][order] for shift in (1, 2)]
        pairs = []
        for step in range(1, _NEIGHBOURS + 1):
            rough = np.add(*(np.bitwise_count(sample[:-step] ^ sample[step:]) for sample in samples))
            near = np.flatnonzero(rough <= 128 * 0.28)
            pair = np.stack([order[near], order[near + step]])
            pair = pair[:, copies[pair[0]] != copies[pair[1]]]
            pairs.append(pair[:, differing_bits(fingerprints[pair[0]], fingerprints[pair[1]]) <= limit])
        first, second = np.concatenate(pairs, axis=1)
        if len(first):
            copies = connect(count, copies[first], copies[second])[copies]
    return copies
