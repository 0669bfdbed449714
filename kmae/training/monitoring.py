"""Callbacks that watch a stage of training: its speed and sanity, the screen, history.csv and TensorBoard."""

import math
import sys
import time
from pathlib import Path
from typing import Any

import keras
import pandas as pd
from tensorboardX import SummaryWriter
from tqdm import tqdm

from kmae.training.run_folder import HISTORY, write_text
from tfrecords_builder import InputError

_SHOWN = ("loss", "val_loss", "val_balanced_accuracy", "val_quadratic_kappa", "val_auc")


class Watchdog(keras.callbacks.Callback):
    """Adds `images_per_second` of the training steps to the logs, and stops at a loss that is not finite."""

    adds_to_logs = True
    async_safe = True  # or Keras would wait for the device after every step

    def __init__(self, stage: str, batch_size: int) -> None:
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
            raise InputError(
                f"The loss became {logs['loss']} in {self.stage} epoch {epoch + 1}. "
                f"Train again with a lower {flag}, or with --precision=float32."
            )
        logs["images_per_second"] = self.params["steps"] * self.batch_size / (self._last_step - self._began)


class Journal(keras.callbacks.Callback):
    """Shows progress with the time left, and writes each epoch to history.csv and to TensorBoard."""

    async_safe = True

    def __init__(self, folder: Path, rows: list[dict[str, Any]]) -> None:
        super().__init__()
        self.folder, self.rows, self.stage = folder, rows, ""

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=None if self.rows else ["stage", "epoch", "loss", "images_per_second"])

    def save(self) -> None:
        write_text(self.folder / HISTORY, self.history.to_csv(index=False, lineterminator="\n"))

    def on_train_begin(self, logs: Any = None) -> None:
        self._board = SummaryWriter(str(self.folder / "tensorboard" / self.stage))
        self._bar = tqdm(
            total=self.params["epochs"] * self.params["steps"],
            desc=self.stage,
            unit="step",
            leave=False,
            smoothing=0.02,
            disable=None,  # a log file gets the line for each epoch only
        )
        self._ends = [time.perf_counter()]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.rows.append({"stage": self.stage, "epoch": epoch + 1, **{name: float(v) for name, v in logs.items()}})
        self.save()
        for name, value in logs.items():
            if math.isfinite(value):
                self._board.add_scalar(name, value, epoch + 1)
        self._ends.append(time.perf_counter())
        timed = self._ends[1:] if epoch else self._ends  # the first epoch includes compiling
        left = (timed[-1] - timed[0]) / (len(timed) - 1) * (self.params["epochs"] - epoch - 1)
        shown = "  ".join(f"{name} {logs[name]:.3f}" for name in _SHOWN if name in logs)
        self._bar.write(
            f"{self.stage} {epoch + 1}/{self.params['epochs']}  {shown}  "
            f"{logs['images_per_second']:,.0f} images/s  {tqdm.format_interval(left)} left"
        )
        sys.stdout.flush()

    def close(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()
            self._board.close()
