"""Scores a finished run on other data."""

import dataclasses
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmae import evaluation
from kmae.data import ImageData
from kmae.data.image_data import refuse_builder_flags
from kmae.labels import LabelSpace
from kmae.runs.folder import new_folder
from kmae.runs.reader import Run
from kmae.runs.writer import score
from kmae.runtime import hardware
from kmae.workflows.planning import title_of
from tfrecords_builder import BuildOptions, Dataset, InputError, build, is_dataset


def evaluate_run(
    run: str | os.PathLike[str],
    data: str | os.PathLike[str],
    output: str | None,
    building: BuildOptions | None = None,
    match_patients: bool = True,
) -> dict[str, Any]:
    """Does what `python -m kmae.evaluate` does, and returns the content of metrics.json."""
    began, finished = time.perf_counter(), Run(run)
    classifier, space = finished.classifier(), finished.label_space
    with new_folder(output, "evaluation") as folder, tempfile.TemporaryDirectory() as scratch:
        dataset = _dataset(finished, Path(data).expanduser(), building or BuildOptions(), Path(scratch))
        images = ImageData.of(dataset, *finished.image_shape[1:])
        splits = np.where(images.splits == "test", "test", "")
        images = dataclasses.replace(images, splits=splits, labels=_labels_by_name(images, space, data))
        images = images.without_seen(finished.seen(), "the run", match_patients)
        if not len(rows := images.labelled_rows("test")):
            reason = " ".join(images.notes) or "Give its image folder, or rebuild it with --only_split=test."
            raise InputError(f"{data} has no labelled test image that the run has not seen. {reason}")
        scored = score(classifier, images, space)
        trained = evaluation.read_results(finished.path).info
        info = dataclasses.replace(
            trained,
            dataset=title_of(Path(data)),
            findings=[*dataset.summary["findings"], *_of_training_data(trained.findings, dataset)],
            notes=[f"The model was trained on {trained.dataset}.", *images.notes],
            hardware=hardware.describe(),
            seconds=time.perf_counter() - began,
        )
        results = evaluation.RunResults(info, pd.DataFrame(), **scored)
        metrics = evaluation.write_results(folder, results)
        evaluation.write_run_report(folder, results)
    print(
        *images.notes, f"Scored {len(rows):,} images.", evaluation.format_table(metrics), info.decision_rule, sep="\n"
    )
    print(f"Open {folder / 'report.html'}.")
    return metrics


def _dataset(run: Run, data: Path, building: BuildOptions, scratch: Path) -> Dataset:
    """A folder is read exactly as the run's own images were, and all of it is test data."""
    if not is_dataset(data):
        building = dataclasses.replace(building, input=str(data), output=str(scratch / "dataset"), only_split="test")
        return build(building, run.preprocessing)
    refuse_builder_flags(data, building)
    dataset, wanted = Dataset(data), run.preprocessing
    if (dataset.preprocessing.fit, dataset.preprocessing.trim_border) != (wanted.fit, wanted.trim_border):
        raise InputError(
            f"{data} was resized in another way than the run's images. Give its image folder, or rebuild it with "
            f"--fit={wanted.fit} --trim_border={wanted.trim_border}."
        )
    if dataset.summary.get("deep_images") and dataset.preprocessing.pixel_rules != wanted.pixel_rules:
        raise InputError(
            f"{data} has DICOM or 16-bit images, which the run's version of kmae scaled in another way. Give their "
            "folder instead, which is then read as the run's own images were."
        )
    return dataset


def _labels_by_name(images: ImageData, space: LabelSpace, name: object) -> np.ndarray:
    """The dataset's labels in the run's numbering. Letter case does not matter."""
    known = {name.casefold(): index for index, name in enumerate(space.classes)}
    places = np.array([known.get(name.casefold(), -1) for name in images.label_space.classes])
    if space.multilabel and images.label_space.multilabel and (places >= 0).any():
        labels = np.full((len(images.labels), len(space.classes)), -1)
        labels[:, places[places >= 0]] = images.labels[:, places >= 0]
        return labels
    if space.multilabel or images.label_space.multilabel or (places < 0).any():
        raise InputError(
            f"The classes of {name}, {list(images.classes)}, do not match the run's, {list(space.classes)}. "
            "Rename its class folders or labels to the run's names."
        )
    return np.where(images.labels >= 0, places[images.labels], -1)


def _of_training_data(findings: list[dict[str, Any]], dataset: Dataset) -> list[dict[str, Any]]:
    return [
        finding | {"message": f"In the training data: {finding['message']}"}
        for finding in findings
        if finding not in dataset.summary["findings"]
    ]
