"""Findings as tables mark them: in a column each, or joined in one cell."""

import collections
import re
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import ABSENT, BLANK, PRESENT, UNCERTAIN
from tfrecords_builder.sources.tables import Table

Marks = dict[str, int]

_MARKS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x", "✓", "✔", "present", "positive"], PRESENT),
    **dict.fromkeys(["0", "false", "no", "n", "absent", "negative"], ABSENT),
    **dict.fromkeys(["-1", "uncertain"], UNCERTAIN),
}
_UNTICKED_SHARE = 0.02  # of one-hot rows, which then have no label


def mark_of(cell: str) -> int | None:
    return _MARKS.get(names.plain_number(cell).lower(), BLANK if names.is_no_label(cell) else None)


def is_mark_column(column: Sequence[str]) -> bool:
    """A slip in a cell or two leaves it one, so that the slip is reported."""
    counts = collections.Counter(column)
    marks = {cell: mark_of(cell) for cell in counts}
    slips = sum(count for cell, count in counts.items() if marks[cell] is None)
    return slips <= min(2, len(column) // 20) and bool(set(marks.values()) - {None, BLANK})


def is_one_hot(columns: Sequence[Sequence[str]]) -> bool:
    ticks: collections.Counter[int] = collections.Counter()
    for cells, count in collections.Counter(zip(*columns, strict=True)).items():
        marks = list(map(mark_of, cells))
        if set(marks) != {BLANK}:
            ticks[2 if UNCERTAIN in marks else marks.count(PRESENT)] += count
    return max(ticks, default=0) == 1 and ticks[0] <= _UNTICKED_SHARE * ticks[1]


def read_marks(table: Table, findings: dict[str, int], options: BuildOptions) -> list[Marks | None]:
    """Each row's marks other than ABSENT; None for a row that was not read."""
    columns, read = [table.columns[at] for at in findings.values()], dict[tuple[str, ...], Marks | None]()
    is_blank_read = bool(table.format.marks) or options.blank == "negative"
    rows = []
    for line, cells in zip(table.lines, zip(*columns, strict=True), strict=True):
        if cells not in read:
            marks = {}
            for name, cell in zip(findings, cells, strict=True):
                if (mark := mark_of(cell)) is None:
                    raise InputError(
                        f"{table.path}, row {line}: {name} is {cell!r}, but must be 1, 0, -1 (uncertain) or empty. "
                        "Mend it."
                    )
                marks[name] = mark
            is_unread = set(marks.values()) == {BLANK} and (any(cells) or not is_blank_read)
            read[cells] = None if is_unread else {name: mark for name, mark in marks.items() if mark != ABSENT}
        rows.append(read[cells])
    has_only_ticks = all(mark_of(cell) != ABSENT for cells in read for cell in cells)
    if has_only_ticks and None in rows and not options.blank and not any(map(names.is_negative, findings)):
        raise InputError(
            f"{table.path} has ticks only, and {rows.count(None):,} rows without any, such as row "
            f"{table.lines[rows.index(None)]}. If those images have no finding, pass --blank=negative. If they have "
            "not been read, remove their rows, or write 0 for each absent finding in the others."
        )
    return rows


def joined_findings(labels: Sequence[str]) -> dict[str, str]:
    """Each label with its findings joined by |, however the table joins them."""
    texts = {text: _unbracketed(text) for text in set(labels)}
    for separator in ";,":
        parts = [[part.strip() for part in text.split(separator)] for text in set(texts.values())]
        uses = collections.Counter(part for own in parts for part in own)
        joined = [own for own in parts if len(own) > 1 and not all(map(str.isdigit, own))]
        # "Carcinoma, invasive" is one name. Findings also come alone.
        alone = {own[0] for own in parts if len(own) == 1}
        if joined and sum(all(p in alone or uses[p] > 2 for p in own) for own in joined) > len(joined) / 2:
            return {text: plain.replace(separator, "|") for text, plain in texts.items()}
    return texts


def _unbracketed(text: str) -> str:
    """A list as Python and Label Studio write it into a cell."""
    if not (match := re.fullmatch(r'(?:\{"choices": *)?\[([^{}]*)\]\}?', text)):
        return text
    quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"", match[1])
    return "|".join(["".join(pair).strip() for pair in quoted] or [part.strip() for part in match[1].split(",")])
