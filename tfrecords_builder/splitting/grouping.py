"""Groups the images that must share a split: those of one patient, those that may be, and copies."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.components import codes_of, join
from tfrecords_builder.images.signatures import without_extension
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Finding, Row
from tfrecords_builder.splitting.clues import Clue, find_clues
from tfrecords_builder.splitting.patients import pseudonyms, without_placeholders

_NESTED = 0.8  # the share of groups that is left when a clue fits those before it
_MAX_FAMILY, _FEW, _MIN_PER_CLASS, _MAX_NAMESAKES = 5, 12, 3, 10


@dataclasses.dataclass
class Grouping:
    groups: np.ndarray  # a number for each row
    anchors: list[str]  # for each group, a name that stays the same when images or labels are added
    guessed_patients: list[str]  # for each row, what may tell its patient in another dataset
    key_id: int  # of the key of the pseudonyms, or 0
    notes: list[str]
    findings: list[Finding]


def group_rows(
    rows: Sequence[Row], copies: np.ndarray, headers: Sequence[tuple[str, ...]], options: BuildOptions
) -> Grouping:
    """Also settles the rows' patients. `headers` has each row's DICOM patient id, name and study, or nothing."""
    notes: list[str] = []
    findings: list[Finding] = []
    known, guesses, key_id = _known_ids(rows, headers, options, findings)
    groups = np.arange(len(rows))
    for clue in known:
        groups = join(groups, clue.codes)
    for place in range(max(len(row.ties) for row in rows)):
        groups = join(groups, codes_of([row.ties[place] if place < len(row.ties) else "" for row in rows]))
    has_ids = all(row.patient for row in rows) and groups.max() + 1 < len(rows)

    guesses += find_clues(rows) if options.group_by_name else []
    used = []
    for clue in sorted(guesses, key=_strength, reverse=True):
        if not (clue.joins and clue.is_shared):
            used.append(clue)
        elif (joined := _joined(groups, clue, rows, has_ids, options, notes)) is not None:
            groups = joined
            used.append(clue)
    used = [clue for clue in guesses if clue in used]
    telling = [clue for clue in used if clue.sure and clue.joins and clue.is_shared]
    if (column := next((clue for clue in telling if clue.column), None)) and not all(row.patient for row in rows):
        notes.append(f"Without a patient id, {column.what} stands for it; --patient_column names another.")
        for row, key in zip(rows, column.keys, strict=True):
            row.patient = row.patient or key
    # Only a key with a number in it says enough to recognise a patient in another dataset.
    keyings = [clue.keys for clue in sorted(telling, key=_strength, reverse=True) if clue.what != "a DICOM name"]
    guessed = [next((key for key in keys if re.search(r"\d", key)), "") for keys in zip(*keyings, strict=True)]
    groups = join(groups, copies)
    return Grouping(
        groups, _anchors(rows, groups, known[:2] + used), guessed or [""] * len(rows), key_id, notes, findings
    )


def _known_ids(
    rows: Sequence[Row], headers: Sequence[tuple[str, ...]], options: BuildOptions, findings: list[Finding]
) -> tuple[list[Clue], list[Clue], int]:
    """The ids that are certain, and the DICOM names, which are not. Rows without an id take their header's."""

    def real(ids: list[str], what: str) -> list[str]:
        kept = without_placeholders(ids, may_be_one_patient=bool(options.only_split))
        if what and (count := sum(not names.is_no_patient(text) for text in ids) - sum(map(bool, kept))):
            message = f"{count:,} of {len(rows):,} images share one {what}, which is therefore no patient id."
            findings.append(Finding("placeholder_patient_id", message))
        return kept

    listed = [row.patient for row in rows]
    listed = listed if options.patient_pattern else real(listed, "id in the table")
    ids, persons, studies = (
        real([header[place] if header else "" for header in headers], what)
        for place, what in enumerate(("DICOM Patient ID", "", ""))
    )
    hashed, key_id = pseudonyms(ids, options)
    for row, patient, pseudonym in zip(rows, listed, hashed, strict=True):
        row.patient = patient or pseudonym
    # The header's own ids, and not their pseudonyms, so that the splits do not depend on the key.
    known = [Clue("", keys, sure=True) for keys in (listed, ids, studies)]
    guesses = [Clue("a DICOM name", persons, sure=False).without_large_groups()] if any(persons) else []
    return known, guesses, key_id if any(hashed[at] for at, patient in enumerate(listed) if not patient) else 0


def _strength(clue: Clue) -> tuple[bool, bool, bool, bool]:
    """Of two clues that cut across each other, as patients and slice numbers do, the stronger one is followed."""
    return bool(clue.column) and clue.sure, clue.agreement > 0.5, clue.sure and not clue.is_counter, clue.sure


def _joined(
    groups: np.ndarray, clue: Clue, rows: Sequence[Row], has_ids: bool, options: BuildOptions, notes: list[str]
) -> np.ndarray | None:
    """The groups with the clue's joined in, or None if it is plainly about something other than patients."""
    joined, before = join(groups, clue.codes), int(groups.max()) + 1
    count, largest = int(joined.max()) + 1, np.bincount(joined).max()
    if count == before:
        return groups
    fits = count >= _NESTED * min(before, len(clue.sizes) + int((clue.codes < 0).sum()))
    is_chained = largest > max(np.bincount(groups).max(), clue.sizes.max(), len(rows) / 4)
    if not (fits or (clue.sure and clue.column and not is_chained)) or (has_ids and count * _MAX_FAMILY < before):
        return None
    if not clue.sure and (
        (has_ids and not clue.column and not clue.is_counter) or _swallows_a_class(groups, joined, rows)
    ):
        return None
    # A handful of folders, each with many groups in it, are more likely subtypes than people.
    if not clue.sure and count < _FEW and count * _MAX_FAMILY < before < len(rows) / 2:
        return None
    sizes = clue.sizes[clue.sizes > 1]
    note = (
        f"Images that share {clue.what} stay in one split: {sizes.sum():,} in {len(sizes):,} groups of up to "
        f"{sizes.max():,}. --nogroup_by_name parts them."
    )
    is_evident = clue.sure and not (has_ids and not clue.column)
    if not (is_evident or options.resplit or options.only_split):
        given = codes_of([row.split or "train" for row in rows])
        within = join(groups, np.where(clue.codes < 0, -1, clue.codes * 3 + given))
        if within.max() > joined.max():
            note += (
                " Some of them lie on both sides of the given splits, and stay there; if they are one patient's, say "
                "so with --patient_column or --patient_pattern."
            )
        joined = within
    notes.append(note)
    return joined


def _swallows_a_class(groups: np.ndarray, joined: np.ndarray, rows: Sequence[Row]) -> bool:
    """As a column of subtypes would: a class in one or two groups cannot be both learnt and tested."""
    labels = codes_of([row.label for row in rows])
    known = labels >= 0
    before, after = (
        np.bincount(np.unique(labels[known].astype(np.int64) << 32 | own[known]) >> 32) for own in (groups, joined)
    )
    return bool(((after < _MIN_PER_CLASS) & (before >= 10 * _MIN_PER_CLASS)).any())


def _anchors(rows: Sequence[Row], groups: np.ndarray, clues: Sequence[Clue]) -> list[str]:
    """A group goes by its best kind of key, and by the shortest of that kind: a copy's name tends to be longer."""
    file_names = [without_extension(row.path.rpartition("/")[2]) for row in rows]
    namesakes = collections.Counter(file_names)
    # Not by the folder, if it can be helped: labelling an image may move it.
    own = [name if namesakes[name] <= _MAX_NAMESAKES else row.path for name, row in zip(file_names, rows, strict=True)]
    anchors = [""] * (int(groups.max()) + 1)
    for keys in (*(clue.keys for clue in clues), own):
        best: dict[int, tuple[int, str]] = {}
        for group, key in zip(groups.tolist(), keys, strict=True):
            if key and not anchors[group]:
                rank = len(plain := names.id_key(key)), plain
                best[group] = min(best.get(group, rank), rank)
        for group, (_, key) in best.items():
            anchors[group] = key
    return anchors
