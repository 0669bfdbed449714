"""Scores a trained model, and writes the files of a finished run."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from kmae import evaluation, files
from kmae.data import ImageData
from kmae.models import Classifier, ViT
from kmae.training import run_folder, scoring
from kmae.training.inference import outputs_and_labels
from kmae.training.training_sample import keep_training_sample
from tfrecords_builder import Identities

_MOST_EMBEDDED = 2000


def held_out_features(backbone: ViT, data: ImageData) -> np.ndarray:
    rows = data.labelled_rows("test" if len(data.labelled_rows("test")) else "validation")
    # Records are stored shuffled, so the first ones are a fair sample.
    return outputs_and_labels(backbone, data.in_order(rows[:_MOST_EMBEDDED]))[0]


def save_and_score(
    classifier: Classifier,
    backbone: ViT,
    data: ImageData,
    folder: Path,
    results: evaluation.RunResults,
    before: np.ndarray | None = None,
) -> evaluation.RunResults:
    """`backbone` has the classifier's weights, and `before` is what it gave before fine-tuning."""
    run_folder.save_model(classifier, folder / run_folder.MODEL)
    keep_training_sample(backbone, data, folder)
    space = data.label_space
    rows = {split: found for split in ("validation", "test") if len(found := data.labelled_rows(split))}
    final = list(rows)[-1]
    predictions = {split: scoring.predict_rows(classifier, data, rows[split], space) for split in rows}
    after = held_out_features(backbone, data)
    info = dataclasses.replace(
        results.info,
        parameters=sum(int(np.prod(weight.shape)) for weight in classifier.trainable_weights),
        multiply_accumulates=results.info.multiply_accumulates + int(np.prod(classifier.head.kernel.shape)),
        decision_rule=scoring.decision_rule(classifier, space),
    )
    return dataclasses.replace(
        results,
        info=info,
        validation=predictions["validation"],
        test=predictions.get("test"),
        embeddings=evaluation.Embeddings(np.arange(len(after)), before, after),
        mistake_images=scoring.mistake_images(predictions[final], data, rows[final]),
    )


def record_run(folder: Path, name: str, backbone: ViT, data: ImageData, seen: list[Identities], scored: bool) -> None:
    """Finishes the run. `name` is the backbone's size or published weights, and `seen` is what it trained on."""
    Identities.join(seen).save(folder / run_folder.TRAINED_ON)
    data.identities(data.labelled_rows("validation")).save(folder / run_folder.VALIDATED_ON)
    record = {
        "format_version": run_folder.FORMAT_VERSION,
        "backbone": name,
        "image_shape": backbone.image_shape,
        "patch_size": backbone.patch_size,
        "preprocessing": dataclasses.asdict(data.dataset.preprocessing),
        **(dataclasses.asdict(data.label_space) if scored else {"classes": []}),
    }
    files.write_text(folder / run_folder.RECORD, json.dumps(record, indent=1))
