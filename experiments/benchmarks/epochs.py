"""Whole epochs of a run on many generated images: their time beside the bare step's, and their memory.

python -m experiments.benchmarks --suites=epochs,streaming --backbone=vit_micro --image_size=64
"""

import collections
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import psutil

from experiments.benchmarks.training import TrainingOptions

_BARE_STEPS = 60


@contextlib.contextmanager
def _dataset(count: int, size: int) -> Iterator[Path]:
    """A built dataset of smooth random pictures in two classes, split 8 to 1 to 1."""
    rng, arrays = np.random.default_rng(0), dict[str, Any]()
    for split, share in (("train", 0.8), ("val", 0.1), ("test", 0.1)):
        coarse = rng.integers(256, size=(round(count * share), 12, 12), dtype=np.uint8)
        arrays[f"{split}_images"] = np.stack([cv2.resize(image, (size, size)) for image in coarse])
        arrays[f"{split}_labels"] = (coarse[:, 5, 5:6] > 127).astype(np.uint8)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(source := Path(scratch) / "images.npz", **arrays)
        arrays.clear()
        flags = [f"--input={source}", f"--output={scratch}/dataset", f"--image_size={size}"]
        subprocess.run([sys.executable, "-m", "tfrecords_builder", *flags], check=True, capture_output=True)
        yield Path(scratch) / "dataset"


def _in_own_process(job: str, **options: Any) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "experiments.benchmarks.epochs", job, json.dumps(options)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _show(title: str, rows: list[dict[str, Any]]) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:,.3f}'.format)}", flush=True)


def epochs(options: TrainingOptions, count: int = 60_000) -> None:
    with _dataset(count, options.image_size) as data:
        rows = _in_own_process("time", data=str(data), backbone=options.backbone, pretrain_epochs=3, epochs=3)
    _show(f"Epochs after the first: {options.backbone}, {options.image_size} px, {count:,} images", rows)


def streaming(count: int = 375_000) -> None:
    rows = []
    for size in (count // 10, count):
        with _dataset(size, 32) as data:
            rows += _in_own_process("memory", data=str(data), backbone="vit_micro", patch_size=16, pretrain_epochs=1)
    _show("Resident gigabytes through a pretraining epoch, with the cache off", rows)


def _run_with(watcher: Any, **options: Any) -> None:
    """A run, with one more callback in each stage."""
    import kmae
    from kmae.models.task import Task

    fit = Task.fit

    def watched(model: Any, feed: Any, callbacks: list[Any], **kwargs: Any) -> Any:
        watcher.name, watcher.feed = (
            callbacks[0].stage,
            feed.batches.source if hasattr(feed, "batches") else feed.source,
        )
        return fit(model, feed, callbacks=[watcher, *callbacks], **kwargs)

    Task.fit = watched  # type: ignore[assignment, method-assign]
    with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(io.StringIO()):
        kmae.run_experiment(kmae.TrainOptions(output=output, **options))


def _time(**options: Any) -> list[dict[str, Any]]:
    import kmae  # isort: skip
    import keras

    from kmae.data.batches import EvenBatches, batches_behind

    rows, spent, save = list[dict[str, Any]](), collections.defaultdict[str, float](float), kmae.Checkpoints._save

    def timed_save(*arguments: Any) -> None:
        began = time.perf_counter()
        save(*arguments)
        spent["saving"] += time.perf_counter() - began

    kmae.Checkpoints._save = timed_save  # type: ignore[method-assign, assignment]

    class Clock(keras.callbacks.Callback):
        async_safe = True

        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            self.began = time.perf_counter()
            if epoch:
                spent["scoring"] += (self.began - self.last_step) * (epoch > 1)
            if epoch == 1:
                spent.clear()
                self.start = self.began

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            self.last_step = time.perf_counter()

        def on_train_end(self, logs: Any = None) -> None:
            now, source = time.perf_counter(), batches_behind(self.feed)
            assert source
            whole, images = now - self.start, (self.params["epochs"] - 1) * self.params["steps"] * source.batch_size
            batch = keras.tree.map_structure(keras.ops.convert_to_tensor, EvenBatches(source)[0])
            rates = []
            for _ in range(4):
                began = time.perf_counter()
                for _ in range(_BARE_STEPS):
                    self.model.train_on_batch(
                        *batch
                    ) if keras.backend.backend() == "jax" else self.model.train_function([batch])
                self.model.get_weights()
                rates.append(_BARE_STEPS * source.batch_size / (time.perf_counter() - began))
            scoring, bare = spent["scoring"] + now - self.last_step, float(np.median(rates[1:]))
            rows.append(
                {"stage": self.name, "bare images/s": bare, "whole images/s": images / whole}
                | {"whole/bare": images / whole / bare, "unscored/bare": images / (whole - scoring) / bare}
                | {"scoring share": scoring / whole, "checkpoint share": spent["saving"] / whole}
            )

    _run_with(Clock(), **options)
    return rows


def _memory(**options: Any) -> list[dict[str, Any]]:
    import kmae  # isort: skip
    import keras

    from kmae.data import store

    store.CACHE_LIMIT, sizes = 0, []

    class Gauge(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            sizes.append(psutil.Process().memory_info().rss / 1e9)

        def on_train_end(self, logs: Any = None) -> None:
            raise SystemExit

    with contextlib.suppress(SystemExit):
        _run_with(Gauge(), experiment="mae", **options)
    quarters = {f"at {25 * (index + 1)}%": max(part) for index, part in enumerate(np.array_split(sizes, 4))}
    return [{"images": len(kmae.load_dataset(options["data"]).dataset), **quarters}]


if __name__ == "__main__":
    print(json.dumps({"time": _time, "memory": _memory}[sys.argv[1]](**json.loads(sys.argv[2]))))
