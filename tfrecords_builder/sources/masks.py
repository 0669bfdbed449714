"""Tells segmentation masks from the images that they belong to, by their names and by a look at a few of each kind."""

import collections
import functools
import re
import warnings
from collections.abc import Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.images.opening import open_picture
from tfrecords_builder.images.picture import NEWEST_PIXEL_RULES, UnreadableImage
from tfrecords_builder.images.signatures import without_extension
from tfrecords_builder.rows import Row

_MASK_FOLDER = re.compile(r"(lung |lesion |infection |vessel )?(masks|segmentations)")
_MASK_ENDING = re.compile(r"[\W_]+(mask|segmentation)([\W_]*\d+)?$")
_MASK_WORDS = "mask masks seg segm segmentation gt truth annotation annotations anno label labels manual contour roi"
_SAMPLE, _MAX_KINDS = 5, 400
_MAX_TONES, _FLAT_SHARE, _SMEAR = 16, 0.95, 32
_REASON = "mask: it marks regions of another image"


def leave_out_masks(files: Sequence[Row]) -> None:
    stems = [without_extension(file.path.rpartition("/")[2]).casefold() for file in files]
    known = set(stems)
    kinds = collections.defaultdict(list)
    for file, stem in zip(files, stems, strict=True):
        folder = _folder(file)
        if _is_mask_folder(folder) or ((ending := _MASK_ENDING.search(stem)) and stem[: ending.start()] in known):
            file.left_out = _REASON
        else:
            kinds[_folder_kind(folder), _kind(stem), file.path[-3:]].append((file, stem))
    common = sorted((kind for kind in kinds if len(kinds[kind]) > 1), key=lambda kind: -len(kinds[kind]))[:_MAX_KINDS]
    drawn = {kind for kind in common if len(kinds) > 1 and _look_drawn([file for file, _ in kinds[kind]])}
    if not drawn or len(drawn) == len(common):
        return
    others = {part for kind in kinds.keys() - drawn for _, stem in kinds[kind] for part in (stem, _serial(stem))}
    neighbours = collections.Counter(_folder(file) for kind in kinds.keys() - drawn for file, _ in kinds[kind])
    for kind in drawn:
        partners = sum(
            0 < neighbours[_folder(file)] <= _SAMPLE
            or not others.isdisjoint((_serial(stem) or stem, stem, *_shortened(stem)))
            for file, stem in kinds[kind]
        )
        if partners > len(kinds[kind]) / 2 or names.has_word(f"{kind[0]} {kind[1]}", _MASK_WORDS):
            for file, _ in kinds[kind]:
                file.left_out = _REASON


def _folder(file: Row) -> str:
    return file.path.rpartition("/")[0]


@functools.lru_cache(maxsize=4096)
def _is_mask_folder(folder: str) -> bool:
    return any(_MASK_FOLDER.fullmatch(names.simplified(name)) for name in folder.split("/"))


@functools.lru_cache(maxsize=4096)
def _folder_kind(folder: str) -> str:
    return "/".join(map(_kind, folder.casefold().split("/")))


def _kind(name: str) -> str:
    """The name without what tells one file from the next."""
    return re.sub(r"[0-9a-f]{8,}|\d+", "#", name)


def _serial(stem: str) -> str:
    return next(iter(re.findall(r"[0-9a-f]{8,}|\d+", stem)), "")


def _shortened(stem: str) -> list[str]:
    return [stem[: match.start()] for match in re.finditer(r"[\W_]+", stem)]


def _look_drawn(files: Sequence[Row]) -> bool:
    return all(map(_is_drawn, files[:: max(1, len(files) // _SAMPLE)]))


def _is_drawn(file: Row) -> bool:
    """Whether the picture is a few flat tones, in its foreground too: a scan's black background is flat as well."""
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom's quote header values
            pixels = open_picture(str(file.image), 256, NEWEST_PIXEL_RULES).pixels
    except UnreadableImage:
        return False
    step = max(1, min(pixels.shape[:2]) // 128)
    grey = pixels[::step, ::step].max(axis=2)
    counts = np.bincount(grey.ravel(), minlength=256)
    if np.count_nonzero(counts) <= _MAX_TONES:
        return True
    # JPEG smears the two tones of a mask.
    dark, bright = counts[:_SMEAR].sum(), counts[-_SMEAR:].sum()
    return bool(dark + bright >= _FLAT_SHARE * grey.size and bright > grey.size - dark - bright)
