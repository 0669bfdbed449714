"""python -m tfrecords_builder --input=xrays --output=dataset
python -m tfrecords_builder --input=images --labels=labels.csv --output=dataset
python -m tfrecords_builder --input=xrays --dry_run
python -m tfrecords_builder --output=dataset --verify

Turns a folder of images into an audited TFRecord dataset.
"""

import io
import json
import sys

from tfrecords_builder import BuildOptions, InputError, build, count_labels, verify
from tfrecords_builder.command import define_flags, from_flags, run_command


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name need not fit the terminal's encoding
    options = from_flags(BuildOptions)
    if options.verify:
        if not (path := options.output or options.input):
            raise InputError("Say which dataset to check: --verify --output=DATASET.")
        dataset = verify(path, options.workers)
        print(f"{dataset.path} is intact: {len(dataset):,} images in {len(dataset.summary['shards'])} shards.")
    elif options.dry_run:
        summary = count_labels(options)
        print(*summary["notes"], sep="\n", file=sys.stderr)  # so that the output stays JSON
        print(json.dumps(summary, indent=1))
    else:
        build(options)


if __name__ == "__main__":
    define_flags(BuildOptions)
    run_command(main)
