"""What the converters of all families share."""

import dataclasses
from typing import Any

import numpy as np

Weights = dict[str, list[np.ndarray]]  # a layer's or variable's path of attributes -> its values

EXACT_GELU = {"gelu": True, "gelu_new": False, "gelu_pytorch_tanh": False, "gelu_tanh": False}


class Unsupported(Exception):
    """Its message follows the name of the weights."""


@dataclasses.dataclass(frozen=True)
class Converted:
    vit: dict[str, Any]  # the arguments of `ViT`
    weights: Weights  # a `ViT`'s, and under `decoder.` those of a `Decoder`
    antialias: bool  # whether the original library does when it resizes the grid of positions
    decoder: dict[str, Any] | None = None  # the arguments of `MaskedAutoencoder`


class Tensors(dict[str, np.ndarray]):
    """A file's weights. Converters `pop` them, so what remains was not used."""

    def layer(self, *names: str) -> list[np.ndarray]:
        """The kernel or scale, and any bias, in Keras's layout. Several layers are joined side by side."""
        kernels = [self.pop(f"{name}.weight") for name in names]
        if not any(f"{name}.bias" in self for name in names):
            return [np.concatenate(kernels).T]
        biases = [self.pop(f"{name}.bias", np.zeros(len(kernel))) for name, kernel in zip(names, kernels, strict=True)]
        return [np.concatenate(kernels).T, np.concatenate(biases)]

    def patch_projection(self, name: str) -> list[np.ndarray]:
        """The kernel as (rows, columns, channels, width)."""
        return [self.pop(f"{name}.weight").transpose(2, 3, 1, 0), self.pop(f"{name}.bias")]

    def discard(self, *prefixes: str) -> None:
        """For the heads of the task that the weights were trained on, which the features do not pass through."""
        for name in [name for name in self if name.startswith(prefixes)]:
            del self[name]


def shape_of(weights: Weights) -> dict[str, Any]:
    """The arguments of `ViT` that its weights settle."""
    (patch_size, _, _, width), hidden = weights["embedding.projection"][0].shape, weights["blocks.0.mlp_output"][0]
    return {
        "patch_size": patch_size,
        "width": width,
        "depth": sum(path.startswith("blocks.") and path.endswith(".qkv") for path in weights),
        "class_token": "embedding.class_token" in weights,
        "registers": len(weights.get("embedding.registers", [()])[0]),
        "qkv_bias": len(weights["blocks.0.qkv"]) == 2,
        "layer_scale": "blocks.0.scales" in weights,
        "mlp_width": None if len(hidden) == 4 * width else len(hidden),
        "gated_mlp": weights["blocks.0.mlp_hidden"][0].shape[1] == 2 * len(hidden),
    }


def choice(setting: str, value: Any, known: dict[Any, Any]) -> Any:
    if value not in known:
        raise Unsupported(f"has {setting}={value!r}, and kmae builds only {', '.join(map(repr, known))}")
    return known[value]
