"""Makes a run of a classifier that was trained with plain `model.fit`, for the report and the other commands."""

import os
from collections.abc import Mapping

import keras
import numpy as np
import pandas as pd

from kmae import evaluation, hardware
from kmae.data import ImageData
from kmae.deployment.network import vit_of
from kmae.models import Classifier, Embedder, ViT, copy_model
from kmae.models.presets import SIZES
from kmae.training import run_folder, sources
from kmae.training.finishing import record_run, save_and_score
from kmae.training.output_folder import new_folder
from kmae.training.run_folder import Run
from tfrecords_builder import InputError


def save_run(
    classifier: Classifier,
    data: ImageData,
    output: str | os.PathLike[str] | None = None,
    pretraining: keras.callbacks.History | None = None,
    finetuning: keras.callbacks.History | None = None,
    synthetic: bool = False,
) -> Run:
    """Scores the validation and test splits, and writes the model and its report as `kmae.train` would.

    Args:
        pretraining: What that stage's `fit` returned, for the report's curves. So is `finetuning`.
        synthetic: Has the report say that the images are phantoms.
    """
    if not isinstance(classifier, Classifier) or not isinstance(vit_of(classifier), ViT):
        raise InputError("A run holds a kmae.Classifier of a kmae.ViT. Save any other model with its own `save`.")
    if classifier.classes != data.classes:
        raise InputError(
            f"The classifier's classes are {classifier.classes}. Build it with the data's, {data.classes}."
        )
    data.validation()
    classifier = copy_model(classifier, "float32")
    vit, stages = vit_of(classifier), {"pretrain": pretraining, "finetune": finetuning}
    history = _history({name: stage for name, stage in stages.items() if stage})
    size = min(SIZES, key=lambda name: abs(SIZES[name].width - vit.width))
    info = evaluation.RunInfo(
        experiment="triplet" if isinstance(classifier.backbone, Embedder) else "mae_bce" if pretraining else "bce",
        recipe="your own",
        backbone=f"ViT, {vit.depth} blocks of width {vit.width}",
        dataset=sources.name_of(data.dataset.path),
        seed=0,
        label_fraction=len(data.labelled_rows("train")) / len(ImageData.of(data.dataset).labelled_rows("train")),
        fold=None,
        synthetic=synthetic,
        findings=sources.findings_of(data),
        notes=[*data.notes, "Trained with model.fit, so the seed, settings and time of training are not recorded."],
        labels_used={split: data.class_counts(split) for split in ("train", "validation")},
        pretraining_images=len(data.rows("train")) if pretraining else 0,
        parameters=vit.count_params(),
        multiply_accumulates=vit.multiply_accumulates(),
        best_epoch=None,
        decision_rule="",
        settings={"image_shape": str(vit.image_shape), "patch_size": str(vit.patch_size)},
        hardware=hardware.describe(),
        seconds=0.0,
    )
    with new_folder(output, info.experiment) as folder:
        results = save_and_score(classifier, vit, data, folder, evaluation.RunResults(info, history, None, None))
        history.to_csv(folder / run_folder.HISTORY, index=False)
        evaluation.write_results(folder, results)
        evaluation.write_run_report(folder, results)
        record_run(folder, size, vit, data, [data.identities(data.rows("train"))], scored=True)
    return Run(folder)


def _history(stages: Mapping[str, keras.callbacks.History]) -> pd.DataFrame:
    tables = [
        pd.DataFrame({"stage": name, "epoch": np.add(stage.epoch, 1)}).join(pd.DataFrame(stage.history, dtype=float))
        for name, stage in stages.items()
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["stage", "epoch", "loss"])
