"""python -m kmae.study --flagfile=experiments/thesis.flags --data=xrays --output=study
python -m kmae.study --experiments=bce,triplet --folds=5 --backbone=vit_micro --data=xrays --output=study

Compares experiments over label fractions and seeds. Started again, it continues.
For an image folder, the flags of python -m tfrecords_builder (--labels and the rest) apply too.
"""

from kmae.runtime.machines import Machines
from kmae.workflows.options import OWN_BUILDER_FLAGS, TrainOptions
from kmae.workflows.study import GRID_FLAGS, Grid, run_study
from tfrecords_builder import BuildOptions
from tfrecords_builder.command import define_flags, from_flags, run_command


def main() -> None:
    options, building = from_flags(TrainOptions, GRID_FLAGS), from_flags(BuildOptions, OWN_BUILDER_FLAGS)
    run_study(from_flags(Grid), options, building, from_flags(Machines))


if __name__ == "__main__":
    define_flags(Grid)
    define_flags(TrainOptions, GRID_FLAGS)
    define_flags(Machines)
    define_flags(BuildOptions, OWN_BUILDER_FLAGS, listed=False)
    run_command(main)
