"""A model's outputs beside the labels, in one pass over the data."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from kmae.data import sampling
from kmae.data.batches import batches_behind
from kmae.data.image_data import BATCH_SIZE, ImageData
from kmae.runtime import devices
from tfrecords_builder import InputError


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
        labels.append(np.asarray(batch_labels))
    if not np.isfinite(joined := np.concatenate(outputs)).all():
        raise InputError("The model's outputs have become NaN or infinite. Train again at a lower learning rate.")
    return joined, np.concatenate(labels)


def held_out_features(backbone: keras.Model, data: ImageData, most: int = 2000) -> np.ndarray:
    rows = data.labelled_rows("test" if len(data.labelled_rows("test")) else "validation")
    return outputs_and_labels(backbone, data.in_order(rows[:most]))[0]  # records are stored shuffled


def _batches(data: Any) -> Iterable[Any]:
    if isinstance(data, tuple):
        return zip(*(sampling.in_batches(np.asarray(part), BATCH_SIZE) for part in data), strict=True)
    return batches_behind(data) or data
