"""Which of a table's columns hold its labels."""

import collections
import dataclasses
import enum
import re
from collections.abc import Collection, Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import PRESENT
from tfrecords_builder.sources.marks import is_mark_column, is_one_hot, mark_of
from tfrecords_builder.sources.table_formats import GENERIC, column_key
from tfrecords_builder.sources.tables import Table

_FEW_CLASSES, _MAX_CLASSES, _SAMPLE = 5, 20, 5000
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
    if header and is_mark_column(table.columns[at]):  # `Heart size` and ODIR's `H` are findings
        words = set(names.tokens(header)) - {"patient", "is", "image", "adjudicated", "id"}
        return len(header) > 1 and words <= set(names.BOOKKEEPING_WORDS.split())
    return not header or names.has_word(header, names.BOOKKEEPING_WORDS) or names.is_id_header(header)


def could_be_labels(column: Sequence[str]) -> bool:
    counts = classes_in(column)
    findings = {part for text in counts for part in text.split("|")}
    are_ids = len(findings) > _FEW_CLASSES and names.look_like_ids(findings)
    return 1 < len(findings) <= min(_MAX_CLASSES, max(2, counts.total() / 2)) and not are_ids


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
    all_marks = [at for at in free if table.header[at] and is_mark_column(table.columns[at])]
    marks = [at for at in all_marks if at in telling]
    named = [at for at in free if keys[at] in GENERIC.label]
    for candidates in (marks, all_marks):
        if len(candidates) > 1 and set(named) <= set(candidates) and is_one_hot([table.columns[c] for c in candidates]):
            return LabelColumns(candidates, Certainty.MARKS, are_marks=True)
    if named:
        return LabelColumns([_choose(table, named, free, Certainty.NAME)], Certainty.NAME)

    others = [at for at in free if at not in marks and could_be_labels(table.columns[at])]
    hinted = [at for at in others + marks * (len(marks) == 1) if names.has_word(table.header[at], names.LABEL_WORDS)]
    if hinted and len(marks) <= 2:
        return LabelColumns([_choose(table, hinted, free, Certainty.NAME)], Certainty.NAME)
    others = [at for at in others if at in telling]
    if len(marks) > 1:
        return _findings_or_doubt(table, marks, others)
    if len(free) == 1 and re.fullmatch(r"column \d", table.header[free[0]]):
        return LabelColumns(free, Certainty.NAME)  # a list of files and labels
    last_resorts = [at for at in free if names.has_word(table.header[at], "y quality gradable position size")]
    if candidates := marks + others or [at for at in last_resorts if could_be_labels(table.columns[at])]:
        return LabelColumns([_choose(table, candidates, [], Certainty.ONLY_CANDIDATE)], Certainty.ONLY_CANDIDATE)
    return None


def _findings_or_doubt(table: Table, marks: list[int], others: list[int]) -> LabelColumns:
    """Columns of marks are findings, unless they go together as readers' opinions do, or another column competes."""
    ticks = np.array([[mark_of(cell) == PRESENT for cell in table.columns[at][:_SAMPLE]] for at in marks])
    ticks = ticks[ticks.std(axis=1) > 0]
    are_alike = len(ticks) > 1 and len(table.lines) >= _MAX_CLASSES and np.corrcoef(ticks).min() > 0.6
    are_readers = are_alike or all(names.has_word(table.header[at], names.READER_WORDS) for at in marks)
    if not (others or are_readers):
        return LabelColumns(marks, Certainty.MARKS, are_marks=True)
    listed = ",".join(table.header[at] for at in marks)
    rival = others[0] if others else marks[0]
    raise Undecided(
        f"The labels in {table.path} could be {table.header[rival]!r} alone ({describe_counts(table.columns[rival])}), "
        f"or several findings. Pass --label_column={table.header[rival]!r} or --label_column={listed!r}.",
        Certainty.MARKS,
    )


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
    if len({table.header[at].casefold() for at in candidates}) == 1 < len(candidates):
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
        is_renamed = len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})
        if not is_renamed or any(first != second and second in dict(pairs) for first, second in pairs):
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
