"""Findings about class balance, single images, and patient ids."""

from collections.abc import Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.images.scanning import Traits
from tfrecords_builder.labels.task import Task
from tfrecords_builder.rows import SPLITS, Finding, Listing, Row

_IMBALANCE, _ENOUGH_IDS = 2.5, 10


def class_balance(rows: Sequence[Row], labels: np.ndarray, task: Task) -> list[Finding]:
    if len(task.classes) < 2:
        return []
    membership, sentences = task.membership(labels), []
    counts = membership.sum(axis=0)
    if counts.max() >= _IMBALANCE * counts.min():
        sentences.append(
            f"The classes are unbalanced: {task.classes[counts.argmax()]!r} has {counts.max():,} images and "
            f"{task.classes[counts.argmin()]!r} has {counts.min():,}, so plain accuracy flatters a model."
        )
    splits = np.array([row.split for row in rows], object)
    for split in SPLITS:
        present = membership[splits == split].any(axis=0)
        if present.any() and not present.all():
            absent = ", ".join(name for name, has in zip(task.classes, present, strict=True) if not has)
            sentences.append(f"The {split} split has no image of: {absent}.")
    return [Finding("class_balance", " ".join(sentences))] if sentences else []


def dubious_images(listing: Listing, rows: Sequence[Row], traits: Sequence[Traits], channels: int) -> list[Finding]:
    pairs = list(zip(rows, traits, strict=True))
    kinds = {
        "blank_image": ("Blank images, which were kept", [row for row, image in pairs if image.blank]),
        "colour_dropped": (
            "Colour images that are stored grey (--channels=3 keeps their colour)",
            [row for row, image in pairs if image.coloured and channels == 1],
        ),
        "unreadable": (
            "Missing or unreadable images, which were left out",
            [row for row in listing.rows if row.left_out.startswith(("missing", "unreadable"))],
        ),
    }
    return [
        Finding(kind, f"{what}: {len(found):,}.", [[row] for row in found])
        for kind, (what, found) in kinds.items()
        if found
    ]


def missing_patient_ids(rows: Sequence[Row]) -> list[Finding]:
    ids = [row.patient for row in rows if row.patient]
    sentences = []
    if len(ids) < len(rows):
        sentences.append(f"{len(rows) - len(ids):,} of {len(rows):,} images have no patient id of their own.")
    if len(ids) >= _ENOUGH_IDS and len(set(map(names.id_key, ids))) == len(ids):
        sentences.append(f"No two of {len(ids):,} images share an id, so it may name the image and be no patient id.")
    advice = (
        "Unless names or copies tie them together, one patient's images may lie in different splits. Give ids in a "
        "patient column or with --patient_pattern."
    )
    return [Finding("missing_patient_ids", " ".join([*sentences, advice]))] if sentences else []
