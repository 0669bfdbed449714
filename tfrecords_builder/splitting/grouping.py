"""Groups the images that must share a split: those of one patient, those named alike, and copies."""

import collections
import re
from collections.abc import Hashable, Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.components import join
from tfrecords_builder.rows import Row
from tfrecords_builder.sources.files import without_extension
from tfrecords_builder.splitting.patients import patient_key

_MAX_NUMBERED_GROUP = 250  # ChestX-ray14 has a patient with 184 images
_MAX_OTHER_GROUP = 20
_SHORT_SERIES = 10
_LAST_PART = re.compile(r"(.*[^\s_.(-])[\s_.(-]+[^\s_.(-]+")


def _stem(name: str) -> str:
    match = _LAST_PART.fullmatch(name)
    return match[1] if match else ""


def _patient_like(keys: Sequence[str], rows: Sequence[Row]) -> set[str]:
    """The keys that may name a patient, rather than a class (`normal` of `normal_17`) or the whole collection."""
    class_sizes = collections.Counter(row.label for row in rows)
    sizes = collections.Counter(filter(None, keys))
    by_class = collections.Counter(zip(keys, (row.label for row in rows), strict=True))
    dominant = {key for (key, label), size in by_class.items() if size > max(2, class_sizes[label] / 2)}
    shapes = {key: re.sub(r"\d+", "#", key) for key in sizes}
    series = collections.Counter(shapes.values())
    accepted = set()
    for key, size in sizes.items():
        # One of a numbered series (person1, 00000013) is a patient even if it fills a rare class; grade0 is not.
        is_numbered = series[shapes[key]] > max(2, len(class_sizes)) and (
            series[shapes[key]] > _SHORT_SERIES or re.search(r"\d{3}", key)
        )
        is_small = size <= min(_MAX_OTHER_GROUP, max(2, len(rows) / 4)) and key not in dominant
        is_named = series[shapes[key]] > 2 and names.is_patient(key)
        if is_small or is_named or (is_numbered and size <= max(_MAX_NUMBERED_GROUP, len(rows) / 8)):
            accepted.add(key)
    return accepted


def _by_folder(rows: Sequence[Row]) -> list[str]:
    """The outermost folder of each row that may be a patient's."""
    found = [""] * len(rows)
    for depth in range(max(len(row.folders) for row in rows)):
        keys = [
            row.folders[depth].casefold() if depth < len(row.folders) and not known else ""
            for row, known in zip(rows, found, strict=True)
        ]
        accepted = _patient_like(keys, rows)
        found = [key if key in accepted else known for key, known in zip(keys, found, strict=True)]
    return found


def _by_stem(rows: Sequence[Row]) -> list[str]:
    """Each file's name without its last part, where that may be a patient's."""
    file_names = [without_extension(row.path.rpartition("/")[2]).casefold() for row in rows]
    stems = list(map(_stem, file_names))
    accepted = _patient_like(stems, rows)
    # Where a whole name comes again in another folder, the numbering starts anew in each folder.
    repeated = {_stem(name) for name, count in collections.Counter(file_names).items() if count > 1}
    keys = []
    for row, name, stem in zip(rows, file_names, stems, strict=True):
        key = stem if stem in accepted else name if name in accepted else ""
        while _stem(key) in accepted:  # IM-0011-0001-0002 goes with IM-0011-0001
            key = _stem(key)
        keys.append(f"{row.path.rpartition('/')[0]}/{key}" if key and key in repeated else key)
    return keys


def _where_needed(keys: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Only the keys that some row without a patient id has: known ids are not second-guessed."""
    needed = {key for key, row in zip(keys, rows, strict=True) if not row.patient}
    return [key if key in needed else "" for key in keys]


def guess_patients(rows: Sequence[Row]) -> list[list[str]]:
    """Two keyings of the rows, by folder and by name; rows that share a key may be one patient's."""
    if all(row.patient for row in rows):
        return []
    return [_where_needed(keys, rows) for keys in (_by_folder(rows), _by_stem(rows))]


def adopt_header_ids(rows: Sequence[Row], pseudonyms: Sequence[str]) -> list[str]:
    """Rows without a patient id take their DICOM header's. Gives the keying that ties them to rows that have one."""
    keys = _where_needed(pseudonyms, rows)
    for row, pseudonym in zip(rows, pseudonyms, strict=True):
        row.patient = row.patient or pseudonym
    named = {key for key, row in zip(keys, rows, strict=True) if row.patient != key}
    return [key if key in named else "" for key in keys]


def group_rows(rows: Sequence[Row], copies: np.ndarray, keyings: Sequence[Sequence[str]]) -> np.ndarray:
    """A number for each row; rows that share a patient, a picture or a key share it."""
    # An id that also comes without a source could be any source's.
    sourceless = {row.patient.casefold() for row in rows if not row.source}
    patients: list[Hashable | None] = [
        patient_key(row.patient, "" if row.patient.casefold() in sourceless else row.source) if row.patient else None
        for row in rows
    ]
    return join(len(rows), patients, copies.tolist(), *((key or None for key in keys) for keys in keyings))


def describe_guesses(guesses: Sequence[Sequence[str]]) -> list[str]:
    notes = []
    for keys, how in zip(guesses, ("share a small folder", "are named alike but for the last part"), strict=False):
        if sizes := [size for key, size in collections.Counter(keys).items() if key and size > 1]:
            notes.append(
                f"For lack of patient ids, files that {how} stay in one split: {sum(sizes):,} files in "
                f"{len(sizes):,} groups of up to {max(sizes)}."
            )
    return notes
