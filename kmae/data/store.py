"""A dataset's images at the size and channels of a model."""

import hashlib

import numpy as np

from tfrecords_builder import Dataset, Identities, InputError, with_channels

CACHE_LIMIT = 2 * 2**30


class ImageStore:
    """The images of one or more datasets, numbered through. Thread-safe.

    If all of them fit in `CACHE_LIMIT` bytes, each is decoded once and kept as an array. Otherwise none is kept, and
    every batch is read from the TFRecords.
    """

    def __init__(self, datasets: list[Dataset], size: int, channels: int) -> None:
        self.datasets, self.image_shape = datasets, (size, size, channels)
        self.starts = np.cumsum([0, *map(len, datasets)])
        self.failure: InputError | None = None  # tf.data would bury it in an error of its own
        count = int(self.starts[-1])
        fits = count * size * size * channels <= CACHE_LIMIT
        self._cache = np.empty((count, *self.image_shape), np.uint8) if fits else None
        self._cached = np.zeros(count, bool)

    def read(self, rows: np.ndarray) -> np.ndarray:
        if self._cache is None:
            return self._decode(rows)
        missing = np.unique(rows[~self._cached[rows]])
        if len(missing):
            self._cache[missing] = self._decode(missing)
            self._cached[missing] = True
        return self._cache.take(rows, axis=0)

    def identities(self, rows: np.ndarray) -> Identities:
        parts = zip(self.datasets, self.starts, strict=False)
        return Identities.join([d.identities(rows[(rows >= at) & (rows < at + len(d))] - at) for d, at in parts])

    def digest(self) -> str:
        return hashlib.blake2b(repr([self.image_shape, *(d.digest for d in self.datasets)]).encode()).hexdigest()

    def _decode(self, rows: np.ndarray) -> np.ndarray:
        size, _, channels = self.image_shape
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        images = np.empty((len(rows), *self.image_shape), np.uint8)
        for owner in np.unique(owners):
            try:
                part = self.datasets[owner].read(rows[owners == owner] - self.starts[owner], size)
            except InputError as error:
                self.failure = error
                raise
            if part.shape[-1] != channels:
                part = np.stack([with_channels(image, channels) for image in part])
            if len(part) == len(rows):
                return part
            images[owners == owner] = part
        return images
