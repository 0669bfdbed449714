"""A dataset as training sees it."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kmae.data import sampling
from kmae.data.batches import Batches, Feed
from kmae.data.preview import preview_html
from kmae.data.store import ImageStore
from kmae.evaluation import LabelSpace
from tfrecords_builder import BuildOptions, Dataset, Identities, InputError, build, is_dataset, is_labelled

BATCH_SIZE = 64


@dataclasses.dataclass(frozen=True, eq=False)
class ImageData:
    """Gives uint8 batches for `model.fit`. The `with_` methods give changed copies that share the decoded images.

    `splits` and `labels` have an entry for each image of the store: first the dataset's, then those of datasets that
    are pooled with it for pretraining, which have no labels. An image whose split is "" is never used.
    """

    store: ImageStore
    splits: np.ndarray
    labels: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, dataset: Dataset, image_size: int | None = None, channels: int | None = None) -> Self:
        store = ImageStore([dataset], image_size or dataset.image_shape[0], channels or dataset.image_shape[2])
        return cls(store, dataset.index["split"].to_numpy(str), dataset.labels)

    @property
    def dataset(self) -> Dataset:
        return self.store.datasets[0]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.store.image_shape

    @property
    def classes(self) -> tuple[str, ...]:
        return self.dataset.classes

    @property
    def label_space(self) -> LabelSpace:
        if self.dataset.task == "unlabelled":
            raise InputError(
                f"{self.dataset.path} has no labels, so it serves pretraining only (--experiment=mae). "
                "For a classifier, sort some images into class folders or name a table with --labels."
            )
        return LabelSpace(self.classes, self.dataset.task, self.dataset.positive_class)

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(self.labelled_rows(split)):,} {split}" for split in ("train", "validation", "test"))
        return f"<ImageData {self.image_shape}: {len(self.rows('train')):,} for pretraining; labelled: {counts}>"

    def _repr_html_(self) -> str:
        return preview_html(self)

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def labelled_rows(self, split: str) -> np.ndarray:
        return np.flatnonzero((self.splits == split) & is_labelled(self.labels))

    def class_counts(self, split: str) -> dict[str, int]:
        present = self.label_space.one_versus_rest(self.labels[self.labelled_rows(split)]) == 1
        return dict(zip(self.classes, present.sum(axis=0).tolist(), strict=True))

    def identities(self, rows: np.ndarray) -> Identities:
        parts = zip(self.store.datasets, self.store.starts, strict=False)
        return Identities.join([d.identities(rows[(rows >= at) & (rows < at + len(d))] - at) for d, at in parts])

    def pretraining(self, batch_size: int = BATCH_SIZE, seed: int = 0) -> Feed:
        """Images alone: the training split, labelled or not, and the pool. Never a held-out patient."""
        return self._each_once(self.rows("train"), batch_size, lambda epoch: [seed, epoch])

    def pretraining_validation(self, batch_size: int = BATCH_SIZE) -> Feed:
        """Held-out images alone, for a pretraining's `validation_data`."""
        return self._each_once(self.rows("validation"), batch_size, lambda epoch: [0])

    def train(
        self,
        batch_size: int = BATCH_SIZE,
        shuffle: bool = True,
        balanced: bool = False,
        min_steps: int = 1,
        seed: int = 0,
    ) -> Feed:
        """(images, labels). An epoch has about as many images as there are labels, and at least `min_steps` batches."""
        rows = self._required_rows("train")
        if not balanced:
            return self._shuffled(rows, batch_size, min_steps, seed) if shuffle else self.in_order(rows, batch_size)
        if self.label_space.multilabel:
            raise InputError("Batches of multi-label data cannot be balanced by class. Use balanced=False.")
        labels = self.labels[rows]

        def plan(epoch: int) -> np.ndarray:
            return sampling.balanced_batches(labels, batch_size, min_steps, np.random.default_rng([seed, epoch]))

        return Batches(self.store, rows, plan, labels, self.label_space).for_backend()

    def validation(self, batch_size: int = BATCH_SIZE) -> Feed:
        return self.in_order(self._required_rows("validation"), batch_size)

    def test(self, batch_size: int = BATCH_SIZE) -> Feed:
        return self.in_order(self._required_rows("test"), batch_size)

    def in_order(self, rows: np.ndarray, batch_size: int = BATCH_SIZE) -> Feed:
        plan = sampling.in_order(len(rows), batch_size)
        return Batches(self.store, rows, lambda epoch: plan, self.labels[rows], self.label_space).for_backend()

    def _each_once(self, rows: np.ndarray, batch_size: int, seeds: Callable[[int], list[int]]) -> Feed:
        def plan(epoch: int) -> list[np.ndarray]:
            return sampling.each_once(len(rows), batch_size, np.random.default_rng(seeds(epoch)))

        return Batches(self.store, rows, plan, None, None).for_backend()

    def _shuffled(self, rows: np.ndarray, batch_size: int, min_steps: int, seed: int) -> Feed:
        def plan(epoch: int) -> np.ndarray:
            return sampling.shuffled_batches(len(rows), batch_size, min_steps, np.random.default_rng([seed, epoch]))

        return Batches(self.store, rows, plan, self.labels[rows], self.label_space).for_backend()

    def _required_rows(self, split: str) -> np.ndarray:
        if self.label_space and not len(rows := self.labelled_rows(split)):
            raise InputError(f"{self.dataset.path} has no labelled {split} images. Rebuild it with a {split} split.")
        return rows

    def with_label_fraction(self, fraction: float, seed: int = 0) -> Self:
        """Keeps a stratified share of the training labels, at least two a class. The rest still serve pretraining."""
        if not 0 < fraction <= 1:
            raise InputError(f"A label fraction of {fraction} must be above 0 and at most 1. For 10%, give 0.1.")
        if fraction == 1:
            return self
        rows, labels = self._required_rows("train"), self.labels.copy()
        labels[np.delete(rows, sampling.label_subset(labels[rows], fraction, seed))] = -1
        return dataclasses.replace(self, labels=labels)

    def with_pool(self, others: Sequence[Dataset], match_patients: bool = True) -> Self:
        """Adds other datasets to pretraining, less their own test splits and whatever this one holds out."""
        if not others:
            return self
        held_out = self.identities(np.flatnonzero(np.isin(self.splits, ("validation", "test"))))
        splits, notes = [self.splits], []
        for other in others:
            theirs, leaks = other.index["split"].to_numpy(str), _overlaps(other, held_out, match_patients)
            splits.append(np.where(leaks | (theirs == "test"), "", theirs))
            notes.append(
                f"Pooled {(splits[-1] == 'train').sum():,} images of {other.path.name} for pretraining, and left out "
                f"{(leaks & (theirs != 'test')).sum():,} that are copies or patients of the validation and test splits."
            )
        unlabelled = np.full((sum(map(len, others)), *self.labels.shape[1:]), -1)
        store = ImageStore([*self.store.datasets, *others], *self.image_shape[1:])
        return type(self)(
            store, np.concatenate(splits), np.concatenate([self.labels, unlabelled]), (*self.notes, *notes)
        )

    def with_unseen_held_out(self, seen: Identities, by: str, match_patients: bool = True) -> Self:
        """Drops the validation and test images that are copies or patients of what `by` has `seen`."""
        tainted = np.zeros(len(self.splits), bool)
        tainted[: len(self.dataset)] = _overlaps(self.dataset, seen, match_patients)
        tainted &= np.isin(self.splits, ("validation", "test"))
        notes = [
            f"Left {count:,} of {len(self.rows(split)):,} {split} images out of the scores: {by} them or their patient."
            for split in ("validation", "test")
            if (count := tainted[self.rows(split)].sum())
        ]
        if notes and (tainted[: len(self.dataset)] & ~_overlaps(self.dataset, seen, match_patients=False)).any():
            notes.append("Some share only a patient id. If those are different people, pass --nomatch_patients.")
        return dataclasses.replace(self, splits=np.where(tainted, "", self.splits), notes=(*self.notes, *notes))

    def with_fold(self, fold: int, folds: int) -> Self:
        """Splits all labelled patients anew: one fold is the test split, and a fifth of the rest validates."""
        groups, rows = self.dataset.index["group"].to_numpy(), np.flatnonzero(is_labelled(self.labels))
        if (
            not 2
            <= folds
            <= min(len(np.unique(groups[rows])) // 5, np.bincount(sampling.strata(self.labels[rows])).max())
        ):
            raise InputError(
                f"{folds} folds do not suit {len(rows):,} labelled images. Use 2 or more, 5 patients each."
            )
        is_test = sampling.fold_numbers(self.labels[rows], groups[rows], folds) == fold
        rest = rows[~is_test]
        validation = rest[sampling.fold_numbers(self.labels[rest], groups[rest], 5) == 0]
        held_out = [np.isin(groups, groups[rows[is_test]]), np.isin(groups, groups[validation])]
        return dataclasses.replace(self, splits=np.select(held_out, ["test", "validation"], "train"))


def _overlaps(dataset: Dataset, seen: Identities, match_patients: bool) -> np.ndarray:
    return dataset.overlaps(seen if match_patients else Identities(seen.fingerprints, np.zeros_like(seen.patients)))


def open_dataset(path: str | os.PathLike[str], options: BuildOptions, build_in: Path | None = None) -> Dataset:
    """Opens a built dataset, or builds one from images: in `build_in`, or in a folder that lasts as long as it does."""
    if is_dataset(Path(path).expanduser()):
        return Dataset(path)
    if build_in is not None and is_dataset(build_in):  # by an earlier start of the same run
        return Dataset(build_in)
    if build_in is not None:
        return build(dataclasses.replace(options, input=str(path), output=str(build_in)))
    scratch = tempfile.TemporaryDirectory(prefix="kmae-")
    dataset = open_dataset(path, options, Path(scratch.name) / Path(path).resolve().name)
    vars(dataset)["scratch"] = scratch
    return dataset


def load_dataset(
    path: str | os.PathLike[str], image_size: int | None = None, channels: int | None = None, **build_options: Any
) -> ImageData:
    """Opens a built dataset, or an image folder, to which the builder's options (`labels=` and the rest) apply.

    `image_size` and `channels` default to the dataset's own.
    """
    options = BuildOptions(image_size=image_size or BuildOptions.image_size, channels=channels, **build_options)
    return ImageData.of(open_dataset(path, options), image_size, channels)
