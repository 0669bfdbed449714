"""Which label files to read: those that the user names, or else the evident ones in the input."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources.cells import TABLE_EXTENSIONS
from tfrecords_builder.sources.columns import NoFileColumn, NoLabelColumn
from tfrecords_builder.sources.files import is_image
from tfrecords_builder.sources.tables import Table, read_table

_NO_LABEL_FILE = re.compile(r"submission|readme|licen[sc]e|bbox|prediction|visualchexbert", re.IGNORECASE)
_LABEL_FILE = re.compile(r"label|annotation|grad(e|ing)|^(train|test|val)", re.IGNORECASE)
_MAX_TABLES, _MAX_DEPTH = 20, 2


def is_input(path: str) -> bool:
    """Whether a build may read this file of its input folder."""
    return path.lower().endswith((*TABLE_EXTENSIONS, ".npz")) or ".tfrecord" in Path(path).name or is_image(path)


def named_tables(options: BuildOptions, need_labels: bool) -> list[Table]:
    tables = []
    for entry in options.labels:
        split, _, name = entry.partition("=")
        if not (name and split.isalpha() and names.split_named(split)):
            split, name = "", entry
        path = Path(name).expanduser()
        if not path.exists() and options.input and (inside := Path(options.input).expanduser() / name).exists():
            path = inside
        tables.append(read_table(path, options, need_labels, names.split_named(split)))
    return tables


def _candidates(other_files: Sequence[tuple[str, str]]) -> list[Path]:
    paths = [
        Path(path)
        for shown, path in other_files
        if shown.lower().endswith(TABLE_EXTENSIONS)
        and shown.count("/") <= _MAX_DEPTH
        and not _NO_LABEL_FILE.search(shown.rpartition("/")[2])
    ]
    if len(paths) > _MAX_TABLES:  # such as a report beside each image
        return [path for path in paths if _LABEL_FILE.search(path.name)][:_MAX_TABLES]
    return paths


def evident_tables(other_files: Sequence[tuple[str, str]], options: BuildOptions, need_labels: bool) -> list[Table]:
    """The label files among the input's files that are no images. One with a fault is never passed over silently."""
    columns = (options.file_column, options.label_column, options.patient_column, options.split_column)
    required = options.format not in (None, "folders", "unlabelled") or any(columns)
    tables, doubts = [], []
    for path in _candidates(other_files) if required or options.format != "folders" else ():
        try:
            tables.append(read_table(path, options, need_labels))
        except (NoFileColumn, NoLabelColumn) as error:
            names_patients = isinstance(error, NoLabelColumn) and error.has_patients
            if required or names_patients or (need_labels and _LABEL_FILE.search(path.name)):
                doubts.append(error)
        except InputError as error:
            if path.suffix.lower() != ".txt" or _LABEL_FILE.search(path.name):
                raise InputError(f"{error} If it is no label file, pass --labels or --format=folders.") from None

    labelled = [table for table in tables if table.has_labels]
    if doubts and not labelled and (need_labels or not tables):
        raise doubts[0]
    if required and not tables:
        raise InputError(f"These flags describe a label file, but {options.input} holds none. Name it with --labels.")
    splits, formats = {table.split for table in labelled}, {table.format.name for table in labelled}
    are_parts = len(splits - {""}) == len(labelled) and len(formats) == 1
    if len(labelled) > 1 and not are_parts and formats != {"rsna"}:
        listed = ", ".join(table.path.name for table in labelled)
        raise InputError(f"{options.input} holds several label files: {listed}. Choose with --labels=FILE,FILE.")
    # A table without labels may still give patients, or a split as NIH's test_list.txt does.
    return [
        table for table in tables if table.has_labels or table.split or any(r.patient or r.split for r in table.rows)
    ]
