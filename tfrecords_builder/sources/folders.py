"""Splits and classes from the folders that images lie in."""

import collections
import functools
import re
import statistics
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.rows import Row

_CONTAINER = re.compile(
    r"(all |raw |original |resized )?(images?|imgs?|pictures|photos|scans?|x ?rays?|cxrs?|radiographs|files|data"
    r"|datasets?|archive|png|jpe?g|tiff?|dicoms?|dcm|labell?ed|batch|part|raw)( ?\d+)?"
)
_MASKS = re.compile(r"(lung |lesion |infection |vessel )?(masks|segmentations)")
_MAX_CLASSES, _MANY_CLASSES, _FEW_IMAGES = 40, 10, 5


def folders_of(row: Row) -> list[str]:
    return row.path.split("/")[:-1]


@functools.lru_cache(maxsize=4096)
def _split_of_folder(name: str) -> str:
    is_result = {"positive", "negative"} & set(names.words(name))  # "test negative" is a class
    return "" if is_result else names.split_named(name)


def split_of(row: Row) -> str:
    """That of the innermost folder which names one."""
    return next(filter(None, map(_split_of_folder, reversed(folders_of(row)))), "")


@functools.lru_cache(maxsize=4096)
def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(names.simplified(name)))


def mask_reason(row: Row) -> str:
    """Why the file is left out, if it lies among segmentation masks."""
    return "mask: it is in a folder of masks" if any(_matches(_MASKS, name) for name in folders_of(row)) else ""


def telling_folders(row: Row) -> tuple[str, ...]:
    """The folders that may name a class or a patient."""
    return tuple(
        name
        for name in folders_of(row)
        if not (_split_of_folder(name) or _matches(_CONTAINER, name) or names.is_unlabelled(name))
    )


def _class_candidates(row: Row) -> tuple[str, ...]:
    folders = folders_of(row)
    if any(map(names.is_unlabelled, folders)):
        return ()
    last_split = max((at for at, name in enumerate(folders) if _split_of_folder(name)), default=-1)
    usable = [name for name in row.folders if not names.is_patient(name)]
    return tuple([name for name in usable if name in folders[last_split + 1 :]] or usable)


def _class_depth(candidates: set[tuple[str, ...]]) -> int:
    """Where the classes are: the first level that has a healthy class among others, or else the first that varies."""
    levels = [{path[depth] for path in candidates} for depth in range(min(map(len, candidates)))]
    varying = [depth for depth, level in enumerate(levels) if len(level) > 1]
    healthy = [d for d in varying if any(names.is_negative(name) and not name.isdigit() for name in levels[d])]
    return (healthy or varying or [len(levels) - 1])[0]


def class_folders(rows: Sequence[Row]) -> dict[Row, str]:
    """The class folder of each row that has one."""
    candidates = {row: path for row in rows if (path := _class_candidates(row)) and not mask_reason(row)}
    depth = _class_depth(set(candidates.values())) if candidates else 0
    return {row: path[depth] for row, path in candidates.items()}


def look_like_patients(classes: dict[Row, str]) -> bool:
    sizes = collections.Counter(classes.values())
    if len(sizes) > 2 and all(re.search(r"\d{3}", name) for name in sizes):
        return True
    return len(sizes) > _MAX_CLASSES or (
        len(sizes) >= _MANY_CLASSES and statistics.median(sizes.values()) < _FEW_IMAGES
    )


def apply_class(row: Row, name: str) -> None:
    """Folders below the class's may be patients'; one above it only if it says so."""
    at = row.folders.index(name)
    row.label, row.folders = name, (*filter(names.is_patient, row.folders[:at]), *row.folders[at + 1 :])
