"""What labels mean, and the one rule that turns probabilities into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from tfrecords_builder import InputError

MASKED = -1


@dataclass(frozen=True)
class LabelSpace:
    """Labels are (n,) class indices, or for `multilabel` (n, classes) of 1, 0 and `MASKED`."""

    classes: tuple[str, ...]
    kind: Literal["classes", "grades", "multilabel"]
    positive_class: str | None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(tuple(record["classes"]), record["kind"], record["positive_class"])

    @classmethod
    def numbered(cls, count: int, multilabel: bool = False) -> Self:
        kind: Any = "multilabel" if multilabel else "classes"
        return cls(tuple(map(str, range(count))), kind, "1" if count == 2 and not multilabel else None)

    @property
    def multilabel(self) -> bool:
        return self.kind == "multilabel"

    @property
    def ordered(self) -> bool:
        """Two grades are decided like any two classes."""
        return self.kind == "grades" and len(self.classes) > 2

    @property
    def positive_index(self) -> int | None:
        """The class that recall and precision speak of, or None where they are averages over classes."""
        if self.multilabel or self.positive_class is None or len(self.classes) != 2:
            return None
        return self.classes.index(self.positive_class)

    def one_versus_rest(self, labels: np.ndarray) -> np.ndarray:
        """Labels or decisions of any kind in the multi-label form, (n, classes)."""
        return labels.astype(int) if self.multilabel else np.eye(len(self.classes), dtype=int)[labels]


def checked_labels(labels: Any, classes: int | None, multilabel: bool = False) -> np.ndarray:
    """A user's labels as integers. Without `classes`, any number of them will do."""
    labels = np.asarray(labels)
    labels = labels[:, 0] if labels.shape[1:] == (1,) and not multilabel else labels
    low, high = (MASKED, 1) if multilabel else (0, classes - 1 if classes else np.inf)
    wanted = f"a whole number from 0{f' to {high}' if classes else ''}"
    wanted = f"1, 0 or -1 (unknown) for each of {classes} findings" if multilabel else wanted
    if labels.shape[1:] != ((classes,) if multilabel else ()) or labels.dtype.kind not in "biuf":
        raise InputError(f"The labels are {labels.dtype.name} of shape {labels.shape}. Give each image {wanted}.")
    if len(wrong := labels[(labels < low) | (labels > high) | (labels % 1 != 0)]):
        remedy = " -1 marks an image without a label: leave those out." if wrong[0] == MASKED else ""
        raise InputError(f"An image has the label {wrong[0]:g}. Give each image {wanted}.{remedy}")
    return labels.astype(int)


def grade_score(probabilities: np.ndarray, prevalence: Any) -> np.ndarray:
    """The mean grade, counted from 0, once each probability is divided by its prevalence."""
    evidence = probabilities / np.asarray(prevalence, float)
    return evidence @ np.arange(evidence.shape[1]) / evidence.sum(axis=1)


@dataclass(frozen=True)
class DecisionRule:
    """Without any of the last three, the likeliest class.

    Args:
        prevalence: Divides the probabilities, so that a rare class weighs as much as a common one.
        baseline: Takes the place of `prevalence`, to move the threshold of two classes.
        cut_points: For grades: each one that `grade_score` exceeds adds a grade.
    """

    space: LabelSpace
    prevalence: Sequence[float] | None = None
    baseline: Sequence[float] | None = None
    cut_points: Sequence[float] | None = None

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        divisor = self.prevalence if self.baseline is None else self.baseline
        if self.space.multilabel:
            return (probabilities > (0.5 if divisor is None else np.asarray(divisor))).astype(int)
        if self.cut_points is not None:
            return np.searchsorted(self.cut_points, grade_score(probabilities, divisor))
        if divisor is None:
            return probabilities.argmax(axis=1)
        evidence = probabilities / np.asarray(divisor)
        if self.space.ordered:  # models of format 1 have no cut points
            return (evidence.cumsum(axis=1) < evidence.sum(axis=1, keepdims=True) / 2).sum(axis=1)
        return evidence.argmax(axis=1)

    def __str__(self) -> str:
        space, index = self.space, 1 if self.space.positive_index is None else self.space.positive_index
        if self.cut_points is not None:
            cuts = ", ".join(f"{cut:.4f}" for cut in self.cut_points)
            return f"The mean grade, from 0 and with each probability divided by its prevalence, is cut at {cuts}."
        if self.prevalence is None and self.baseline is None:
            return "A finding is predicted above 0.5." if space.multilabel else "The likeliest class is predicted."
        if space.multilabel:
            return "A finding is predicted where its probability exceeds its prevalence in the training labels."
        if space.ordered:
            return "The median grade is predicted, with each probability divided by its grade's prevalence."
        exceeds = f"The class {space.classes[index]} is predicted where its probability exceeds"
        if self.baseline is not None:
            return f"{exceeds} {self.baseline[index]:.4g}, which gave the chosen sensitivity on the validation split."
        if self.prevalence is not None and len(space.classes) == 2:
            share = self.prevalence[index]
            return f"{exceeds} its prevalence in the training labels, {share:.3f}, which weighs both classes equally."
        return "The class whose probability most exceeds its prevalence is predicted, which weighs all classes equally."
