"""Which of a table's columns hold its labels."""

import collections
import dataclasses
import enum
import re
from collections.abc import Collection, Sequence

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources.marks import is_mark_column, is_one_hot
from tfrecords_builder.sources.table_formats import GENERIC, column_key
from tfrecords_builder.sources.tables import Table

_MAX_CLASSES = 20
_BOOKKEEPING_VALUES = "m f male female|l r left right od os|ap pa lateral frontal ll cc mlo"


class Certainty(enum.IntEnum):
    """Why columns are taken for labels."""

    ONLY_CANDIDATE = 1
    MARKS = 2
    NAME = 3
    GIVEN = 4


@dataclasses.dataclass
class LabelColumns:
    columns: list[int]
    certainty: Certainty
    are_marks: bool = False  # a column for each finding or class; otherwise the first that is filled counts


class Undecided(InputError):
    """Several columns may be the labels."""

    def __init__(self, message: str, certainty: Certainty) -> None:
        super().__init__(message)
        self.certainty = certainty


def classes_in(column: Sequence[str]) -> collections.Counter[str]:
    counts = collections.Counter(column)
    return collections.Counter({text: n for text, n in counts.items() if not names.is_no_label(text)})


def is_bookkeeping(table: Table, at: int) -> bool:
    """Whether the column tells of the patient or the examination, and not of what was found."""
    values = {value.casefold() for value in classes_in(table.columns[at])}
    if len(values) > 1 and any(values <= set(kind.split()) for kind in _BOOKKEEPING_VALUES.split("|")):
        return True
    header = table.header[at]
    is_initial = len(header) == 1 and is_mark_column(table.columns[at])  # ODIR's H is hypertension
    return (
        not header or (names.has_word(header, names.BOOKKEEPING_WORDS) and not is_initial) or names.is_id_header(header)
    )


def could_be_labels(column: Sequence[str]) -> bool:
    counts = classes_in(column)
    findings = {part for text in counts for part in text.split("|")}
    return 1 < len(findings) <= min(_MAX_CLASSES, max(2, counts.total() / 2))


def find_labels(table: Table, taken: Collection[int], options: BuildOptions) -> LabelColumns | None:
    form, keys = table.format, table.keys
    if options.label_column:
        return _given(table, options)
    if form.marks:
        return LabelColumns([keys.index(k) for k in map(column_key, form.marks) if k in keys], Certainty.GIVEN, True)
    if form.name != GENERIC.name and (own := [keys.index(key) for key in form.label if key in keys]):
        return LabelColumns(own[: None if form.any_label else 1], Certainty.GIVEN)

    free = [at for at in range(len(keys)) if at not in taken and any(table.columns[at])]
    telling = [at for at in free if not is_bookkeeping(table, at)]
    marks = [at for at in telling if is_mark_column(table.columns[at])]
    if len({re.sub(r"\d+$", "", keys[at]) for at in marks}) == 1 and not re.match("col|class|grade", keys[marks[0]]):
        marks = []  # r1, r2 and r3 are readers, not findings
    is_exclusive = len(marks) > 1 and is_one_hot([table.columns[at] for at in marks])
    named = [at for at in free if keys[at] in GENERIC.label] or [
        at
        for at in free
        if names.has_word(table.header[at], names.LABEL_WORDS)
        if could_be_labels(table.columns[at]) and not (at in marks and len(marks) > 1)
    ]
    if named and not (is_exclusive and set(named) <= set(marks)):
        return LabelColumns([_choose(table, named, free, Certainty.NAME)], Certainty.NAME)
    others = [at for at in telling if at not in marks and could_be_labels(table.columns[at])]
    if len(marks) > 1 and (is_exclusive or len(marks) > 2 or not others):
        return LabelColumns(marks, Certainty.MARKS, are_marks=True)
    if len(free) == 1 and telling and re.fullmatch(r"column \d", table.header[free[0]]):
        return LabelColumns(free, Certainty.NAME)  # a list of files and labels
    if candidates := sorted(marks + others):
        return LabelColumns([_choose(table, candidates, [], Certainty.ONLY_CANDIDATE)], Certainty.ONLY_CANDIDATE)
    return None


def _given(table: Table, options: BuildOptions) -> LabelColumns | None:
    columns = [at for name in options.label_column if (at := table.named(name)) is not None]
    if not columns:
        return None
    if absent := [name for name in options.label_column if table.named(name) is None]:
        raise InputError(f"{table.path} has no column {absent[0]!r}. Correct --label_column. {table.list_columns()}")
    if len(columns) == 1 and table.keys[columns[0]] in map(column_key, table.format.marks):
        finding = table.header[columns[0]]
        raise InputError(f"{table.path} is multi-label. Pick one finding with --finding={finding!r} instead.")
    return LabelColumns(columns, Certainty.GIVEN, are_marks=len(columns) > 1)


def _choose(table: Table, candidates: list[int], free: list[int], certainty: Certainty) -> int:
    """The one candidate, or the most legible of several that say the same."""
    keys, columns = table.keys, table.columns
    if len({keys[at] for at in candidates}) == 1 < len(candidates):
        raise InputError(f"{table.path} has two columns named {table.header[candidates[0]]!r}. Rename or remove one.")
    order = {key: place for place, key in enumerate(GENERIC.label)}
    best, *rest = sorted(candidates, key=lambda at: (not classes_in(columns[at]), order.get(keys[at], len(order))))
    rivals = [at for at in rest if could_be_labels(columns[at])]
    if rivals and not could_be_labels(columns[best]) and len(classes_in(columns[best])) > 1:
        best, *rivals = rivals
    elif keys[best] in ("label", "labels"):
        rivals = []  # nothing is more plainly the label, unless it gives the same classes to other images
    # Such as `label` and `label corrected`, or a second reader's.
    rivals += [
        at
        for at in free
        if at != best and names.has_word(table.header[at], names.LABEL_WORDS)
        if (own := classes_in(columns[at])) and own.keys() <= classes_in(columns[best]).keys()
        if keys[at] in order or keys[best] in keys[at]
    ]
    for rival in rivals:
        pairs = {pair for pair in zip(columns[best], columns[rival], strict=True) if not names.is_no_label(pair[1])}
        if not len(pairs) == len(dict(pairs)) == len({second for _, second in pairs}):
            readings = " or ".join(f"{table.header[at]!r} ({describe_counts(columns[at])})" for at in (best, rival))
            remedy = "Choose with --label_column, which also takes several columns of 0 and 1."
            raise Undecided(
                f"The labels in {table.path} could be {readings}. {remedy} {table.list_columns()}", certainty
            )
    return best


def describe_counts(labels: Sequence[str]) -> str:
    counts = classes_in(labels)
    shown = [f"{count:,} {label[:40]!r}" for label, count in counts.most_common(5)]
    return ", ".join(shown + ["..."] * (len(counts) > 5))
