"""Recognises the same picture after resizing or re-encoding.

Chest X-rays all share their coarse shapes, and fundus photographs their rim, so a fingerprint describes only the fine
texture, with every place weighted alike. Its bits are the signs of random projections of that texture: the share of
bits in which two fingerprints differ is the angle between the textures, over pi.
"""

import hashlib

import cv2
import numpy as np

from tfrecords_builder.components import connect
from tfrecords_builder.images.preprocessing import resize, with_channels

THUMBNAIL_SIDE = 64
BITS = 2048
WORDS = BITS // 64
MAX_DIFFERING_BITS = int(0.2 * BITS)
_NEIGHBOURS = 6
_CROWD_SAMPLE, _CROWD_RANK, _CROWD_WORDS = 384, 24, 8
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


def _limits(fingerprints: np.ndarray) -> np.ndarray:
    """In how many bits a copy of each may differ. Where dozens of pictures are alike, as those drawn from one
    template are, a copy has to be twice as close as that crowd."""
    limits = np.full(len(fingerprints), MAX_DIFFERING_BITS)
    distinct = np.unique(np.bitwise_xor.reduce(fingerprints, axis=1), return_index=True)[1]
    crowd = fingerprints[distinct[:_CROWD_SAMPLE]].T.copy()
    for start in range(0, len(fingerprints) if len(distinct) > _CROWD_RANK else 0, 256):
        part = fingerprints[start : start + 256]
        distances = np.zeros((len(part), crowd.shape[1]), np.int16)
        for word in range(_CROWD_WORDS):
            distances += np.bitwise_count(part[:, word, None] ^ crowd[word])
        limits[start : start + 256] = (
            np.partition(distances, _CROWD_RANK)[:, _CROWD_RANK] * (WORDS // _CROWD_WORDS) // 2
        )
    return np.minimum(limits, MAX_DIFFERING_BITS)


def find_copies(fingerprints: np.ndarray, exact: bool = False) -> np.ndarray:
    """A number for each of (n, WORDS) fingerprints; copies share it.

    Comparing all pairs would take quadratic time. Sorted by any 32 of their bits, copies are likely to be neighbours;
    there are 64 such orders, and one is enough.
    """
    count = len(fingerprints)
    copies = np.arange(count)
    limits = np.zeros(count, int) if exact else _limits(fingerprints)
    # Ties are broken by the whole fingerprint, so that identical ones are always neighbours.
    keys, ties = fingerprints.view("<u4"), np.bitwise_xor.reduce(fingerprints, axis=1) >> np.uint64(32)
    for column in range(keys.shape[1]):
        order = np.argsort(keys[:, column].astype(np.uint64) << np.uint64(32) | ties)
        # Two words, other than the key's, rule out most pairs cheaply.
        samples = [fingerprints[:, (column // 2 + shift) % WORDS][order] for shift in (1, 2)]
        rough_limits = (limits[order] * 1.4 * 2 / WORDS).astype(np.uint8)
        pairs = []
        for step in range(1, _NEIGHBOURS + 1):
            rough = np.add(*(np.bitwise_count(sample[:-step] ^ sample[step:]) for sample in samples))
            near = np.flatnonzero(rough <= rough_limits[step:])
            pair = np.stack([order[near], order[near + step]])
            pair = pair[:, copies[pair[0]] != copies[pair[1]]]
            distances = differing_bits(fingerprints[pair[0]], fingerprints[pair[1]])
            pairs.append(pair[:, distances <= limits[pair].min(axis=0)])
        first, second = np.concatenate(pairs, axis=1)
        if len(first):
            copies = connect(count, copies[first], copies[second])[copies]
    return copies
