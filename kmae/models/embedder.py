"""The thesis's siamese network."""

from typing import Any

import keras
from keras import ops

from kmae import replicas
from kmae.losses import TripletSemiHardLoss
from kmae.models.task import Task
from kmae.models.transformer import Tensor
from kmae.models.vit import ViT


@keras.saving.register_keras_serializable("kmae")
class Embedder(Task):
    """Pixels -> embeddings of length 1: the backbone, dropout, batch normalisation and L2 normalisation."""

    config_names = ("dropout_rate", "token_drop")

    def __init__(self, backbone: ViT, dropout_rate: float = 0.1, **kwargs: Any) -> None:
        super().__init__(backbone, **kwargs)
        self.dropout_rate, self.width = dropout_rate, backbone.width
        self.dropout = keras.layers.Dropout(dropout_rate, dtype="float32", name="dropout")
        self.batch_norm = keras.layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, dtype="float32", name="batch_norm"
        )
        self.batch_norm.build((None, self.width))
        self.build(self.input_shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.project(self.features(self.augment(images, training), training), training)

    def project(self, features: Tensor, training: bool = False) -> Tensor:
        def normalized(batch: Tensor) -> Tensor:
            return ops.normalize(self.batch_norm(self.dropout(batch, training=training), training=training))

        return replicas.on_whole_batch(normalized, features) if training else normalized(features)

    def compute_output_spec(self, images: Any, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((images.shape[0], self.width), "float32")

    def trace_layers(self, images: keras.KerasTensor) -> None:
        super().trace_layers(images)
        self.project(self.backbone(images))

    def default_loss(self) -> keras.losses.Loss:
        return TripletSemiHardLoss()
