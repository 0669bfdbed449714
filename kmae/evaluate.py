"""python -m kmae.evaluate --run=run --data=other_hospital --output=scores

Scores a finished run on a dataset's test split, or on a folder of labelled images.
For an image folder, the flags of python -m tfrecords_builder (--labels and the rest) apply too.
"""

import dataclasses

from kmae.workflows.evaluating import evaluate_run
from kmae.workflows.options import MATCH_PATIENTS_HELP, OWN_BUILDER_FLAGS
from tfrecords_builder import BuildOptions, InputError
from tfrecords_builder.command import define_flags, from_flags, option, run_command

# The run decides how images are resized, and every image is test data.
_SKIPPED = (
    *OWN_BUILDER_FLAGS,
    "fit",
    "trim_border",
    "channels",
    "validation_fraction",
    "test_fraction",
    "resplit",
    "keep_splits",
)


@dataclasses.dataclass(frozen=True)
class EvaluateOptions:
    run: str | None = option(None, "The folder that kmae.train wrote.")
    data: str | None = option(None, "A built dataset or an image folder, with the run's class names.")
    output: str | None = option(None, "The folder to create. Default: runs/evaluation-TIME.")
    match_patients: bool = option(True, MATCH_PATIENTS_HELP)


def main() -> None:
    options = from_flags(EvaluateOptions)
    if not (options.run and options.data):
        raise InputError("Say which run to score with --run=RUN, and on what with --data=DATASET.")
    evaluate_run(options.run, options.data, options.output, from_flags(BuildOptions, _SKIPPED), options.match_patients)


if __name__ == "__main__":
    define_flags(EvaluateOptions)
    define_flags(BuildOptions, _SKIPPED, listed=False)
    run_command(main)
