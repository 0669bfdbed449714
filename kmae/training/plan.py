"""Settles what a run will do, from its options, before any data is read."""

import dataclasses
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from kmae.losses.addons import load_addons_loss
from kmae.models import published
from kmae.models.presets import SIZES, check_patch_divides
from kmae.training.experiments import EXPERIMENTS, Experiment
from kmae.training.machines import Machines
from kmae.training.options import TrainOptions
from kmae.training.recipes import Recipe, Stage, Start, choose_recipe
from kmae.training.run_folder import Run, is_run
from tfrecords_builder import InputError


@dataclasses.dataclass(frozen=True)
class Plan:
    options: TrainOptions
    experiment: Experiment  # without the stages that the options switch off
    recipe: Recipe  # with the options' overrides
    backbone: str  # a size, or published weights
    parent: Run | None  # the run whose pretraining this one starts from
    machines: Machines

    @property
    def from_published(self) -> bool:
        return self.backbone not in SIZES

    @property
    def pieces(self) -> int:
        return self.options.accumulate or 1

    def device_count(self, stage: Stage) -> int:
        return self.machines.device_count(stage.batch_size // self.pieces)

    def image_size(self, stored: int | None = None) -> int:
        """The side of the model's input. A dataset's images are not enlarged unless the user asks for it."""
        if self.parent:
            return self.parent.image_shape[0]
        if self.options.image_size:
            return self.options.image_size
        if self.from_published:
            return published.IMAGE_SIZE
        size = SIZES[self.backbone]
        usual = self.recipe.image_size or size.image_size
        patch = self.options.patch_size or size.patch_for(stored or usual)
        return stored if stored and 2 * patch <= stored < usual and stored % patch == 0 else usual


def make_plan(options: TrainOptions, machines: Machines | None = None) -> Plan:
    experiment = EXPERIMENTS[options.experiment]
    backbone: str = options.backbone or ("vit_small" if options.data else "vit_micro")
    parent = None
    if options.pretrained and (options.experiment == "bce" or experiment.from_imagenet):
        raise InputError(f"--experiment={options.experiment} takes no --pretrained. Use mae_bce to fine-tune those.")
    if options.pretrained and is_run(options.pretrained):
        parent = Run(options.pretrained)
        backbone = parent.record["backbone"]
        sizes = {"image_size": parent.image_shape[0], "patch_size": parent.record["patch_size"]}
        _check_agrees(options, sizes | ({"backbone": backbone} if backbone in SIZES else {}))
    elif options.pretrained or experiment.from_imagenet:
        backbone = options.pretrained or published.imagenet_weights(backbone)
        _check_agrees(options, published.describe(backbone))

    if options.pretrain_epochs and not experiment.pretraining:
        raise InputError(
            f"--experiment={options.experiment} does not pretrain. Drop --pretrain_epochs, or use mae_bce."
        )
    if options.pretrain_epochs == 0 or (options.pretrained and not options.pretrain_epochs):
        experiment = replace(experiment, pretraining=None)
    if options.epochs == 0:
        experiment = replace(experiment, finetuning=None)
    if options.pretrain_data and not experiment.pretraining:
        raise InputError("--pretrain_data is given, but this run does not pretrain. Drop it, or add --pretrain_epochs.")
    if options.triplet_loss == "addons" and experiment.finetuning == "triplet":
        load_addons_loss()

    start: Start = (
        "published" if backbone not in SIZES else "pretrained" if parent or experiment.pretraining else "random"
    )
    recipe = choose_recipe(options.recipe, options.paper or experiment.paper, backbone, start)
    shared = {"batch_size": options.batch_size, "augmentation": options.augmentation}
    pretrain = _overridden(
        recipe.pretrain, epochs=options.pretrain_epochs, learning_rate=options.pretrain_learning_rate, **shared
    )
    finetune = _overridden(recipe.finetune, epochs=options.epochs, learning_rate=options.learning_rate, **shared)
    recipe = replace(recipe, pretrain=pretrain, finetune=finetune)
    plan = Plan(options, experiment, recipe, backbone, parent, machines or Machines())
    _check_batches(plan)
    if options.image_size and not parent:
        patch = published.describe(backbone)["patch_size"] if plan.from_published else options.patch_size
        check_patch_divides(options.image_size, patch or SIZES[backbone].patch_for(options.image_size))
    return plan


def _check_batches(plan: Plan) -> None:
    experiment, pieces = plan.experiment, plan.pieces
    if pieces > 1 and (experiment.finetuning == "triplet" or experiment.pretraining == "contrastive"):
        raise InputError(
            f"--accumulate={pieces} would shrink the batch in which {plan.options.experiment} training finds its "
            "negatives. Lower --batch_size instead, or pretrain by itself with --experiment=mae."
        )
    for stage in (plan.recipe.pretrain, plan.recipe.finetune):
        if stage.batch_size % pieces:
            raise InputError(f"--accumulate={pieces} must divide the batch size, {stage.batch_size}.")
        if plan.device_count(stage) > 1 and pieces > 1 and keras.backend.backend() == "tensorflow":
            raise InputError(
                "Keras cannot accumulate gradients on several devices with TensorFlow. Add --devices=1, "
                "or set KERAS_BACKEND=jax."
            )


def _overridden(stage: Stage, **changes: Any) -> Stage:
    """Fewer or more epochs move the floor in steps with them."""
    if changes["epochs"] is not None:
        changes["min_steps"] = stage.min_steps * changes["epochs"] // stage.epochs
    return replace(stage, **{name: value for name, value in changes.items() if value is not None})


def _check_agrees(options: TrainOptions, weights: dict[str, Any]) -> None:
    for name in ("backbone", "image_size", "patch_size"):
        if (asked := getattr(options, name)) is not None and asked != weights.get(name, asked):
            raise InputError(
                f"--{name}={asked} does not fit the weights of {Path(options.pretrained or 'ImageNet')}, "
                f"whose {name} is {weights[name]}. Leave --{name} out."
            )
