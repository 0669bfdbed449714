"""Compiles chains of element-wise operations where the whole step is not compiled.

TensorFlow trains fastest on a CPU without XLA, because oneDNN's matrix products are faster than XLA's. But then each
small operation is a pass over memory of its own. Compiling only those gets the best of both.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras

from kmae.runtime import hardware

_ON = contextvars.ContextVar("fusion", default=True)


@contextlib.contextmanager
def switched_off() -> Iterator[None]:
    """What is traced in here holds plain operations only, as other runtimes need."""
    token = _ON.set(False)
    try:
        yield
    finally:
        _ON.reset(token)


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a pure function of float tensors. Its gradient is computed from the inputs again, which saves memory too."""
    if keras.backend.backend() != "tensorflow" or sys.platform != "linux" or hardware.gpu():
        return function
    import tensorflow as tf

    def gradients(inputs: tuple[Any, ...], upstream: tuple[Any, ...]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.nest.flatten(function(*inputs))
        return tape.gradient(outputs, inputs, list(upstream), unconnected_gradients="zero")

    forward, backward = (tf.function(part, jit_compile=True, autograph=False) for part in (function, gradients))
    compiled = tf.custom_gradient(lambda *inputs: (forward(*inputs), lambda *upstream: backward(inputs, upstream)))

    @functools.wraps(function)
    def call(*inputs: Any) -> Any:
        if tf.executing_eagerly() or not _ON.get():
            return function(*inputs)
        return compiled(*map(tf.convert_to_tensor, inputs))

    return tf.autograph.experimental.do_not_convert(call)
