"""The counts in summary.json, which a dry run prints too."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecords_builder.labels.task import Task, is_labelled
from tfrecords_builder.rows import SPLITS, TRAIN, Listing, Row
from tfrecords_builder.splitting.patients import count_patients


def _counts(rows: Sequence[Row], labels: np.ndarray, task: Task) -> dict[str, Any]:
    return {
        "images": len(rows),
        "patients": count_patients(rows),
        "labels": dict(zip(task.classes, task.membership(labels).sum(axis=0).tolist(), strict=True)),
        "unlabelled": int((~is_labelled(labels)).sum()),
    }


def summarise(listing: Listing, rows: Sequence[Row], labels: np.ndarray, task: Task) -> dict[str, Any]:
    """`rows` are the listing's that are kept, and `labels` theirs."""
    splits = {}
    for split in SPLITS:
        if positions := [position for position, row in enumerate(rows) if (row.split or TRAIN) == split]:
            splits[split] = _counts([rows[position] for position in positions], labels[positions], task)
    reasons = collections.Counter(row.left_out.partition(":")[0] for row in listing.rows if row.left_out)
    return {
        **_counts(rows, labels, task),
        "task": task.kind,
        "classes": list(task.classes),
        "positive_class": task.positive_class,
        "splits": splits,
        "sources": dict(sorted(collections.Counter(row.source for row in rows if row.source).items())),
        "left_out": dict(sorted(reasons.items())),
        "notes": list(dict.fromkeys(listing.notes)),
        "findings": [{"kind": finding.kind, "message": finding.message} for finding in listing.findings],
    }


def describe(summary: dict[str, Any], notes_told: int) -> str:
    """The summary as a few lines for the screen, less the notes that were printed before."""
    lines = []
    for name, split in summary["splits"].items():
        parts = [f"{count:,} {label!r}" for label, count in split["labels"].items()]
        parts += [f"{split['unlabelled']:,} unlabelled"] if split["unlabelled"] else []
        patients = f" of {split['patients']:,} patients" if split["patients"] else ""
        lines.append(f"{name:<10} {split['images']:>7,} images{patients}: {', '.join(parts)}")
    if summary["positive_class"]:
        lines.append(f"The positive class is {summary['positive_class']}.")
    lines += [f"Left out ({reason}): {count:,}" for reason, count in summary["left_out"].items()]
    lines += summary["notes"][notes_told:]
    lines += [f"Finding ({finding['kind']}): {finding['message']}" for finding in summary["findings"]]
    return "\n".join(lines)
