"""What must be the same for training to continue."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from kmae.models.optimizer import inner_optimizer
from tfrecords_builder import InputError

# Names are numbered anew in each process, and the precision follows the hardware.
_INCIDENTAL = ("name", "shared_object_id", "module", "registered_name", "build_config", "compile_config", "dtype")
_WIRING = ("inbound_nodes", "input_layers", "output_layers")


def settings_of(model: keras.Model) -> dict[str, str]:
    """The configuration of a compiled model, its optimizer and its loss, as flat names and values."""
    parts = {"model": model, "optimizer": inner_optimizer(model), "loss": model.loss}
    found = dict(_flattened("", {name: _config(part) for name, part in parts.items()}))
    return found | {"model.weights": f"{len(model.weights)}, with {model.count_params():,} numbers"}


def describe_arrays(data: Any) -> str:
    """A pipeline cannot be compared without reading it, but arrays can."""
    digest = hashlib.blake2b(digest_size=6)
    arrays = [part for part in keras.tree.flatten(data) if isinstance(part, np.ndarray)]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return f"arrays with digest {digest.hexdigest()}" if arrays else "your own"


def refuse_changes(place: object, then: Mapping[str, str], now: Mapping[str, str], remedy: str) -> None:
    if changed := [name for name in {**then, **now} if then.get(name) != now.get(name)]:
        lines = [f"  {name}: was {then.get(name, 'not set')}, is {now.get(name, 'not set')}" for name in changed]
        raise InputError("\n".join([f"{place} was begun with other settings or data:", *lines, remedy]))


def _config(part: Any) -> Any:
    try:
        return keras.saving.serialize_keras_object(part)
    except (NotImplementedError, TypeError):  # a user's own class need not have a config
        return type(part).__name__


def _flattened(prefix: str, config: Any) -> Iterator[tuple[str, str]]:
    if isinstance(config, list | tuple) and any(isinstance(item, dict) for item in config):
        config = dict(enumerate(config))
    if not isinstance(config, dict):
        yield prefix.removeprefix("."), json.dumps(config, default=str)
        return
    for key, value in config.items():
        if key not in (*_INCIDENTAL, *_WIRING):
            yield from _flattened(prefix if key == "config" else f"{prefix}.{key}", value)
