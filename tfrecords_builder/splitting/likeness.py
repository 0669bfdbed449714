"""Which pictures have nearly the same fingerprint."""

import numpy as np

from tfrecords_builder.images.fingerprints import BITS, WORDS

MAX_DIFFERING_BITS = int(0.2 * BITS)
_NEIGHBOURS = 6
_CROWD_SAMPLE, _CROWD_RANK, _CROWD_WORDS = 384, 24, 8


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


def alike_pairs(fingerprints: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """(pairs, 2) of the (n, WORDS) fingerprints on different `sides` that are close, the closest first.

    Comparing all pairs would take quadratic time. Sorted by any 32 of their bits, copies are likely to be neighbours;
    there are 64 such orders, and one is enough.
    """
    limits, found = _limits(fingerprints), np.empty(0, np.int64)
    # Ties are broken by the whole fingerprint, so that identical ones are always neighbours.
    keys, ties = fingerprints.view("<u4"), np.bitwise_xor.reduce(fingerprints, axis=1) >> np.uint64(32)
    for column in range(keys.shape[1]):
        order = np.argsort(keys[:, column].astype(np.uint64) << np.uint64(32) | ties)
        # Two words, other than the key's, rule out most pairs cheaply.
        samples = [fingerprints[:, (column // 2 + shift) % WORDS][order] for shift in (1, 2)]
        rough_limits = (limits[order] * 1.4 * 2 / WORDS).astype(np.uint8)
        pairs = [found]
        for step in range(1, _NEIGHBOURS + 1):
            rough = np.add(*(np.bitwise_count(sample[:-step] ^ sample[step:]) for sample in samples))
            near = np.flatnonzero(rough <= rough_limits[step:])
            pair = np.sort([order[near], order[near + step]], axis=0)
            pair = pair[:, sides[pair[0]] != sides[pair[1]]]
            distances = differing_bits(fingerprints[pair[0]], fingerprints[pair[1]]).astype(np.int64)
            pairs.append((distances << 54 | pair[0] << 27 | pair[1])[distances <= limits[pair].min(axis=0)])
        found = np.unique(np.concatenate(pairs))
    return np.column_stack([found >> 27, found]) & 2**27 - 1
