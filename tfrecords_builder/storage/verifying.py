"""Checks a dataset from end to end."""

import collections
import csv
import json
import os

import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.labels.task import Task
from tfrecords_builder.parallel import map_in_batches
from tfrecords_builder.progress import progress_bar
from tfrecords_builder.storage import layout
from tfrecords_builder.storage.dataset import Dataset

_ROWS_AT_ONCE = 32


def verify(path: str | os.PathLike[str], workers: int | None = None) -> Dataset:
    """Reads every record, and holds the files' counts against each other. A fault is an InputError."""
    dataset = Dataset(path)
    rows = np.arange(len(dataset))
    dataset.identities(rows)
    parts = np.split(rows, rows[_ROWS_AT_ONCE::_ROWS_AT_ONCE])
    with progress_bar("Checking", len(rows)) as progress:
        for counts in map_in_batches(lambda part: len(dataset.read(part)), parts, workers, batch_size=1):
            progress.update(sum(counts))

    splits = dataset.index["split"].to_numpy()
    sizes = dict(collections.Counter(splits))
    membership = Task(dataset.task, dataset.classes).membership(dataset.labels)
    labels = {name: membership[splits == name].sum(axis=0).tolist() for name in sizes}
    checks = {
        layout.SUMMARY: lambda: _summary_counts(dataset) == (len(dataset), sizes, labels),
        layout.MANIFEST: lambda: _manifest_sizes(dataset) == sizes,
        layout.TFDS_INFO: lambda: _tfds_sizes(dataset) == sizes,
        layout.TFDS_FEATURES: lambda: "featuresDict" in json.loads((dataset.path / layout.TFDS_FEATURES).read_bytes()),
    }
    for name, check in checks.items():
        try:
            agrees = check()
        except (OSError, ValueError, KeyError, TypeError, csv.Error):
            agrees = False
        if not agrees:
            raise InputError(f"{dataset.path / name} is missing or disagrees with the shards. Rebuild the dataset.")
    return dataset


def _summary_counts(dataset: Dataset) -> tuple[int, dict[str, int], dict[str, list[int]]]:
    splits = dataset.summary["splits"].items()
    sizes = {name: split["images"] for name, split in splits}
    return dataset.summary["images"], sizes, {name: list(split["labels"].values()) for name, split in splits}


def _manifest_sizes(dataset: Dataset) -> dict[str, int]:
    with (dataset.path / layout.MANIFEST).open(encoding="utf-8-sig", newline="") as file:
        return dict(collections.Counter(row["split"] for row in csv.DictReader(file) if row["split"]))


def _tfds_sizes(dataset: Dataset) -> dict[str, int]:
    info = json.loads((dataset.path / layout.TFDS_INFO).read_bytes())
    return {split["name"]: sum(map(int, split["shardLengths"])) for split in info["splits"]}
