"""Which of a dataset's images train, validate and test, and with which labels."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from kmae.data import sampling
from kmae.data.store import ImageStore
from kmae.labels import LabelSpace
from tfrecords_builder import Dataset, Identities, InputError, OtherKey, is_labelled

_HELD_OUT = ("validation", "test")


class Seen(NamedTuple):
    """The images that a model learnt from, and those that chose it."""

    trained: Identities
    validated: Identities


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SplitImages:
    """The `with_` methods give changed copies that share the decoded images.

    `splits` and `labels` have an entry for each image of the store: first the dataset's, then those of datasets that
    are pooled with it for pretraining, which have no labels. An image whose split is "" is never used.
    """

    store: ImageStore
    splits: np.ndarray
    labels: np.ndarray
    notes: tuple[str, ...] = ()
    fold: tuple[int, int] | None = None  # what `with_fold` was given
    label_subset: tuple[float, int] = (1.0, 0)  # and `with_label_fraction`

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
        counts = ", ".join(f"{len(self.labelled_rows(split)):,} {split}" for split in ("train", *_HELD_OUT))
        return f"<ImageData {self.image_shape}: {len(self.rows('train')):,} for pretraining; labelled: {counts}>"

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def labelled_rows(self, split: str) -> np.ndarray:
        return np.flatnonzero((self.splits == split) & is_labelled(self.labels))

    def unlabelled_rows(self) -> np.ndarray:
        """Of the dataset's own training split, without the pool."""
        return np.flatnonzero(((self.splits == "train") & ~is_labelled(self.labels))[: len(self.dataset)])

    def required_rows(self, split: str, labelled: bool = True) -> np.ndarray:
        if not len(rows := self.labelled_rows(split) if labelled and self.label_space else self.rows(split)):
            kind = f"labelled {split}" if labelled else split
            raise InputError(f"{self.dataset.path} has no {kind} images. Rebuild it with a {split} split.")
        return rows

    def class_counts(self, split: str) -> dict[str, int]:
        present = self.label_space.one_versus_rest(self.labels[self.labelled_rows(split)]) == 1
        return dict(zip(self.classes, present.sum(axis=0).tolist(), strict=True))

    def seen(self, rows: np.ndarray | Sequence[int] = ()) -> dict[str, Callable[[], Seen]]:
        """What a model may see that trains here, on the training split and `rows`, under a digest of just that."""
        trained = np.union1d(self.rows("train"), rows).astype("int64")
        names = repr([dataset.digest for dataset in self.store.datasets]).encode()
        digest = hashlib.blake2b(names + trained.tobytes(), digest_size=8).hexdigest()
        both = trained, self.labelled_rows("validation")
        return {digest: lambda: Seen(*map(self.store.identities, both))}  # they are large, and seldom needed

    def with_label_fraction(self, fraction: float, seed: int = 0) -> Self:
        """Keeps a stratified share of the training labels, at least two a class. The rest still serve pretraining."""
        if not 0 < fraction <= 1:
            raise InputError(f"A label fraction of {fraction} must be above 0 and at most 1. For 10%, give 0.1.")
        if fraction == 1:
            return self
        rows, labels = self.required_rows("train"), self.labels.copy()
        labels[np.delete(rows, sampling.label_subset(labels[rows], fraction, seed))] = -1
        return dataclasses.replace(self, labels=labels, label_subset=(self.label_subset[0] * fraction, seed))

    def with_pool(self, others: Sequence[Dataset], match_patients: bool = True) -> Self:
        """Adds other datasets to pretraining, less their own test splits and whatever this one holds out."""
        if not others:
            return self
        held_out = self.store.identities(np.flatnonzero(np.isin(self.splits, _HELD_OUT)))
        splits, notes = [self.splits], [*self.notes]
        for other in others:
            theirs, leaks = other.index["split"].to_numpy(str), _overlaps(other, held_out, match_patients)
            splits.append(np.where(leaks | (theirs == "test"), "", theirs))
            notes.append(
                f"Pooled {(splits[-1] == 'train').sum():,} images of {other.path.name} for pretraining, and left out "
                f"{(leaks & (theirs != 'test')).sum():,} that are copies or patients of the validation and test splits."
            )
        labels = np.concatenate([self.labels, np.full((sum(map(len, others)), *self.labels.shape[1:]), -1)])
        store = ImageStore([*self.store.datasets, *others], *self.image_shape[1:])
        return dataclasses.replace(self, store=store, splits=np.concatenate(splits), labels=labels, notes=tuple(notes))

    def with_unseen_held_out(
        self, seen: Identities, by: str, match_patients: bool = True, splits: Sequence[str] = _HELD_OUT
    ) -> Self:
        """Drops the images of `splits` that are copies or patients of what `by` has `seen`."""
        tainted = np.zeros(len(self.splits), bool)
        tainted[: len(self.dataset)] = _overlaps(self.dataset, seen, match_patients)
        tainted &= np.isin(self.splits, splits)
        notes = [
            f"Left {count:,} of {len(self.rows(split)):,} {split} images out of the scores: {by} them or their patient."
            for split in splits
            if (count := tainted[self.rows(split)].sum())
        ]
        if notes and (tainted[: len(self.dataset)] & ~_overlaps(self.dataset, seen, match_patients=False)).any():
            notes.append("Some share only a patient id. If those are different people, pass --nomatch_patients.")
        return dataclasses.replace(self, splits=np.where(tainted, "", self.splits), notes=(*self.notes, *notes))

    def without_seen(self, seen: Seen, model: str, match_patients: bool = True) -> Self:
        """For scoring a finished model."""
        unseen = self.with_unseen_held_out(seen.trained, f"{model} trained on", match_patients)
        return unseen.with_unseen_held_out(seen.validated, f"{model} chose its checkpoint on", match_patients, ["test"])

    def with_fold(self, fold: int, folds: int) -> Self:
        """Splits all labelled patients anew: one fold is the test split, and a fifth of the rest validates."""
        groups, rows = self.dataset.index["group"].to_numpy(), np.flatnonzero(is_labelled(self.labels))
        most = min(len(np.unique(groups[rows])) // 5, np.bincount(sampling.strata(self.labels[rows])).max(initial=0))
        if not 2 <= folds <= most:
            raise InputError(f"{folds} folds do not suit {len(rows):,} labels. Use 2 or more, with 5 patients each.")
        is_test = sampling.fold_numbers(self.labels[rows], groups[rows], folds) == fold
        rest = rows[~is_test]
        validation = rest[sampling.fold_numbers(self.labels[rest], groups[rest], 5) == 0]
        held_out = [np.isin(groups, groups[validation]), np.isin(groups, groups[rows[is_test]])]
        return dataclasses.replace(self, splits=np.select(held_out, _HELD_OUT, "train"), fold=(fold, folds))


def _overlaps(dataset: Dataset, seen: Identities, match_patients: bool) -> np.ndarray:
    try:
        return dataset.overlaps(seen if match_patients else seen.without_patients())
    except OtherKey as error:
        raise InputError(f"{error} If the two have no patient in common, pass --nomatch_patients.") from None
