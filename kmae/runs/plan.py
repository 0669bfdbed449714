"""What a run does: settled once its data has been seen, stored as typed JSON, and read by whatever comes later."""

from pathlib import Path
from typing import Any, Self

import msgspec

from kmae.runs.reader import FORMAT_VERSION, PLAN
from kmae.runtime.files import write_text
from kmae.runtime.hardware import Precision
from kmae.training.settings import Finetuning, Stage
from tfrecords_builder import InputError


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    experiment: str
    recipe: str
    title: str  # what the report calls the data
    synthetic: bool = False
    dataset: str  # where it lay
    fold: tuple[int, int] | None = None  # which, from 0, and of how many
    label_fraction: float = 1.0
    match_patients: bool = True
    seed: int = 0
    precision: Precision = "auto"
    backbone: str  # a size, or published weights
    revision: str | None = None  # of weights from Hugging Face
    parent: str | None = None  # the run that this one starts from
    image_shape: tuple[int, int, int]
    vit: dict[str, Any] = {}  # further arguments of a new `ViT`
    stages: tuple[Stage, ...] = ()
    further_tuning: Finetuning  # how the run fine-tunes, or would; a pruned model is tuned in the same way

    def has(self, kind: Any) -> bool:
        return any(isinstance(stage, kind) for stage in self.stages)

    def save(self, folder: Path) -> None:
        write_text(folder / PLAN, msgspec.json.format(msgspec.json.encode(self), indent=1).decode())

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            plan = msgspec.json.decode((folder / PLAN).read_bytes(), type=cls)
        except (msgspec.DecodeError, FileNotFoundError) as error:
            raise InputError(f"{folder / PLAN} cannot be read ({error}). Restore it, or upgrade kmae.") from None
        if plan.format_version > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {plan.format_version}, newer than this one. Upgrade kmae.")
        return plan
