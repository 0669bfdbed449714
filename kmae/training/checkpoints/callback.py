"""The callback that lets `model.fit` continue where it was cut off."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras

from kmae.data.batches import batches_behind
from kmae.models.optimizer import inner_optimizer
from kmae.runtime import devices, keras_hooks
from kmae.runtime.lock import FolderLock
from kmae.runtime.machines import CHECKPOINT_MINUTES
from kmae.runtime.signals import HeldSignals, stop_for
from kmae.training.checkpoints.archive import Archive, State
from kmae.training.checkpoints.settings import describe_arrays, refuse_changes, settings_of
from tfrecords_builder import InputError

_TIME_SHARE = 0.01  # a save is put off until it would cost no more than this share of the time since the last
_STEPS_BETWEEN_VOTES = 16  # hosts must stop at the same step, and asking each other makes them wait


class Checkpoints(keras.callbacks.Callback):
    """Saves a `fit` as it goes. The same `fit` with the same folder continues it, from the step that was saved.

    It saves after an epoch and every `minutes`, but for no more than 1% of the time; and always at the end, and before
    Ctrl-C or SIGTERM takes effect. It keeps two checkpoints, and deletes no other file.

    Args:
        minutes: The time between checkpoints. With 0, it saves before every step, whatever that costs.
        data: What `fit` trains on. kmae's models pass it themselves.
        callbacks: Those whose `get_state()` is saved too, such as a probe. kmae's models pass them themselves.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        minutes: float = CHECKPOINT_MINUTES,
        data: Any = None,
        callbacks: Sequence[Any] = (),
    ) -> None:
        super().__init__()
        self.folder, self.minutes, self.data, self.callbacks = Path(folder).expanduser(), minutes, data, callbacks
        self._held = contextlib.ExitStack()

    @contextlib.contextmanager
    def during_fit(self, data: Any, callbacks: Sequence[Any]) -> Iterator[None]:
        """For kmae's models: Keras tells a callback neither of the data nor that `fit` has failed."""
        self.data, self.callbacks = data, callbacks
        with self._held:
            yield

    def on_train_begin(self, logs: Any = None) -> None:
        self._held.close()
        if not self.model.built:
            raise InputError("Checkpoints needs a built model. Begin it with keras.Input, or call model.build first.")
        self._archive, self._batches = Archive(self.folder), batches_behind(self.data)
        self._keepers = [callback for callback in self.callbacks if hasattr(callback, "get_state")]
        self._settings = settings_of(self.model) | {name: str(self.params[name]) for name in ("epochs", "steps")}
        self._settings["callbacks"] = str([type(keeper).__name__ for keeper in self._keepers])
        self._settings["data"] = self._batches.describe() if self._batches else describe_arrays(self.data)
        with contextlib.ExitStack() as held:
            self._lock = devices.on_writer(lambda: self._lock_folder(held))
            self._unrestored = self._archive.newest()
            if self._unrestored:
                self._continue_from(self._unrestored)
            held.callback(keras_hooks.start_at_epoch, self.model, None)
            held.enter_context(keras_hooks.train_function_restored(self.model))
            if self._batches:
                held.callback(setattr, self._batches, "steered", self._batches.steered)
                self._batches.steered = True
            self._signals = held.enter_context(HeldSignals())
            self._held.push(held.pop_all())
        self._epoch, self._saved = -1, (self._unrestored["epoch"], self._unrestored["step"]) if self._unrestored else ()
        self._saved_at, self._cost = time.monotonic(), 0.0

    def _lock_folder(self, held: contextlib.ExitStack) -> FolderLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return held.enter_context(FolderLock(self.folder).held())

    def _continue_from(self, state: State) -> None:
        has_trained, rate = keras.ops.convert_to_numpy(self.model.optimizer.iterations), "optimizer.learning_rate"
        if has_trained and rate in state["settings"]:  # a callback may have lowered it since
            self._settings[rate] = state["settings"][rate]
        then = self._settings | state["settings"] if state["format_version"] == 1 else state["settings"]  # it has fewer
        refuse_changes(self.folder, then, self._settings, "Undo that, or name another folder.")
        keras_hooks.start_at_epoch(self.model, state["epoch"])
        if state["epoch"] < self.params["epochs"]:
            print(f"Continuing {self.folder} at epoch {state['epoch'] + 1}, step {state['step'] + 1}.", flush=True)
        else:
            print(f"Took the finished training in {self.folder}.", flush=True)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._is_first, self._epoch, step = self._epoch < 0, epoch, 0
        if self._unrestored:  # only now, as Keras has just reset the metrics, and the schedule has been laid out
            step = self._restore()
        if step:  # kmae's feeds start at the step themselves, without reading what came before
            keras_hooks.skip_steps(self.model, step, read_batches=not self._batches)
        self.params["skipped_steps"] = step
        if self._batches:
            self._batches.start_at(epoch, step)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Unlike a batch's end, which Keras may report from another thread, this is between two steps.
        if batch < self.params["skipped_steps"]:
            return
        signal, waited = self._signals.received, time.monotonic() - self._saved_at
        if devices.host()[1] > 1:
            signal = 0 if batch % _STEPS_BETWEEN_VOTES else devices.highest_of_hosts(signal)
        due = waited >= 60 * self.minutes or (batch == 0 and not self._is_first)
        if signal or not self.minutes or (due and self._cost <= _TIME_SHARE * waited):
            self._save(self._epoch, batch)
        self._stop_if(signal)

    def on_train_end(self, logs: Any = None) -> None:
        with self._held:
            if self._unrestored:
                self._restore()
            self._save(self.params["epochs"], 0)
            self._stop_if(devices.highest_of_hosts(self._signals.received))

    def _stop_if(self, signal: int) -> None:
        if signal:
            devices.highest_of_hosts(signal)  # no host leaves before the first has saved
            self._held.close()
            print(f"\nSaved in {self.folder}. Start the same way again to continue.", file=sys.stderr, flush=True)
            stop_for(signal)

    def _variables(self) -> dict[str, list[keras.Variable]]:
        model, optimizer = self.model, inner_optimizer(self.model)
        own = set(map(id, optimizer.variables))
        return {
            "model": model.variables,  # with the state of its random generators
            "optimizer": optimizer.variables,
            "loss_scale": [variable for variable in model.optimizer.variables if id(variable) not in own],
            "metrics": model.metrics_variables,
            "augmentation": [v for layer in getattr(model, "users_layers", list)() for v in layer.variables],
        }

    def _save(self, epoch: int, step: int) -> None:
        if not self._lock or self._saved == (epoch, step):
            return
        self._build_optimizer()
        variables = self._variables()
        variables["optimizer"][0].numpy()  # waits for the steps under way, whose time is not the checkpoint's
        began, history = time.monotonic(), self.model.history
        state = {
            "epoch": epoch,
            "step": step,
            "settings": self._settings,
            "variables": {name: [variable.numpy() for variable in group] for name, group in variables.items()},
            "history": {"epoch": history.epoch, "history": history.history},
            "callbacks": [keeper.get_state() for keeper in self._keepers],
        }
        try:
            self._lock.check()
            self._archive.save(state)
        except BaseException:
            self._held.close()
            raise
        self._saved, self._saved_at, self._cost = (epoch, step), time.monotonic(), time.monotonic() - began

    def _restore(self) -> int:
        state, self._unrestored = self._unrestored, None
        assert state
        self._build_optimizer()
        for name, group in self._variables().items():
            # Other hardware may scale no loss, and TensorFlow builds a user's own metrics only in the first step.
            if name in ("model", "optimizer") or len(group) == len(state["variables"][name]):
                for variable, value in zip(group, state["variables"][name], strict=True):
                    variable.assign(value)
        vars(self.model.history).update(state["history"])
        for keeper, kept in zip(self._keepers, state["callbacks"], strict=True):
            keeper.set_state(kept)
        return state["step"]

    def _build_optimizer(self) -> None:
        if not self.model.optimizer.built:
            self.model.optimizer.build(self.model.trainable_variables)
