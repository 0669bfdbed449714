"""The Vision Transformer backbone."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from kmae.data.splits import Seen
from kmae.models.backbones.sizes import SIZES, check_patch_divides
from kmae.models.backbones.transformer import (
    BlockStyle,
    Tensor,
    blocks,
    dense,
    flat,
    layer_norm,
    rotary_angles,
    rows_of,
    sine_positions,
)
from kmae.models.weights import published
from kmae.runtime import hardware, replicas, startup
from tfrecords_builder import InputError


def pick(rows: Tensor, indices: Tensor) -> Tensor:
    """(batch, n, width) and (batch, k) -> (batch, k, width), copying whole rows where `take_along_axis` would not."""
    starts = ops.arange(ops.shape(rows)[0], dtype="int32")[:, None] * rows.shape[1]
    return ops.take(flat(rows), starts + indices, axis=0)


def random_order(images: Tensor, patches: int, seed: keras.random.SeedGenerator | int) -> Tensor:
    """A permutation of each image's patches, (batch, patches)."""
    return ops.cast(ops.argsort(replicas.uniform(images, patches, seed), axis=1), "int32")


class PatchEmbedding(keras.Layer):
    """Projects patches to tokens and adds their positions."""

    def __init__(self, vit: "ViT") -> None:
        super().__init__(name="patch_embedding", dtype=vit.dtype_policy)
        self.grid, self.pixels, self.width = vit.grid, vit.patch_pixels, vit.width
        self.norm_epsilon = vit.style.norm_epsilon if vit.patch_norm else None
        self.has_positions, self.has_class_token, self.register_count = (
            not vit.rotary_base,
            vit.class_token,
            vit.registers,
        )

    def build(self, patches_shape: Any = None) -> None:
        self.projection = dense(self, "projection", self.pixels, self.width)
        if self.norm_epsilon is not None:
            self.patch_norm = layer_norm(self, "patch_norm", self.pixels, self.norm_epsilon)
            self.token_norm = layer_norm(self, "token_norm", self.width, self.norm_epsilon)
        if self.has_positions:
            start = sine_positions(self.grid, self.width)
            self.positions = self.add_weight(start.shape, lambda shape, dtype: start, name="positions")
        if self.has_class_token:
            self.class_token = self.add_weight((self.width,), "random_normal", name="class_token")
            self.class_position = self.add_weight((self.width,), "zeros", name="class_position")
        if self.register_count:
            self.registers = self.add_weight((self.register_count, self.width), "random_normal", name="registers")

    def call(self, patches: Tensor, visible: Tensor | None = None, prefix: bool = False) -> Tensor:
        """With `prefix`, the class token and the registers come first."""
        x = flat(patches)
        x = self.projection(x) if self.norm_epsilon is None else self.token_norm(self.projection(self.patch_norm(x)))
        tokens = ops.reshape(x, (-1, patches.shape[1], self.width))
        if self.has_positions:
            positions = ops.convert_to_tensor(self.positions)
            tokens = tokens + (positions if visible is None else rows_of(positions, visible))
        first = [self.class_token + self.class_position] if prefix and self.has_class_token else []
        first += [self.registers] if prefix and self.register_count else []
        return (
            ops.concatenate([*(ops.zeros_like(tokens[:, :1]) + rows for rows in first), tokens], 1) if first else tokens
        )


@keras.saving.register_keras_serializable("kmae")
class ViT(keras.Model):
    """Pixels from 0 to 255, (batch, height, width, channels) -> float32 features, (batch, width).

    Args:
        class_token: Puts a class token before the patches.
        registers: How many further tokens follow it, which are never pooled.
        pooling: The "class" token, which is the default where there is one, or the "mean" of the patches.
            "mean_first" takes that mean ahead of the last normalisation.
        rotary_base: Turns queries and keys by their position, as DINOv3 does, in place of adding positions.
        patch_norm: Normalises each patch before and after its projection, as the thesis does.
        pixel_mean: What is subtracted from pixels scaled to [0, 1]; one value, or one per channel.
        pixel_std: What they are then divided by.
        precision: A Keras dtype policy, or "auto" for the fastest on the machine that builds or loads the model.
        **kwargs: The fields of `BlockStyle`, and the arguments of `keras.Model`.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        patch_size: int,
        width: int,
        depth: int,
        heads: int,
        class_token: bool = False,
        patch_norm: bool = False,
        pixel_mean: Sequence[float] = (0.5,),
        pixel_std: Sequence[float] = (0.25,),
        precision: hardware.Precision = "auto",
        registers: int = 0,
        pooling: Literal["class", "mean", "mean_first"] | None = None,
        rotary_base: float | None = None,
        **kwargs: Any,
    ) -> None:
        style = {field.name: kwargs.pop(field.name, field.default) for field in dataclasses.fields(BlockStyle)}
        kwargs.setdefault("name", "vit")
        super().__init__(dtype=hardware.resolve_precision(precision), autocast=False, **kwargs)
        for side in image_shape[:2]:
            check_patch_divides(side, patch_size)
        self.image_shape, self.patch_size = tuple(image_shape), patch_size
        self.width, self.depth, self.heads = width, depth, heads
        self.class_token, self.patch_norm, self.style = class_token, patch_norm, BlockStyle(**style)
        self.pixel_mean, self.pixel_std, self.precision = tuple(pixel_mean), tuple(pixel_std), precision
        self.registers, self.prefix_tokens, self.rotary_base = registers, class_token + registers, rotary_base
        self.pooling = pooling or ("class" if class_token else "mean")
        self.grid = (image_shape[0] // patch_size, image_shape[1] // patch_size)
        self.patch_count = self.grid[0] * self.grid[1]
        self.patch_pixels = patch_size**2 * image_shape[2]
        seen: dict[str, Callable[[], Seen] | None] = {}
        self.seen = lambda: seen  # by `ImageData.seen`; in a closure, as Keras would track it
        startup.silence_onednn()
        self.build(self.input_shape)

    @classmethod
    def from_preset(cls, preset: str, image_shape: Sequence[int] | None = None, **overrides: Any) -> "ViT":
        """An untrained ViT of a named size, or published weights by their Hugging Face name or from a local folder."""
        if preset not in SIZES:
            weights = published.Published(preset)
            image_shape = image_shape or (published.IMAGE_SIZE, published.IMAGE_SIZE, 3)
            vit = cls(image_shape, **weights.vit_arguments(image_shape[2]) | overrides)
            weights.load_encoder(vit)
            return vit
        size = SIZES[preset]
        image_shape = image_shape or (size.image_size, size.image_size, 3)
        arguments: dict[str, Any] = {"width": size.width, "depth": size.depth, "heads": size.heads}
        arguments["patch_size"] = size.patch_for(image_shape[0])
        return cls(image_shape, **arguments | overrides)

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, *self.image_shape)

    def build(self, images_shape: Any = None) -> None:
        if self.built:
            return
        self.embedding = PatchEmbedding(self)
        self.embedding.build(None)
        self.blocks = blocks(self, "encoder_block", self.depth, self.width, self.heads, self.style)
        self.norm = layer_norm(self, "encoder_norm", self.width, self.style.norm_epsilon)

    def call(self, images: Tensor, visible: Tensor | None = None) -> Tensor:
        """`visible`, (batch, k), names the only patches to look at."""
        patches = self.to_patches(images)
        patches = self.scale(patches if visible is None else pick(patches, visible))
        *_, tokens = self.through_blocks(patches, visible, outputs=1 if self.pooling == "class" else None)
        return self.pool(tokens)

    def compute_output_spec(self, images: Any, visible: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor((images.shape[0], self.width), "float32")

    def through_blocks(
        self, patches: Tensor, visible: Tensor | None = None, prefix: bool = True, outputs: int | None = None
    ) -> Iterator[Tensor]:
        """Scaled patches, at the positions `visible` -> each block's tokens. The last gives `outputs` of them."""
        tokens, angles = self.embedding(patches, visible=visible, prefix=prefix), None
        if self.rotary_base:
            table = ops.convert_to_tensor(rotary_angles(self.grid, self.width // self.heads, self.rotary_base))
            angles = table[None] if visible is None else ops.take(table, visible, axis=0)
            angles = ops.pad(angles, [(0, 0), (prefix * self.prefix_tokens, 0), (0, 0)])
        for block in self.blocks:
            yield (tokens := block(tokens, outputs=outputs if block is self.blocks[-1] else None, angles=angles))

    def normalized(self, tokens: Tensor) -> Tensor:
        return ops.reshape(self.norm(flat(tokens)), (-1, *tokens.shape[1:]))

    def pool(self, tokens: Tensor) -> Tensor:
        if self.prefix_tokens:
            tokens = tokens[:, :1] if self.pooling == "class" else tokens[:, self.prefix_tokens :]
        if self.pooling == "mean_first":
            tokens = ops.mean(tokens, axis=1, keepdims=True)
        return ops.mean(ops.cast(self.normalized(tokens), "float32"), axis=1)

    def check_fits(self, shape: Sequence[int | None]) -> None:
        if any(got not in (None, wanted) for got, wanted in zip(shape[1:], self.image_shape)) or len(shape) != 4:  # noqa: B905
            raise InputError(
                f"This backbone takes batches of images shaped {self.image_shape}, but got {tuple(shape[1:])}. "
                "Build it with image_shape=data.image_shape, or load the data with its image_size and channels."
            )

    def to_patches(self, images: Tensor) -> Tensor:
        """(batch, height, width, channels) -> (batch, patches, pixels of a patch)."""
        self.check_fits(images.shape)
        (rows, columns), side = self.grid, self.patch_size
        strips = ops.reshape(images, (-1, rows, side, columns, side * self.image_shape[2]))
        return ops.reshape(ops.swapaxes(strips, 2, 3), (-1, self.patch_count, self.patch_pixels))

    def to_images(self, patches: Tensor) -> Tensor:
        (rows, columns), side = self.grid, self.patch_size
        strips = ops.reshape(patches, (-1, rows, columns, side, side * self.image_shape[2]))
        return ops.reshape(ops.swapaxes(strips, 2, 3), (-1, *self.image_shape))

    def scale(self, patches: Tensor) -> Tensor:
        offset, spread = self._pixel_statistics()
        return (ops.cast(patches, "float32") - offset) * (1 / spread)

    def unscale(self, patches: Tensor) -> Tensor:
        offset, spread = self._pixel_statistics()
        return patches * spread + offset

    def _pixel_statistics(self) -> list[np.ndarray]:
        return [
            255 * np.resize(np.array(values, "float32"), self.patch_pixels)
            for values in (self.pixel_mean, self.pixel_std)
        ]

    def multiply_accumulates(self, attention: bool = True, depth: int | None = None) -> int:
        """Of one image through every matrix product, counted as is customary: no token's work is skipped."""
        tokens, hidden = self.patch_count + self.prefix_tokens, self.style.mlp_width or 4 * self.width
        block = tokens * self.width * (4 * self.width + (2 + self.style.gated_mlp) * hidden)
        block += attention * 2 * tokens**2 * self.width
        return self.patch_count * self.patch_pixels * self.width + (depth or self.depth) * block

    def summary(self, *args: Any, **kwargs: Any) -> None:
        # Keras knows a layer's output shape only once the layer has been called on a symbolic tensor.
        patches = keras.KerasTensor((None, self.patch_count, self.patch_pixels))
        tokens = self.embedding(patches, prefix=True)
        layers: list[keras.Layer] = [*self.blocks, self.norm]
        for layer in layers:
            tokens = layer(tokens)
        super().summary(*args, **kwargs)

    def truncated(self, depth: int) -> "ViT":
        """A copy with only the first blocks."""
        short = ViT.from_config(self.get_config() | {"depth": depth})
        parts = [(each.embedding, each.norm, *each.blocks[:depth]) for each in (short, self)]
        for target, source in zip(*parts, strict=True):
            target.set_weights(source.get_weights())
        short.seen().update(self.seen())
        return short

    def save_own_variables(self, store: Any) -> None:
        # A model is passed on, so its file gets the digests of what it has seen, and no patient's fingerprint.
        store["seen"] = np.frombuffer(json.dumps([*self.seen()]).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        digests = json.loads(np.asarray(store["seen"]).tobytes()) if "seen" in store.keys() else ["format 1"]  # noqa: SIM118
        self.seen().clear()
        self.seen().update(dict.fromkeys(digests))

    def get_config(self) -> dict[str, Any]:
        shape = ("image_shape", "patch_size", "width", "depth", "heads", "class_token", "patch_norm", "registers")
        names = (*shape, "pooling", "rotary_base", "pixel_mean", "pixel_std", "precision", "name", "trainable")
        return {name: getattr(self, name) for name in names} | dataclasses.asdict(self.style)
