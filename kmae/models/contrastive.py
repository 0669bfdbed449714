"""The fundus paper's method: an autoencoder's reconstructions as the positive pairs of a separate ViT."""

from typing import Any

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
    """

    default_learning_rate = 1e-3
    config_names = ("autoencoder", "temperature", "token_drop")

    def __init__(
        self, backbone: ViT, autoencoder: MaskedAutoencoder | None = None, temperature: float = 0.07, **kwargs: Any
    ) -> None:
        super().__init__(backbone, **kwargs)
        if autoencoder is None:
            twin = ViT.from_config(backbone.get_config())
            twin.set_weights(backbone.get_weights())
            autoencoder = MaskedAutoencoder(twin, decoder_kind="full", normalize_targets=False, augmentation=None)
        self.autoencoder, self.temperature = autoencoder, temperature
        self.reconstruction_loss = keras.metrics.Mean(name="reconstruction_loss", dtype="float32")
        self.contrastive_loss = keras.metrics.Mean(name="contrastive_loss", dtype="float32")
        self.build(self.input_shape)

    def call(self, images: Tensor, training: bool = False) -> dict[str, Tensor]:
        """Each image's reconstruction `error`, and the features of the `original` and of its `reconstruction`."""
        images = ops.cast(self.augment(images, training), "float32")
        drawer = self.autoencoder.backbone
        patches = drawer.to_patches(images)
        drawn = self.autoencoder.redraw(patches, random_order(images, drawer.patch_count, self.seed))
        error = ops.mean(ops.abs(drawn - drawer.scale(patches)), axis=(1, 2))
        redrawn = drawer.to_images(drawer.unscale(ops.stop_gradient(drawn)))
        # A pair lies side by side, so it stays on one device.
        features = self.features(ops.reshape(ops.stack([images, redrawn], axis=1), (-1, *images.shape[1:])), training)
        original, reconstruction = features[0::2], features[1::2]
        return {"error": error, "original": original, "reconstruction": reconstruction}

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
