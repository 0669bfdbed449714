"""Cuts a run's ViT at the shallowest depth that scores nearly as well, and makes a new run of it."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from kmae import evaluation
from kmae.deployment.depths import PROBES, cut, depth_figure, probe_depths
from kmae.deployment.network import vit_of
from kmae.evaluation.formatting import in_sentence
from kmae.evaluation.report.style import figure_style
from kmae.files import write_text
from kmae.models import ViT
from kmae.training import TrainOptions, run_folder, sources
from kmae.training.experiments import EXPERIMENTS
from kmae.training.output_folder import new_folder
from kmae.training.plan import Plan, make_plan
from kmae.training.run import train
from kmae.training.run_folder import Run
from tfrecords_builder import Dataset, InputError, is_dataset
from tfrecords_builder.command import as_flags, option


@dataclasses.dataclass(frozen=True)
class PruneOptions:
    """The flags of `python -m kmae.prune`."""

    run: str | None = option(None, "The folder that kmae.train wrote.")
    output: str | None = option(None, "The run folder to create. Default: runs/pruned-TIME.")
    data: str | None = option(None, "The built dataset that the run trained on, if it has moved.")
    tolerance: float = option(0.01, "How far the validation score may fall. 0.01 is one point.")
    depth: int | None = option(None, "Keeps this many blocks, whatever they score.")
    epochs: int = option(0, "Fine-tuning epochs after the cut. With 0, only a new head is fitted.")
    probes: tuple[str, ...] = option(("logistic",), "Of logistic, knn and svm. The logistic probe decides.")

    def __post_init__(self) -> None:
        if not self.run:
            raise InputError("Say which run to prune with --run=RUN.")
        if not 0 <= self.tolerance < 1:
            raise InputError(f"--tolerance={self.tolerance} must be from 0 to under 1. One point is 0.01.")
        if unknown := set(self.probes) - set(PROBES):
            raise InputError(f"--probes={','.join(unknown)} is unknown. Choose from {', '.join(PROBES)}.")


@dataclasses.dataclass(frozen=True, eq=False)
class Pruning:
    folder: Path
    depths: pd.DataFrame
    run: Run | None  # None where no cut is within the tolerance


class _CutRun(Run):
    def __init__(self, run: Run, backbone: ViT) -> None:
        super().__init__(run.path)
        self.backbone = backbone

    def starting_point(self) -> ViT:
        return self.backbone


def prune_run(options: PruneOptions) -> Pruning:
    """Does what `python -m kmae.prune` does. The depth is chosen on the validation split alone."""
    run = Run(options.run or "")
    vit, space = vit_of(run.classifier()), run.label_space
    if space.multilabel:
        raise InputError(
            f"{run.path} predicts several findings an image, and probes need one class. Prune another run."
        )
    if options.depth is not None and not 1 <= options.depth < vit.depth:
        raise InputError(f"--depth={options.depth} must be at least 1, and under the {vit.depth} blocks of {run.path}.")
    info, dataset = evaluation.read_results(run.path).info, _dataset(run, options.data)
    plan = _plan(run, info, dataset, options.epochs)
    data = sources.view_of(plan, dataset)
    metric = evaluation.headline_metric(space)
    whole = run.metrics["validation"][metric]["value"]

    with new_folder(options.output, "pruned") as folder:
        probed = data.with_unseen_held_out(run.trained_on(), "the run trained on")
        probes = tuple(dict.fromkeys(["logistic", *options.probes]))
        table = probe_depths(
            vit, probed.with_label_fraction(info.label_fraction, info.seed), probes, info.seed, plan.recipe.calibrate
        )
        enough = table["depth"][(table["logistic"] >= whole - options.tolerance) & (table["depth"] < vit.depth)]
        depth = options.depth or min(enough, default=None)
        evaluation.write_csv(table, folder / "depths.csv")
        with figure_style():
            depth_figure(table, metric, whole, options.tolerance, depth).savefig(folder / "depths.png", dpi=200)
        print(f"Validation {in_sentence(metric)}: {whole:.3f} for the whole model. By depth:")
        print(table.to_string(index=False, float_format="{:.3f}".format))
        if depth is None:
            return Pruning(folder, table, None)

        flags = as_flags(dataclasses.replace(options, run=str(run.path.resolve()), data=plan.options.data), ["output"])
        write_text(folder / run_folder.FLAGS, "\n".join([*flags, ""]))
        note = f"Pruned to the first {depth} of {vit.depth} blocks of a {info.experiment} run."
        data = dataclasses.replace(data, notes=(note,))
        train(dataclasses.replace(plan, parent=_CutRun(run, cut(vit, depth))), data, folder)
    pruned, share = Run(folder), evaluation.read_results(folder).info.multiply_accumulates / info.multiply_accumulates
    print(f"Kept {depth} of {vit.depth} blocks, and {share:.1%} of the multiply-accumulates.")
    print(f"Validation {in_sentence(metric)}: {pruned.metrics['validation'][metric]['value']:.3f}, from {whole:.3f}.")
    print(f"The pruned run is in {folder}. Open its depths.png and report.html.")
    return Pruning(folder, table, pruned)


def _dataset(run: Run, given: str | None) -> Dataset:
    """The one given, the one that the run built, or the one that its flags name."""
    flags = run.path / run_folder.FLAGS
    lines = flags.read_text(encoding="utf-8").splitlines() if flags.exists() else []
    named = [Path(line.removeprefix("--data=")) for line in lines if line.startswith("--data=")]
    if not (path := given or next(filter(is_dataset, [run.path / "dataset", *named]), None)):
        raise InputError(f"The dataset of {run.path} is not where it was. Name it with --data=DATASET.")
    dataset = Dataset(path)
    if (dataset.classes, dataset.preprocessing) != (run.label_space.classes, run.preprocessing):
        raise InputError(f"{path} has other classes or preprocessing than {run.path}. Name the run's own with --data.")
    return dataset


def _plan(run: Run, info: evaluation.RunInfo, dataset: Dataset, epochs: int) -> Plan:
    """The run's own kind of fine-tuning, on the same labels."""
    own: dict[str, Any] = {"label_fraction": info.label_fraction, "seed": info.seed}
    own["sensitivity"] = float(info.settings.get("sensitivity", 0)) or None
    options = TrainOptions(
        experiment="triplet" if info.experiment == "triplet" else "mae_bce",  # the two that start from a run
        data=str(dataset.path.resolve()),
        pretrained=str(run.path),
        recipe="paper" if info.recipe == "paper" else "default",
        paper=EXPERIMENTS[info.experiment].paper,
        epochs=epochs,
        precision="auto" if epochs else "float32",
        **own,
    )
    reported: dict[str, Any] = {"experiment": info.experiment}
    return dataclasses.replace(make_plan(options), options=dataclasses.replace(options, **reported))
