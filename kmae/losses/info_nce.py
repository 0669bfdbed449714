"""The fundus paper's contrastive loss."""

from typing import Any

import keras
from keras import ops

Tensor = Any


@keras.saving.register_keras_serializable("kmae")
class InfoNCE(keras.losses.Loss):
    """How badly each row of `y_true` picks out its own row of `y_pred` among all of them, by cosine similarity."""

    def __init__(self, temperature: float = 0.07, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = temperature

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        anchors, candidates = ops.normalize(y_true), ops.normalize(y_pred)
        logits = ops.matmul(anchors, ops.transpose(candidates)) / self.temperature
        return ops.logsumexp(logits, axis=1) - ops.sum(anchors * candidates, axis=1) / self.temperature

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"temperature": self.temperature}
