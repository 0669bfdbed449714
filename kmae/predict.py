"""python -m kmae.predict --run=run --input=new_xrays --output=predictions.csv

Writes a finished run's class probabilities for an image, or for every image in a folder.
"""

import dataclasses

from kmae.deployment.predicting import predict_files
from kmae.runtime import hardware
from tfrecords_builder import InputError
from tfrecords_builder.command import define_flags, from_flags, option, run_command


@dataclasses.dataclass(frozen=True)
class PredictOptions:
    run: str | None = option(None, "The folder that kmae.train wrote.")
    input: str | None = option(None, "An image file, a folder of them, or a MedMNIST file.")
    output: str = option("predictions.csv", "The table to create.")
    embeddings: bool = option(False, "Adds the backbone's features as the columns embedding_0, embedding_1...")
    precision: hardware.Precision = option("float32", "auto is faster on some hardware, and is less exact.")


def main() -> None:
    options = from_flags(PredictOptions)
    if not (options.run and options.input):
        raise InputError("Say which run to use with --run=RUN, and on which images with --input=FOLDER.")
    hardware.cache_compilations()
    counts = predict_files(options.run, options.input, options.output, options.embeddings, options.precision)
    print(f"Images scored: {counts.scored:,}. The table is {options.output}.", counts.decision_rule, sep="\n")
    if counts.unfamiliar is None:
        print(f"Images unlike the training data are not flagged, as {options.run} keeps no training sample.")
    elif counts.unfamiliar:
        print(f"Unlike the training data: {counts.unfamiliar:,}. Do not trust the rows marked in `unfamiliar`.")
    if counts.unreadable:
        raise InputError(f"Files not read: {counts.unreadable:,}. The `error` column of {options.output} says why.")


if __name__ == "__main__":
    define_flags(PredictOptions)
    run_command(main)
