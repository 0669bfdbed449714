"""What a run keeps of its training images, to find an image's neighbours. docs/deployment.md describes the file."""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from kmae.data import ImageData, sampling
from kmae.evaluation.predictions import NO_FINDING, label_names
from kmae.models import ViT
from kmae.models.inference import outputs_and_labels
from tfrecords_builder import InputError, resize

FILE = "private/training_sample.npz"
FORMAT_VERSION = 1
_MOST_VALIDATION, _THUMBNAIL_SIDE = 512, 128


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingSample:
    features: np.ndarray  # (images, width)
    validation_features: np.ndarray  # how far familiar images lie that the model did not learn from
    paths: list[str]
    labels: list[str]  # "" for none
    jpegs: np.ndarray
    jpeg_starts: np.ndarray

    @classmethod
    def load(cls, run: Path) -> Self | None:
        """None for a run that was passed on without its private folder."""
        if not (run / FILE).exists():
            return None
        try:
            with np.load(run / FILE) as archive:
                record = json.loads(archive["record"].tobytes())
                if record["format_version"] <= FORMAT_VERSION:
                    features = [archive[name].astype("float32") for name in ("features", "validation_features")]
                    pictures = archive["jpegs"], archive["jpeg_starts"]
                    return cls(features[0], features[1], record["paths"], record["labels"], *pictures)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{run / FILE} is damaged. Restore it from a copy, or remove it to do without.") from None
        raise InputError(f"{run / FILE} was written by a newer kmae. Upgrade kmae.")

    def thumbnail(self, index: int) -> np.ndarray:
        jpeg = self.jpegs[self.jpeg_starts[index] : self.jpeg_starts[index + 1]]
        return np.atleast_3d(np.asarray(Image.open(io.BytesIO(jpeg.tobytes()), formats=["JPEG"])))


def sample_arrays(backbone: ViT, data: ImageData, most: int = 2048) -> dict[str, np.ndarray]:
    """The content of `FILE`."""
    labelled = _a_class_at_a_time(data)[:most]
    rows = np.concatenate([labelled, data.unlabelled_rows()])[:most]
    validation = data.labelled_rows("validation")[:_MOST_VALIDATION]
    features = outputs_and_labels(backbone, data.in_order(np.concatenate([rows, validation])))[0].astype("float16")
    labels = [name or NO_FINDING for name in label_names(data.label_space, data.labels[labelled])]
    record = {"format_version": FORMAT_VERSION, "paths": data.dataset.index["path"].iloc[rows].tolist()}
    record["labels"] = labels + [""] * (len(rows) - len(labels))
    jpegs = [_jpeg(image) for part in sampling.in_batches(rows, 64) for image in data.store.read(part)]
    return {
        "record": np.frombuffer(json.dumps(record).encode(), np.uint8),
        "features": features[: len(rows)],
        "validation_features": features[len(rows) :],
        "jpegs": np.frombuffer(b"".join(jpegs), np.uint8),
        "jpeg_starts": np.cumsum([0, *map(len, jpegs)]),
    }


def _a_class_at_a_time(data: ImageData) -> np.ndarray:
    """The labelled training images, in an order in which rare classes all come early."""
    rows = data.labelled_rows("train")
    strata = pd.Series(sampling.strata(data.labels[rows]))
    return rows[strata.groupby(strata).cumcount().argsort(kind="stable")]


def _jpeg(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(resize(image, min(len(image), _THUMBNAIL_SIDE)).squeeze()).save(file, "JPEG", quality=85)
    return file.getvalue()
