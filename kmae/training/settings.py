"""The settings of each kind of stage. They are data: a plan is a list of them, and is stored as JSON."""

import re
from typing import Any, ClassVar

from msgspec import Struct


class Settings(Struct, frozen=True, tag=True):
    def __str__(self) -> str:
        return re.sub(r"\B(?=[A-Z])", "-", type(self).__name__).lower()


class Schedule(Struct, frozen=True):
    epochs: int
    learning_rate: float
    min_steps: int = 0  # in a fine-tuning epoch; or in all of pretraining, which a small set gets more epochs for
    batch_size: int = 64
    micro_batches: int = 1  # so many steps add up their gradients for one batch
    weight_decay: float = 0.05
    beta_2: float = 0.95
    epsilon: float = 1e-8
    warmup: float = 0.1
    layer_decay: float = 1.0
    augmentation: str = "auto"
    token_drop: float = 0.0

    @property
    def step_size(self) -> int:
        return self.batch_size // self.micro_batches


class Mae(Settings, frozen=True):
    arguments: dict[str, Any] = {}  # of `MaskedAutoencoder`


class Contrastive(Settings, frozen=True):
    arguments: dict[str, Any] = {}  # of `ContrastivePairs`


class CrossEntropy(Settings, frozen=True):
    balanced: bool = True
    label_smoothing: float = 0.0


class Triplet(Settings, frozen=True):
    grade_margin: float = 0.0
    auxiliary_head: bool = False  # adds its cross-entropy to the loss
    addons: bool = False
    probe_c: float = 1.0
    probe_samples: bool = False  # of a large set, the probe embeds only a sample


class Pretraining(Settings, frozen=True):
    name: ClassVar = "pretrain"  # in the history
    objective: Mae | Contrastive
    schedule: Schedule

    def __str__(self) -> str:
        return f"{self.schedule.epochs:,} epochs of {self.objective} pretraining"


class Finetuning(Settings, frozen=True):
    name: ClassVar = "finetune"
    objective: CrossEntropy | Triplet
    schedule: Schedule

    def __str__(self) -> str:
        return f"{self.schedule.epochs:,} epochs of {self.objective} fine-tuning"


class Probing(Settings, frozen=True):
    """A logistic regression on the frozen encoder."""

    cs: tuple[float, ...] = (1.0, 0.1, 0.01, 0.001)  # the validation split chooses


class Calibration(Settings, frozen=True):
    pass


class Sensitivity(Settings, frozen=True):
    share: float


class Truncation(Settings, frozen=True):
    depth: int


Stage = Pretraining | Finetuning | Probing | Calibration | Sensitivity | Truncation


def needs_whole_batch(stage: Pretraining | Finetuning) -> bool:
    """Whether it finds its negatives within a step."""
    return isinstance(stage.objective, Triplet | Contrastive)
