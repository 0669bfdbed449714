"""A built dataset, read back without TensorFlow."""

import dataclasses
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrecords_builder.errors import DAMAGE, InputError, OtherKey
from tfrecords_builder.images.png import decode_png
from tfrecords_builder.images.preprocessing import Preprocessing, resize
from tfrecords_builder.images.textures import texture
from tfrecords_builder.images.thumbnails import Thumbnails
from tfrecords_builder.labels.task import TaskKind
from tfrecords_builder.options import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from tfrecords_builder.splitting.copies import copies_between
from tfrecords_builder.splitting.identities import NO_KEY, UNRECORDED_KEY, Identities
from tfrecords_builder.splitting.patients import PSEUDONYM_PREFIX
from tfrecords_builder.storage import layout, records

if TYPE_CHECKING:
    import pandas as pd

_REMEDY = "Copy the dataset again, or rebuild it."


class Dataset:
    """`index` has a row for each stored image, and `labels` its class number, or -1 for none.

    Multi-label `labels` are (images, classes) of 1, 0, and -1 for masked. The rows are the records in their order:
    the training split's shards, then the validation and test splits'.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not layout.is_dataset(self.path):
            raise InputError(f"{self.path} is not a dataset. Build one with `python -m tfrecords_builder`.")
        try:
            self._open()
        except InputError:
            raise
        except DAMAGE as error:
            raise InputError(f"The summary or index of {self.path} is damaged ({error}). {_REMEDY}") from None

    def _open(self) -> None:
        self.summary: dict[str, Any] = json.loads((self.path / layout.SUMMARY).read_bytes())
        if (version := self.summary["format_version"]) > layout.FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this software reads up to {layout.FORMAT_VERSION}. "
                "Upgrade kmae, or rebuild the dataset."
            )
        self.task: TaskKind = self.summary["task"]
        self.classes: tuple[str, ...] = tuple(self.summary["classes"])
        self.positive_class: str | None = self.summary["positive_class"]
        self.preprocessing = Preprocessing(**self.summary["preprocessing"])
        self.image_shape = (self.preprocessing.size, self.preprocessing.size, self.preprocessing.channels)
        self._shards = [self.path / shard["file"] for shard in self.summary["shards"]]
        for path, shard in zip(self._shards, self.summary["shards"], strict=True):
            if not path.is_file():
                raise InputError(f"The shard {path} is missing. {_REMEDY}")
            if (size := path.stat().st_size) != shard["bytes"]:
                raise InputError(
                    f"The shard {path} is truncated or damaged: {size:,} bytes, not {shard['bytes']:,}. {_REMEDY}"
                )

        text = json.loads((self.path / layout.INDEX_TEXT).read_bytes())
        with np.load(self.path / layout.INDEX_NUMBERS) as numbers:
            self._locations: np.ndarray = numbers["locations"]
            self.labels: np.ndarray = numbers["labels"]
            self._columns = {**text["columns"], "group": numbers["groups"], **text["extras"]}
            self._thumbnails = Thumbnails(self.path / layout.THUMBNAILS, numbers["thumbnails"]) if version > 1 else None
        if any(
            len(self._columns[name]) != len(self) for name in {*self._columns, "path", "split", "patient", "source"}
        ):
            raise ValueError("its columns differ in length")
        if not (MIN_IMAGE_SIZE <= self.image_shape[0] <= MAX_IMAGE_SIZE and self.image_shape[2] in (1, 3)):
            raise ValueError(f"no image has the shape {self.image_shape}")
        self.subgroups: tuple[str, ...] = tuple(self.summary.get("subgroups", ()))  # columns that the user made public
        self.extra_columns: tuple[str, ...] = tuple(text["extras"])

    @functools.cached_property
    def index(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import, and a build does not need it

        return pd.DataFrame(self._columns)

    @functools.cached_property
    def digest(self) -> str:
        """Differs for other images, labels, splits or preprocessing, and is the same for a copy or a rebuild."""
        digest = hashlib.blake2b(repr((self.classes, self.positive_class, self.preprocessing)).encode(), digest_size=6)
        fingerprints = self._all_identities().fingerprints
        for part in (fingerprints, self.labels, self._columns["group"], np.array(self._columns["split"], "S2")):
            digest.update(part.tobytes())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        splits = ", ".join(f"{name} {split['images']:,}" for name, split in self.summary["splits"].items())
        return f"<Dataset {self.path}: {splits}; images {self.image_shape}; classes {list(self.classes)}>"

    def shards(self, split: str) -> list[Path]:
        """A split's TFRecord files, in the order of `index`."""
        return [self.path / shard["file"] for shard in self.summary["shards"] if shard["split"] == split]

    def read(self, rows: np.ndarray | list[int], size: int | None = None) -> np.ndarray:
        """These rows' images, uint8 (rows, height, width, channels), resized to `size` if given. Thread-safe."""
        side = size or self.preprocessing.size
        locations = self._locations[rows]
        images = np.empty((len(locations), side, side, self.preprocessing.channels), np.uint8)
        for position, png in self._pngs(locations):
            images[position] = resize(decode_png(png), side)
        return images

    def _pngs(self, locations: np.ndarray) -> Iterator[tuple[int, memoryview]]:
        """In the order on disk, with each one's position in `locations`."""
        on_disk = sorted(enumerate(locations.tolist()), key=lambda item: item[1])
        for shard, items in itertools.groupby(on_disk, key=lambda item: item[1][0]):
            with self._shards[shard].open("rb") as file:
                for position, (_, offset, record_bytes, image_bytes) in items:
                    file.seek(offset)
                    content = records.unframe(file.read(record_bytes))
                    if content is None:
                        raise InputError(f"The shard {self._shards[shard]} is damaged at byte {offset:,}. {_REMEDY}")
                    yield position, memoryview(content)[-image_bytes:]

    def _all_identities(self) -> Identities:
        """Without the textures, which are made from the thumbnails when they are needed."""
        identities = Identities.load(self.path / layout.INDEX_NUMBERS)
        if self._thumbnails:
            return identities
        is_pseudonym = np.char.startswith(np.array(self._columns["patient"], str), PSEUDONYM_PREFIX)
        return dataclasses.replace(identities, key_ids=np.where(is_pseudonym, UNRECORDED_KEY, NO_KEY).astype("<u8"))

    def identities(self, rows: np.ndarray | list[int]) -> Identities:
        """What recognises these rows' images and patients later."""
        identities = self._all_identities()[rows]
        if thumbnails := self._thumbnails:
            for texture_row, row in zip(identities.textures, np.arange(len(self))[rows].tolist(), strict=True):
                texture_row[:] = texture(thumbnails[row])
        return identities

    def overlaps(self, identities: Identities) -> np.ndarray:
        """Whether each row is a copy of one of these images, of one of these patients, or in a group with such.

        Pseudonyms that were made with different keys are an `OtherKey` error. `without_patients` avoids it.
        """
        own = self._all_identities()
        copies = copies_between(own.descriptions, self._thumbnails, identities.descriptions, identities.textures)
        if own.has_other_key_than(identities, copies):
            raise OtherKey(
                f"The DICOM pseudonyms of {self.path} were made with another key than those that it is compared with, "
                "so their common patients cannot be recognised. Copy ~/.config/tfrecords_builder/key from the machine "
                "that built the other side, and read these images again with --key_file=THAT_COPY."
            )
        found = own.share_a_patient_with(identities)
        found[copies[:, 0]] = True
        groups = self._columns["group"]
        return np.isin(groups, groups[found])
