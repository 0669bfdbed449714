"""python -m kmae.prune --run=run --tolerance=0.01 --output=pruned

Cuts a finished run's model at the shallowest depth that scores nearly as well, into a new run.
"""

from kmae.runtime import hardware
from kmae.workflows.pruning import PruneOptions, prune_run
from tfrecords_builder import InputError
from tfrecords_builder.command import define_flags, from_flags, run_command


def main() -> None:
    hardware.cache_compilations()
    pruning = prune_run(from_flags(PruneOptions))
    if pruning.run is None:
        raise InputError(
            f"No cut scores within the tolerance, so {pruning.folder} has depths.png but no model. "
            "Raise --tolerance, or choose a --depth and win the score back with --epochs."
        )


if __name__ == "__main__":
    define_flags(PruneOptions)
    run_command(main)
