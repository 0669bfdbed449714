"""TensorFlow Addons' own triplet loss, the function that the thesis cites."""

import functools
import importlib
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import keras

from kmae.runtime import replicas
from tfrecords_builder import InputError


@keras.saving.register_keras_serializable("kmae")
def addons_triplet_loss(y_true: Any, y_pred: Any) -> Any:
    """Addons' own function, in a form that Keras can save with a model."""
    return replicas.whole_batch_loss(load_addons_loss(), y_true, y_pred)


@functools.cache
def load_addons_loss() -> Callable[..., Any]:
    """`tfa.losses.triplet_semihard_loss`, loaded without the package's `__init__` files, which fail on Keras 3."""
    package = importlib.util.find_spec("tensorflow_addons")
    if keras.backend.backend() != "tensorflow" or package is None or not package.submodule_search_locations:
        raise InputError(
            'Addons\' triplet loss needs the TensorFlow backend, Python 3.11 and pip install ".[addons]". '
            "Without --triplet_loss=addons, kmae uses its own port, which gives the same values."
        )
    stand_ins: dict[str, Any] = {"keras.src.engine": types.SimpleNamespace(keras_tensor=keras)}
    for folder in ("", "/losses", "/utils"):
        module = types.ModuleType("tensorflow_addons" + folder.replace("/", "."))
        module.__path__ = [package.submodule_search_locations[0] + folder]
        stand_ins[module.__name__] = module
    with mock.patch.dict(sys.modules, stand_ins):
        return importlib.import_module("tensorflow_addons.losses.triplet").triplet_semihard_loss
