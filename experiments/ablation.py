"""Changes one part of the default recipe at a time, and prints the test scores over three seeds.

python -m experiments.ablation --data=xrays --backbone=vit_micro --label_fraction=0.01 --output=ablation
"""

import dataclasses
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import kmae  # isort: skip  # starts Keras quietly

import keras
import pandas as pd

from kmae.training import run_folder, sources
from kmae.training.plan import Plan, make_plan
from kmae.training.recipes import THESIS
from kmae.training.run import train
from tfrecords_builder import Dataset
from tfrecords_builder.command import define_flags, from_flags, run_command

SEEDS = (0, 1, 2)
METRICS = ["accuracy", "auc", "kappa", "quadratic_kappa"]


def _recipe(**changes: object) -> Callable[[Plan], Plan]:
    return lambda plan: replace(plan, recipe=replace(plan.recipe, **changes))  # type: ignore[arg-type]


def _token_drop(share: float) -> Callable[[Plan], Plan]:
    return lambda plan: _recipe(finetune=replace(plan.recipe.finetune, token_drop=share))(plan)


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    change: Callable[[Plan], Plan]
    pretraining: str = "default"
    few_labels_too: bool = False  # at --label_fraction, as well as with all labels


VARIANTS = (
    Variant("default", _recipe(), few_labels_too=True),
    Variant("plain triplet", _recipe(guide=False, probe_strength=1.0, probe_samples=False), few_labels_too=True),
    Variant(
        "cross-entropy",
        lambda plan: replace(plan, experiment=replace(plan.experiment, finetuning="cross_entropy")),
        few_labels_too=True,
    ),
    Variant("all patches", _token_drop(0.0)),
    Variant("half of the patches", _token_drop(0.5)),
    Variant("full decoder", _recipe(), pretraining="full"),
)
PRETRAININGS = {"default": _recipe(), "full": _recipe(autoencoder=THESIS.autoencoder)}


def _finished(plan: Plan, data: kmae.ImageData, folder: Path, scored: bool) -> Path:
    if not (folder / run_folder.RECORD).exists():
        folder.mkdir(parents=True, exist_ok=True)
        train(plan, data, folder, scored, report=False)
        keras.utils.clear_session()
    return folder


def main() -> None:
    options = from_flags(kmae.TrainOptions)
    if not (options.data and options.output):
        raise kmae.InputError("Name a built dataset with --data, and a folder with --output.")
    data, output, rows = sources.view_of(make_plan(options), Dataset(options.data)), Path(options.output), []
    for variant in VARIANTS:
        plan = PRETRAININGS[variant.pretraining](make_plan(replace(options, experiment="mae", label_fraction=1)))
        parent = _finished(plan, data, output / f"pretraining-{variant.pretraining}", scored=False)
        for fraction in sorted({1.0, options.label_fraction if variant.few_labels_too else 1.0}):
            for seed in SEEDS:
                cell = replace(
                    options, pretrained=str(parent), pretrain_epochs=None, label_fraction=fraction, seed=seed
                )
                folder = output / f"{variant.name}-{fraction:g}-seed{seed}"
                scores = run_folder.Run(_finished(variant.change(make_plan(cell)), data, folder, scored=True)).metrics
                found = {name: scores["test"][name]["value"] for name in METRICS if name in scores["test"]}
                rows.append({"labels": fraction, "variant": variant.name, **found})
    table = pd.DataFrame(rows).groupby(["labels", "variant"], sort=False).agg(["mean", "std"])
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    define_flags(kmae.TrainOptions)
    run_command(main)
