"""From values of any depth to the 256 levels of a screen, where the file does not say how."""

import numpy as np

_USUAL_DEPTHS = (1, 8, 10, 12, 14, 16)
_TAIL, _GAP, _SAMPLE = 0.01, 0.25, 2**16


def _before_gap(tail: np.ndarray, start: float, spread: float) -> float:
    """The last of the rising values that can be reached from `start` without a wide jump."""
    steps = np.concatenate([[start], np.unique(tail)])
    gaps = np.flatnonzero(np.diff(steps) > _GAP * (spread + steps[:-1] - start))
    return float(steps[gaps[0] if len(gaps) else -1])


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value, but for the few that lie far from all others, as hot pixels and lettering do."""
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    if not values.size:
        return 0, 0
    sample = values[:: values.size // _SAMPLE | 1]
    low, high = np.quantile(sample, _TAIL, method="higher"), np.quantile(sample, 1 - _TAIL, method="lower")
    if low >= high:
        return float(values.min()), float(values.max())
    spread = float(high) - float(low)
    darkest = -_before_gap(-values[values < low].astype(float), -float(low), spread)
    return darkest, _before_gap(values[values > high].astype(float), float(high), spread)


def to_levels(values: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = np.subtract(values, black, dtype=np.float32 if values.dtype.itemsize <= 2 else float)
    levels *= 255 / ((white - black) or 1)
    return np.rint(np.clip(np.nan_to_num(levels, copy=False), 0, 255, out=levels), out=levels).astype(np.uint8)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Values that fill most of a usual depth are scaled from that depth, and others from their own range.

    The one rule passes gradually into the other, so that pictures with like values look alike.
    """
    low, high = value_range(pixels)
    full = next((2**bits - 1 for bits in _USUAL_DEPTHS if high <= 2**bits - 1), high)
    if low == high:
        return to_levels(pixels, 0, full)
    if low < 0:  # such as Hounsfield units, which have no depth
        return to_levels(pixels, low, high)
    black = float(np.interp(low / high, (0.25, 0.5), (0, low)))
    return to_levels(pixels, black, float(np.interp((high - black) / full, (0.5, 0.75), (high, full))))
