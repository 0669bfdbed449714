"""python -m kmae.explain --run=run --input=xray.png --output=explanation.png

Draws a heat map over an image, beside the training images that are nearest to it.
"""

import dataclasses
from pathlib import Path

from kmae.deployment.explaining import check_picture_path, explain_image
from tfrecords_builder import InputError
from tfrecords_builder.command import define_flags, from_flags, option, run_command


@dataclasses.dataclass(frozen=True)
class ExplainOptions:
    run: str | None = option(None, "The folder that kmae.train wrote.")
    input: str | None = option(None, "One image file.")
    output: str = option("explanation.png", "The picture to create: .png, .pdf, .svg or .jpg.")
    class_name: str | None = option(None, "The class to map. Default: the predicted one.")
    neighbours: int = option(6, "How many training images to show. With 0, the picture shows no other patient.")


def main() -> None:
    options = from_flags(ExplainOptions)
    if not (options.run and options.input) or Path(options.input).expanduser().is_dir():
        raise InputError("Say which run to use with --run=RUN, and name one image file with --input=FILE.")
    check_picture_path(Path(options.output).expanduser())
    explanation = explain_image(options.run, options.input, options.class_name, options.neighbours)
    explanation.save(options.output)
    print(explanation.verdict())
    if len(explanation.neighbours):
        print("Nearest training images:", explanation.neighbours.to_string(index=False), sep="\n")
    print(f"Open {options.output}.")


if __name__ == "__main__":
    define_flags(ExplainOptions)
    run_command(main)
