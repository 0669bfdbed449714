"""The test that two aligned pictures are one: their finest detail has to agree nearly everywhere."""

import cv2
import numpy as np

_SIDE, _TILES = 64, 8
BYTES = 2 * _SIDE**2 // 8
UNKNOWN = 255  # in every byte, which no picture gives
_FLAT, _BLACK = 0.1, 2  # grey levels
_GLARE = 20  # times the usual detail
_MIN_TILES, _MIN_OVERLAP = 5, 0.3
_REFINEMENTS, _STEP, _PROMISING = 2, 0.7, 0.3


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _warped(small: np.ndarray, onto: np.ndarray | None) -> np.ndarray:
    side = 2 * _SIDE
    if onto is None:
        return cv2.resize(small.astype(np.float32), (side, side))
    height, width = small.shape
    to_256ths = np.array([[256 / width, 0, 128 / width], [0, 256 / height, 128 / height], [0, 0, 1]])
    matrix = onto @ to_256ths * (side / 256) - [0, 0, 0.5]
    return cv2.warpAffine(small.astype(np.float32), matrix, (side, side))


def _detail(small: np.ndarray, onto: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The detail with every place weighted alike, and where it says something of this picture.

    It says nothing in or beside a flat area: all photographs from one camera have the same outline.
    """
    values = cv2.resize(_warped(small, onto), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(2 * values, (0, 0), 0.7)
    for _ in range(3):  # one pass would let through the smooth shapes that different patients have in common
        detail = cv2.subtract(detail, cv2.GaussianBlur(detail, (0, 0), 1.0))
    strength = cv2.blur(np.abs(detail), (5, 5))
    # Shrinking the detailed areas, and growing them back a little less, removes any mere line.
    solid = cv2.dilate(cv2.erode(strength, _square(15), borderValue=(0,)), _square(11))
    # Turning a picture, or laying it onto a larger one, adds black with a sharp edge.
    black = cv2.dilate(values, _square(2)) < _BLACK
    beside_black = cv2.dilate(black.view(np.uint8), _square(7)) > 0
    # In a hazy picture the ripples of the outline drown what little detail lies near it.
    drowned = cv2.dilate(strength, _square(11)) > _GLARE * np.median(strength[~black | black.all()])
    return detail / (strength + 0.2), (solid > _FLAT) & ~beside_black & ~drowned


def texture(small: np.ndarray) -> np.ndarray:
    """`BYTES` that hold the signs of a thumbnail's detail, and where they count."""
    detail, telling = _detail(small)
    return np.packbits([(detail > 0) & telling, telling])


def agrees(small: np.ndarray, other: np.ndarray, onto: np.ndarray | None, needed: float) -> bool:
    """Whether a thumbnail, laid `onto` another picture, has that one's texture.

    Seven eighths of their common area must reach the `needed` agreement, where 0 is by chance and 1 is full.
    """
    bright, their_telling = np.unpackbits(other).reshape(2, _SIDE, _SIDE).astype(bool)
    signs = np.where(bright, np.float32(1), np.float32(-1))
    for _ in range(_REFINEMENTS + 1):
        detail, telling = _detail(small, onto)
        both = telling & their_telling
        parts = np.stack([detail * signs, np.abs(detail), np.ones_like(detail)]) * both
        agreed, total, area = parts.reshape(3, _TILES, _SIDE // _TILES, _TILES, -1).mean(axis=(2, 4))
        counted = (area >= 0.5) & (total > 0)
        if counted.sum() < _MIN_TILES or both.sum() < _MIN_OVERLAP * their_telling.sum():
            break
        if np.sort(agreed[counted] / total[counted])[counted.sum() // 8] >= needed:
            return True
        if onto is None or agreed.sum() < _PROMISING * total.sum():
            break
        onto = _correction(detail, signs, both) @ np.vstack([onto, (0, 0, 1)])
    return False


def _correction(detail: np.ndarray, signs: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The small 2 x 3 map, in 256ths, that moves the detail closest to the signs: one step of Lucas and Kanade."""
    y, x = np.nonzero(where)
    places = np.column_stack([(x + 0.5) * 256 / _SIDE, (y + 0.5) * 256 / _SIDE, np.ones(len(x))])
    down, across = (slope[where, None] * places for slope in np.gradient(detail))
    terms = np.column_stack([across, down, detail[where]])
    *shift, gain = np.linalg.lstsq(terms.T @ terms, terms.T @ signs[where])[0]
    return np.eye(2, 3) - np.reshape(shift, (2, 3)) / max(gain, 0.3) * 256 / _SIDE * _STEP
