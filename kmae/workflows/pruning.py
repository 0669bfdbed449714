"""Cuts a run's ViT at the shallowest depth that scores nearly as well, and makes a new run of it."""

import dataclasses
from pathlib import Path

import pandas as pd
from msgspec.structs import replace

from kmae import evaluation
from kmae.data import ImageData
from kmae.evaluation.formatting import in_sentence
from kmae.evaluation.report.style import figure_style
from kmae.runs.folder import continued_folder, unfinished_or_new
from kmae.runs.plan import Plan
from kmae.runs.reader import FLAGS, RECORD, Run
from kmae.runtime.machines import Machines
from kmae.training.settings import Calibration, Probing, Sensitivity, Truncation
from kmae.workflows import format_1
from kmae.workflows.depths import PROBES, depth_figure, probe_depths
from kmae.workflows.running import run_plan, usable_data
from tfrecords_builder import Dataset, InputError, is_dataset
from tfrecords_builder.command import as_flags, option


@dataclasses.dataclass(frozen=True)
class PruneOptions:
    """The flags of `python -m kmae.prune`."""

    run: str | None = option(None, "The folder that kmae.train wrote.")
    output: str | None = option(None, "The run folder to create or continue. Default: runs/pruned-TIME.")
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
        if self.epochs < 0:
            raise InputError(f"--epochs={self.epochs} must be 0 or more.")
        if unknown := set(self.probes) - set(PROBES):
            raise InputError(f"--probes={','.join(unknown)} is unknown. Choose from {', '.join(PROBES)}.")


@dataclasses.dataclass(frozen=True, eq=False)
class Pruning:
    folder: Path
    depths: pd.DataFrame
    run: Run | None  # None where no cut is within the tolerance


def prune_run(options: PruneOptions) -> Pruning:
    """Does what `python -m kmae.prune` does. The depth is chosen on the validation split alone."""
    run = Run(options.run or "")
    vit, metric = run.classifier().vit, evaluation.headline_metric(run.label_space)
    if run.label_space.multilabel:
        raise InputError(f"{run.path} predicts several findings an image, and the probes of pruning need one class.")
    if options.depth is not None and not 1 <= options.depth < vit.depth:
        raise InputError(f"--depth={options.depth} must be at least 1, and under the {vit.depth} blocks of {run.path}.")
    (plan, data), whole = _repeating(run, options), run.metrics["validation"][metric]["value"]
    flags = "\n".join([*as_flags(dataclasses.replace(options, run=plan.parent, data=plan.dataset), ["output"]), ""])

    with continued_folder(unfinished_or_new(options.output, "pruned", flags), FLAGS, flags) as folder:
        if (folder / RECORD).exists():
            print(f"{folder} is finished already, and is left as it is.")
            return Pruning(folder, pd.read_csv(folder / "depths.csv"), Run(folder))
        probes = tuple(dict.fromkeys(["logistic", *options.probes]))
        table = probe_depths(vit, usable_data(plan, data), probes, plan.seed, plan.has(Calibration))
        enough = table["depth"][(table["logistic"] >= whole - options.tolerance) & (table["depth"] < vit.depth)]
        depth = options.depth or min(enough, default=None)
        evaluation.write_csv(table, folder / "depths.csv")
        with figure_style():
            depth_figure(table, metric, whole, options.tolerance, depth).savefig(folder / "depths.png", dpi=200)
        print(f"Validation {in_sentence(metric)}: {whole:.3f} for the whole model. By depth:")
        print(table.to_string(index=False, float_format="{:.3f}".format))
        if depth is None:
            (folder / FLAGS).unlink()  # there is nothing to continue
            return Pruning(folder, table, None)
        note = f"Pruned to the first {depth} of {vit.depth} blocks of a {plan.experiment} run."
        plan = replace(plan, stages=(Truncation(int(depth)), *plan.stages))
        run_plan(plan, dataclasses.replace(data, notes=(note,)), folder, Machines())
    pruned, share = Run(folder), vit.multiply_accumulates(depth=depth) / vit.multiply_accumulates()
    print(f"Kept {depth} of {vit.depth} blocks, and {share:.1%} of the multiply-accumulates.")
    print(f"Validation {in_sentence(metric)}: {pruned.metrics['validation'][metric]['value']:.3f}, from {whole:.3f}.")
    print(f"The pruned run is in {folder}. Open its depths.png and report.html.")
    return Pruning(folder, table, pruned)


def _repeating(run: Run, options: PruneOptions) -> tuple[Plan, ImageData]:
    """The run's own plan from its fine-tuning on, and the very splits that it had."""
    stored = Plan.load(run.path) if run.record["format_version"] > 1 else None
    named = stored.dataset if stored else format_1.stored_flags(run.path).get("--data")
    if not (path := options.data or next(filter(is_dataset, [run.path / "dataset", named or run.path]), None)):
        raise InputError(f"The dataset of {run.path} is not where it was. Name it with --data=DATASET.")
    other = InputError(f"{path} has other images, labels or splits than {run.path}. Name the run's own with --data.")
    if ((dataset := Dataset(path)).classes, dataset.preprocessing) != (run.label_space.classes, run.preprocessing):
        raise other
    plan = stored or format_1.plan_of(run, dataset)
    tuning = replace(plan.further_tuning, schedule=replace(plan.further_tuning.schedule, epochs=options.epochs))
    decisions = [stage for stage in plan.stages if isinstance(stage, Calibration | Sensitivity)]
    plan = replace(plan, dataset=str(dataset.path.resolve()), parent=str(run.path.resolve()))
    plan = replace(plan, stages=(tuning if options.epochs else Probing(), *decisions))
    data = ImageData.of(dataset, *run.image_shape[1:])
    data = data.with_fold(*plan.fold) if plan.fold else data
    validated = evaluation.read_results(run.path).splits["validation"].images["path"]
    if not validated.isin(dataset.index["path"][data.labelled_rows("validation")]).all():
        raise other
    return plan if options.epochs else replace(plan, precision="float32"), data
