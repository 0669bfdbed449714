"""The names of a dataset's files."""

import os
from pathlib import Path

FORMAT_VERSION = 2
NAME = "images"
SUMMARY = "summary.json"
MANIFEST = "manifest.csv"
AUDIT = "audit.html"
INDEX_TEXT = "index.json"
INDEX_NUMBERS = "index.npz"
THUMBNAILS = "thumbnails.bin"
TFDS_INFO = "dataset_info.json"
TFDS_FEATURES = "features.json"


def shard_name(split: str, number: int, count: int) -> str:
    return f"{NAME}-{split}.tfrecord-{number:05d}-of-{count:05d}"


def is_dataset(path: str | os.PathLike[str]) -> bool:
    """Whether the folder is one that the builder made, intact or not."""
    folder = Path(path).expanduser()
    return (folder / SUMMARY).is_file() and any((folder / name).is_file() for name in (INDEX_NUMBERS, TFDS_INFO))
