"""Writes the shards, and the index that finds each image in them."""

import contextlib
import dataclasses
import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfrecords_builder.images.png import decode_png, encode_png
from tfrecords_builder.images.preprocessing import with_channels
from tfrecords_builder.parallel import map_in_batches
from tfrecords_builder.progress import progress_bar
from tfrecords_builder.rows import SPLITS
from tfrecords_builder.splitting.identities import NO_KEY, hash_patients
from tfrecords_builder.splitting.patients import PSEUDONYM_PREFIX
from tfrecords_builder.storage import layout, records
from tfrecords_builder.storage.contents import Contents

_SHARD_PIXEL_BYTES = 128 * 2**20


@dataclasses.dataclass
class Shard:
    file: str
    split: str
    images: int
    bytes: int = 0


def _plan(contents: Contents) -> tuple[list[Shard], np.ndarray]:
    """The shards, and the position in the scan of each record: the splits one after another, each in scan order."""
    image_bytes = contents.preprocessing.size**2 * contents.preprocessing.channels
    shards, positions = [], []
    for split in SPLITS:
        positions.append(np.flatnonzero(contents.splits == split))
        count = math.ceil(len(positions[-1]) * image_bytes / _SHARD_PIXEL_BYTES)
        for number, part in enumerate(np.array_split(positions[-1], count) if count else []):
            shards.append(Shard(layout.shard_name(split, number, count), split, len(part)))
    return shards, np.concatenate(positions)


def write_records(folder: Path, contents: Contents, compress: bool, workers: int | None) -> list[Shard]:
    scan, channels = contents.scan, contents.preprocessing.channels
    shards, positions = _plan(contents)
    shard_numbers = np.repeat(np.arange(len(shards)), [shard.images for shard in shards])
    index_rows = np.full(len(scan.rows), -1)
    index_rows[positions] = np.arange(len(positions))

    def in_final_channels(item: tuple[int, bytes]) -> tuple[int, bytes]:
        position, png = item
        if scan.traits[position].channels != channels:
            png = encode_png(with_channels(decode_png(png), channels), compress)
        return position, png

    stored = (item for item in enumerate(scan.pngs.drain()) if index_rows[item[0]] >= 0)
    locations = np.empty((len(positions), 4), np.int64)  # shard, offset, record bytes, image bytes
    files: dict[int, BinaryIO] = {}
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(progress_bar("Writing", len(positions)))
        for batch in map_in_batches(in_final_channels, stored, workers, batch_size=32):
            for position, png in batch:
                index_row = int(index_rows[position])
                number = int(shard_numbers[index_row])
                shard = shards[number]
                if number not in files:
                    files[number] = stack.enter_context((folder / shard.file).open("wb", buffering=2**20))
                record = _record(contents, position, index_row, png)
                files[number].write(record)
                locations[index_row] = number, shard.bytes, len(record), len(png)
                shard.bytes += len(record)
                if index_row + 1 == len(positions) or shard_numbers[index_row + 1] != number:
                    files[number].close()
            progress.update(len(batch))
    _write_index(folder, contents, positions, locations)
    return shards


def _record(contents: Contents, position: int, index_row: int, png: bytes) -> bytes:
    row = contents.scan.rows[position]
    features: dict[str, Any] = {"row": [index_row], "path": row.path.encode()}
    if contents.task.classes:
        features["label"] = contents.labels[position].ravel().tolist()
    return records.frame(records.encode_example({**features, "image": png}))


def _write_index(folder: Path, contents: Contents, positions: np.ndarray, locations: np.ndarray) -> None:
    rows = [contents.scan.rows[position] for position in positions]
    extra_names = list(dict.fromkeys(name for row in rows for name in row.extras))
    text = {
        "columns": {name: [getattr(row, name) for row in rows] for name in ("path", "split", "patient", "source")},
        "extras": {name: [row.extras.get(name, "") for row in rows] for name in extra_names},
    }
    (folder / layout.INDEX_TEXT).write_text(json.dumps(text))
    grouping, scan = contents.grouping, contents.scan
    patients = [row.patient or grouping.guessed_patients[at] for row, at in zip(rows, positions, strict=True)]
    key_ids = [grouping.key_id if row.patient.startswith(PSEUDONYM_PREFIX) else NO_KEY for row in rows]
    scan.thumbnails.path.rename(folder / layout.THUMBNAILS)
    np.savez(
        folder / layout.INDEX_NUMBERS,
        locations=locations,
        labels=contents.labels[positions],
        groups=np.unique(contents.groups[positions], return_inverse=True)[1],
        thumbnails=scan.thumbnails.places[positions],
        patients=hash_patients(patients, [row.source for row in rows]),
        key_ids=np.array(key_ids, "<u8"),
        **vars(scan.descriptions[positions]),
    )
