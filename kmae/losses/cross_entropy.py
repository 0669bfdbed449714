"""Cross-entropies on the probabilities that a `Classifier` gives."""

from typing import Any

import keras
from keras import ops

Tensor = Any


def _log(probabilities: Tensor) -> Tensor:
    # Keras clips at 1e-7, which leaves a confident mistake without a gradient.
    return ops.log(probabilities + 1e-30)


@keras.saving.register_keras_serializable("kmae")
class CrossEntropy(keras.losses.Loss):
    """For integer labels, with the label smoothing that Keras's sparse cross-entropy lacks."""

    def __init__(self, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        classes = y_pred.shape[-1]
        wanted = ops.one_hot(ops.cast(ops.reshape(y_true, (-1,)), "int32"), classes, dtype="float32")
        return -ops.sum((wanted * (1 - self.label_smoothing) + self.label_smoothing / classes) * _log(y_pred), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing}


@keras.saving.register_keras_serializable("kmae")
class MaskedBinaryCrossEntropy(keras.losses.Loss):
    """For several findings an image, labelled 1 or 0. A label of -1 is unknown and adds nothing."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        surprise = -_log(ops.where(y_true > 0, y_pred, 1 - y_pred))
        return ops.mean(ops.where(y_true < 0, 0.0, surprise), axis=-1)
