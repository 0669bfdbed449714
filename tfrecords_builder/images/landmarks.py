"""Spots that are found again after a picture is mirrored, turned, cropped or scaled.

A landmark is a blob of the picture, at the blob's own scale. Its code is 64 signs of a transform, over radius and
angle, of the disc around it, with the angle counted from the direction in which the disc's edges run. That direction
has two ends and two sides, so the same spot can have four codes, which differ by `VARIANTS`.
"""

import cv2
import numpy as np

COUNT = 128
NO_CODE = 0
# A code's quarters are the real and the imaginary parts of the odd and of the even angular orders.
HALF_TURN, MIRROR = np.uint64(0x0000_FFFF_0000_FFFF), np.uint64(0xFFFF_FFFF_0000_0000)
VARIANTS = np.array([0, HALF_TURN, MIRROR, HALF_TURN ^ MIRROR], np.uint64)
MIN_SIDE = 40  # a smaller picture has too few blobs to be aligned by

_FINEST, _STEP, _LEVELS = 1.3, 2 ** (1 / 3), 5
_SIGMAS = _FINEST * _STEP ** np.arange(-3, _LEVELS + 2)
_RADIUS = 6.5  # of the disc, in blob sizes
_RINGS, _SPOKES = 10, 32
_MIN_RESPONSE = 0.05  # grey levels

_RADII = (np.arange(_RINGS)[:, None] + 0.7) / _RINGS
_ANGLES = 2 * np.pi * np.arange(_SPOKES) / _SPOKES
_DISC = (_RADIUS * _RADII * np.exp(1j * _ANGLES)).astype(np.complex64).ravel()
_CORE = slice(0, 6 * _SPOKES, 3)  # the samples that settle the direction
_CORE_WEIGHTS = np.repeat(_RADII * np.exp(-4 * _RADII**2), _SPOKES)[_CORE].astype(np.float32)


def _lowest_orders(first: int) -> list[tuple[int, int]]:
    orders = [(angular, radial) for angular in range(first, 13, 2) for radial in range(7)]
    return sorted(orders, key=lambda order: np.hypot(0.6 * order[0], order[1] + 0.5))[:16]


_ANGULAR, _RADIAL = np.array(_lowest_orders(1) + _lowest_orders(2), np.float32).T
_WAVES = np.sin(0.98 * np.pi * (_RADIAL + 1) * _RADII[..., None]) * np.exp(-1j * _ANGULAR * _ANGLES[:, None])
_BASIS = (_WAVES * _RADII[..., None] ** 0.25).reshape(len(_DISC), -1).astype(np.complex64).view(np.float32)


def _bands(blurred: np.ndarray) -> np.ndarray:
    """The strength of the differences of Gaussians."""
    _, height, width = blurred.shape
    bands = np.abs(blurred[3:] - blurred[2:-1])
    # In a high-pass filtered picture each band is weaker than the last, and no blob would stand out at its own scale.
    finest, coarsest = bands[[0, -1], height // 4 : -height // 4, width // 4 : -width // 4].mean(axis=(1, 2)) + 1e-3
    if finest > coarsest:
        bands *= np.geomspace(1, finest / coarsest, len(bands), dtype=np.float32)[:, None, None]
    return bands


def _blobs(bands: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The level, place (x + iy) and size of the peaks that are most likely to be found again."""
    _, height, width = bands.shape
    flat, plane = bands.ravel(), height * width
    inner = bands[1:-1].reshape(-1, width)
    at = np.flatnonzero((inner >= cv2.dilate(inner, np.ones((3, 3), np.uint8))) & (inner > _MIN_RESPONSE)) + plane
    at = at[(flat[at] >= flat[at - plane]) & (flat[at] >= flat[at + plane])]
    level, y, x = np.unravel_index(at, bands.shape)
    margin = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    inside = margin > 0.6 * _RADIUS * _SIGMAS[level + 2]
    at, level, y, x = at[inside], level[inside], y[inside], x[inside]

    steps = np.array([1, width, plane])[:, None]
    after, before = flat[at + steps], flat[at - steps]
    bend = np.minimum(after + before - 2 * flat[at], -1e-6)
    shift = (before - after) / (2 * bend)
    twist = (flat[at + width + 1] + flat[at - width - 1] - flat[at + width - 1] - flat[at - width + 1]) / 4
    # A peak on an edge slides along it, so the weaker curvature counts, and counts less amid strong contrast.
    firmness = -(bend[0] + bend[1]) / 2 - np.hypot((bend[0] - bend[1]) / 2, twist)
    firmness /= (cv2.blur(bands[2], (15, 15))[y, x] + 0.3) ** 1.3
    # Large blobs survive being scaled down, and the middle of a picture survives any crop.
    off_centre = np.hypot(x / width - 0.5, y / height - 0.5)
    worth = firmness * _SIGMAS[level + 2] ** 3 * np.exp(-6 * off_centre**2)
    best = np.argsort(-worth, kind="stable")[:COUNT]
    place = x + shift[0] + 1j * (y + shift[1])
    return level[best], place[best], (_SIGMAS[level + 2] * _STEP ** shift[2])[best]


def find_landmarks(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`COUNT` uint64 codes, filled up with NO_CODE, and their uint8 (x, y) in 256ths of the width and height."""
    codes, places = np.zeros(COUNT, "<u8"), np.zeros((COUNT, 2), np.uint8)
    height, width = grey.shape
    if min(height, width) < MIN_SIDE:
        return codes, places
    values = grey.astype(np.float32)
    blurred = np.empty((len(_SIGMAS), height, width), np.float32)
    for sigma, layer in zip(_SIGMAS.tolist(), blurred, strict=True):
        cv2.GaussianBlur(values, (2 * int(3 * sigma) + 1,) * 2, sigma, dst=layer)
    level, place, size = _blobs(_bands(blurred))
    if not len(level):
        return codes, places

    # The levels lie one above the other in a tall picture, so that one call samples all discs.
    points = place[:, None].astype(np.complex64) + size[:, None].astype(np.float32) * _DISC
    x = np.clip(points.real, 0, width - 1)
    y = np.clip(points.imag, 0, height - 1) + ((level - 1) * height)[:, None].astype(np.float32)
    discs = cv2.remap((blurred[:_LEVELS] - blurred[4:-1]).reshape(-1, width), x, y, cv2.INTER_LINEAR)
    smooth, x, y = blurred[1 : _LEVELS + 1].reshape(-1, width), x[:, _CORE], y[:, _CORE]
    across, down = (
        cv2.remap(smooth, x + dx, y + dy, cv2.INTER_LINEAR) - cv2.remap(smooth, x - dx, y - dy, cv2.INTER_LINEAR)
        for dx, dy in ((1, 0), (0, 1))
    )
    direction = np.angle((across + 1j * down) ** 2 @ _CORE_WEIGHTS) / 2
    terms = (discs @ _BASIS).view(np.complex64) * np.exp(1j * direction[:, None] * _ANGULAR)
    signs = np.concatenate([terms.real, terms.imag], axis=1) > 0
    codes[: len(level)] = np.packbits(signs, axis=1).view("<u8")[:, 0]
    places[: len(level)] = np.column_stack([(place.real + 0.5) / width, (place.imag + 0.5) / height]) * 256
    return codes, places
