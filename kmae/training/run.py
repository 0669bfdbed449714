"""One run from end to end: data, pretraining, fine-tuning, scores and files."""

import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmae import evaluation, hardware
from kmae.data import ImageData
from kmae.models import Classifier, ViT, copy_model
from kmae.training import run_folder, scoring, sources, stages
from kmae.training.inference import outputs_and_labels
from kmae.training.introduction import introduction
from kmae.training.monitoring import Journal
from kmae.training.options import TrainOptions
from kmae.training.plan import Plan, make_plan
from kmae.training.run_folder import Run
from kmae.training.training_sample import keep_training_sample
from tfrecords_builder import BuildOptions, Identities, InputError

_MOST_EMBEDDED = 2000


def run_experiment(options: TrainOptions, building: BuildOptions | None = None) -> Run:
    """Does what `python -m kmae.train` does. `building` applies where the data is an image folder."""
    began, plan, building = time.perf_counter(), make_plan(options), building or BuildOptions()
    with run_folder.new_folder(options.output, options.experiment) as folder:
        run_folder.write_text(folder / run_folder.FLAGS, sources.flag_file(options, building))
        data = sources.view_of(plan, sources.main_dataset(plan, building, folder))
        data = data.with_pool(sources.pool_datasets(plan, folder), options.match_patients)
        results = train(plan, data, folder, began=began)
        evaluation.write_run_report(folder, results)
    print(f"The run is in {folder}. Open {folder / 'report.html'}.")
    return Run(folder)


def train(
    plan: Plan, data: ImageData, folder: Path, scored: bool = True, fold: int | None = None, began: float | None = None
) -> evaluation.RunResults:
    """Trains, and writes everything but the report. Unless `scored`, it stops after pretraining."""
    began, options = began or time.perf_counter(), plan.options
    scored = scored and (plan.experiment.finetuning is not None or data.dataset.task in ("classes", "grades"))
    if plan.parent:
        data = data.with_unseen_held_out(
            plan.parent.trained_on(), "the pretrained run trained on", options.match_patients
        )
    if scored:
        data = data.with_label_fraction(options.label_fraction, options.seed)
        _check_labels(plan, data)
    elif not plan.experiment.pretraining:
        raise InputError("This run would neither pretrain nor classify. Give it --pretrain_epochs or --epochs above 0.")

    keras.utils.set_random_seed(options.seed)
    backbone, earlier = _starting_backbone(plan, data)
    print(introduction(plan, data, backbone), flush=True)
    inherited = evaluation.read_results(plan.parent.path) if plan.parent and not plan.experiment.pretraining else None
    journal = Journal(folder, inherited.stage("pretrain").to_dict("records") if inherited else [])
    reconstructions = inherited.reconstructions if inherited else None
    if plan.experiment.pretraining:
        model = stages.pretrainer(plan, backbone, earlier)
        backbone, reconstructions = model.backbone, stages.pretrain(plan, model, data, journal)
        run_folder.save_model(copy_model(model, "auto"), folder / run_folder.PRETRAINED)
        del model
    del earlier

    pretraining_images = len(data.rows("train")) if plan.experiment.pretraining else 0
    info = evaluation.RunInfo(
        experiment=options.experiment,
        recipe=options.recipe,
        backbone=Path(plan.backbone).name,
        dataset=sources.name_of(options.data or "phantoms"),
        seed=options.seed,
        label_fraction=options.label_fraction,
        fold=fold,
        synthetic=options.data is None,
        findings=sources.findings_of(data),
        notes=list(data.notes),
        labels_used={split: data.class_counts(split) for split in ("train", "validation") if scored},
        pretraining_images=inherited.info.pretraining_images if inherited else pretraining_images,
        parameters=backbone.count_params(),
        multiply_accumulates=backbone.multiply_accumulates(),
        best_epoch=None,
        decision_rule="",
        settings=_settings(plan, backbone, len(journal.rows)),
        hardware=hardware.describe(),
        seconds=0.0,
    )
    results = evaluation.RunResults(info, journal.history, None, None, reconstructions=reconstructions)
    if scored:
        results = _classify(plan, backbone, data, journal, results)
    journal.save()
    results = dataclasses.replace(results, info=dataclasses.replace(results.info, seconds=time.perf_counter() - began))
    metrics = evaluation.write_results(folder, results)
    _record(plan, data, backbone, folder, scored)
    print("", evaluation.format_table(metrics), results.info.decision_rule, sep="\n")
    if options.data is None:
        print(sources.SYNTHETIC)
    return results


def _check_labels(plan: Plan, data: ImageData) -> None:
    if data.label_space.multilabel:
        if plan.experiment.finetuning != "cross_entropy":
            raise InputError(
                f"{plan.options.data} has several findings an image, and triplets and the probe need one class. "
                "Use --experiment=mae_bce, or build the dataset with --finding=NAME."
            )
        data.validation()
        return
    for split in ("train", "validation"):
        present = [name for name, count in data.class_counts(split).items() if count]
        if len(present) < 2:
            remedy = " ".join(data.notes) or "Add labelled images of another class, and rebuild the dataset."
            raise InputError(f"The {split} split of {plan.options.data} needs two classes but has {present}. {remedy}")


def _starting_backbone(plan: Plan, data: ImageData) -> tuple[ViT, keras.Model | None]:
    """The backbone, and the model of an earlier run that it is part of."""
    precision = plan.options.precision
    if plan.parent:
        backbone = earlier = copy_model(plan.parent.starting_point(), precision)
        while not isinstance(backbone, ViT):
            backbone = backbone.backbone
        return backbone, earlier
    overrides = {} if plan.from_published else dict(plan.recipe.vit)
    if plan.options.patch_size and not plan.from_published:
        overrides["patch_size"] = plan.options.patch_size
    return ViT.from_preset(plan.backbone, data.image_shape, precision=precision, **overrides), None


def _classify(
    plan: Plan, backbone: ViT, data: ImageData, journal: Journal, results: evaluation.RunResults
) -> evaluation.RunResults:
    """Fine-tunes, saves the best epoch's classifier, and only then scores the test split."""
    before = _embed(backbone, data) if plan.experiment.finetuning else None
    best = stages.finetune(plan, backbone, data, journal)
    classifier = stages.final_classifier(plan, best, data)
    info = dataclasses.replace(results.info, best_epoch=best.best_epoch or None)
    results = dataclasses.replace(results, info=info, history=journal.history)
    return save_and_score(classifier, backbone, data, journal.folder, results, before)


def _embed(backbone: ViT, data: ImageData) -> np.ndarray:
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
    after = _embed(backbone, data)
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


def _settings(plan: Plan, backbone: ViT, pretrained_epochs: int) -> dict[str, str]:
    settings: dict[str, Any] = {"image_shape": backbone.image_shape, "patch_size": backbone.patch_size}
    settings["precision"] = backbone.dtype_policy.name
    for name, runs in (("pretrain", plan.experiment.pretraining), ("finetune", plan.experiment.finetuning)):
        stage = dataclasses.asdict(getattr(plan.recipe, name)) if runs else {}
        settings |= {f"{name} {setting}": value for setting, value in stage.items()}
    settings["pretrain epochs"] = pretrained_epochs
    return {name: str(value) for name, value in settings.items()}


def _record(plan: Plan, data: ImageData, backbone: ViT, folder: Path, scored: bool) -> None:
    trained = data.rows("train") if plan.experiment.pretraining else data.labelled_rows("train")
    ancestors = [plan.parent.trained_on()] if plan.parent else []
    record_run(folder, plan.backbone, backbone, data, [data.identities(trained), *ancestors], scored)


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
    run_folder.write_text(folder / run_folder.RECORD, json.dumps(record, indent=1))
