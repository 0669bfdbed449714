"""A finished run's predictions for any number of images, a batch at a time."""

import dataclasses
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from kmae.deployment.familiarity import Familiarity
from kmae.deployment.inputs import Inputs, Source, model_pixels, named_images
from kmae.deployment.readout import Readout
from kmae.evaluation import predictions_table, write_csv
from kmae.models import copy_model
from kmae.runs.reader import RunLike, open_run
from kmae.runs.training_sample import TrainingSample
from kmae.runtime import hardware
from kmae.runtime.files import atomically, refuse_existing
from tfrecords_builder import InputError, UnreadableImage, map_in_batches, progress_bar


class Predictor:
    """A finished run, loaded once. `precision="auto"` trades exactness for the hardware's fastest arithmetic."""

    def __init__(self, run: RunLike, precision: hardware.Precision = "float32") -> None:
        self.run = open_run(run)
        self.classifier = self.run.classifier()
        if hardware.resolve_precision(precision) != self.classifier.vit.dtype_policy.name:
            self.classifier = copy_model(self.classifier, precision)
        self.readout = Readout(self.classifier)
        sample = TrainingSample.load(self.run.path)
        self.familiarity = Familiarity(sample) if sample else None

    def predict(self, inputs: Inputs, embeddings: bool = False) -> pd.DataFrame:
        """A row for each image in a file, a folder, an array or a list of them. A bad file's row has its `error`."""
        return pd.concat(self.stream(inputs, embeddings), ignore_index=True)

    def stream(self, inputs: Inputs, embeddings: bool = False) -> Iterator[pd.DataFrame]:
        """`predict`, a batch at a time."""
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        with progress_bar("Predicting", count_images(inputs)) as progress:
            for batch in map_in_batches(self._read, named_images(inputs), None, self.readout.batch_size):
                names, images, errors = zip(*batch, strict=True)
                yield self.score(np.stack(images), names, errors, embeddings)
                progress.update(len(batch))

    def score(
        self, pixels: np.ndarray, names: tuple[str, ...], errors: tuple[str, ...], embeddings: bool = False
    ) -> pd.DataFrame:
        """The rows for one batch of the model's own pixels."""
        probabilities, features = self.readout.predict_on_batch(pixels)
        table = predictions_table(self.run.label_space, names, probabilities, self.classifier.decide(probabilities))
        distance = self.familiarity.distance(features) if self.familiarity else np.full(len(names), np.nan)
        unfamiliar = pd.array(distance > 1 if self.familiarity else [None] * len(names), "boolean")
        table = table.assign(unfamiliar=unfamiliar, distance=distance, error=errors)
        if embeddings:
            table = table.join(pd.DataFrame(features).add_prefix("embedding_"))
        if any(errors):
            table.loc[table["error"] != "", table.columns.difference(["path", "error"])] = None
        return table

    def _read(self, named: tuple[str, Source]) -> tuple[str, np.ndarray, str]:
        name, image = named
        try:
            return name, model_pixels(self.run, image), ""
        except UnreadableImage as error:  # a blank holds its place, as a batch of another size would compile anew
            return name, np.zeros(self.run.image_shape, np.uint8), f"unreadable: {error.reason}"


def count_images(inputs: Inputs) -> int:
    if not (count := sum(1 for _ in named_images(inputs))):
        raise InputError(f"There is no image in {inputs}. Name a JPEG, PNG, TIFF, BMP or DICOM file, or their folder.")
    return count


@dataclasses.dataclass(frozen=True)
class Counts:
    scored: int
    unfamiliar: int | None  # None where the run has no private folder to compare with
    unreadable: int
    decision_rule: str


def predict_files(
    run: RunLike,
    inputs: Inputs,
    output: str | os.PathLike[str],
    embeddings: bool = False,
    precision: hardware.Precision = "float32",
) -> Counts:
    """Does what `python -m kmae.predict` does: writes the table as it goes, in memory that does not grow with it."""
    refuse_existing(output := Path(output).expanduser())
    predictor, rows, unfamiliar, unreadable = Predictor(run, precision), 0, 0, 0
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomically(output) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
        warnings.catch_warnings(action="ignore"),  # decoders warn of harmless flaws, and pydicom quotes header values
    ):
        for table in predictor.stream(inputs, embeddings):
            write_csv(table, file, header=not rows)
            rows += len(table)
            unfamiliar += int(table["unfamiliar"].sum())
            unreadable += int((table["error"] != "").sum())
    rule = str(predictor.classifier.rule(predictor.run.label_space))
    return Counts(rows - unreadable, unfamiliar if predictor.familiarity else None, unreadable, rule)
