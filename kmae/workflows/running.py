"""Carries out a plan: its stages in order, and then the writer."""

import json
from pathlib import Path

import keras
from msgspec.structs import replace

from kmae import evaluation
from kmae.data import ImageData
from kmae.models import MaskedAutoencoder, ViT, copy_model
from kmae.models.backbones.sizes import SIZES
from kmae.models.task import vits_of
from kmae.models.weights.published import Published
from kmae.runs.folder import remove_if_empty
from kmae.runs.plan import Plan
from kmae.runs.reader import PLAN, Run
from kmae.runs.writer import write_run
from kmae.runtime import devices
from kmae.runtime.machines import Machines
from kmae.training.checkpoints.archive import Archive
from kmae.training.fitting import CHECKPOINTS, Job
from kmae.training.monitoring import RunLogger, SettingsFailed
from kmae.training.settings import Calibration, Finetuning, Pretraining, Probing, Sensitivity, Triplet, Truncation
from kmae.training.stages import STAGES, Trained
from kmae.workflows.format_1 import plan_as_begun
from kmae.workflows.introduction import introduction
from tfrecords_builder import InputError


def run_plan(
    plan: Plan, data: ImageData, folder: Path, machines: Machines, began: float | None = None, report: bool = True
) -> None:
    """Trains and writes the run. A folder that was begun goes on from its checkpoints, by the plan that it stores."""
    devices.on_writer(lambda: None if (folder / PLAN).exists() else plan_as_begun(plan, folder).save(folder))
    plan = Plan.load(folder)
    data = usable_data(plan, data)
    keras.utils.set_random_seed(plan.seed)
    trained, history = _starting_point(plan)
    count = machines.device_count(plan.further_tuning.schedule.step_size)
    print(introduction(plan, data, trained.backbone, count, machines), flush=True)
    job = Job(data, plan.seed, plan.precision, plan.has(Calibration), machines, RunLogger(folder, history, began))
    for number, stage in enumerate(plan.stages):
        history = list(job.logger.rows)
        try:
            trained = STAGES[type(stage)](stage, trained, job)
        except SettingsFailed as error:
            if not ((done := replace(plan, stages=plan.stages[:number])).has(Pretraining) and devices.is_writer()):
                raise
            write_run(done, trained, data, RunLogger(folder / "pretraining", history, began), count, report=False)
            raise InputError(f"{error} To keep the pretraining, add --pretrained={folder / 'pretraining'}.") from None
    devices.on_writer(lambda: _finish(write_run(plan, trained, data, job.logger, count, report), folder))


def usable_data(plan: Plan, data: ImageData) -> ImageData:
    """With the labels that the plan may use, and no held-out image that its parent trained on."""
    if plan.parent:
        data = data.with_unseen_held_out(
            Run(plan.parent).seen().trained, "the pretrained run trained on", plan.match_patients
        )
    if not plan.has(Finetuning | Probing):
        return data
    data = data.with_label_fraction(plan.label_fraction, plan.seed)
    if plan.has(Sensitivity) and (data.label_space.multilabel or len(data.classes) != 2):
        raise InputError(f"--sensitivity needs two classes, and the data has {list(data.classes)}. Leave it out.")
    if data.label_space.multilabel:
        if any(isinstance(getattr(stage, "objective", stage), Triplet | Probing) for stage in plan.stages):
            raise InputError(
                f"{plan.title} has several findings an image, and triplets and the probe need one class. "
                "Use --experiment=mae_bce, or build the dataset with --finding=NAME."
            )
        data.required_rows("validation")
    for split in () if data.label_space.multilabel else ("train", "validation"):
        if len(present := [name for name, count in data.class_counts(split).items() if count]) < 2:
            remedy = " ".join(data.notes) or "Add labelled images of another class, and rebuild the dataset."
            raise InputError(f"The {split} split of {plan.title} needs two classes but has {present}. {remedy}")
    return data


def _starting_point(plan: Plan) -> tuple[Trained, list[dict]]:
    """And the history of its pretraining, if this run does none."""
    if plan.parent:
        parent, results = Run(plan.parent), evaluation.read_results(plan.parent)
        model = copy_model(parent.classifier() if plan.has(Truncation) else parent.starting_point(), plan.precision)
        start = Trained(
            vits_of(model)[0], (parent.seen().trained,), model, results.info.pretraining_images, results.reconstructions
        )
        return start, [] if plan.has(Pretraining) else results.stage(Pretraining.name).to_dict("records")
    name = f"{plan.backbone.partition('@')[0]}@{plan.revision}" if plan.revision else plan.backbone
    if plan.has(Pretraining) and name not in SIZES and Published(name).converted.decoder:
        model = MaskedAutoencoder.from_preset(name, plan.image_shape, plan.precision)
        return Trained(model.backbone, pretrainer=model), []
    return Trained(ViT.from_preset(name, plan.image_shape, precision=plan.precision, **plan.vit)), []


def _finish(results: evaluation.RunResults, folder: Path) -> None:
    for stage in [*folder.glob(f"{CHECKPOINTS}/*/"), folder / CHECKPOINTS]:
        Archive(stage).clear()
        remove_if_empty(stage)
    metrics = json.loads((folder / "metrics.json").read_bytes())
    print("", evaluation.format_table(metrics), results.info.decision_rule, sep="\n")
    for finding in results.info.findings:
        if results.splits and finding["kind"] == "source_confound":
            print(f"Before you trust these scores: {finding['message']}")
    if results.info.synthetic:
        print("These are synthetic chest phantoms, not real X-rays. The scores show only that the software works.")
