"""What the converters of all families share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

Converted = dict[str, list[np.ndarray]]  # a layer's or variable's path of attributes -> its values

EXACT_GELU = {"gelu": True, "gelu_new": False, "gelu_pytorch_tanh": False, "gelu_tanh": False}


class Unsupported(Exception):
    """Its message follows the name of the weights."""


@dataclasses.dataclass(frozen=True)
class Architecture:
    vit: dict[str, Any]  # the arguments of `ViT`
    convert: Callable[["Tensors"], Converted]  # into a `ViT`'s weights, and under `decoder.` those of a `Decoder`
    antialias: bool  # whether the original library does when it resizes the grid of positions
    decoder: dict[str, Any] | None = None  # the arguments of `MaskedAutoencoder`


class Tensors(dict[str, np.ndarray]):
    """A file's weights. Converters `pop` them, so what remains was not used."""

    def layer(self, *names: str) -> list[np.ndarray]:
        """The kernel or scale, and any bias, in Keras's layout. Several layers are joined side by side."""
        parts = ("weight", "bias") if f"{names[0]}.bias" in self else ("weight",)
        return [np.concatenate([self.pop(f"{name}.{part}") for name in names]).T for part in parts]

    def patch_projection(self, name: str) -> list[np.ndarray]:
        """The kernel as (rows, columns, channels, width)."""
        return [self.pop(f"{name}.weight").transpose(2, 3, 1, 0), self.pop(f"{name}.bias")]

    def discard(self, *prefixes: str) -> None:
        """For the heads of the task that the weights were trained on, which the features do not pass through."""
        for name in [name for name in self if name.startswith(prefixes)]:
            del self[name]


def choice(setting: str, value: Any, known: dict[Any, Any]) -> Any:
    if value not in known:
        raise Unsupported(f"has {setting}={value!r}, and kmae builds only {', '.join(map(repr, known))}")
    return known[value]
