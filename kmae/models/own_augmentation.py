"""Runs a user's augmentation layer on each batch on its way into the training step.

Most such layers do not compile: XLA has no affine image transform, and KerasCV's need TensorFlow's own operations.
Out here they need not, the step itself stays compiled, and the saved model loads without them.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

TrainFunction = Callable[..., Any]  # Keras's: its last argument is the iterator of batches


def augmenting_with(layer: keras.Layer) -> Callable[[TrainFunction, keras.Model], TrainFunction]:
    """A closure, so that the model does not take the layer for a part of itself."""

    def augment(batch: Any) -> Any:
        images, *rest = batch if isinstance(batch, tuple | list) else (batch,)
        return (layer(ops.cast(images, "float32"), training=True), *rest)

    def wrap(train: TrainFunction, model: keras.Model) -> TrainFunction:
        prepare = augment
        if keras.backend.backend() == "tensorflow" and not model.run_eagerly:
            import tensorflow as tf

            strategy = model.distribute_strategy
            prepare = tf.function(lambda batch: strategy.run(augment, (batch,)), reduce_retracing=True)

        def train_on_augmented(*arguments: Any) -> Any:
            source: Iterator[Any] = arguments[-1]
            batches = [next(source), *itertools.islice(source, model.steps_per_execution - 1)]
            return train(*arguments[:-1], map(prepare, batches))

        return train_on_augmented

    return wrap
