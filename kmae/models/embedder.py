"""The thesis's siamese network."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kmae.labels import checked_labels
from kmae.losses import CrossEntropy, TripletSemiHardLoss
from kmae.models.backbones.transformer import Tensor
from kmae.models.backbones.vit import ViT
from kmae.models.task import Task, quiet_head
from kmae.runtime import replicas

_AUXILIARY_SMOOTHING = 0.1


@keras.saving.register_keras_serializable("kmae")
class Embedder(Task):
    """Pixels -> embeddings of length 1: the backbone, dropout, batch normalisation and L2 normalisation.

    Args:
        guide_classes: The number of classes, to add an auxiliary linear head's cross-entropy to the loss. Semi-hard
            mining passes over the nearest negatives, and so over the images that are misclassified; this does not.
    """

    config_names = ("dropout_rate", "guide_classes", "token_drop")

    def __init__(
        self, backbone: ViT, dropout_rate: float = 0.1, guide_classes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.dropout_rate, self.width = dropout_rate, backbone.width
        self.dropout = keras.layers.Dropout(dropout_rate, dtype="float32", name="dropout")
        self.batch_norm = keras.layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, dtype="float32", name="batch_norm"
        )
        self.batch_norm.build((None, self.width))
        self.guide_classes = guide_classes
        if guide_classes:
            self.guide = quiet_head(guide_classes, "guide")
            self.guide.build((None, self.width))
        self.build(self.input_shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.project(self.features(self.augment(images, training), training), training)

    def project(self, features: Tensor, training: bool = False) -> Tensor:
        def normalized(batch: Tensor) -> Tensor:
            return ops.normalize(self.batch_norm(self.dropout(batch, training=training), training=training))

        return replicas.on_whole_batch(normalized, features) if training else normalized(features)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        if not self.guide_classes:
            return loss
        probabilities = ops.softmax(self.guide(y_pred * self.width**0.5))  # each feature then varies by about 1
        return loss + CrossEntropy(_AUXILIARY_SMOOTHING)(y, probabilities, sample_weight)

    def compute_output_spec(self, images: Any, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((images.shape[0], self.width), "float32")

    def trace_layers(self, images: keras.KerasTensor) -> None:
        super().trace_layers(images)
        embeddings = self.project(self.backbone(images))
        if self.guide_classes:
            self.guide(embeddings)

    def check_labels(self, labels: np.ndarray) -> None:
        if isinstance(self.loss, TripletSemiHardLoss) or labels.ndim == 1:
            checked_labels(labels, self.guide_classes)

    def default_loss(self) -> keras.losses.Loss:
        return TripletSemiHardLoss()
