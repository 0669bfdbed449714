"""The thesis's logistic-regression probe."""

import dataclasses
import functools
import warnings

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from tfrecords_builder import InputError

_NEVER = -100.0  # the logit of a class that has no training image
_thread_pools = functools.cache(ThreadpoolController)


@dataclasses.dataclass(frozen=True, eq=False)
class Probe:
    weights: list[np.ndarray]  # the kernel and bias of a `Classifier`'s head, in which two classes share one logit
    solution: dict[str, np.ndarray]  # scikit-learn's, for the next fit to start from

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """They assume equally common classes."""
        logits = features @ self.weights[0] + self.weights[1]
        return softmax(np.pad(logits, [(0, 0), (1, 0)]) if logits.shape[1] == 1 else logits, axis=1)


def fit_probe(
    features: np.ndarray, labels: np.ndarray, classes: int, c: float = 1.0, start: dict[str, np.ndarray] | None = None
) -> Probe:
    """Weighs all classes equally. `c` is scikit-learn's C."""
    if len(np.unique(labels)) < 2:
        raise InputError("The probe needs two classes among the training images.")
    regression = LogisticRegression(C=c, class_weight="balanced", tol=1e-6, max_iter=200, warm_start=True)
    vars(regression).update(start or {})
    # More threads only wait for each other on matrices of this size. A fit that stops early goes on next epoch.
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
        regression.fit(features.astype(float), labels)
    kernel, bias = np.zeros((features.shape[1], classes)), np.full(classes, _NEVER)
    bias[regression.classes_] = 0
    fitted = regression.classes_[-len(regression.intercept_) :]  # of two classes, only the second has a logit
    kernel[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
    solution = {"coef_": regression.coef_, "intercept_": regression.intercept_}
    return Probe([kernel[:, 1:], bias[1:]] if classes == 2 else [kernel, bias], solution)
