"""The fundus paper's method: an autoencoder's reconstructions as the positive pairs of a separate ViT."""

from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kmae.losses import InfoNCE
from kmae.models.backbones.transformer import Tensor
from kmae.models.backbones.vit import ViT, random_order
from kmae.models.mae import MaskedAutoencoder, weighted_mean
from kmae.models.task import Task
from kmae.runtime import replicas


@keras.saving.register_keras_serializable("kmae")
class ContrastivePairs(Task):
    """Trains two networks in tandem; `fit` takes images alone.

    The autoencoder learns from its absolute error over all pixels. The backbone learns by InfoNCE to match each image
    with its reconstruction. Neither loss reaches the other network.

    Args:
        autoencoder: By default, one with the full decoder around a copy of the backbone.
        as_printed: Follows the paper to the letter. A pair then shares its augmentation's tone, and the backbone may
            learn only that. Otherwise each of the two gets a tone of its own, the reconstruction keeps the visible
            patches and the others' mean and spread, and a projection head takes the loss.
    """

    default_learning_rate = 1e-3
    config_names = ("autoencoder", "temperature", "as_printed", "token_drop")

    def __init__(
        self,
        backbone: ViT,
        autoencoder: MaskedAutoencoder | None = None,
        temperature: float = 0.07,
        as_printed: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        if autoencoder is None:
            twin = backbone.truncated(backbone.depth)
            autoencoder = MaskedAutoencoder(
                twin, decoder_kind="full", normalize_targets=not as_printed, augmentation=None
            )
        self.autoencoder, self.temperature, self.as_printed = autoencoder, temperature, as_printed
        if not as_printed:
            self.projection = _projection_head(backbone.width)
        self.reconstruction_loss = keras.metrics.Mean(name="reconstruction_loss", dtype="float32")
        self.contrastive_loss = keras.metrics.Mean(name="contrastive_loss", dtype="float32")
        self.build(self.input_shape)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return super().from_config({"as_printed": True} | config)  # format 1 knew no other way

    def call(self, images: Tensor, training: bool = False) -> dict[str, Tensor]:
        """Each image's reconstruction `error`, and the features of the `original` and of its `reconstruction`."""
        images = ops.cast(self.augment(images, training, tone=self.as_printed), "float32")
        drawer = self.autoencoder.backbone
        patches, order = drawer.to_patches(images), random_order(images, drawer.patch_count, self.seed)
        drawn = self.autoencoder.redraw(patches, order)
        error = ops.mean(ops.abs(drawn - drawer.scale(patches)), axis=(1, 2))
        redrawn = drawer.unscale(ops.stop_gradient(drawn))
        if not self.as_printed:
            redrawn = ops.where(ops.argsort(order, axis=1)[..., None] < self.autoencoder.masked_count, redrawn, patches)
        # A pair lies side by side, so it stays on one device.
        pairs = ops.reshape(ops.stack([images, drawer.to_images(redrawn)], axis=1), (-1, *images.shape[1:]))
        features = self.features(pairs, training) if self.as_printed else self._projected(pairs, training)
        return {"error": error, "original": features[0::2], "reconstruction": features[1::2]}

    def _projected(self, pairs: Tensor, training: bool) -> Tensor:
        toned = self.augmentation.change_tone(pairs) if training and self.augmentation else pairs
        return replicas.on_whole_batch(
            lambda batch: self.projection(batch, training=training), self.features(toned, training)
        )

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        weights = ops.ones_like(y_pred["error"]) if sample_weight is None else ops.cast(sample_weight, "float32")
        reconstruction = weighted_mean(y_pred["error"], weights)
        contrastive = replicas.whole_batch_loss(self._contrast, y_pred["original"], y_pred["reconstruction"], weights)
        self.reconstruction_loss.update_state(reconstruction * replicas.count())
        self.contrastive_loss.update_state(contrastive * replicas.count())
        return reconstruction + contrastive

    def _contrast(self, originals: Tensor, reconstructions: Tensor, weights: Tensor) -> Tensor:
        return ops.mean(weights * InfoNCE(self.temperature).among(originals, reconstructions, weights > 0))

    def reconstruct(self, images: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return self.autoencoder.reconstruct(images, seed)


def _projection_head(width: int) -> keras.Sequential:
    """SimCLR's. Without its batch normalisation, the features of similar images collapse to one point."""
    layers = [
        keras.layers.Dense(2 * width, use_bias=False, dtype="float32"),
        keras.layers.BatchNormalization(momentum=0.9, dtype="float32"),
        keras.layers.ReLU(dtype="float32"),
        keras.layers.Dense(width, dtype="float32"),
    ]
    return keras.Sequential([keras.Input((width,)), *layers], name="projection")
