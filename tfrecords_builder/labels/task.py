"""Settles the task: which classes there are, their order, the positive one, and each row's label as a number."""

import collections
import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.labels.checks import check_classes, is_scale
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import ABSENT, BLANK, PRESENT, UNCERTAIN, Listing, Row

UNLABELLED = -1
TaskKind = Literal["unlabelled", "classes", "grades", "multilabel"]


@dataclasses.dataclass(frozen=True)
class Task:
    kind: TaskKind
    classes: tuple[str, ...] = ()
    positive_class: str | None = None

    def encode(self, rows: Sequence[Row], options: BuildOptions) -> np.ndarray:
        """Class numbers (n,), or for multi-label 1 and 0 (n, classes); UNLABELLED where there is none."""
        if self.kind == "multilabel":
            return _apply_policy(raw_marks(rows, self.classes), rows, options)
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers.get(row.label, UNLABELLED) for row in rows], np.int32)

    def membership(self, labels: np.ndarray) -> np.ndarray:
        """Whether each row is of each class: bool (n, classes)."""
        return labels == PRESENT if labels.ndim == 2 else labels[:, None] == np.arange(len(self.classes))

    def describe(self, label: np.ndarray) -> str:
        """One row's label as text."""
        if label.ndim == 0:
            return "" if label == UNLABELLED else self.classes[int(label)]
        marks = label.tolist()
        present = [name for name, mark in zip(self.classes, marks, strict=True) if mark == PRESENT]
        return "|".join(present) or ("(none)" if ABSENT in marks else "")


def is_labelled(labels: np.ndarray) -> np.ndarray:
    return np.any(labels != UNLABELLED, axis=tuple(range(1, labels.ndim)))


def raw_marks(rows: Sequence[Row], findings: Sequence[str]) -> np.ndarray:
    """PRESENT, ABSENT, UNCERTAIN or BLANK, as the source has them: (n, findings)."""
    marks = (BLANK if row.marks is None else row.marks.get(name, ABSENT) for row in rows for name in findings)
    return np.fromiter(marks, np.int8).reshape(len(rows), len(findings))


def _apply_policy(marks: np.ndarray, rows: Sequence[Row], options: BuildOptions) -> np.ndarray:
    meaning = {"mask": UNLABELLED, "positive": PRESENT, "negative": ABSENT}
    labels = marks.copy()
    labels[marks == UNCERTAIN] = meaning[options.uncertain]
    labels[marks == BLANK] = meaning[options.blank or "negative"]
    labels[np.array([row.marks is None for row in rows], bool)] = UNLABELLED
    return labels


def _find(name: str, classes: Sequence[str], flag: str) -> str:
    for candidate in classes:
        if names.spelling_key(candidate) == names.spelling_key(name):
            return candidate
    raise InputError(
        f"--{flag} names {name!r}, which is not among the labels: {', '.join(classes) or 'there are none'}."
    )


def _unify_spellings(listing: Listing, options: BuildOptions) -> None:
    """`Normal`, `normal ` and `NORMAL` are one class, spelt as most rows spell it."""
    counts = collections.Counter(row.label for row in listing.rows)
    given = set(map(names.spelling_key, (*options.classes, *options.grades)))
    usual = dict.fromkeys(map(names.spelling_key, options.missing), "")
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        # A dash is no label, unless it stands opposite a plus.
        is_sign = "+" in counts and name[:1] in ("+", "-")
        is_label = is_sign or names.spelling_key(name) in given or not names.is_no_label(name)
        plain = unicodedata.normalize("NFC", names.plain_number(name.strip()))
        usual.setdefault(names.spelling_key(name), plain if is_label else "")
    if "-1" in usual and len(set(usual.values()) - {"", "-1"}) > 1 and "-2" not in usual and "-1" not in given:
        usual["-1"] = ""
        listing.notes.append("The label -1 was read as no label. If it is a grade, list it in --grades.")
    spelling = {name: usual[names.spelling_key(name)] for name in counts}
    for row in listing.rows:
        row.label = spelling[row.label]


def _pick_finding(listing: Listing, options: BuildOptions) -> Task:
    rows = listing.rows
    available = listing.mark_names or sorted({row.label for row in rows} - {""})
    chosen = [_find(name, available, "finding") for name in options.finding]
    positive = " or ".join(chosen)
    negative = f"not {positive}"
    if listing.mark_names:
        marks = _apply_policy(raw_marks(rows, chosen), rows, options)
        labels = np.select([(marks == PRESENT).any(axis=1), (marks == ABSENT).all(axis=1)], [positive, negative], "")
        for row, label in zip(rows, labels.tolist(), strict=True):
            row.label = label
    else:
        for row in rows:
            row.extras = {**row.extras, "original_label": row.label}
            row.label = row.label and (positive if row.label in chosen else negative)
    return Task("classes", (negative, positive), positive)


def _ordered_by_user(classes: list[str], grades: Sequence[str]) -> list[str]:
    found = {names.spelling_key(name): name for name in classes}
    ordered = [found.get(names.spelling_key(name), name) for name in grades]
    if set(classes) - set(ordered) or len(set(ordered)) < len(ordered):
        raise InputError(f"--grades={','.join(grades)} must name each of these once: {', '.join(classes)}.")
    return ordered


def _are_grades(listing: Listing, numbers: list[str], options: BuildOptions) -> bool:
    are_grades = listing.numbers_are_grades
    if are_grades is None:
        are_grades = is_scale(list(map(float, numbers)))
    are_grades &= not options.classes
    listed = ",".join(numbers)
    listing.notes.append(
        f"The labels look like a scale, and are read as grades. If they have no order, pass --classes={listed}."
        if are_grades
        else f"The labels are read as classes without an order. If they are grades, pass --grades={listed}."
    )
    return are_grades


def settle_task(listing: Listing, options: BuildOptions) -> Task:
    """Also rewrites the rows' labels to the names of the task's classes."""
    _unify_spellings(listing, options)
    check_classes(listing, options)
    if any(min(row.marks.values()) < 0 for row in listing.rows if row.marks):
        listing.notes.append(f"Uncertain findings: {options.uncertain}. Blank findings: {options.blank or 'negative'}.")
    if options.finding:
        return _pick_finding(listing, options)
    if listing.mark_names:
        if options.positive_class or options.grades:
            raise InputError("These images have several findings each. Pick one as a binary task with --finding=NAME.")
        return Task("multilabel", tuple(listing.mark_names))
    classes = sorted({row.label for row in listing.kept()} - {""}, key=str.casefold)
    if not classes:
        return Task("unlabelled")

    kind: TaskKind = "classes"
    if options.grades:
        kind, classes = "grades", _ordered_by_user(classes, options.grades)
    elif all(map(names.is_number, classes)):
        classes.sort(key=float)
        kind = "grades" if len(classes) > 2 and _are_grades(listing, classes, options) else "classes"

    positive = listing.positive_class
    others = [name for name in classes if not names.is_negative(name)]
    if options.positive_class and len(classes) > 1:
        positive = _find(options.positive_class, classes, "positive_class")
    elif len(classes) == 2 and not positive:
        positive = classes[1] if options.grades else others[0] if len(others) == 1 else None
    if len(classes) == 2 and kind == "classes" and positive == classes[0] and not positive.isdigit():
        classes.reverse()
    return Task(kind, tuple(classes), positive if positive in classes else None)


def check_trainable(task: Task, rows: Sequence[Row], options: BuildOptions) -> None:
    """Refuses labels that no classifier could be trained on. A set that is only for scoring may have one class."""
    if task.kind in ("unlabelled", "multilabel") or options.only_split:
        return
    counts = collections.Counter(row.label for row in rows if row.label)
    if len(counts) < 2:
        raise InputError(
            f"{options.input} has only one class ({', '.join(counts) or 'without images'}), and a classifier needs "
            "two. Add the other class, or pass --format=unlabelled to use the images for pretraining."
        )
    if len(task.classes) == 2 and task.positive_class is None:
        raise InputError(
            f"Which of {task.classes[0]!r} and {task.classes[1]!r} is the positive class, the one to detect? "
            "Say so with --positive_class=NAME."
        )
