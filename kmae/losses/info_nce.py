"""The fundus paper's contrastive loss."""

from typing import Any

import keras
from keras import ops

from kmae.runtime import replicas

Tensor = Any


@keras.saving.register_keras_serializable("kmae")
class InfoNCE(keras.losses.Loss):
    """How badly each row of `y_true` picks out its own row of `y_pred` among all of them, by cosine similarity."""

    def __init__(self, temperature: float = 0.07, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = temperature

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.among(y_true, replicas.gathered(y_pred), own=y_pred)

    def among(self, anchors: Tensor, candidates: Tensor, counted: Tensor = True, own: Tensor = None) -> Tensor:
        """Only the `counted` candidates compete. `own` has each anchor's match, where there are more candidates."""
        anchors, matches = ops.normalize(anchors), ops.normalize(candidates if own is None else own)
        logits = ops.matmul(anchors, ops.transpose(ops.normalize(candidates))) / self.temperature
        best = ops.logsumexp(ops.where(counted, logits, -1e9), axis=1)
        return best - ops.sum(anchors * matches, axis=1) / self.temperature

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"temperature": self.temperature}
