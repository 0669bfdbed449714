"""What `python -m kmae.train` does."""

import time

from kmae.runs.folder import continued_folder, unfinished_or_new
from kmae.runs.reader import FLAGS, RECORD, Run
from kmae.runtime.machines import Machines
from kmae.workflows import format_1, sources
from kmae.workflows.options import TrainOptions
from kmae.workflows.planning import make_draft, settle
from kmae.workflows.running import run_plan
from tfrecords_builder import BuildOptions


def run_experiment(
    options: TrainOptions, building: BuildOptions | None = None, machines: Machines | None = None
) -> Run:
    """Does what `python -m kmae.train` does. `building` applies where the data is an image folder."""
    began, building, machines = time.perf_counter(), building or BuildOptions(), machines or Machines()
    with machines.started():
        draft = make_draft(options, machines)
        sources.check(options, building, machines)
        flags = sources.flag_file(options, building) + sources.data_record(options, building)
        flags = format_1.flags_as_begun(flags, options, building, FLAGS)
        with continued_folder(unfinished_or_new(options.output, options.experiment, flags), FLAGS, flags) as folder:
            if (folder / RECORD).is_file():
                print(f"{folder} is finished already, and is left as it is.")
            else:
                dataset, pool = sources.open_datasets(draft, building, folder)
                data = draft.view_of(dataset).with_pool(pool, options.match_patients)
                run_plan(settle(draft, data), data, folder, machines, began)
        print(f"The run is in {folder}. Open {folder / 'report.html'}.")
    return Run(folder)
