"""A grid of runs that share their data and their pretraining, and one report on them all."""

import dataclasses
import itertools
from dataclasses import replace
from pathlib import Path

import keras

from kmae import evaluation
from kmae.data import ImageData
from kmae.runs.folder import continued_folder
from kmae.runs.reader import FLAGS, RECORD
from kmae.runtime import devices
from kmae.runtime.machines import Machines
from kmae.training.settings import Pretraining
from kmae.workflows import format_1, sources
from kmae.workflows.experiments import COMPARED_BY_DEFAULT, EXPERIMENTS
from kmae.workflows.options import TrainOptions
from kmae.workflows.planning import Draft, make_draft, settle
from kmae.workflows.running import run_plan
from tfrecords_builder import BuildOptions, InputError
from tfrecords_builder.command import option

GRID_FLAGS = ("experiment", "label_fraction", "seed")
_FLAGS = "study.flags"


@dataclasses.dataclass(frozen=True)
class Grid:
    """The flags that `python -m kmae.study` adds to the training flags."""

    experiments: tuple[str, ...] = option(COMPARED_BY_DEFAULT, "The experiments to compare.")
    label_fractions: tuple[float, ...] = option((1.0,), "The shares of the training labels to try.")
    seeds: tuple[int, ...] = option((0, 1, 2), "Each seed repeats every fine-tuning; the pretraining is shared.")
    folds: int | None = option(None, "Cross-validate by patient in so many folds, in place of the dataset's splits.")


def run_study(
    grid: Grid, options: TrainOptions, building: BuildOptions | None = None, machines: Machines | None = None
) -> Path:
    """Does what `python -m kmae.study` does. Started again on the same folder, it continues."""
    building, machines = building or BuildOptions(), machines or Machines()
    if not (options.output and grid.experiments and grid.label_fractions and grid.seeds):
        raise InputError("A study needs --output, and one or more each of --experiments, --label_fractions, --seeds.")
    with machines.started():
        cells = dict.fromkeys(itertools.product(grid.seeds, grid.experiments, grid.label_fractions))
        drafts = [make_draft(_cell(options, *cell), machines) for cell in cells]
        sources.check(options, building, machines)
        flags = sources.flag_file(options, building, GRID_FLAGS) + (f"--folds={grid.folds}\n" if grid.folds else "")
        flags = format_1.flags_as_begun(flags + sources.data_record(options, building), options, building, _FLAGS)
        with continued_folder(Path(options.output).expanduser(), _FLAGS, flags) as folder:
            largest = replace(max(drafts, key=Draft.image_size), options=options)
            dataset, pool = sources.open_datasets(largest, building, folder)
            views, results = dict[tuple[int, ...], ImageData](), []
            for fold, draft in itertools.product(range(grid.folds or 1), drafts):
                data = draft.view_of(dataset)
                if (key := (fold, *data.image_shape)) not in views:
                    data = data if grid.folds is None else data.with_fold(fold, grid.folds)
                    views = {key: data.with_pool(pool, options.match_patients)}
                place = folder if grid.folds is None else folder / f"fold-{fold + 1}"
                results.append(evaluation.read_results(_run_cell(draft, views[key], place, building, machines)))
            devices.on_writer(lambda: print("", evaluation.write_study_report(folder, results), sep="\n"))
        print(f"The study is in {folder}. Open {folder / 'report.html'}.")
    return folder


def _cell(options: TrainOptions, seed: int, experiment: str, fraction: float) -> TrainOptions:
    cell = replace(options, experiment=experiment, label_fraction=fraction, seed=seed)
    return (
        cell
        if EXPERIMENTS[experiment].takes_pretrained
        else replace(cell, pretrained=None, pretrain_epochs=None, pretrain_data=())
    )


def _run_cell(draft: Draft, data: ImageData, place: Path, building: BuildOptions, machines: Machines) -> Path:
    def finished(name: str, draft: Draft) -> Path:
        if not (place / name / RECORD).exists():
            print(f"\n== {place / name} ==", flush=True)
            with continued_folder(place / name, FLAGS, sources.flag_file(draft.options, building)) as folder:
                run_plan(settle(draft, data), data, folder, machines, report=False)
            keras.utils.clear_session()
        return place / name

    cell = draft.options
    if isinstance(first := draft.stages[0], Pretraining):  # it is shared by all cells that pretrain in the same way
        kind = str(first.objective)
        shared = replace(cell, experiment=kind if kind in EXPERIMENTS else cell.experiment, label_fraction=1, seed=0)
        parent = finished(f"pretraining-{kind}", replace(draft, options=shared, stages=(first,)))
        draft = make_draft(replace(cell, pretrained=str(parent), pretrain_epochs=None, pretrain_data=()), machines)
    return finished(f"{cell.experiment}-{cell.label_fraction:g}-seed{cell.seed}", draft)
