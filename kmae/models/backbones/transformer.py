"""The pre-norm transformer block that encoders and decoders share."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from kmae.runtime import hardware
from kmae.runtime.fusion import fused

Tensor = Any


@dataclasses.dataclass(frozen=True)
class BlockStyle:
    """The details in which one ViT's blocks differ from another's."""

    qkv_bias: bool = True
    exact_gelu: bool = False
    norm_epsilon: float = 1e-6
    layer_scale: bool = False
    mlp_width: int | None = None  # by default four times the block's
    gated_mlp: bool = False  # SwiGLU


def dense(layer: keras.Layer, name: str, inputs: int, units: int, use_bias: bool = True) -> keras.layers.Dense:
    """A built Dense layer with the dtype policy of `layer`, its parent."""
    child = keras.layers.Dense(units, use_bias=use_bias, name=name, dtype=layer.dtype_policy)
    child.build((None, inputs))
    return child


@functools.cache
def _normalizer(epsilon: float) -> Callable[..., Tensor]:
    return fused(lambda x, gamma, beta: ops.layer_normalization(x, gamma, beta, epsilon=epsilon))


class LayerNorm(keras.layers.LayerNormalization):
    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(_normalizer(self.epsilon)(inputs, self.gamma, self.beta), self.compute_dtype)


def layer_norm(layer: keras.Layer, name: str, width: int, epsilon: float) -> LayerNorm:
    child = LayerNorm(epsilon=epsilon, name=name, dtype=layer.dtype_policy)
    child.build((None, width))
    return child


def flat(tokens: Tensor) -> Tensor:
    """(batch, tokens, width) -> (batch * tokens, width): a plain matrix product is the fastest on a CPU."""
    return ops.reshape(tokens, (-1, tokens.shape[-1]))


def sine_positions(grid: tuple[int, int], width: int) -> np.ndarray:
    """The MAE paper's two-dimensional position code, (patches, width)."""
    frequencies = 10000.0 ** -(np.arange(width // 4) / (width // 4))
    angles = [np.outer(axis.ravel(), frequencies) for axis in np.indices(grid)[::-1]]
    return np.concatenate([wave(angle) for angle in angles for wave in (np.sin, np.cos)], axis=1).astype("float32")


def rotary_angles(grid: tuple[int, int], head_width: int, base: float) -> np.ndarray:
    """DINOv3's angle for each patch and each feature of a head, from the patch's centre in [-1, 1]."""
    centres = (2 * np.indices(grid).reshape(2, -1).T + 1) / grid - 1
    angles = 2 * math.pi * centres[..., None] * base ** -np.arange(0, 1, 4 / head_width)
    return np.tile(angles.reshape(len(centres), -1), 2).astype("float32")


def _rotated(heads: Tensor, angles: Tensor) -> Tensor:
    first, second = ops.split(heads, 2, axis=-1)
    cos, sin = (ops.cast(wave(angles[:, : heads.shape[1], None]), heads.dtype) for wave in (ops.cos, ops.sin))
    return heads * cos + ops.concatenate([-second, first], axis=-1) * sin


def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]` as a matrix product, whose gradient is dense and needs no scatter."""
    chosen = ops.one_hot(
        ops.reshape(indices, (-1,)), table.shape[0], dtype=keras.backend.standardize_dtype(table.dtype)
    )
    return ops.reshape(ops.matmul(chosen, table), (-1, indices.shape[1], table.shape[1]))


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Scaled dot-product attention on (batch, tokens, heads, head width)."""
    queries, keys = query.shape[1], key.shape[1]
    if queries == 1 or not hardware.has_fused_attention(keras.backend.standardize_dtype(query.dtype), query.shape[-1]):
        query, key, value = (ops.swapaxes(x, 1, 2) for x in (query, key, value))
        weights = _attention_weights(ops.einsum("bhqd,bhkd->bhqk", query, key), query.shape[-1] ** -0.5)
        return ops.swapaxes(ops.matmul(weights, value), 1, 2)
    import jax

    # cuDNN trains on even lengths only, and Keras would fall back to the slow kernel without a word.
    query, key, value = (ops.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)]) for x in (query, key, value))
    lengths = ops.full(key.shape[:1], keys, "int32") if keys % 2 else None
    attended = jax.nn.dot_product_attention(query, key, value, key_value_seq_lengths=lengths, implementation="cudnn")
    return attended[:, :queries]


@fused
def _attention_weights(products: Tensor, scale: Tensor) -> Tensor:
    return ops.cast(ops.softmax(ops.cast(products, "float32") * scale), products.dtype)


@fused
def _exact_gelu(x: Tensor) -> Tensor:
    # ONNX lacks the erfc that `ops.gelu` uses, and LiteRT's converter knows GELU only when it is written just so.
    precise = ops.cast(x, "float32")
    return ops.cast(precise * 0.5 * (ops.erf(precise * math.sqrt(0.5)) + 1), x.dtype)


@fused
def _tanh_gelu(x: Tensor) -> Tensor:
    return ops.cast(ops.gelu(ops.cast(x, "float32"), approximate=True), x.dtype)


@fused
def _swiglu(x: Tensor) -> Tensor:
    gate, value = ops.split(ops.cast(x, "float32"), 2, axis=-1)
    return ops.cast(ops.silu(gate) * value, x.dtype)


class Block(keras.Layer):
    """Attention, then an MLP, each added to its input."""

    def __init__(self, width: int, heads: int, style: BlockStyle, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.heads, self.style = width, heads, style

    def build(self, tokens_shape: Any = None) -> None:
        width, style, hidden = self.width, self.style, self.style.mlp_width or 4 * self.width
        self.attention_norm = layer_norm(self, "attention_norm", width, style.norm_epsilon)
        self.qkv = dense(self, "qkv", width, 3 * width, style.qkv_bias)
        self.attention_output = dense(self, "attention_output", width, width)
        self.mlp_norm = layer_norm(self, "mlp_norm", width, style.norm_epsilon)
        self.mlp_hidden = dense(self, "mlp_hidden", width, hidden * (1 + style.gated_mlp))
        self.mlp_output = dense(self, "mlp_output", hidden, width)
        if style.layer_scale:
            self.scales = self.add_weight(shape=(2, width), initializer="ones", name="scales")

    def call(
        self, tokens: Tensor, context: Tensor | None = None, outputs: int | None = None, angles: Tensor | None = None
    ) -> Tensor:
        """(batch, tokens, width) -> the same.

        Args:
            context: What to attend to in place of the tokens themselves.
            outputs: Computes only the first so many tokens. They still attend to all.
            angles: Rotary positions, (batch or 1, tokens, head width).
        """
        normed = ops.reshape(self.attention_norm(flat(tokens)), (-1, *tokens.shape[1:]))
        if context is None and outputs is None:
            query, key, value = self._project(normed, 0, 3)
        else:
            (query,) = self._project(normed[:, :outputs], 0, 1)
            key, value = self._project(normed if context is None else context, 1, 3)
            tokens = tokens[:, :outputs]
        if angles is not None:
            query, key = _rotated(query, angles), _rotated(key, angles)
        attended = ops.reshape(attend(query, key, value), (-1, self.width))
        x = flat(tokens) + self._scaled(self.attention_output(attended), 0)
        activation = _swiglu if self.style.gated_mlp else _exact_gelu if self.style.exact_gelu else _tanh_gelu
        x = x + self._scaled(self.mlp_output(activation(self.mlp_hidden(self.mlp_norm(x)))), 1)
        return ops.reshape(x, (-1, *tokens.shape[1:]))

    def _project(self, tokens: Tensor, start: int, stop: int) -> list[Tensor]:
        """Those of query (0), key (1) and value (2) that lie in the range, split into heads."""
        columns = slice(start * self.width, stop * self.width)
        kernel = self.qkv.kernel if stop - start == 3 else self.qkv.kernel[:, columns]
        projected = ops.matmul(flat(tokens), kernel)
        if self.style.qkv_bias:
            # The softmax cancels the keys' bias. Its gradient is only rounding error, which Adam would magnify.
            bias, is_key = ops.convert_to_tensor(self.qkv.bias), np.arange(3 * self.width) // self.width == 1
            projected = ops.add(projected, ops.where(is_key, ops.stop_gradient(bias), bias)[columns])
        shape = (-1, tokens.shape[1], self.heads, self.width // self.heads)
        return [ops.reshape(part, shape) for part in ops.split(projected, stop - start, axis=-1)]

    def _scaled(self, branch: Tensor, index: int) -> Tensor:
        return branch * self.scales[index] if self.style.layer_scale else branch


def blocks(layer: keras.Layer, name: str, depth: int, width: int, heads: int, style: BlockStyle) -> list[Block]:
    stack = [Block(width, heads, style, name=f"{name}_{index}", dtype=layer.dtype_policy) for index in range(depth)]
    for block in stack:
        block.build(None)
    return stack
