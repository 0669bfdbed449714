"""Everything that a user can choose about a run."""

import dataclasses
import math
import typing
from typing import Literal

from kmae.models.augmentation import AugmentationName
from kmae.models.backbones.sizes import SizeName
from kmae.runtime.hardware import Precision
from kmae.workflows.experiments import DEFAULT_EXPERIMENT, EXPERIMENTS
from kmae.workflows.recipes import Paper, RecipeName
from tfrecords_builder import InputError
from tfrecords_builder.command import option

# The builder's flags that a run sets itself. The others apply where --data is an image folder.
OWN_BUILDER_FLAGS = ("input", "output", "image_size", "seed", "dry_run", "verify", "only_split")

MATCH_PATIENTS_HELP = "Take equal patient ids in two datasets for one person, unless their sources differ."

_LIMITS = {
    "image_size": (8, 2048),
    "patch_size": (1, 1024),
    "pretrain_epochs": (0, 10**6),
    "epochs": (0, 10**6),
    "batch_size": (4, 2**15),
    "accumulate": (1, 2**15),
    "sensitivity": (0.01, 1),
    "seed": (0, 2**31 - 1),
    "learning_rate": (0, math.inf),
    "pretrain_learning_rate": (0, math.inf),
}


@dataclasses.dataclass(frozen=True)
class TrainOptions:
    """The flags of `python -m kmae.train`. What is None is taken from the recipe."""

    experiment: str = option(DEFAULT_EXPERIMENT, f"What to train: {', '.join(EXPERIMENTS)}.")
    data: str | None = option(None, "A built dataset or an image folder. Default: synthetic phantoms.")
    output: str | None = option(None, "The run folder to create or continue. Default: runs/EXPERIMENT-TIME.")
    recipe: RecipeName = option("default", "kmae's settings, or the paper's.")
    paper: Paper | None = option(None, "Whose settings --recipe=paper takes. Default: the experiment's own paper.")
    backbone: SizeName | None = option(None, "The ViT's size. Default: vit_small; on phantoms, vit_micro.")
    image_size: int | None = option(None, "The side of the model's input. Default: the backbone's.")
    patch_size: int | None = option(None, "The side of a patch. Default: by the backbone and the image size.")
    pretrained: str | None = option(None, "A run, or published weights by name or folder, in place of pretraining.")
    pretrain_data: tuple[str, ...] = option((), "Further datasets or image folders to pool for pretraining.")
    match_patients: bool = option(True, MATCH_PATIENTS_HELP)
    label_fraction: float = option(1.0, "The share of the training labels to use.")
    pretrain_epochs: int | None = option(None, "Pretraining epochs; with --pretrained, further ones.")
    epochs: int | None = option(None, "Fine-tuning epochs. With 0, a probe scores the frozen encoder.")
    batch_size: int | None = option(None, "Images in a step, on all devices together. Default: 64.")
    accumulate: int | None = option(None, "Splits each batch into so many steps, to save device memory.")
    learning_rate: float | None = option(None, "The peak learning rate of fine-tuning.")
    pretrain_learning_rate: float | None = option(None, "The peak learning rate of pretraining.")
    sensitivity: float | None = option(None, "For two classes: sets the threshold to find this share of positives.")
    augmentation: AugmentationName | None = option(None, "Default: xray for grey images, fundus for colour.")
    triplet_loss: Literal["kmae", "addons"] = option("kmae", "kmae's port, or TensorFlow Addons' own function.")
    precision: Precision = option("auto", "The arithmetic of training. Default: the fastest that the hardware has.")
    seed: int = option(0, "Seeds the weights, batches and label subset, but not the splits.")

    def __post_init__(self) -> None:
        for name, hint in typing.get_type_hints(TrainOptions).items():
            literal = hint if typing.get_origin(hint) is Literal else next(iter(typing.get_args(hint)), None)
            choices = tuple(EXPERIMENTS) if name == "experiment" else typing.get_args(literal)
            if choices and getattr(self, name) not in (*choices, None):
                raise InputError(f"--{name}={getattr(self, name)} is unknown. Choose from {', '.join(choices)}.")
        for name, (low, high) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"--{name}={value} must be from {low} to {high}.")
        if not 0 < self.label_fraction <= 1:
            raise InputError(f"--label_fraction={self.label_fraction} must be above 0 and at most 1. 0.1 is 10%.")
        if self.data == "":
            raise InputError("--data is empty. Name a dataset or an image folder, or leave the flag out for phantoms.")
