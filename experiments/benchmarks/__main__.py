"""Times kmae beside its peers in one run, and prints the ratios. Needs pip install ".[peers,tfds]".

python -m experiments.benchmarks --suites=training --tasks=mae
"""

import dataclasses

from experiments.benchmarks import building, epochs, headline, prediction, reading, training
from tfrecords_builder import InputError
from tfrecords_builder.command import define_flags, from_flags, option, run_command


@dataclasses.dataclass(frozen=True)
class Suites:
    suites: tuple[str, ...] = option(
        ("training", "reading", "building", "prediction"), "Also: epochs, streaming, headline."
    )


def main() -> None:
    options = from_flags(training.TrainingOptions)
    suites = {
        "training": lambda: training.main(options),
        "reading": lambda: reading.main(options),
        "building": building.main,
        "prediction": lambda: prediction.main(options.peer_python, (options.backbone,), options.rounds),
        "epochs": lambda: epochs.epochs(options),
        "streaming": epochs.streaming,
        "headline": lambda: headline.main(options),
    }
    for name in from_flags(Suites).suites:
        if name not in suites:
            raise InputError(f"--suites={name} is unknown. Choose from {', '.join(suites)}.")
        suites[name]()


if __name__ == "__main__":
    define_flags(Suites)
    define_flags(training.TrainingOptions)
    run_command(main)
