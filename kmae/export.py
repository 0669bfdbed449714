"""python -m kmae.export --run=run --format=onnx --output=model.onnx

Writes a finished run's classifier in a format that runs without kmae, and checks it against the original.
"""

import dataclasses

from kmae.deployment.exporting import FormatName, export_run
from tfrecords_builder import InputError
from tfrecords_builder.command import define_flags, from_flags, option, run_command


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    run: str | None = option(None, "The folder that kmae.train or kmae.prune wrote.")
    format: FormatName = option("saved_model", "For TensorFlow, ONNX Runtime or LiteRT.")
    output: str | None = option(None, "The file to create; for saved_model, the folder.")


def main() -> None:
    options = from_flags(ExportOptions)
    if not (options.run and options.output):
        raise InputError("Say which run to export with --run=RUN, and where to with --output=PATH.")
    print("Converting. With twelve blocks, this can take a minute or two.", flush=True)
    exported = export_run(options.run, options.format, options.output)
    print(f"Wrote {exported.model}. Its probabilities are within {exported.difference:.1e} of the original's.")
    print(f"The classes, preprocessing and decision rule are in {exported.description}.")


if __name__ == "__main__":
    define_flags(ExportOptions)
    run_command(main)
