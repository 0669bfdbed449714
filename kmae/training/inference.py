"""A model's outputs beside the labels, in one pass over the data."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from kmae import devices
from kmae.data import sampling
from kmae.data.batches import batches_behind
from kmae.data.image_data import BATCH_SIZE


def outputs_and_labels(model: keras.Model, data: Any) -> tuple[np.ndarray, np.ndarray]:
    """`data` is a pair of arrays, or batches of (inputs, labels) in any order."""
    outputs, labels, size = [], [], BATCH_SIZE if batches_behind(data) else 0
    parts = devices.count_for(model)
    for inputs, batch_labels, *_ in _batches(data):
        inputs, count = np.asarray(inputs), len(batch_labels)
        size = max(size, count) if model.jit_compile else count  # another shape would be compiled anew
        if count < (filled := size + -size % parts):
            inputs = np.resize(inputs, (filled, *inputs.shape[1:]))
        outputs.append(np.asarray(devices.predict(model, inputs)[:count], "float32"))
        labels.append(np.asarray(batch_labels).astype(int))
    joined = np.concatenate(labels)
    return np.concatenate(outputs), joined[:, 0] if joined.shape[1:] == (1,) else joined


def _batches(data: Any) -> Iterable[Any]:
    if isinstance(data, tuple):
        inputs, labels = map(np.asarray, data)
        return ((inputs[rows], labels[rows]) for rows in sampling.in_order(len(labels), BATCH_SIZE))
    return batches_behind(data) or data
