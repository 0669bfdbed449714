"""Trains a classifier, and writes it with its scores and a report. Started again, it continues.

python -m kmae.train --experiment=triplet                       (on synthetic phantoms)
python -m kmae.train --experiment=triplet --data=xrays --backbone=vit_micro --output=run
"""

from kmae.training import Machines, TrainOptions, run_experiment
from kmae.training.options import OWN_BUILDER_FLAGS
from tfrecords_builder import BuildOptions
from tfrecords_builder.command import define_flags, from_flags, run_command


def main() -> None:
    run_experiment(from_flags(TrainOptions), from_flags(BuildOptions, skip=OWN_BUILDER_FLAGS), from_flags(Machines))


if __name__ == "__main__":
    define_flags(TrainOptions)
    define_flags(Machines)
    define_flags(BuildOptions, skip=OWN_BUILDER_FLAGS)
    run_command(main)
