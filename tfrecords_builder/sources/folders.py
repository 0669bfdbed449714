"""Splits and classes from the folders that images lie in."""

import collections
import functools
import re
import statistics

from tfrecords_builder import names
from tfrecords_builder.rows import Listing, Row

_CONTAINER = re.compile(
    r"(all |raw |original |resized )?(images?|imgs?|pictures|photos|scans?|x ?rays?|cxrs?|radiographs|files|data"
    r"|datasets?|archive|png|jpe?g|tiff?|dicoms?|dcm|labell?ed|batch|part|raw)( ?\d+)?"
)
_PATIENT = re.compile(r"(patient|person|subject|sub|case|study|series|pat|pt|p|id) ?\d+")
_MASKS = re.compile(r"(lung |lesion |infection |vessel )?(masks|segmentations)")
_MANY_CLASSES, _FEW_IMAGES = 10, 5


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
    usable = [name for name in row.folders if not _matches(_PATIENT, name)]
    return tuple([name for name in usable if name in folders[last_split + 1 :]] or usable)


def _class_depth(candidates: set[tuple[str, ...]]) -> int:
    """Where the classes are: the first level that has a healthy class among others, or else the first that varies."""
    levels = [{path[depth] for path in candidates} for depth in range(min(map(len, candidates)))]
    varying = [depth for depth, level in enumerate(levels) if len(level) > 1]
    healthy = [d for d in varying if any(names.is_negative(name) and not name.isdigit() for name in levels[d])]
    return (healthy or varying or [len(levels) - 1])[0]


def label_by_folder(listing: Listing, forced: bool) -> None:
    rows = listing.kept()
    candidates = list(map(_class_candidates, rows))
    if not any(candidates):
        return
    depth = _class_depth(set(filter(None, candidates)))
    sizes = collections.Counter(path[depth] for path in candidates if path)
    are_ids = all(re.search(r"\d{3}", name) for name in sizes) and len(sizes) > 2
    if not forced and (are_ids or (len(sizes) >= _MANY_CLASSES and statistics.median(sizes.values()) < _FEW_IMAGES)):
        listing.notes.append(
            f"The {len(sizes):,} folders look like patients rather than classes, so the images count as unlabelled. "
            "If they are classes, pass --format=folders."
        )
        return
    for row, path in zip(rows, candidates, strict=True):
        if path:
            row.label = path[depth]
            row.folders = row.folders[row.folders.index(row.label) + 1 :] + tuple(
                name for name in row.folders[: row.folders.index(row.label)] if _matches(_PATIENT, name)
            )
