"""The thesis's logistic-regression probe."""

import warnings
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from kmae.evaluation import LabelSpace
from kmae.models import Classifier
from kmae.training.best_epoch import BestEpoch
from tfrecords_builder import InputError

_SOLUTION = ("coef_", "intercept_")
_NEVER = -100.0  # the logit of a class that has no training image


class LogisticProbe(BestEpoch):
    """After each epoch, fits a logistic regression on the training embeddings and scores the validation split with it.

    It works on any Keras model that gives a vector for each input. The scores go into the logs as `val_accuracy`,
    `val_auc` and so on, and `best_classifier` joins the best epoch's encoder and probe into one model.

    Args:
        train: Unaugmented batches of (inputs, integer labels), or a pair of arrays.
        strengths: Values of scikit-learn's `C` to choose from on the validation split.
        **kwargs: Those of `BestEpoch`.
    """

    def __init__(self, train: Any, validation: Any, strengths: tuple[float, ...] = (1.0,), **kwargs: Any) -> None:
        super().__init__(validation, **kwargs)
        self.train = train
        self._regressions = [
            LogisticRegression(C=strength, class_weight="balanced", tol=1e-6, max_iter=200, warm_start=True)
            for strength in strengths
        ]
        self._threads = ThreadpoolController()
        self._best_head: list[np.ndarray] = []

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        train, train_labels = self.outputs(self.train)
        validation, labels = self.outputs(self.validation)
        if train_labels.ndim != 1 or len(np.unique(train_labels)) < 2:
            raise InputError("The probe needs one integer label an image, and two classes among the training images.")
        count = len(self.label_space.classes) if self.label_space else max(train_labels.max(), labels.max()) + 1
        for regression in self._regressions:
            # More threads only wait for each other on matrices of this size. A fit that stops early goes on next epoch.
            with self._threads.limit(limits=1), warnings.catch_warnings(action="ignore"):
                regression.fit(train.astype(float), train_labels)
            probabilities = np.zeros((len(labels), count))
            probabilities[:, regression.classes_] = regression.predict_proba(validation)
            if self.keep_if_best(epoch, labels, probabilities, logs):
                self._best_weights, self._best_head = self.model.get_weights(), _head_weights(regression, count)

    def get_state(self) -> dict[str, Any]:
        # Each fit starts from the last one's solution.
        solutions = [{name: getattr(r, name) for name in _SOLUTION if hasattr(r, name)} for r in self._regressions]
        return super().get_state() | {"head": self._best_head, "solutions": solutions}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._best_head = state["head"]
        for regression, solution in zip(self._regressions, state["solutions"], strict=False):
            vars(regression).update(solution)

    def best_classifier(self) -> Classifier:
        """Pixels in, class probabilities out, in float32. The probabilities assume equally common classes."""
        encoder, space = self.best_model(), self.label_space
        assert isinstance(space, LabelSpace)
        classifier = Classifier(encoder, space.classes, ordered=space.kind == "grades", augmentation=None)
        classifier.head.set_weights(self._best_head)
        return classifier


def _head_weights(regression: LogisticRegression, count: int) -> list[np.ndarray]:
    if count == 2:
        return [regression.coef_.T.copy(), regression.intercept_.copy()]
    kernel, bias = np.zeros((regression.coef_.shape[1], count)), np.full(count, _NEVER)
    bias[regression.classes_] = 0
    # With two classes, scikit-learn keeps the logit of the second alone.
    fitted = regression.classes_[-len(regression.intercept_) :]
    kernel[:, fitted], bias[fitted] = regression.coef_.T, regression.intercept_
    return [kernel, bias]
