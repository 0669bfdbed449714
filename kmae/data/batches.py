"""Parallel, prefetched batches for `model.fit`: a `tf.data` pipeline on TensorFlow, a `PyDataset` elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from kmae import hardware
from kmae.data.store import ImageStore
from kmae.evaluation import LabelSpace

Plan = Callable[[int], Sequence[np.ndarray] | np.ndarray]
Feed = Any  # a tf.data.Dataset or Batches

_WORKERS = min(hardware.CORES, 8)


class Batches(keras.utils.PyDataset):
    """uint8 images, or (images, labels). `plan(epoch)` lists the positions in `rows` that make up each batch."""

    def __init__(
        self, store: ImageStore, rows: np.ndarray, plan: Plan, labels: np.ndarray | None, label_space: LabelSpace | None
    ) -> None:
        # Keras's own workers can run over an epoch's end, and then serve batches of the wrong epoch.
        super().__init__(workers=1)
        self._pool = ThreadPoolExecutor(_WORKERS)
        self.store, self.rows, self.plan, self.label_space = store, rows, plan, label_space
        self.labels = None if labels is None else labels.astype("int32")
        self.start_at(0)
        self.batch_size = len(self._batches[0])

    def start_at(self, epoch: int) -> None:
        self._epoch, self._batches = epoch, self.plan(epoch)
        self._ahead: dict[int, Future[Any]] = {}

    def on_epoch_end(self) -> None:
        self.start_at(self._epoch + 1)

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Any:
        if index == 0 or index in self._ahead:  # read in order
            for coming in range(index + 1, min(index + 1 + _WORKERS, len(self))):
                if coming not in self._ahead:
                    self._ahead[coming] = self._pool.submit(self._load, self._batches[coming])
        return self._ahead.pop(index).result() if index in self._ahead else self._load(self._batches[index])

    def __iter__(self) -> Iterator[Any]:
        yield from map(self.__getitem__, range(len(self)))
        self.on_epoch_end()

    def _next_epoch(self) -> Iterator[np.ndarray]:
        batches = self._batches
        self.on_epoch_end()
        return iter(batches)

    def _load(self, positions: np.ndarray) -> Any:
        images = self.store.read(self.rows[positions])
        return images if self.labels is None else (images, self.labels[positions])

    def as_tf_dataset(self) -> Feed:
        import tensorflow as tf

        batch = self.batch_size if len(self._batches[-1]) == self.batch_size else None

        def load(positions: tf.Tensor) -> Any:
            images = tf.numpy_function(self.store.read, [tf.gather(self.rows, positions)], tf.uint8, stateful=False)
            images = tf.ensure_shape(images, (batch, *self.store.image_shape))
            return images if self.labels is None else (images, tf.gather(self.labels, positions))

        # The end of an epoch would wait for the autotuner's thread to wake, which can take as long as the epoch.
        options = tf.data.Options()
        options.autotune.enabled = False
        dataset = (
            tf.data.Dataset.from_generator(self._next_epoch, output_signature=tf.TensorSpec((batch,), tf.int64))
            .apply(tf.data.experimental.assert_cardinality(len(self)))
            .map(tf.autograph.experimental.do_not_convert(load), num_parallel_calls=_WORKERS)
            .prefetch(2)
            .with_options(options)
        )
        dataset.batches = self
        return dataset

    def for_backend(self) -> Feed:
        return self.as_tf_dataset() if keras.backend.backend() == "tensorflow" else self


def batches_behind(feed: Any) -> Batches | None:
    """The `Batches` that one of kmae's feeds is made of, or None for a user's own."""
    batches = getattr(feed, "batches", feed)
    return batches if isinstance(batches, Batches) else None
