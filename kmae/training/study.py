"""A grid of runs that share their data and their pretraining, and one report on them all."""

import dataclasses
import itertools
from dataclasses import replace
from pathlib import Path

import keras

from kmae import devices, evaluation
from kmae.data import ImageData
from kmae.training import run_folder, sources
from kmae.training.machines import Machines
from kmae.training.options import TrainOptions
from kmae.training.output_folder import continued_folder
from kmae.training.plan import Plan, make_plan
from kmae.training.run import train
from tfrecords_builder import BuildOptions, InputError
from tfrecords_builder.command import option

GRID_FLAGS = ("experiment", "label_fraction", "seed")
_SETTINGS = "study.flags"


@dataclasses.dataclass(frozen=True)
class Grid:
    """The flags that `python -m kmae.study` adds to the training flags."""

    experiments: tuple[str, ...] = option(("bce", "mae_bce", "triplet"), "The experiments to compare.")
    label_fractions: tuple[float, ...] = option((1.0,), "The shares of the training labels to try.")
    seeds: tuple[int, ...] = option((0, 1, 2), "Each seed repeats every fine-tuning; the pretraining is shared.")
    folds: int | None = option(None, "Cross-validate by patient in so many folds, in place of the dataset's splits.")


def run_study(
    grid: Grid, options: TrainOptions, building: BuildOptions | None = None, machines: Machines | None = None
) -> Path:
    """Does what `python -m kmae.study` does. Started again on the same folder, it continues."""
    machines = machines or Machines()
    with machines.started():
        return _run_cells(grid, options, building or BuildOptions(), machines)


def _run_cells(grid: Grid, options: TrainOptions, building: BuildOptions, machines: Machines) -> Path:
    if not (options.output and grid.experiments and grid.label_fractions and grid.seeds):
        raise InputError(
            "A study needs --output, and at least one each of --experiments, --label_fractions and --seeds."
        )
    combinations = dict.fromkeys(itertools.product(grid.seeds, grid.experiments, grid.label_fractions))
    cells = [_cell(options, *combination) for combination in combinations]
    plans = [make_plan(cell, machines) for cell in cells]
    if machines.hosts > 1:
        sources.check_built(options)
    settings = sources.flag_file(options, building, skip=GRID_FLAGS) + (f"--folds={grid.folds}\n" if grid.folds else "")
    settings += sources.data_record(options, building)

    with continued_folder(Path(options.output).expanduser(), _SETTINGS, settings) as folder:
        largest = max(plans, key=lambda plan: plan.image_size())
        dataset, pool = sources.main_dataset(largest, building, folder), sources.pool_datasets(largest, folder)
        views: dict[tuple[int, ...], ImageData] = {}
        results = []
        for fold, (cell, plan) in itertools.product(range(grid.folds or 1), zip(cells, plans, strict=True)):
            data = sources.view_of(plan, dataset)
            if (key := (fold, *data.image_shape)) not in views:
                data = data if grid.folds is None else data.with_fold(fold, grid.folds)
                views = {key: data.with_pool(pool, options.match_patients)}
            data, place = views[key], folder if grid.folds is None else folder / f"fold-{fold + 1}"
            number = None if grid.folds is None else fold
            if kind := plan.experiment.pretraining:
                shared = replace(cell, experiment=kind, label_fraction=1, seed=0)
                parent = place / f"pretraining-{kind}"
                _finish(parent, make_plan(shared, machines), building, data, number, scored=False)
                cell = replace(cell, pretrained=str(parent), pretrain_epochs=None, pretrain_data=())
            name = f"{cell.experiment}-{cell.label_fraction:g}-seed{cell.seed}"
            _finish(place / name, make_plan(cell, machines), building, data, number, scored=True)
            results.append(evaluation.read_results(place / name))
        devices.on_writer(lambda: print("", evaluation.write_study_report(folder, results), sep="\n"))
    print(f"The study is in {folder}. Open {folder / 'report.html'}.")
    return folder


def _cell(options: TrainOptions, seed: int, experiment: str, fraction: float) -> TrainOptions:
    """Flags about pretraining do not apply to the baselines that have none."""
    cell = replace(options, experiment=experiment, label_fraction=fraction, seed=seed)  # type: ignore[arg-type]
    if experiment in ("bce", "imagenet"):
        return replace(cell, pretrained=None, pretrain_epochs=None, pretrain_data=())
    return cell


def _finish(folder: Path, plan: Plan, building: BuildOptions, data: ImageData, fold: int | None, scored: bool) -> None:
    if not (folder / run_folder.RECORD).exists():
        print(f"\n== {folder} ==", flush=True)
        with continued_folder(folder, run_folder.FLAGS, sources.flag_file(plan.options, building)):
            train(plan, data, folder, scored, fold, report=False)
        keras.utils.clear_session()
