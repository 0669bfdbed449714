"""The masked autoencoder (He et al., 2022), with a choice of the full decoder or a cross-attending one."""

import dataclasses
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from kmae.models.backbones.sizes import SIZES
from kmae.models.backbones.transformer import (
    BlockStyle,
    Tensor,
    blocks,
    dense,
    flat,
    layer_norm,
    rows_of,
    sine_positions,
)
from kmae.models.backbones.vit import ViT, pick, random_order
from kmae.models.task import Task
from kmae.models.weights.published import Published
from kmae.runtime import replicas
from kmae.runtime.hardware import Precision
from tfrecords_builder import InputError

DECODER_WIDTH = 512
_PATCH_VARIANCE_FLOOR = 1e-3  # keeps the noise in a flat patch from being blown up into a target


class Decoder(keras.Layer):
    """Encoded visible patches -> the pixels of the patches asked for."""

    def __init__(self, backbone: ViT, width: int, depth: int, heads: int, cross: bool, **kwargs: Any) -> None:
        super().__init__(dtype=backbone.dtype_policy, **kwargs)
        self.width, self.depth, self.heads, self.cross = width, depth, heads, cross
        self.grid, self.encoder_width, self.pixels = backbone.grid, backbone.width, backbone.patch_pixels
        self.style: BlockStyle = dataclasses.replace(backbone.style, layer_scale=False, mlp_width=None, gated_mlp=False)

    def build(self, encoded_shape: Any = None) -> None:
        start = sine_positions(self.grid, self.width)
        self.positions = self.add_weight(shape=start.shape, initializer=lambda shape, dtype: start, name="positions")
        self.mask_token = self.add_weight(shape=(self.width,), initializer="random_normal", name="mask_token")
        self.widen = dense(self, "widen", self.encoder_width, self.width)
        self.blocks = blocks(self, "decoder_block", self.depth, self.width, self.heads, self.style)
        self.norm = layer_norm(self, "decoder_norm", self.width, self.style.norm_epsilon)
        self.to_pixels = dense(self, "to_pixels", self.width, self.pixels)

    def call(self, encoded: Tensor, visible: Tensor, masked: Tensor, with_visible: bool = False) -> Tensor:
        """Gives (batch, patches, pixels) for `masked`, followed by `visible` if `with_visible`."""
        positions = ops.convert_to_tensor(self.positions)
        prefix_tokens = encoded.shape[1] - visible.shape[1]
        seen = ops.reshape(self.widen(flat(encoded)), (-1, encoded.shape[1], self.width))
        seen = seen + ops.pad(rows_of(positions, visible), [(0, 0), (0, prefix_tokens), (0, 0)])
        wanted = ops.concatenate([masked, visible], axis=1) if with_visible else masked
        if self.cross:
            tokens = rows_of(positions + self.mask_token, wanted)
            for block in self.blocks:
                tokens = block(tokens, context=seen)
        else:
            # Attention ignores order, so the wanted tokens go first and the last block skips the rest.
            tokens = ops.concatenate([rows_of(positions + self.mask_token, masked), seen], axis=1)
            for block in self.blocks[:-1]:
                tokens = block(tokens)
            tokens = self.blocks[-1](tokens, outputs=wanted.shape[1])
        pixels = self.to_pixels(self.norm(flat(tokens)))
        return ops.cast(ops.reshape(pixels, (-1, wanted.shape[1], self.pixels)), "float32")


@keras.saving.register_keras_serializable("kmae")
class MaskedAutoencoder(Task):
    """Learns to fill in hidden patches. `fit` takes images alone; calling it gives each image's error.

    Args:
        mask_ratio: The share of the patches that the encoder does not see.
        decoder_kind: "cross" lets masked patches attend to the visible ones only; "full" is the papers'.
        decoded_share: The share of the masked patches that the "cross" decoder is trained on.
        decoder_width: By default 512, or the backbone's width for `vit_micro`, which such a decoder would dwarf.
        normalize_targets: Predicts each patch less its mean and over its spread, in place of its raw pixels.
        class_token: Whether a backbone's class token and registers take part. In the thesis it does not.
    """

    default_learning_rate = 1e-3
    config_names = (
        *("mask_ratio", "decoder_kind", "decoded_share", "decoder_width", "decoder_depth", "decoder_heads"),
        *("normalize_targets", "class_token"),
    )

    def __init__(
        self,
        backbone: ViT,
        mask_ratio: float = 0.75,
        decoder_kind: Literal["cross", "full"] = "cross",
        decoded_share: float = 1 / 3,
        decoder_width: int | None = None,
        decoder_depth: int = 2,
        decoder_heads: int | None = None,
        normalize_targets: bool = True,
        class_token: bool = True,
        augmentation: str | keras.Layer | None = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, augmentation, **kwargs)
        self.masked_count = int(mask_ratio * backbone.patch_count)
        if not 0 < self.masked_count < backbone.patch_count:
            raise InputError(f"A mask ratio of {mask_ratio} must hide some of the patches and leave some. Try 0.75.")
        self.mask_ratio, self.decoder_kind, self.decoded_share = mask_ratio, decoder_kind, decoded_share
        self.decoder_width = decoder_width or (DECODER_WIDTH if backbone.width > 128 else backbone.width)
        self.decoder_depth, self.decoder_heads = decoder_depth, decoder_heads or max(self.decoder_width // 64, 1)
        self.normalize_targets, self.class_token = normalize_targets, class_token and backbone.prefix_tokens > 0
        self.decoder = Decoder(
            backbone, self.decoder_width, decoder_depth, self.decoder_heads, decoder_kind == "cross", name="decoder"
        )
        self.decoder.build(None)
        self.build(self.input_shape)

    @classmethod
    def from_preset(
        cls, preset: str, image_shape: Any = None, precision: Precision = "auto", **kwargs: Any
    ) -> "MaskedAutoencoder":
        """An autoencoder around `ViT.from_preset`, with the published decoder where the weights include one."""
        vit = ViT.from_preset(preset, image_shape, precision=precision)
        if preset in SIZES or not (weights := Published(preset)).converted.decoder:
            return cls(vit, **kwargs)
        autoencoder = cls(vit, **weights.converted.decoder | kwargs)
        weights.load_decoder(autoencoder)
        return autoencoder

    def call(self, images: Tensor, order: Tensor | None = None, training: bool = False) -> Tensor:
        """The mean squared error on masked patches, (batch,). The first patches of `order` are the masked ones."""
        patches = self.backbone.to_patches(self.augment(images, training))
        if order is None:
            order = random_order(images, self.backbone.patch_count, self.seed)
        decoded = self.masked_count
        if self.decoder.cross:
            decoded = max(1, round(decoded * self.decoded_share))
        masked, visible = order[:, :decoded], order[:, self.masked_count :]
        targets = self.backbone.scale(pick(patches, masked))
        if self.normalize_targets:
            mean, spread = _patch_statistics(targets)
            targets = (targets - mean) / spread
        return ops.mean(ops.square(self.decode(patches, visible, masked) - targets), axis=(1, 2))

    def compute_output_spec(self, images: Any, order: Any = None, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(images.shape[:1], "float32")

    def trace_layers(self, images: keras.KerasTensor) -> None:
        super().trace_layers(images)
        counts = (self.backbone.patch_count - self.masked_count, self.masked_count)
        visible, masked = (keras.KerasTensor((None, count), "int32") for count in counts)
        self.decoder(keras.KerasTensor((None, counts[0], self.backbone.width)), visible, masked)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        loss, embedding = weighted_mean(y_pred, sample_weight), self.backbone.embedding
        if self.backbone.class_token and not self.class_token:  # or Keras warns of a missing gradient
            loss += 0 * ops.sum(embedding.class_token + embedding.class_position)
        return loss

    def decode(self, patches: Tensor, visible: Tensor, masked: Tensor, with_visible: bool = False) -> Tensor:
        vit = self.backbone
        *_, tokens = vit.through_blocks(vit.scale(pick(patches, visible)), visible, self.class_token)
        encoded = (
            ops.roll(vit.normalized(tokens), -vit.prefix_tokens, axis=1) if self.class_token else vit.normalized(tokens)
        )
        return self.decoder(encoded, visible, masked, with_visible=with_visible)

    def redraw(self, patches: Tensor, order: Tensor) -> Tensor:
        """Every patch as the decoder draws it from the visible ones: scaled pixels, in the image's own order."""
        drawn = self.decode(patches, order[:, self.masked_count :], order[:, : self.masked_count], with_visible=True)
        drawn = pick(drawn, ops.cast(ops.argsort(order, axis=1), "int32"))
        if not self.normalize_targets:
            return drawn
        mean, spread = _patch_statistics(self.backbone.scale(patches))
        return drawn * spread + mean

    def reconstruct(self, images: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """uint8 reconstructions, and masks (batch, height, width) that are True where the image was hidden.

        With `normalize_targets`, each patch is given the original's mean and spread, which the model does not predict.
        """
        vit = self.backbone
        ranks = np.random.default_rng(seed).random((len(images), vit.patch_count)).argsort(axis=1)
        order = ops.convert_to_tensor(ranks.argsort(axis=1), "int32")
        drawn = vit.to_images(vit.unscale(self.redraw(vit.to_patches(ops.convert_to_tensor(images)), order)))
        hidden = (ranks < self.masked_count).reshape(-1, *vit.grid).repeat(vit.patch_size, 1).repeat(vit.patch_size, 2)
        return ops.convert_to_numpy(drawn).round().clip(0, 255).astype("uint8"), hidden


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """As in Keras's losses, the weights do not enter the divisor, so that the parts of a batch add up to the whole."""
    return ops.mean(losses if weights is None else losses * ops.cast(weights, "float32")) / replicas.count()


def _patch_statistics(patches: Tensor) -> tuple[Tensor, Tensor]:
    mean, variance = ops.moments(patches, axes=[2], keepdims=True)
    return mean, ops.sqrt(variance + _PATCH_VARIANCE_FLOOR)
