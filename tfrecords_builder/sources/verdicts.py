"""One label for an image that has several rows: its boxes add up, and its readers vote."""

import collections
from collections.abc import Hashable, Sequence

from tfrecords_builder import names
from tfrecords_builder.rows import ABSENT, BLANK, PRESENT, UNCERTAIN, Row

_Said = dict[Row, list[Row]]
_SLIPS = 0.05  # up to this share of images with two labels, they are taken for mistakes
_MAX_READERS = 30


def verdict_key(entry: Row) -> Hashable:
    if entry.marks is not None:
        return frozenset(entry.marks.items())
    return frozenset(map(names.spelling_key, entry.label.split("|")))


def settle(said: _Said, header: Sequence[str]) -> tuple[dict[Row, Row | None], str]:
    """Each image's entry, or None where its rows contradict each other; and the rule, for the account."""
    differing = [entries for entries in said.values() if len(entries) > 1 and len(set(map(verdict_key, entries))) > 1]
    if not differing:
        return {image: entries[0] for image, entries in said.items()}, ""
    adds_up = _has_boxes(header) or (len(differing) > max(1, _SLIPS * len(said)) and _are_findings(differing))
    combine = _sum if adds_up else _majority
    rule = "has all of their findings" if adds_up else "takes the label that most of them give, or none"
    verdicts = {image: combine(entries) if len(entries) > 1 else entries[0] for image, entries in said.items()}
    return verdicts, f"{len(differing):,} images have rows that differ; each {rule}."


def _has_boxes(header: Sequence[str]) -> bool:
    return any(names.has_word(name, "x xmin x1 bbox box polygon") for name in header)


def _are_findings(differing: list[list[Row]]) -> bool:
    """Whether the rows list an image's findings, rather than one opinion each."""
    for name in differing[0][0].extras:
        readers = [[entry.extras[name] for entry in entries] for entries in differing]
        everyone = {reader for own in readers for reader in own}
        is_named = names.has_word(name, names.READER_WORDS)
        is_code = len({(entry.label, entry.extras[name]) for own in differing for entry in own}) == len(everyone)
        if is_named or (len(everyone) <= min(_MAX_READERS, len(differing)) and not is_code):
            if all(len(set(own)) == len(own) for own in readers):
                return False
            if is_named:
                return True
    labels = [[entry.label for entry in entries] for entries in differing]
    return all(len(set(own)) == len(own) for own in labels) and not any(
        names.is_negative(label) or names.is_number(label) for own in labels for label in own
    )


def _sum(entries: list[Row]) -> Row:
    if entries[0].marks is not None:
        order = (BLANK, UNCERTAIN, PRESENT)
        marks = sorted(
            (item for entry in entries for item in (entry.marks or {}).items()), key=lambda m: order.index(m[1])
        )
        return Row("", marks=dict(marks))
    labels = sorted({part for entry in entries for part in entry.label.split("|")})
    findings = [label for label in labels if label.isdigit() or not names.is_negative(label)]
    return Row("", label="|".join(findings or labels))


def _majority(entries: list[Row]) -> Row | None:
    if entries[0].marks is None:
        key, count = collections.Counter(map(verdict_key, entries)).most_common(1)[0]
        return next(entry for entry in entries if verdict_key(entry) == key) if count > len(entries) / 2 else None
    marks = {}
    for name in {name for entry in entries for name in entry.marks or ()}:
        mark, count = collections.Counter((entry.marks or {}).get(name, ABSENT) for entry in entries).most_common(1)[0]
        marks[name] = mark if count > len(entries) / 2 else UNCERTAIN
    return Row("", marks={name: mark for name, mark in marks.items() if mark != ABSENT})
