"""The parts of an image's path that may name its patient. Each function gives a key for each row, or none."""

import collections
import re
from collections.abc import Iterator, Sequence

from tfrecords_builder import names
from tfrecords_builder.rows import Row

_PARTS = 8
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_COMMON_SHAPE = 0.05
_MAX_NUMBERED_GROUP = 250  # ChestX-ray14 has a patient with 184 images
_MAX_OTHER_GROUP = 20
_SHORT_SERIES = 10
_LAST_PART = re.compile(r"(.*[^\s_.(-])[\s_.(-]+[^\s_.(-]+")


def stem_of(name: str) -> str:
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


def by_folder(rows: Sequence[Row]) -> list[str]:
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


def by_stem(rows: Sequence[Row], file_names: Sequence[str]) -> list[str]:
    """Each file's name without its last part, where that may be a patient's."""
    stems = list(map(stem_of, file_names))
    accepted = _patient_like(stems, rows)
    # Where a whole name comes again in another folder, the numbering starts anew in each folder.
    repeated = {stem_of(name) for name, count in collections.Counter(file_names).items() if count > 1}
    keys = []
    for row, name, stem in zip(rows, file_names, stems, strict=True):
        key = stem if stem in accepted else name if name in accepted else ""
        while stem_of(key) in accepted:  # IM-0011-0001-0002 goes with IM-0011-0001
            key = stem_of(key)
        keys.append(f"{row.path.rpartition('/')[0]}/{key}" if key and key in repeated else key)
    return keys


def by_folder_level(rows: Sequence[Row]) -> Iterator[list[str]]:
    for depth in range(min(_PARTS, max(len(row.folders) for row in rows))):
        yield [row.folders[depth] if depth < len(row.folders) else "" for row in rows]


def by_name_part(file_names: Sequence[str]) -> Iterator[tuple[bool, list[str]]]:
    """The names up to each of their first numbers and words, then those numbers and words alone, marked as such."""
    file_names = [_UUID.sub(lambda match: match[0].replace("-", ""), name) for name in file_names]
    # Digits within a word count only in names that are built alike, and not in random ones.
    shapes = [re.sub(r"(?<=#)[a-z]{1,2}(?![a-z#])", "", names.shape(name)) for name in file_names]
    common = {shape for shape, n in collections.Counter(shapes).items() if n >= max(6, _COMMON_SHAPE * len(shapes))}
    regular = [
        name if shape in common and not names.is_digest(name) else ""
        for name, shape in zip(file_names, shapes, strict=True)
    ]
    for is_alone in (False, True):
        for texts, part, gap in ((regular, r"\d+", r"\D"), (file_names, r"[^\W_]+", r"[\W_]")):
            for place in range(is_alone and texts is file_names, _PARTS):
                pattern = re.compile(f"{gap}*+(?:{part}+{gap}++){{{place}}}({part})")
                keys = [match[is_alone] if (match := pattern.match(text)) else "" for text in texts]
                yield is_alone, keys
                if not any(keys):
                    break
