"""Lets a training step under `tf.distribute` compute what one device would.

There each replica runs the step on its share of the batch. On one device, and on JAX, whose compiler splits a step that
is written for the whole batch, these functions change nothing.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

Tensor = Any


def _context() -> Any:
    """The running replica, if it is one of several. Keras also calls models and losses outside of any."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def count() -> int:
    return context.num_replicas_in_sync if (context := _context()) else 1


def gathered(share: Tensor) -> Tensor:
    """The whole batch. Gradients flow back to the replica that each row came from."""
    return context.all_gather(ops.convert_to_tensor(share), axis=0) if (context := _context()) else share


def on_all(condition: Tensor) -> Tensor:
    """Whether it holds on every replica."""
    return context.all_reduce("SUM", 1 - ops.cast(condition, "float32")) == 0 if (context := _context()) else condition


def on_whole_batch(function: Callable[[Tensor], Tensor], share: Tensor) -> Tensor:
    """This replica's rows of what `function` gives for the rows of all replicas."""
    if not (context := _context()):
        return function(share)
    sizes, index = gathered(ops.reshape(ops.shape(share)[0], (1,))), context.replica_id_in_sync_group
    return function(gathered(share))[ops.sum(sizes[:index]) : ops.sum(sizes[: index + 1])]


def uniform(batch: Tensor, width: int, seed: keras.random.SeedGenerator | int) -> Tensor:
    """Draws from [0, 1), (batch, width). Replicas hold the same seed, and would otherwise all draw the same rows."""

    def draw(rows: Tensor) -> Tensor:
        return keras.random.uniform((ops.shape(rows)[0], width), seed=seed, dtype="float32")

    return on_whole_batch(draw, ops.zeros(ops.shape(batch)[:1])) if _context() else draw(batch)


def whole_batch_loss(loss: Callable[..., Tensor], *shares: Tensor) -> Tensor:
    """This replica's part of a scalar loss over the whole batch. Keras sums the parts, and leaves scalars unscaled."""
    return loss(*map(gathered, shares)) / count()
