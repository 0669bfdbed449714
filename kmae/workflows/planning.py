"""Options become a draft before any data is read, so that bad flags fail at once. The data then settles the plan."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kmae.data import ImageData
from kmae.losses.addons import load_addons_loss
from kmae.models.backbones.sizes import SIZES, check_patch_divides
from kmae.models.weights import published
from kmae.runs.plan import Plan
from kmae.runs.reader import Run, is_run
from kmae.runtime import hardware
from kmae.runtime.machines import Machines
from kmae.training import settings
from kmae.training.settings import Calibration, Finetuning, Pretraining, Probing, Sensitivity, Stage, Triplet
from kmae.workflows.experiments import EXPERIMENTS
from kmae.workflows.options import TrainOptions
from kmae.workflows.recipes import Recipe, choose_recipe
from tfrecords_builder import Dataset, InputError


@dataclasses.dataclass(frozen=True)
class Draft:
    options: TrainOptions
    recipe: Recipe  # with the options' overrides
    backbone: str  # a size, or published weights
    parent: Run | None
    stages: tuple[Stage, ...]
    further_tuning: Finetuning

    def image_size(self, stored: int | None = None) -> int:
        """The side of the model's input. A dataset's images are not enlarged unless the user asks for it."""
        if self.parent or self.options.image_size or self.backbone not in SIZES:
            return self.parent.image_shape[0] if self.parent else self.options.image_size or published.IMAGE_SIZE
        size = SIZES[self.backbone]
        usual = self.recipe.image_size or size.image_size
        patch = self.options.patch_size or size.patch_for(stored or usual)
        return stored if stored and 2 * patch <= stored < usual and stored % patch == 0 else usual

    def view_of(self, dataset: Dataset) -> ImageData:
        """The dataset at the size and channels of the run's model."""
        channels = self.parent.image_shape[2] if self.parent else dataset.image_shape[2]
        if channels < dataset.image_shape[2]:
            raise InputError(
                f"The backbone of {self.options.pretrained} takes grey images, and those of {self.options.data} are "
                "in colour. Pretrain on colour images, or build the dataset with --channels=1."
            )
        return ImageData.of(dataset, self.image_size(dataset.image_shape[0]), channels)


def make_draft(options: TrainOptions, machines: Machines | None = None, backbone: str | None = None) -> Draft:
    """`backbone` is for a model that exists already, and whose starting weights need not be found."""
    experiment = EXPERIMENTS[options.experiment]
    backbone, parent = (backbone, None) if backbone else _starting_weights(options)
    recipe = choose_recipe(options.recipe, options.paper or experiment.paper, backbone, backbone not in SIZES)
    recipe = _overridden(recipe, options)
    composed = experiment.compose(recipe)
    if options.pretrain_epochs and not any(isinstance(stage, Pretraining) for stage in composed):
        raise InputError(f"--experiment={options.experiment} does not pretrain. Drop --pretrain_epochs.")
    skips_pretraining = options.pretrain_epochs == 0 or (options.pretrained and not options.pretrain_epochs)
    stages = [stage for stage in composed if not (skips_pretraining and isinstance(stage, Pretraining))]
    if options.pretrain_data and not any(isinstance(stage, Pretraining) for stage in stages):
        raise InputError("--pretrain_data is given, but this run does not pretrain. Drop it, or add --pretrain_epochs.")
    if backbone in SIZES and not parent and isinstance(first := stages[0], Finetuning):
        stages[0] = replace(first, schedule=replace(first.schedule, layer_decay=1.0))  # there is nothing to protect
    tuning = next(
        (s for s in composed if isinstance(s, Finetuning)), Finetuning(recipe.cross_entropy, recipe.finetuning)
    )
    stages = [Probing() if options.epochs == 0 and isinstance(stage, Finetuning) else stage for stage in stages]
    for stage in stages:
        if isinstance(stage, Pretraining | Finetuning):
            _check_fits(stage, machines or Machines())
    stages += [Calibration()] * recipe.calibrate + ([Sensitivity(options.sensitivity)] if options.sensitivity else [])
    return Draft(options, recipe, backbone, parent, tuple(stages), tuning)


def settle(draft: Draft, data: ImageData) -> Plan:
    options, stages = draft.options, draft.stages
    if data.dataset.task in ("unlabelled", "multilabel") and not any(isinstance(s, Finetuning) for s in stages):
        stages = tuple(stage for stage in stages if isinstance(stage, Pretraining))  # a probe needs one class an image
    if not stages:
        raise InputError("This run would neither pretrain nor classify. Give it --pretrain_epochs or --epochs above 0.")
    vit = draft.recipe.vit | ({"patch_size": options.patch_size} if options.patch_size else {})
    return Plan(
        **{name: getattr(options, name) for name in ("experiment", "recipe", "seed", "precision", "match_patients")},
        title=title_of(options.data or "phantoms"),
        synthetic=options.data is None,
        dataset=str(data.dataset.path.resolve()),
        fold=data.fold,
        label_fraction=options.label_fraction,
        backbone=draft.backbone if draft.backbone in SIZES else absolute(draft.backbone),
        revision=None if draft.parent or draft.backbone in SIZES else published.Published(draft.backbone).revision,
        parent=str(draft.parent.path.resolve()) if draft.parent else None,
        image_shape=data.image_shape,
        vit=vit if draft.backbone in SIZES and not draft.parent else {},
        stages=tuple(_lengthened(stage, len(data.rows("train"))) for stage in stages),
        further_tuning=draft.further_tuning,
    )


def absolute(path: str) -> str:
    """A name that is no path stays as it is."""
    return str(Path(path).expanduser().resolve() if Path(path).expanduser().exists() else path)


def title_of(data: str | Path) -> str:
    """What a report calls the data: its folder, or the one above where that says nothing."""
    path = Path(data).expanduser().resolve()
    return path.parent.name if path.name.casefold() in ("images", "train_images", "dataset") else path.name


def _starting_weights(options: TrainOptions) -> tuple[str, Run | None]:
    experiment, named, parent = EXPERIMENTS[options.experiment], options.pretrained, None
    backbone: str = options.backbone or ("vit_small" if options.data else "vit_micro")
    if named and not experiment.takes_pretrained:
        raise InputError(f"--experiment={options.experiment} is a baseline, and takes no --pretrained. Choose another.")
    if named and is_run(named):
        parent = Run(named)
        backbone, patch = parent.record["backbone"], parent.record["patch_size"]
        fixed = {"image_size": parent.image_shape[0]} | ({"backbone": backbone} if backbone in SIZES else {})
    elif named in SIZES:
        weights = published.IMAGENET.get(named, published.IMAGENET["vit_tiny"])
        raise InputError(f"{named} is a size, and has no weights. Give --backbone={named}, or --pretrained={weights}.")
    elif named or experiment.from_imagenet:
        if not (named := named or published.IMAGENET.get(backbone)):
            raise InputError(f"{backbone} has no ImageNet weights. Choose from {', '.join(published.IMAGENET)}.")
        backbone = named
        vit = published.Published(named).converted.vit
        size = next((name for name, size in SIZES.items() if size.width == vit["width"]), "of another size")
        patch, fixed = vit["patch_size"], {"backbone": size}
    else:
        patch, fixed = options.patch_size or SIZES[backbone].patch_for(options.image_size or 0), {}
    for name, value in (fixed | {"patch_size": patch}).items():
        if (asked := getattr(options, name)) not in (None, value):
            raise InputError(f"--{name}={asked} does not fit {named}, whose {name} is {value}. Leave --{name} out.")
    if options.image_size:
        check_patch_divides(options.image_size, patch)
    return backbone, parent


def _overridden(recipe: Recipe, options: TrainOptions) -> Recipe:
    def changed(schedule: settings.Schedule, **changes: Any) -> settings.Schedule:
        changes |= {"batch_size": options.batch_size, "micro_batches": options.accumulate}
        changes["augmentation"] = options.augmentation
        return replace(schedule, **{name: value for name, value in changes.items() if value is not None})

    length = {"epochs": options.pretrain_epochs, "min_steps": 0 if options.pretrain_epochs else None}
    return replace(
        recipe,
        pretraining=changed(recipe.pretraining, learning_rate=options.pretrain_learning_rate, **length),
        finetuning=changed(recipe.finetuning, epochs=options.epochs, learning_rate=options.learning_rate),
        triplet=replace(recipe.triplet, addons=options.triplet_loss == "addons"),
    )


def _lengthened(stage: Stage, images: int) -> Stage:
    if not isinstance(stage, Pretraining):
        return stage
    schedule, steps = stage.schedule, max(math.ceil(images / stage.schedule.batch_size), 1)
    return replace(
        stage, schedule=replace(schedule, epochs=max(schedule.epochs, math.ceil(schedule.min_steps / steps)))
    )


def _check_fits(stage: Pretraining | Finetuning, machines: Machines) -> None:
    schedule, parts = stage.schedule, stage.schedule.micro_batches
    if isinstance(stage.objective, Triplet) and stage.objective.addons:
        load_addons_loss()
    if parts > 1 and settings.needs_whole_batch(stage):
        raise InputError(
            f"--accumulate={parts} would shrink the batch in which the {stage.objective} loss "
            "finds its negatives. Lower --batch_size instead, or pretrain by itself with --experiment=mae."
        )
    if schedule.batch_size % parts:
        raise InputError(f"--accumulate={parts} must divide the batch size, {schedule.batch_size}.")
    if machines.device_count(schedule.step_size) > 1 and parts > 1 and not hardware.ON_JAX:
        raise InputError(
            "Keras cannot accumulate gradients on several devices with TensorFlow. Add --devices=1, "
            "or set KERAS_BACKEND=jax."
        )
