"""Parallel, prefetched batches for `model.fit`: a `tf.data` pipeline on TensorFlow, a `PyDataset` elsewhere."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from kmae.data import sampling
from kmae.data.splits import SplitImages
from kmae.labels import LabelSpace
from kmae.runtime import hardware

Sampler = Callable[[int], Sequence[np.ndarray] | np.ndarray]
Feed = Any  # a tf.data.Dataset or Batches

WORKERS = min(hardware.CORES, 8)


class Batches(keras.utils.PyDataset):
    """uint8 images, or (images, labels). `sampler(epoch)` lists the positions in `rows` that make up each batch."""

    # Keras begins passes that it never uses, so counting passes is not counting epochs. A callback can steer instead.
    steered = False

    def __init__(
        self, data: SplitImages, rows: np.ndarray, sampler: Sampler, labels: np.ndarray | None, space: LabelSpace | None
    ) -> None:
        # Keras's own workers can run over an epoch's end, and then serve batches of the wrong epoch.
        super().__init__(workers=1)
        self._pool = ThreadPoolExecutor(WORKERS)
        self.data, self.store, self.rows, self.sampler, self.label_space = data, data.store, rows, sampler, space
        self.labels = None if labels is None else labels.astype("int32")
        self.epochs_fitted = 0
        self.start_at(0)
        self.batch_size = len(self._batches[0])
        self.is_even = len(self._batches[-1]) == self.batch_size

    def start_at(self, epoch: int, step: int = 0) -> None:
        """The next pass begins with that epoch's `step`."""
        batches = list(self.sampler(epoch))
        self._epoch, self._batches = epoch, batches[step:] + batches[:step]
        self._ahead: dict[int, Future[Any]] = {}

    def on_epoch_end(self) -> None:
        if not self.steered:
            self.start_at(self._epoch + 1)

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Any:
        if index == 0 or index in self._ahead:  # read in order
            for coming in range(index + 1, min(index + 1 + WORKERS, len(self))):
                if coming not in self._ahead:
                    self._ahead[coming] = self._pool.submit(self._load, self._batches[coming])
        return self._ahead.pop(index).result() if index in self._ahead else self._load(self._batches[index])

    def __iter__(self) -> Iterator[Any]:
        yield from map(self.__getitem__, range(len(self)))
        self.on_epoch_end()

    def describe(self) -> str:
        """Differs for other images, labels or batches."""
        digest = hashlib.blake2b(self.store.digest().encode(), digest_size=6)
        for part in (self.rows, *self.sampler(0), *([] if self.labels is None else [self.labels])):
            digest.update(part.tobytes())
        return f"{len(self.rows):,} images in batches of {self.batch_size}, digest {digest.hexdigest()}"

    def _next_epoch(self) -> Iterator[np.ndarray]:
        batches = self._batches
        self.on_epoch_end()
        return iter(batches)

    def _load(self, positions: np.ndarray) -> Any:
        return self._with_labels(self.store.read(self.rows[positions]), positions)

    def _with_labels(self, images: np.ndarray, positions: np.ndarray) -> Any:
        return images if self.labels is None else (images, self.labels[positions])

    def as_tf_dataset(self) -> Feed:
        import tensorflow as tf

        batch = self.batch_size if self.is_even else None
        empty = self._with_labels(np.empty((0, *self.store.image_shape), np.uint8), np.empty(0, int))
        parts = tf.nest.flatten(empty)

        def load(positions: tf.Tensor) -> Any:
            loaded = tf.numpy_function(self._load, [positions], [part.dtype for part in parts], stateful=False)
            shaped = map(tf.ensure_shape, tf.nest.flatten(loaded), [(batch, *part.shape[1:]) for part in parts])
            return tf.nest.pack_sequence_as(empty, list(shaped))

        dataset = (
            tf.data.Dataset.from_generator(self._next_epoch, output_signature=tf.TensorSpec((batch,), tf.int64))
            .apply(tf.data.experimental.assert_cardinality(len(self)))
            .map(tf.autograph.experimental.do_not_convert(load), num_parallel_calls=WORKERS)
            .prefetch(2)
            .with_options(tf_options())
        )
        dataset.batches = self
        return dataset

    def for_backend(self) -> Feed:
        return self.as_tf_dataset() if keras.backend.backend() == "tensorflow" else self


class EvenBatches(Batches):
    """Another feed's batches as a compiled step needs them: all of one size, which the devices can share.

    Images without labels come as (images, weights, weights), where an image that only fills a batch weighs nothing.

    Args:
        share: Which part of each batch this host reads, and of how many.
        micro_batches: Splits each batch into so many steps, whose gradients the optimizer adds up.
    """

    steered = True

    def __init__(
        self, source: Batches, devices: int = 1, share: tuple[int, int] = (0, 1), micro_batches: int = 1
    ) -> None:
        size = source.batch_size + -source.batch_size % (devices * micro_batches)
        self.source, self._weight = source, np.float32(len(source) * size / len(source.rows))

        def sampler(epoch: int) -> np.ndarray:
            steps = sampling.evened(source.sampler(epoch), size).reshape(-1, size // micro_batches)
            return np.split(steps, share[1], axis=1)[share[0]]

        super().__init__(source.data, source.rows, sampler, source.labels, source.label_space)

    def describe(self) -> str:
        return self.source.describe()

    def _load(self, positions: np.ndarray) -> Any:
        return self._with_labels(self.store.read(self.rows[sampling.unmarked(positions)]), positions)

    def _with_labels(self, images: np.ndarray, positions: np.ndarray) -> Any:
        if self.labels is not None:
            return images, self.labels[sampling.unmarked(positions)]
        weights = (positions >= 0) * self._weight
        return images, weights, weights


class Steering(keras.callbacks.Callback):
    """Gives each epoch of a `fit` batches of its own, going on from those of an earlier `fit`."""

    def __init__(self, batches: EvenBatches) -> None:
        super().__init__()
        self.batches = batches

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.batches.start_at(self.batches.source.epochs_fitted)
        self.batches.source.epochs_fitted += 1


def tf_options() -> Any:
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False  # the end of an epoch would wait for its thread, at times as long as the epoch
    return options


def batches_behind(feed: Any) -> Batches | None:
    """The `Batches` that one of kmae's feeds is made of, or None for a user's own."""
    batches = getattr(feed, "batches", feed)
    return batches if isinstance(batches, Batches) else None
