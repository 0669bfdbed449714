"""Changes one part of the default recipe at a time, and prints the test scores over three seeds.

python -m experiments.ablation --data=xrays --backbone=vit_micro --label_fraction=0.01 --output=ablation
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kmae  # isort: skip  # starts Keras quietly

import keras
import pandas as pd
from msgspec.structs import replace

from kmae.runs.reader import RECORD, Run
from kmae.training.settings import Pretraining, Triplet
from kmae.workflows.planning import make_draft, settle
from kmae.workflows.recipes import DEFAULT, THESIS
from kmae.workflows.running import run_plan
from tfrecords_builder import Dataset
from tfrecords_builder.command import define_flags, from_flags, run_command

SEEDS = (0, 1, 2)
METRICS = ["accuracy", "auc", "kappa", "quadratic_kappa"]
Change = Callable[[Any], Any]  # of a run's first stage


def _objective(objective: Any) -> Change:
    return lambda stage: replace(stage, objective=objective)


def _token_drop(share: float) -> Change:
    return lambda stage: replace(stage, schedule=replace(stage.schedule, token_drop=share))


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    change: Change = replace
    pretraining: str = "default"
    few_labels_too: bool = False  # at --label_fraction, as well as with all labels


VARIANTS = (
    Variant("default", few_labels_too=True),
    Variant("plain triplet", _objective(Triplet(DEFAULT.triplet.grade_margin)), few_labels_too=True),
    Variant("cross-entropy", _objective(DEFAULT.cross_entropy), few_labels_too=True),
    Variant("all patches", _token_drop(0.0)),
    Variant("half of the patches", _token_drop(0.5)),
    Variant("full decoder", pretraining="full"),
)
PRETRAININGS = {"default": _objective(DEFAULT.mae), "full": _objective(THESIS.mae)}


def _finished(options: kmae.TrainOptions, change: Change, data: kmae.ImageData, folder: Path) -> Path:
    if not (folder / RECORD).exists():
        folder.mkdir(parents=True, exist_ok=True)
        first, *rest = (plan := settle(make_draft(options), data)).stages
        stages = (change(first), *(() if isinstance(first, Pretraining) else rest))
        run_plan(replace(plan, stages=stages), data, folder, kmae.Machines(), report=False)
        keras.utils.clear_session()
    return folder


def main() -> None:
    options = from_flags(kmae.TrainOptions)
    if not (options.data and options.output):
        raise kmae.InputError("Name a built dataset with --data, and a folder with --output.")
    data, output, rows = make_draft(options).view_of(Dataset(options.data)), Path(options.output), []
    for variant in VARIANTS:
        kind, shared = variant.pretraining, dataclasses.replace(options, experiment="mae", label_fraction=1)
        parent = _finished(shared, PRETRAININGS[kind], data, output / f"pretraining-{kind}")
        for fraction in sorted({1.0, options.label_fraction if variant.few_labels_too else 1.0}):
            for seed in SEEDS:
                cell = dataclasses.replace(
                    options, pretrained=str(parent), pretrain_epochs=None, label_fraction=fraction, seed=seed
                )
                folder = output / f"{variant.name}-{fraction:g}-seed{seed}"
                scores = Run(_finished(cell, variant.change, data, folder)).metrics
                found = {name: scores["test"][name]["value"] for name in METRICS if name in scores["test"]}
                rows.append({"labels": fraction, "variant": variant.name, **found})
    table = pd.DataFrame(rows).groupby(["labels", "variant"], sort=False).agg(["mean", "std"])
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    define_flags(kmae.TrainOptions)
    run_command(main)
