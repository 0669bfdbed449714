"""Recognises the same picture after resizing or re-encoding.

Chest X-rays all share their coarse shapes, and fundus photographs their rim, so a fingerprint describes only the fine
texture, with every place weighted alike. Its bits are the signs of random projections of that texture: the share of
bits in which two fingerprints differ is the angle between the textures, over pi.
"""

import hashlib

import cv2
import numpy as np

from tfrecords_builder.images.preprocessing import resize, with_channels

THUMBNAIL_SIDE = 64
BITS = 2048
WORDS = BITS // 64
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
