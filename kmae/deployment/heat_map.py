"""Which patches speak for a class, found by showing the ViT half of them at a time.

A ViT can leave patches out, so nothing has to be painted over them, and no gradient is needed. The log-odds of many
halves are regressed on the patches that each one showed, as in LIME and RISE.
"""

import cv2
import numpy as np
from scipy.special import logit
from sklearn.linear_model import RidgeCV

from kmae.deployment.readout import Readout

PAIRS = 192
_REGIONS = 8  # a side; on a finer grid neighbouring patches go together, as one alone changes too little


def heat_map(readout: Readout, pixels: np.ndarray, class_index: int, pairs: int = PAIRS) -> np.ndarray:
    """For each patch, (rows, columns), how much seeing it raises the class's log-odds."""
    grid = readout.classifier.vit.grid
    halves = _opposite_halves(grid, pairs)
    visible, size = halves.reshape(2 * pairs, -1), 2 * readout.batch_size
    probabilities = np.concatenate(
        [
            readout.predict_on_batch((np.repeat(pixels[None], len(part), axis=0), part))[0]
            for part in np.split(visible, range(size, len(visible), size))
        ]
    )
    log_odds = _log_odds(probabilities.astype(float), class_index, readout.classifier.multilabel).reshape(pairs, 2)
    shown = np.zeros((pairs, grid[0] * grid[1]))
    for half, sign in enumerate((1, -1)):
        np.put_along_axis(shown, halves[:, half], sign, axis=1)
    regression = RidgeCV(np.geomspace(1, 1000, 7), fit_intercept=False).fit(shown, log_odds[:, 0] - log_odds[:, 1])
    return regression.coef_.reshape(grid)


def _opposite_halves(grid: tuple[int, int], pairs: int) -> np.ndarray:
    """Patch numbers, (pairs, 2, half of the patches). The same each time, so that a map can be made again."""
    fields = np.random.default_rng(0).normal(size=(pairs, *np.minimum(grid, _REGIONS)))
    smooth = np.stack([cv2.resize(field, grid[::-1], interpolation=cv2.INTER_CUBIC) for field in fields])
    order, half = smooth.reshape(pairs, -1).argsort(axis=1).astype("int32"), grid[0] * grid[1] // 2
    return np.stack([order[:, :half], order[:, -half:]], axis=1)


def _log_odds(probabilities: np.ndarray, index: int, multilabel: bool) -> np.ndarray:
    if multilabel:
        return logit(probabilities[:, index].clip(1e-7, 1 - 1e-7))
    # One less a probability near 1 has no digits left, but the sum of the others has.
    logs = np.log(np.clip([probabilities[:, index], np.delete(probabilities, index, axis=1).sum(axis=1)], 1e-30, 1))
    return logs[0] - logs[1]
