"""Every use of a private part of Keras. tests/runtime/test_keras_hooks.py has a test for each, under its name."""

import contextlib
import itertools
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import keras

from kmae.runtime import hardware, replicas


class SharedScalarsOptimizer(keras.optimizers.Optimizer):
    """`update_step` gets what `step_scalars` worked out once, where Keras would repeat that for each variable."""

    def step_scalars(self, learning_rate: Any) -> Any:
        raise NotImplementedError

    def index_of(self, variable: Any) -> int:
        return self._get_variable_index(variable)

    def _backend_update_step(self, grads: list[Any], trainable_variables: list[Any], learning_rate: Any) -> None:
        super()._backend_update_step(grads, trainable_variables, self.step_scalars(learning_rate))


def share_overflows(optimizer: Any) -> None:
    """Keras's loss scaling asks only the first replica, and so applies the infinite gradients of the others."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer.check_finite = lambda grads: replicas.on_all(type(optimizer).check_finite(optimizer, grads))


def start_at_epoch(model: keras.Model, epoch: int | None) -> None:
    """For a callback, before the first epoch. Keras's own BackupAndRestore does the same."""
    model._initial_epoch = epoch


@contextlib.contextmanager
def train_function_restored(model: keras.Model) -> Iterator[None]:
    model.make_train_function()
    train = model.train_function
    try:
        yield
    finally:
        model.train_function = train


def prepare_batches(model: keras.Model, prepare: Callable[[Any], Any]) -> None:
    """Passes each batch through `prepare` on its way into the training step, outside of what is compiled."""
    train = model.train_function  # its last argument is the iterator of batches

    def train_on_prepared(*arguments: Any) -> Any:
        batches = [next(arguments[-1]), *itertools.islice(arguments[-1], model.steps_per_execution - 1)]
        return train(*arguments[:-1], map(prepare, batches))

    model.train_function = train_on_prepared


def skip_steps(model: keras.Model, steps: int, read_batches: bool) -> None:
    """Keras counts an epoch's steps from 0, so to begin later, the first calls of its training step must do nothing."""
    train, stride = model.train_function, model.steps_per_execution
    logs, calls = {"loss": model.metrics[0].result()}, itertools.count(stride, stride)

    def idle(*arguments: Any) -> Any:
        if next(calls) >= steps:
            model.train_function = train
        if read_batches:
            list(itertools.islice(arguments[-1], 1 if hardware.ON_JAX else stride))
        return (logs, arguments[0]) if hardware.ON_JAX else logs

    model.train_function = idle


def predict_and_gather(model: keras.Model, batch: Any, gather: Callable[[Any], Any]) -> Any:
    """On JAX, `predict_on_batch` would read outputs that lie on other hosts."""
    model.make_predict_function()
    predict = model.predict_function

    def gathering(*arguments: Any) -> Any:
        outputs, state = predict(*arguments)
        return gather(outputs), state

    model.predict_function = gathering
    try:
        return model.predict_on_batch(batch)
    finally:
        model.predict_function = predict


def is_inside_fit(frame: FrameType | None) -> bool:
    """Keras does not tell a callback that `fit` has failed."""
    return any(caller.f_code.co_name == "fit" for caller, _ in traceback.walk_stack(frame))
