"""Merges what the tables say into one row for each image."""

import collections
import re
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import PRESENT, SPLITS, TRAIN, Finding, Listing, Row
from tfrecords_builder.sources.entries import Reading, read_entries
from tfrecords_builder.sources.label_columns import describe_counts
from tfrecords_builder.sources.marks import Marks
from tfrecords_builder.sources.verdicts import settle, verdict_key


def _has_label(row: Row, options: BuildOptions) -> bool:
    return (
        row.marks is not None
        or row.label in ("-", *options.classes, *options.grades)
        or not names.is_no_label(row.label)
    )


class _Merger:
    def __init__(self, listing: Listing, options: BuildOptions) -> None:
        self._listing, self._options = listing, options
        self._conflicting: dict[Row, None] = {}
        self._in_two_splits: dict[Row, None] = {}
        self._listed_splits: dict[Row, str] = {}
        self._labelled_by: dict[Row, Reading] = {}
        self.listed: dict[Row, None] = {}

    def add(self, reading: Reading, split: str, as_classes: bool, needs_files: bool) -> None:
        said, placeholders = collections.defaultdict(list), collections.Counter[str]()
        for entry, images in read_entries(reading, self._options, as_classes):
            for image in images:
                if image.image is not None or image in self.listed or needs_files:
                    self._add_facts(image, entry, entry.split or split)
                    if _has_label(entry, self._options):
                        said[image].append(entry)
                    elif entry.label:
                        placeholders[entry.label] += 1
        if placeholders:
            listed = ", ".join(f"{count:,} {text!r}" for text, count in placeholders.most_common(5))
            self._listing.notes.append(f"Read as no label (--classes makes a class of it): {listed}.")
        verdicts, rule = settle(said, reading.table.header)
        self._listing.notes += [f"In {reading.table.name}, {rule}"] if rule else []
        for image, verdict in verdicts.items():
            earlier = self._labelled_by.setdefault(image, reading)
            differs = verdict is not None and earlier is not reading and verdict_key(image) != verdict_key(verdict)
            if differs and not (self._options.labels and earlier.table.path != reading.table.path):
                raise _rivals(earlier, reading, image, [entry.label for entry in verdicts.values() if entry])
            if verdict is None or differs:
                self._conflicting[image] = None
            else:
                image.label, image.marks = verdict.label, verdict.marks

    def _add_facts(self, image: Row, entry: Row, split: str) -> None:
        self.listed[image] = None
        image.patient = image.patient or entry.patient
        image.ties += entry.ties
        if entry.patient and entry.patient != image.patient:  # two tables may name one patient differently
            image.ties += (entry.patient,)
        image.source = image.source or entry.source
        image.extras = entry.extras | image.extras if image.extras else entry.extras
        if split:
            earlier = self._listed_splits.setdefault(image, split)
            if earlier != split:
                self._in_two_splits[image] = None
            image.split = self._listed_splits[image] = max(earlier, split, key=SPLITS.index)

    def finish(self) -> None:
        for row in self._conflicting:
            row.label, row.marks = "", None
        if count := len(self._conflicting):
            message = (
                f"{count:,} images are listed more than once with different labels, and count as unlabelled. For "
                "several findings an image, join them in one cell with |."
            )
            self._listing.findings.append(Finding("conflicting_labels", message, [[row] for row in self._conflicting]))
        if count := len(self._in_two_splits):
            message = f"{count:,} images are listed in two splits, and stay only in the held-out one."
            self._listing.findings.append(Finding("split_leak", message, [[row] for row in self._in_two_splits]))


def _rivals(first: Reading, second: Reading, image: Row, labels: list[str]) -> InputError:
    flag = "--sheets=NAME" if first.table.path == second.table.path else "--labels=FILE"
    own = describe_counts(first.table.columns[first.labels.columns[0]]) if first.labels else first.list_class
    return InputError(
        f"Two tables give different labels, as to {image.path}: {first.table.name}, {second.table.name}. The first "
        f"has {first.label_name} ({own}), and the second {second.label_name} ({describe_counts(labels) or 'marks'}). "
        f"Choose with {flag}."
    )


def merge_tables(readings: Sequence[Reading], listing: Listing, options: BuildOptions) -> None:
    """Labels the listing's files; those in no table stay unlabelled. A listed file that is missing gets a row too."""
    labelled = [reading for reading in readings if reading.labels]
    marked = [reading for reading in labelled if reading.findings()]
    as_classes = all(reading.is_one_hot(options) for reading in marked)
    if marked and not as_classes and len(marked) < len(labelled):
        listed = ", ".join(reading.table.name for reading in labelled)
        raise InputError(f"Some of {listed} are multi-label and some are not. Choose with --labels=FILE.")
    if marked and as_classes:
        listing.notes.append("Each row has one mark, so the marked columns are exclusive classes.")
    elif marked:
        listing.mark_names = list(dict.fromkeys(name for reading in marked for name in reading.findings()))

    files, merger = list(listing.rows), _Merger(listing, options)
    # A sole train.csv is simply the label file, and does not overrule the folders.
    has_held_out = any(reading.table.split not in ("", TRAIN) for reading in readings)
    for reading in sorted(readings, key=lambda reading: not reading.labels):
        # A table without labels may list images that were not downloaded, as a competition's test.csv does.
        needs_files = bool(reading.labels) or not files or (bool(options.labels) and not reading.link.through)
        merger.add(reading, reading.table.split if has_held_out else "", as_classes, needs_files)
    merger.finish()
    listing.rows += [row for row in merger.listed if row.image is None]
    listing.label_origin = " and ".join(f"{r.label_name!r} in {r.table.name}" for r in labelled[:3])
    listing.has_fixed_classes = bool(marked)
    listing.numbers_are_grades = _named_as_grades([reading.label_name for reading in labelled])
    is_joined = any(reading.table.format.several_labels for reading in labelled) and not options.label_column
    if is_joined or any("|" in row.label for row in merger.listed):
        _split_joined_labels(listing, list(merger.listed), options)
    _apply_formats(listing, [row for row in files if row not in merger.listed], readings, options)


def _named_as_grades(headers: Sequence[str]) -> bool | None:
    if any(names.has_word(header, "grade level severity stage score") for header in headers):
        return True
    return False if any(names.has_word(header, "id idx index code category") for header in headers) else None


def _split_joined_labels(listing: Listing, rows: Sequence[Row], options: BuildOptions) -> None:
    spellings: dict[str, str] = {}
    marks: dict[str, Marks | None] = {}  # shared by the rows with the same text
    for text, _ in collections.Counter(row.label for row in rows).most_common():
        parts = [part.strip() for part in text.split("|") if not names.is_no_label(part)]
        if len(parts) > 2 and {names.plain_number(part) for part in parts} <= {"0", "1"}:  # a vector
            parts = [str(at) for at, part in enumerate(parts) if names.plain_number(part) == "1"] or ["none"]
        found = {spellings.setdefault(names.spelling_key(part), part): PRESENT for part in parts}
        marks[text] = found or ({} if not text and options.blank == "negative" else None)
    is_exclusive = all(own is None or len(own) == 1 for own in marks.values()) and any("|" in text for text in marks)
    for row in rows:
        row.label, row.marks = (next(iter(marks[row.label] or [""])), None) if is_exclusive else ("", marks[row.label])
    listing.mark_names = [] if is_exclusive else sorted(spellings.values())


def _apply_formats(listing: Listing, unlisted: list[Row], readings: Sequence[Reading], options: BuildOptions) -> None:
    """What a format knows from a file's name holds for the files that its table omits, too."""
    for form in {reading.table.format.name: reading.table.format for reading in readings}.values():
        for row in unlisted:
            if patient := form.patient_of(row.path):
                row.patient, row.source = patient, form.origin
        for row in listing.rows if form.lateral_pattern and options.views == "frontal" else ():
            if re.search(form.lateral_pattern, row.path, re.IGNORECASE):
                row.left_out = "lateral view: pass --views=all to keep it"
    if readings and (count := sum(not row.left_out for row in unlisted)):
        listing.notes.append(f"{count:,} images are in no label file.")
