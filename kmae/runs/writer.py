"""The one writer of runs, whether they were trained, pruned or saved from `model.fit`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from kmae import evaluation
from kmae.data import ImageData
from kmae.evaluation import Predictions, RunInfo, RunResults
from kmae.labels import LabelSpace
from kmae.models import Classifier
from kmae.models.inference import held_out_features, outputs_and_labels
from kmae.models.weights.published import caution_about
from kmae.runs import reader, training_sample
from kmae.runs.plan import Plan
from kmae.runtime import hardware
from kmae.runtime.files import atomically, needing_room, write_text
from kmae.training.monitoring import RunLogger, write_history
from kmae.training.settings import Finetuning, Pretraining, Sensitivity, Triplet
from kmae.training.stages import Trained
from tfrecords_builder import Identities


def write_run(
    plan: Plan, trained: Trained, data: ImageData, logger: RunLogger, devices: int = 1, report: bool = True
) -> RunResults:
    """Saves the models in the logger's folder, and only then scores the test split."""
    folder, backbone, classifier = logger.folder, trained.backbone, trained.classifier
    with needing_room(folder):
        (folder / "private").mkdir(parents=True, exist_ok=True)
        plan.save(folder)
        pretrainer = trained.pretrainer if plan.has(Pretraining) else None
        for name, model in {reader.PRETRAINED: pretrainer, reader.MODEL: classifier}.items():
            if model is not None:
                with atomically(folder / name) as partial:
                    model.save(partial)
        scored: dict[str, Any] = {"validation": None, "test": None}
        if classifier is not None:
            with atomically(folder / training_sample.FILE) as partial:
                np.savez(partial, allow_pickle=False, **training_sample.sample_arrays(backbone, data))
            scored, after = score(classifier, data, data.label_space), held_out_features(backbone, data)
            scored["embeddings"] = evaluation.Embeddings(np.arange(len(after)), trained.features_before, after)
        info = _info(plan, trained, data, logger, devices)
        results = RunResults(info, logger.history, reconstructions=trained.reconstructions, **scored)
        write_history(folder, logger.history)
        evaluation.write_results(folder, results)
        if report:
            evaluation.write_run_report(folder, results)
        Identities.join([data.store.identities(trained.rows), *trained.seen_before]).save(folder / reader.TRAINED_ON)
        data.store.identities(data.labelled_rows("validation")).save(folder / reader.VALIDATED_ON)
    record = {
        "format_version": reader.FORMAT_VERSION,
        "backbone": plan.backbone,
        "image_shape": backbone.image_shape,
        "patch_size": backbone.patch_size,
        "preprocessing": dataclasses.asdict(data.dataset.preprocessing),
        **({"classes": []} if classifier is None else dataclasses.asdict(data.label_space)),
    }
    write_text(folder / reader.RECORD, json.dumps(record, indent=1))
    return results


def score(classifier: Classifier, data: ImageData, space: LabelSpace) -> dict[str, Any]:
    """The fields of `RunResults` for the held-out splits. The mistakes are those of the last."""
    scored: dict[str, Any] = {"validation": None, "test": None}
    for split in ("validation", "test"):
        if len(rows := data.labelled_rows(split)):
            probabilities, labels = outputs_and_labels(classifier, data.in_order(rows))[0], data.labels[rows]
            images = data.dataset.index.iloc[rows].drop(columns="split").reset_index(drop=True)
            decisions = classifier.decide(probabilities)
            scored[split] = Predictions(space, labels, probabilities, decisions, images, data.dataset.subgroups)
            scored["mistake_images"] = data.store.read(rows[evaluation.most_confident_mistakes(scored[split])])
    return scored


def _info(plan: Plan, trained: Trained, data: ImageData, logger: RunLogger, devices: int) -> RunInfo:
    backbone, classifier = trained.backbone, trained.classifier
    weights = backbone.weights if classifier is None else classifier.trainable_weights
    head = 0 if classifier is None else int(np.prod(classifier.head.kernel.shape))
    pooled = [
        finding | {"message": f"In {other.path.name}, pooled for pretraining: {finding['message']}"}
        for other in data.store.datasets[1:]
        for finding in other.summary["findings"]
    ]
    return RunInfo(
        **{name: getattr(plan, name) for name in ("experiment", "recipe", "seed", "label_fraction", "synthetic")},
        backbone=Path(plan.backbone).name,
        dataset=plan.title,
        fold=plan.fold[0] if plan.fold else None,
        findings=data.dataset.summary["findings"] + pooled,
        notes=[*data.notes, *caution_about(plan.backbone)],
        labels_used={split: data.class_counts(split) for split in ("train", "validation") if classifier},
        pretraining_images=trained.pretraining_images,
        parameters=sum(int(np.prod(weight.shape)) for weight in weights),
        multiply_accumulates=backbone.multiply_accumulates() + head,
        best_epoch=trained.best_epoch,
        decision_rule=str(classifier.rule(data.label_space)) if classifier else "",
        settings=_settings(plan, trained, logger.history),
        hardware=hardware.describe(devices),
        seconds=logger.seconds,
    )


def _settings(plan: Plan, trained: Trained, history: pd.DataFrame) -> dict[str, str]:
    """For people to read."""
    vit = trained.backbone
    shown = {"image_shape": vit.image_shape, "patch_size": vit.patch_size, "precision": vit.dtype_policy.name}
    shown |= {"backbone revision": plan.revision} if plan.revision else {}
    for stage in plan.stages:
        if isinstance(stage, Pretraining | Finetuning):
            shown |= {f"{stage.name} {name}": value for name, value in msgspec.structs.asdict(stage.schedule).items()}
            if isinstance(stage.objective, Triplet):
                shown["loss"] = "triplet and cross-entropy" if stage.objective.auxiliary_head else "triplet"
        elif isinstance(stage, Sensitivity):
            shown["sensitivity"] = stage.share
    shown["pretrain epochs"] = (history["stage"] == Pretraining.name).sum()  # an earlier run's, if this one has none
    return {name: str(value) for name, value in shown.items()}
