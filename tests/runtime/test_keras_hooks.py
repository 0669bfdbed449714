"""A test for each private part of Keras that kmae uses, on plain Keras models. A failure names the one that broke."""

import sys

import kmae  # noqa: F401  # isort: skip  # starts Keras quietly

import keras
import numpy as np
import pytest

from kmae.runtime import keras_hooks
from tests.support import ON_TENSORFLOW, numpy


def summing(optimizer=None):
    """A model whose one weight falls by each input that it trains on."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(optimizer or keras.optimizers.SGD(1.0), lambda truth, output: output)
    return model


def total(model, epochs=1, **hooks):
    inputs, callbacks = np.array([[1.0], [10], [100]]), [keras.callbacks.LambdaCallback(**hooks)]
    model.fit(inputs, inputs, batch_size=1, epochs=epochs, shuffle=False, callbacks=callbacks, verbose=0)
    return -model.get_weights()[0].item()


def test_backend_update_step_hands_shared_scalars_to_update_step_and_variables_have_an_index():
    class Doubling(keras_hooks.SharedScalarsOptimizer):
        def step_scalars(self, learning_rate):
            return (2 * learning_rate,)

        def update_step(self, gradient, variable, learning_rate):
            self.assign_sub(variable, gradient * learning_rate[self.index_of(variable)])

    assert total(summing(Doubling(1.0))) == 222


def test_loss_scaling_asks_check_finite_whether_to_skip_a_step(monkeypatch):
    monkeypatch.setattr(keras_hooks.replicas, "on_all", keras.ops.logical_not)
    keras_hooks.share_overflows(optimizer := keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0)))
    assert total(summing(optimizer)) == 0


def test_initial_epoch_can_be_set_from_a_callback():
    model = summing()
    assert total(model, epochs=3, on_train_begin=lambda logs: keras_hooks.start_at_epoch(model, 2)) == 111


def test_a_swapped_train_function_prepares_batches_and_is_restored():
    with keras_hooks.train_function_restored(model := summing()):
        keras_hooks.prepare_batches(model, lambda batch: (2 * batch[0], *batch[1:]))
        assert total(model) == 222
    assert total(model) == 333


def test_a_swapped_train_function_skips_steps():
    model = summing()
    assert total(model, on_epoch_begin=lambda *_: keras_hooks.skip_steps(model, 2, read_batches=True)) == 100


@pytest.mark.skipif(ON_TENSORFLOW, reason="needs the JAX backend")
def test_a_swapped_predict_function_gathers_outputs():
    model = summing()
    assert keras_hooks.predict_and_gather(model, np.ones((1, 1)), lambda outputs: outputs + 5).item() == 5
    assert numpy(model.predict_on_batch(np.ones((1, 1)))).item() == 0


def test_the_search_of_the_stack_finds_fit():
    found = [keras_hooks.is_inside_fit(sys._getframe())]
    total(summing(), on_epoch_end=lambda *_: found.append(keras_hooks.is_inside_fit(sys._getframe())))
    assert found == [False, True]
