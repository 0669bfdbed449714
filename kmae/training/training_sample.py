"""What a run keeps of its training images, to find an image's neighbours. docs/deployment.md describes the file."""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Self

import keras
import numpy as np
from PIL import Image

from kmae.data import ImageData, sampling
from kmae.evaluation.predictions import NO_FINDING, label_names
from kmae.files import atomically
from kmae.training.inference import outputs_and_labels
from tfrecords_builder import InputError, resize

FILE = "private/training_sample.npz"
FORMAT_VERSION = 1
_MOST_TRAINING, _MOST_VALIDATION, _THUMBNAIL_SIDE = 2048, 512, 128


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


def keep_training_sample(backbone: keras.Model, data: ImageData, run: Path) -> None:
    rows, labelled = _chosen_rows(data)
    validation = data.labelled_rows("validation")[:_MOST_VALIDATION]
    features, _ = outputs_and_labels(backbone, data.in_order(np.concatenate([rows, validation])))
    labels = [name or NO_FINDING for name in label_names(data.label_space, data.labels[rows[:labelled]])]
    record = {
        "format_version": FORMAT_VERSION,
        "paths": data.dataset.index["path"].iloc[rows].tolist(),
        "labels": labels + [""] * (len(rows) - labelled),
    }
    jpegs = [_jpeg(image) for part in sampling.in_order(len(rows), 64) for image in data.store.read(rows[part])]
    (run / FILE).parent.mkdir(exist_ok=True)
    with atomically(run / FILE) as partial:
        np.savez(
            partial,
            record=np.frombuffer(json.dumps(record).encode(), np.uint8),
            features=features[: len(rows)].astype("float16"),
            validation_features=features[len(rows) :].astype("float16"),
            jpegs=np.frombuffer(b"".join(jpegs), np.uint8),
            jpeg_starts=np.cumsum([0, *map(len, jpegs)]),
        )


def _chosen_rows(data: ImageData) -> tuple[np.ndarray, int]:
    """Labelled images, a class at a time so that rare ones are all kept; then unlabelled ones. And the first count."""
    labelled = data.labelled_rows("train")
    strata, turns = sampling.strata(data.labels[labelled]), np.empty(len(labelled))
    for stratum in np.unique(strata):
        turns[strata == stratum] = np.arange((strata == stratum).sum())
    unlabelled = np.setdiff1d(data.rows("train"), labelled)
    rows = np.concatenate([labelled[turns.argsort(kind="stable")], unlabelled[unlabelled < len(data.dataset)]])
    return rows[:_MOST_TRAINING], min(len(labelled), _MOST_TRAINING)


def _jpeg(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(resize(image, min(len(image), _THUMBNAIL_SIDE)).squeeze()).save(file, "JPEG", quality=85)
    return file.getvalue()
