"""One run from end to end: data, pretraining, fine-tuning, scores and files."""

import dataclasses
import shutil
import time
from pathlib import Path
from typing import Any

import keras

from kmae import devices, evaluation, hardware
from kmae.data import ImageData
from kmae.files import needing_room
from kmae.models import ViT, copy_model
from kmae.resuming.archive import Archive
from kmae.training import finishing, output_folder, run_folder, sources, stages
from kmae.training.best_epoch import BestEpoch
from kmae.training.introduction import introduction
from kmae.training.machines import Machines
from kmae.training.monitoring import Journal, SettingsFailed
from kmae.training.options import TrainOptions
from kmae.training.plan import Plan, make_plan
from kmae.training.run_folder import FLAGS, PRETRAINED, RECORD, Run
from tfrecords_builder import BuildOptions, InputError


def run_experiment(
    options: TrainOptions, building: BuildOptions | None = None, machines: Machines | None = None
) -> Run:
    """Does what `python -m kmae.train` does. `building` applies where the data is an image folder."""
    began, building, machines = time.perf_counter(), building or BuildOptions(), machines or Machines()
    with machines.started():
        plan = make_plan(options, machines)
        if machines.hosts > 1:
            sources.check_built(options)
        settings = sources.flag_file(options, building) + sources.data_record(options, building)
        folder = _folder_for(options, settings)
        if (folder / RECORD).is_file() and (folder / FLAGS).is_file():
            output_folder.check_settings(folder / FLAGS, settings)
            print(f"{folder} is finished already, and is left as it is. Open {folder / 'report.html'}.")
            return Run(folder)
        with output_folder.continued_folder(folder, FLAGS, settings):
            data = sources.view_of(plan, sources.main_dataset(plan, building, folder))
            data = data.with_pool(sources.pool_datasets(plan, folder), options.match_patients)
            train(plan, data, folder, began=began)
        print(f"The run is in {folder}. Open {folder / 'report.html'}.")
    return Run(folder)


def _folder_for(options: TrainOptions, settings: str) -> Path:
    """Without --output, the same command continues the run that it left unfinished."""
    alike = [] if options.output else output_folder.begun_with(options.experiment, FLAGS, settings)
    unfinished = [folder for folder in alike if not (folder / RECORD).exists()]
    return unfinished[-1] if unfinished else output_folder.named_or_new(options.output, options.experiment)


def train(
    plan: Plan,
    data: ImageData,
    folder: Path,
    scored: bool = True,
    fold: int | None = None,
    began: float | None = None,
    report: bool = True,
) -> None:
    """Trains, or continues from the folder's checkpoints, and finishes the run. Unless `scored`, it only pretrains."""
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
    journal = Journal(folder, inherited.stage("pretrain").to_dict("records") if inherited else [], began)
    reconstructions = inherited.reconstructions if inherited else None
    if plan.experiment.pretraining:
        model, reconstructions = stages.pretrain(plan, backbone, earlier, data, journal)
        devices.on_writer(lambda: run_folder.save_model(model, folder / PRETRAINED))
        model = None
    del earlier

    pretraining_images = len(data.rows("train")) if plan.experiment.pretraining else 0
    info = _info(plan, data, backbone, scored, len(journal.rows))
    info = dataclasses.replace(
        info, fold=fold, pretraining_images=inherited.info.pretraining_images if inherited else pretraining_images
    )
    results = evaluation.RunResults(info, journal.history, None, None, reconstructions=reconstructions)
    before = finishing.held_out_features(backbone, data) if scored and plan.experiment.finetuning else None
    try:
        best = stages.finetune(plan, backbone, data, journal) if scored else None
    except SettingsFailed as error:
        if plan.experiment.pretraining and devices.is_writer():
            kept = _keep_pretraining(plan, data, backbone, folder, results)
            raise InputError(f"{error} To keep the pretraining, add --pretrained={kept}.") from None
        raise
    devices.on_writer(lambda: _finish(plan, data, backbone, journal, results, best, before, report))


def _info(plan: Plan, data: ImageData, backbone: ViT, scored: bool, pretrained_epochs: int) -> evaluation.RunInfo:
    options = plan.options
    return evaluation.RunInfo(
        experiment=options.experiment,
        recipe=options.recipe,
        backbone=Path(plan.backbone).name,
        dataset=sources.name_of(options.data or "phantoms"),
        seed=options.seed,
        label_fraction=options.label_fraction,
        fold=None,
        synthetic=options.data is None,
        findings=sources.findings_of(data),
        notes=list(data.notes),
        labels_used={split: data.class_counts(split) for split in ("train", "validation") if scored},
        pretraining_images=0,
        parameters=backbone.count_params(),
        multiply_accumulates=backbone.multiply_accumulates(),
        best_epoch=None,
        decision_rule="",
        settings=_settings(plan, backbone, pretrained_epochs),
        hardware=hardware.describe(plan.device_count(plan.recipe.finetune)),
        seconds=0.0,
    )


def _check_labels(plan: Plan, data: ImageData) -> None:
    if plan.options.sensitivity and (data.label_space.multilabel or len(data.classes) != 2):
        raise InputError(f"--sensitivity needs two classes, and the data has {list(data.classes)}. Leave it out.")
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


def _finish(
    plan: Plan,
    data: ImageData,
    backbone: ViT,
    journal: Journal,
    results: evaluation.RunResults,
    best: BestEpoch | None,
    before: Any,
    report: bool,
) -> None:
    """Saves the best epoch's classifier, and only then scores the test split."""
    folder = journal.folder
    with needing_room(folder):
        if best:
            info = dataclasses.replace(results.info, best_epoch=best.best_epoch or None)
            results = dataclasses.replace(results, info=info, history=journal.history)
            classifier = stages.final_classifier(plan, best, data)
            results = finishing.save_and_score(classifier, backbone, data, folder, results, before)
        journal.save()
        results = dataclasses.replace(results, info=dataclasses.replace(results.info, seconds=journal.seconds))
        metrics = evaluation.write_results(folder, results)
        if report:
            evaluation.write_run_report(folder, results)
        _record(plan, data, backbone, folder, scored=best is not None)
    for stage in ("pretrain", "finetune", ""):
        Archive(folder / run_folder.CHECKPOINTS / stage).clear()
        output_folder.remove_if_empty(folder / run_folder.CHECKPOINTS / stage)
    print("", evaluation.format_table(metrics), results.info.decision_rule, sep="\n")
    for finding in results.info.findings:
        if best and finding["kind"] == "source_confound":
            print(f"Before you trust these scores: {finding['message']}")
    if plan.options.data is None:
        print(sources.SYNTHETIC)


def _keep_pretraining(plan: Plan, data: ImageData, backbone: ViT, folder: Path, results: evaluation.RunResults) -> Path:
    """Makes a run of the pretraining alone, for other fine-tuning settings to start from."""
    evaluation.write_results(kept := folder / "pretraining", results)
    shutil.copyfile(folder / PRETRAINED, kept / PRETRAINED)
    _record(plan, data, backbone, kept, scored=False)
    return kept


def _settings(plan: Plan, backbone: ViT, pretrained_epochs: int) -> dict[str, str]:
    settings: dict[str, Any] = {"image_shape": backbone.image_shape, "patch_size": backbone.patch_size}
    settings["precision"] = backbone.dtype_policy.name
    for name, runs in (("pretrain", plan.experiment.pretraining), ("finetune", plan.experiment.finetuning)):
        stage = dataclasses.asdict(getattr(plan.recipe, name)) if runs else {}
        settings |= {f"{name} {setting}": value for setting, value in stage.items()}
    if plan.experiment.finetuning == "triplet":
        settings["loss"] = "triplet and cross-entropy" if plan.recipe.guide else "triplet"
    if plan.options.sensitivity:
        settings["sensitivity"] = plan.options.sensitivity
    settings["pretrain epochs"] = pretrained_epochs
    return {name: str(value) for name, value in settings.items()}


def _record(plan: Plan, data: ImageData, backbone: ViT, folder: Path, scored: bool) -> None:
    trained = data.rows("train") if plan.experiment.pretraining else data.labelled_rows("train")
    ancestors = [plan.parent.trained_on()] if plan.parent else []
    finishing.record_run(folder, plan.backbone, backbone, data, [data.identities(trained), *ancestors], scored)
