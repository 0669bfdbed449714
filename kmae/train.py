"""python -m kmae.train --experiment=triplet --data=xrays --backbone=vit_micro --output=run
python -m kmae.train --experiment=triplet                       (on synthetic phantoms)

Trains a classifier, and writes it with its scores and a report. Started again, it continues.
For an image folder, the flags of python -m tfrecords_builder (--labels and the rest) apply too.
"""

from kmae.runtime.machines import Machines
from kmae.workflows.options import OWN_BUILDER_FLAGS, TrainOptions
from kmae.workflows.training import run_experiment
from tfrecords_builder import BuildOptions
from tfrecords_builder.command import define_flags, from_flags, run_command


def main() -> None:
    run_experiment(from_flags(TrainOptions), from_flags(BuildOptions, skip=OWN_BUILDER_FLAGS), from_flags(Machines))


if __name__ == "__main__":
    define_flags(TrainOptions)
    define_flags(Machines)
    define_flags(BuildOptions, skip=OWN_BUILDER_FLAGS, listed=False)
    run_command(main)
