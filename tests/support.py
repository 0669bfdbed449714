"""Small models and gradients for the tests, on either backend."""

import os
import subprocess
import sys
from pathlib import Path

import kmae  # isort: skip  # starts Keras quietly

import keras
import numpy as np
import pytest
from msgspec.structs import replace

from kmae.models.backbones import sizes
from kmae.workflows import recipes

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
needs_tensorflow = pytest.mark.skipif(not ON_TENSORFLOW, reason="needs the TensorFlow backend")


def tiny_vit(channels=1, size=16, **overrides):
    settings = {"patch_size": 4, "width": 16, "depth": 2, "heads": 2, "precision": "float32"}
    return kmae.ViT((size, size, channels), **settings | overrides)


def shrink_micro(patch):
    """Whole runs in seconds: one narrow block, and no floor in steps."""
    micro = recipes.MICRO
    stages = {name: replace(getattr(micro, name), min_steps=0) for name in ("pretraining", "finetuning")}
    patch.setitem(sizes.SIZES, "vit_micro", sizes.Size(16, 1, 1, 32, (8,)))
    patch.setattr(recipes, "MICRO", replace(micro, **stages))


def start(module, *arguments, cwd=None):
    """`python -m module`, with its standard error in its output."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def pixels(count=8, channels=1, size=16, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, size, size, channels), dtype=np.uint8)


def dark_and_bright(count=64, classes=2, seed=0):
    labels = np.arange(count) % classes
    return (pixels(count, seed=seed) // 4 + labels[:, None, None, None] * (190 // (classes - 1))).astype(
        "uint8"
    ), labels


def same_weights(first, second):
    return all(np.array_equal(*pair) for pair in zip(first.get_weights(), second.get_weights(), strict=True))


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def value_and_gradient(function, x):
    if ON_TENSORFLOW:
        import tensorflow as tf

        x = tf.constant(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return value.numpy(), tf.convert_to_tensor(tape.gradient(value, x)).numpy()
    import jax

    return tuple(map(np.asarray, jax.value_and_grad(function)(jax.numpy.asarray(x))))
