"""How well an image's origin alone predicts its label. A model can learn that instead of the disease."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tfrecords_builder.images.scanning import Traits
from tfrecords_builder.labels.task import Task, is_labelled
from tfrecords_builder.rows import TEST, Finding, Row

_FOLDS, _BINS = 5, 8
# Disease shows a little in an image's border, and not at all in the name of its source.
_FLAGGED_FOR_SOURCE, _FLAGGED_FOR_IMAGES = 0.75, 0.8
_MIN_SIGMAS = 3.5  # above chance; this keeps small datasets from being flagged by luck


@dataclasses.dataclass(frozen=True)
class _Score:
    accuracy: float
    clue: str
    class_number: int


def _codes(values: Iterable[Hashable]) -> np.ndarray:
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values])


def _binned(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values)


def _clues(rows: Sequence[Row], traits: Sequence[Traits] | None, labelled: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Each clue is one or more columns of category numbers."""
    sources = _codes(row.source.casefold() for row in rows)
    if len(np.unique(sources[labelled])) > 1 or traits is None:
        return {"source": [sources]}
    width, height = np.array([image.original_size for image in traits]).T
    borders = np.frombuffer(b"".join(image.borders for image in traits), np.uint8).reshape(len(traits), -1)
    clues = {
        "original size": [_codes(image.original_size for image in traits), _binned(width), _binned(width / height)],
        "file format": [_codes((image.encoding, image.channels) for image in traits)],
        "border": list(map(_binned, borders.T)),
    }
    return {**clues, "size, format and border": [column for columns in clues.values() for column in columns]}


def _cross_validated(columns: Sequence[np.ndarray], target: np.ndarray, groups: np.ndarray) -> float:
    """The balanced accuracy of naive Bayes on held-out groups, or 0.5 where it could be luck."""
    sizes = [len(np.unique(groups[target == value])) for value in (True, False)]
    if min(sizes) < 2:
        return 0.5
    folds = groups % _FOLDS
    evidence = np.zeros(len(target))
    for column in columns:
        width = column.max() + 1
        counts = np.bincount((folds * 2 + target) * width + column, minlength=_FOLDS * 2 * width)
        counts = counts.reshape(_FOLDS, 2, width)
        others = counts.sum(axis=0) - counts
        # The same small share for both classes, so that a category never seen is no evidence.
        shares = np.log(others / np.maximum(others.sum(axis=2, keepdims=True), 1) + 0.5 / min(sizes))
        evidence += shares[folds, 1, column] - shares[folds, 0, column]
    accuracy = float((evidence[target] > 0).mean() + (evidence[~target] <= 0).mean()) / 2
    return accuracy if accuracy - 0.5 > _MIN_SIGMAS * np.sqrt(1 / sizes[0] + 1 / sizes[1]) / 4 else 0.5


def source_confound(
    rows: Sequence[Row], traits: Sequence[Traits] | None, labels: np.ndarray, groups: np.ndarray, task: Task
) -> list[Finding]:
    """Each class is told from the rest, in the whole dataset and in the test split on its own."""
    if len(task.classes) < 2:
        return []
    membership, labelled = task.membership(labels), is_labelled(labels)
    clues = _clues(rows, traits, labelled)
    in_test = labelled & np.array([row.split == TEST for row in rows])
    numbers: Sequence[int] = range(len(task.classes))
    if len(task.classes) == 2 and task.positive_class:
        numbers = [task.classes.index(task.positive_class)]
    for where, part in (("", labelled), (" in the test split", in_test)):
        dense_groups = np.unique(groups[part], return_inverse=True)[1]
        scores = [
            _Score(_cross_validated([c[part] for c in columns], membership[part, number], dense_groups), clue, number)
            for clue, columns in clues.items()
            for number in numbers
            if any(column.any() for column in columns)
        ]
        best = max(scores, key=lambda score: round(score.accuracy, 2), default=None)
        if best and best.accuracy >= (_FLAGGED_FOR_SOURCE if best.clue == "source" else _FLAGGED_FOR_IMAGES):
            message = (
                f"The {best.clue} alone tells {task.classes[best.class_number]!r} from the rest{where} with a "
                f"balanced accuracy of {best.accuracy:.0%} (chance is 50%). A model can score that much by "
                "recognising where an image came from, without seeing the disease."
            )
            is_class = membership[:, best.class_number]
            sides = [[rows[at] for at in np.flatnonzero(part & side)[:6]] for side in (is_class, ~is_class)]
            return [Finding("source_confound", message, sides)]
    return []
