"""Callbacks that watch a stage of training: its speed and sanity, the screen, history.csv and TensorBoard."""

import contextlib
import math
import sys
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar
from tqdm import tqdm

from kmae.evaluation import Reconstructions
from kmae.runtime import devices
from kmae.runtime.files import needing_room, write_text
from tfrecords_builder import InputError, frame

_SHOWN = ("loss", "val_loss", "val_balanced_accuracy", "val_quadratic_kappa", "val_auc")


def write_history(folder: Path, history: pd.DataFrame) -> None:
    text, aside = history.to_csv(index=False, lineterminator="\n"), folder / "history-latest.csv"
    with contextlib.suppress(PermissionError):  # on Windows, a spreadsheet locks the file that it shows
        try:
            write_text(folder / "history.csv", text)
        except PermissionError:
            if not aside.exists():
                print(f"Another program holds history.csv open. Until it is closed, the history is in {aside}.")
            write_text(aside, text)
        else:
            aside.unlink(missing_ok=True)


class SettingsFailed(InputError):
    """Training cannot go on with the settings that it was given."""


class Watchdog(keras.callbacks.Callback):
    """Adds `images_per_second` of the training steps to the logs, and stops at a loss that is not finite."""

    adds_to_logs = True
    async_safe = True  # or Keras would wait for the device after every step

    def __init__(self, stage: str, batch_size: float) -> None:
        super().__init__()
        self.stage, self.batch_size = stage, batch_size

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = self._last_step = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._last_step = time.perf_counter()
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            flag = "--pretrain_learning_rate" if self.stage == "pretrain" else "--learning_rate"
            raise SettingsFailed(
                f"The loss became {logs['loss']} in {self.stage} epoch {epoch + 1}. "
                f"With a new --output, try a lower {flag}, or --precision=float32."
            )
        steps = self.params["steps"] - self.params.get("skipped_steps", 0)
        logs["images_per_second"] = steps * self.batch_size / (self._last_step - self._began)


class Snapshots(keras.callbacks.Callback):
    """Reconstructs the same few images, under the same masks, as pretraining goes on."""

    def __init__(self, images: np.ndarray, epochs: int) -> None:
        super().__init__()
        self.images, self.drawn, self.masks = images, list[np.ndarray](), np.empty(0)
        self.epochs = np.unique(np.ceil(np.array([0.001, 0.2, 0.5, 1]) * epochs).astype(int))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 in self.epochs:
            drawn, self.masks = self.model.reconstruct(self.images)
            self.drawn.append(drawn)

    def get_state(self) -> dict[str, Any]:
        return {"drawn": self.drawn, "masks": self.masks}

    def set_state(self, state: dict[str, Any]) -> None:
        self.drawn, self.masks = state["drawn"], state["masks"]

    def result(self) -> Reconstructions:
        return Reconstructions(self.epochs, self.images, self.masks, np.stack(self.drawn))


class RunLogger(keras.callbacks.Callback):
    """Shows progress with the time left, and writes each epoch to history.csv and to TensorBoard."""

    async_safe = True

    def __init__(self, folder: Path, rows: list[dict[str, Any]], began: float | None = None) -> None:
        super().__init__()
        self.folder, self.rows, self.stage, self._began = folder, rows, "", began or time.perf_counter()

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=None if self.rows else ["stage", "epoch", "loss", "images_per_second"])

    def get_state(self) -> dict[str, Any]:
        return {"rows": self.rows, "seconds": self.seconds}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rows, self._began = state["rows"], time.perf_counter() - state["seconds"]

    @property
    def seconds(self) -> float:
        """Of the run so far, over all its starts."""
        return time.perf_counter() - self._began

    def on_train_begin(self, logs: Any = None) -> None:
        self._boarded = 0
        self._bar = tqdm(
            total=self.params["epochs"] * self.params["steps"],
            desc=self.stage,
            unit="step",
            leave=False,
            smoothing=0.02,
            disable=None if devices.is_writer() else True,  # a log file gets the line for each epoch only
        )
        self._ends = [time.perf_counter()]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if len(self._ends) == 1:
            self._bar.n = self._bar.last_print_n = epoch * self.params["steps"]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.rows.append({"stage": self.stage, "epoch": epoch + 1, **{name: float(v) for name, v in logs.items()}})
        if devices.is_writer():
            write_history(self.folder, self.history)
            self._write_board()
        self._ends.append(time.perf_counter())
        timed = self._ends[len(self._ends) > 2 :]  # the first epoch includes compiling
        left = (timed[-1] - timed[0]) / (len(timed) - 1) * (self.params["epochs"] - epoch - 1)
        shown = "  ".join(f"{name} {logs[name]:.3f}" for name in _SHOWN if name in logs)
        self._bar.write(
            f"{self.stage} {epoch + 1}/{self.params['epochs']}  {shown}  "
            f"{logs['images_per_second']:,.0f} images/s  {tqdm.format_interval(left)} left"
        )
        sys.stdout.flush()

    def _write_board(self) -> None:
        """A stage that is continued writes its file anew, less the epochs that were lost."""
        # tensorboardX's own writer is a thread, which a full disk would kill and leave the run waiting for.
        path = self.folder / "tensorboard" / self.stage / "events.out.tfevents.kmae"
        rows = [row for row in self.rows if row["stage"] == self.stage]
        events = [
            Event(wall_time=time.time(), step=row["epoch"], summary=scalar(name, value))
            for row in rows[self._boarded :]
            for name, value in row.items()
            if isinstance(value, float) and math.isfinite(value)
        ]
        with needing_room(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if self._boarded else "wb") as file:
                file.writelines(frame(event.SerializeToString()) for event in events)
        self._boarded = len(rows)

    def close(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()
