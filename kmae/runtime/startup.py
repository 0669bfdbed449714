"""Starts Keras: picks a backend that is installed, and keeps TensorFlow's start-up noise off the screen."""

import contextlib
import functools
import importlib.util
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator

# Notices, and what TensorFlow logs as an error on every machine without a GPU.
_NOISE = re.compile(
    rb"^(I\d{4} |WARNING: All log messages before|=== Source Location Trace|external/xla/|\s*$)"
    rb"|cuInit|Unable to register cu|computation placer already registered|oneDNN (custom|supports)"
)


@contextlib.contextmanager
def without_noise() -> Iterator[None]:
    """Filters what native code writes to standard error, which no Python setting reaches."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(screen, 2)
            os.close(screen)
            captured.seek(0)
            os.write(2, b"".join(line for line in captured if not _NOISE.search(line)))


def start_keras() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Off by default on many processors, and the source of the CPU's fast matrix products.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or TensorFlow takes a GPU's whole memory
    # Every model of a run or study is traced once, which TensorFlow takes for a mistake.
    logging.getLogger("tensorflow").addFilter(lambda record: "tf.function retracing" not in record.getMessage())
    with without_noise():
        if importlib.util.find_spec("tensorflow"):
            import tensorflow as tf  # on JAX too, or Keras would import it in the middle of a run

            tf.config.list_physical_devices()
        else:
            os.environ.setdefault("KERAS_BACKEND", "jax")
        import keras  # noqa: F401


@functools.cache
def silence_onednn() -> None:
    """oneDNN logs one false error at the first uint8 graph. Not at import: it starts TensorFlow's devices for good."""
    import keras

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with without_noise(), tf.init_scope():
            tf.function(lambda x: tf.transpose(x), autograph=False)(tf.zeros((2, 2), tf.uint8))


start_keras()
