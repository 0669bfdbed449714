"""A dataset as `model.fit` takes it."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import default_rng

from kmae.data import sampling
from kmae.data.batches import Batches, Feed, Sampler
from kmae.data.preview import preview_html
from kmae.data.splits import SplitImages
from tfrecords_builder import BuildOptions, Dataset, InputError, build, is_dataset
from tfrecords_builder.command import as_flags

BATCH_SIZE = 64


class ImageData(SplitImages):
    """Gives uint8 batches of its splits."""

    def _repr_html_(self) -> str:
        return preview_html(self)

    def pretraining(self, batch_size: int = BATCH_SIZE, seed: int = 0) -> Feed:
        """Images alone: the training split, labelled or not, and the pool. Never a held-out patient."""
        return self._images("train", batch_size, lambda epoch: [seed, epoch])

    def pretraining_validation(self, batch_size: int = BATCH_SIZE) -> Feed:
        """Held-out images alone, for a pretraining's `validation_data`."""
        return self._images("validation", batch_size, lambda epoch: [0])

    def train(
        self,
        batch_size: int = BATCH_SIZE,
        shuffle: bool = True,
        balanced: bool = False,
        min_steps: int = 1,
        seed: int = 0,
    ) -> Feed:
        """(images, labels). An epoch has about as many images as there are labels, and at least `min_steps` batches."""
        rows = self.required_rows("train")
        if not (balanced or shuffle):
            return self.in_order(rows, batch_size)
        if balanced and self.label_space.multilabel:
            raise InputError("Batches of multi-label data cannot be balanced by class. Use balanced=False.")
        sample, labels = sampling.balanced_batches if balanced else sampling.shuffled_batches, self.labels[rows]
        return self._labelled(rows, lambda epoch: sample(labels, batch_size, min_steps, default_rng([seed, epoch])))

    def validation(self, batch_size: int = BATCH_SIZE) -> Feed:
        return self.in_order(self.required_rows("validation"), batch_size)

    def test(self, batch_size: int = BATCH_SIZE) -> Feed:
        return self.in_order(self.required_rows("test"), batch_size)

    def in_order(self, rows: np.ndarray, batch_size: int = BATCH_SIZE) -> Feed:
        return self._labelled(rows, lambda epoch: sampling.in_batches(np.arange(len(rows)), batch_size))

    def _labelled(self, rows: np.ndarray, sampler: Sampler) -> Feed:
        return Batches(self, rows, sampler, self.labels[rows], self.label_space).for_backend()

    def _images(self, split: str, batch_size: int, seeds: Callable[[int], list[int]]) -> Feed:
        rows = self.required_rows(split, labelled=False)

        def sampler(epoch: int) -> list[np.ndarray]:
            return sampling.in_batches(default_rng(seeds(epoch)).permutation(len(rows)), batch_size)

        return Batches(self, rows, sampler, None, None).for_backend()


def changed_flags(options: BuildOptions, but: Collection[str] = ()) -> list[str]:
    return [flag for flag in as_flags(options, but) if flag not in as_flags(BuildOptions())]


def refuse_builder_flags(path: str | os.PathLike[str], options: BuildOptions, but: Collection[str] = ()) -> None:
    if is_dataset(path) and (flags := changed_flags(options, but)):
        raise InputError(
            f"{path} is a built dataset, on which {' '.join(flags)} would do nothing. Leave that out, or name the "
            "image folder instead."
        )


def open_dataset(path: str | os.PathLike[str], options: BuildOptions, build_in: Path) -> Dataset:
    """Opens a built dataset, or builds one from images, unless an earlier start has built it."""
    if built := next(filter(is_dataset, (path, build_in)), None):
        return Dataset(built)
    return build(dataclasses.replace(options, input=str(path), output=str(build_in)))


def load_dataset(
    path: str | os.PathLike[str], image_size: int | None = None, channels: int | None = None, **build_options: Any
) -> ImageData:
    """Opens a built dataset, or an image folder, to which the builder's options (`labels=` and the rest) apply.

    `image_size` and `channels` default to the dataset's own.
    """
    refuse_builder_flags(path, BuildOptions(**build_options))
    options = BuildOptions(image_size=image_size or BuildOptions.image_size, channels=channels, **build_options)
    scratch = tempfile.TemporaryDirectory(prefix="kmae-")
    dataset = open_dataset(path, options, Path(scratch.name) / Path(path).resolve().name)
    vars(dataset)["scratch"] = scratch  # the folder lasts as long as the dataset does
    return ImageData.of(dataset, image_size, channels)
