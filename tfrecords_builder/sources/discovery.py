"""Which label files to read: those that the user names, or else the evident ones in the input."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources.cells import TABLE_EXTENSIONS
from tfrecords_builder.sources.tables import Table, read_table

_NO_LABEL_FILE = re.compile(r"submission|readme|licen[sc]e|bbox|prediction|visualchexbert", re.IGNORECASE)
_LABEL_FILE = re.compile(r"label|annotation|grad(e|ing)|^(train|test|val)", re.IGNORECASE)
_MAX_TABLES, _MAX_DEPTH = 20, 2


def named_tables(options: BuildOptions) -> list[Table]:
    tables = []
    for entry in options.labels:
        split, _, name = entry.partition("=")
        if not (name and split.isalpha() and names.split_named(split)):
            split, name = "", entry
        path = Path(name).expanduser()
        if not path.exists() and options.input and (inside := Path(options.input).expanduser() / name).exists():
            path = inside
        tables.append(read_table(path, options, names.split_named(split)))
    return tables


def evident_tables(other_files: Sequence[tuple[str, str]], options: BuildOptions, required: bool) -> list[Table]:
    """`other_files` are the input's files that are no images. A table that cannot be read is an error if labels are
    `required` or its name promises them; otherwise it is taken for something else."""
    paths = [
        Path(path)
        for shown, path in other_files
        if shown.lower().endswith(TABLE_EXTENSIONS)
        and shown.count("/") <= _MAX_DEPTH
        and not _NO_LABEL_FILE.search(shown.rpartition("/")[2])
    ]
    if len(paths) > _MAX_TABLES:  # such as a report beside each image
        paths = [path for path in paths if _LABEL_FILE.search(path.name)][:_MAX_TABLES]
    tables, errors = [], []
    for path in paths:
        try:
            tables.append(read_table(path, options))
        except InputError as error:
            if _LABEL_FILE.search(path.name) or required:
                errors.append(error)
    labelled = [table for table in tables if table.has_labels]
    if errors and (not labelled or any(table.split for table in labelled)):
        raise InputError(f"{errors[0]} To choose the label files, pass --labels; to use none, --format=folders.")
    splits, formats = {table.split for table in labelled}, {table.format.name for table in labelled}
    are_parts = len(splits - {""}) == len(labelled) and len(formats) == 1
    if len(labelled) > 1 and not are_parts and formats != {"rsna"}:
        listed = ", ".join(table.path.name for table in labelled)
        raise InputError(f"{options.input} holds several label files: {listed}. Choose with --labels=FILE,FILE.")
    # A table without labels may still give patients, or a split as NIH's test_list.txt does.
    return [
        table for table in tables if table.has_labels or table.split or table.rows[0].patient or table.rows[0].split
    ]
