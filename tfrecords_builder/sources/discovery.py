"""Which label files to read: those that the user names, or else all that may be one. None goes unmentioned."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources.cells import JSON, TABLE_EXTENSIONS, extension
from tfrecords_builder.sources.files import is_image
from tfrecords_builder.sources.matching import FileIndex
from tfrecords_builder.sources.tables import Table, read_tables

_NOT_DATA = re.compile(r"readme|licen[sc]e|citation|changelog|requirements|sha\d+sums|md5|checksum", re.IGNORECASE)
_NO_TRUTH = re.compile(r"submission|prediction|visualchexbert", re.IGNORECASE)
_LABEL_FILE = re.compile(r"label|annotation|grad(e|ing)|truth|diagnos|^(train|test|val)", re.IGNORECASE)
_OTHER_TABLES = (
    *(".parquet", ".feather", ".arrow", ".xml", ".mat", ".pkl", ".pickle", ".h5", ".npy", ".sav", ".dta"),
    *(".rds", ".rdata", ".numbers", ".sqlite", ".mdb", ".accdb"),
)
_FREE_FORM = (".txt", *JSON)  # which are as often notes or settings
_MAX_FILES, _MIN_SIDECARS = 2000, 5


@dataclasses.dataclass
class Found:
    tables: list[Table] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)  # why files that may hold labels were not read

    def pass_over(self, shown: Sequence[str], reason: str, may_hold_labels: bool = False) -> None:
        if shown:
            listed = ", ".join(shown[:3]) + (f" and {len(shown) - 3:,} more" if len(shown) > 3 else "")
            self.notes.append(f"Not used: {listed}. {reason}")
            self.doubts += [f"{listed} may hold labels. {reason}"] if may_hold_labels else []


def is_input(path: str) -> bool:
    """Whether a build may read this file of its input folder."""
    return extension(path) in (*TABLE_EXTENSIONS, ".npz") or ".tfrecord" in Path(path).name or is_image(path)


def may_hold_labels(path: Path) -> bool:
    return extension(path.name) not in _FREE_FORM or bool(_LABEL_FILE.search(path.name))


def find_tables(other_files: Sequence[tuple[str, str]], index: FileIndex, options: BuildOptions) -> Found:
    """`other_files` are the input's files that are no images, each as its path to show and its path to open."""
    found = Found()
    files = {
        shown: Path(path)
        for shown, path in other_files
        if extension(shown) in (*TABLE_EXTENSIONS, *_OTHER_TABLES) and not _NOT_DATA.search(Path(path).name)
    }
    if options.labels:
        named = {_read_named(entry, found, index, options).resolve() for entry in options.labels}
        found.pass_over([name for name, path in files.items() if path.resolve() not in named], "--labels omits it.")
    elif options.format == "folders" and not options.named_columns():
        found.pass_over(list(files), "--format=folders uses no label file.")
    else:
        _read_all(files, found, index, options)
    return found


def _read(path: Path, shown: str, found: Found, index: FileIndex, options: BuildOptions) -> list[Table]:
    tables, notes = read_tables(path, shown, options, lambda cell: bool(index.key_of(cell)))
    found.tables += tables
    found.notes += notes
    return tables


def _read_named(entry: str, found: Found, index: FileIndex, options: BuildOptions) -> Path:
    split, _, name = entry.partition("=")
    if not (name and split.isalpha() and names.split_named(split)):
        split, name = "", entry
    path = Path(name).expanduser()
    if not path.exists() and options.input and (inside := Path(options.input).expanduser() / name).exists():
        path = inside
    if extension(path.name) in _OTHER_TABLES:
        raise InputError(f"{path} is of a type that is not read. Save its labels as CSV, JSON or .xlsx.")
    if not (tables := _read(path, path.name, found, index, options)):
        remedy = "Check --sheets." if options.sheets else "Check that it is the label file, and was saved whole."
        raise InputError(f"{path} lists no images. {remedy}")
    for table in tables:
        table.split = names.split_named(split) or table.split
    return path


def _read_all(files: dict[str, Path], found: Found, index: FileIndex, options: BuildOptions) -> None:
    def pass_over(shown: list[str], reason: str, may_hold_labels: bool) -> None:
        found.pass_over(shown, reason, may_hold_labels)
        for name in shown:
            del files[name]

    sidecars = [shown for shown, path in files.items() if index.key_of(path.stem)]
    reason = "A file for each image is not read; gather the labels in one table."
    pass_over(sidecars if len(sidecars) >= min(_MIN_SIDECARS, len(index.files)) else [], reason, True)
    reason = "This type of file is not read; save it as CSV."
    pass_over([shown for shown in files if extension(shown) in _OTHER_TABLES], reason, True)
    reason = "By its name it holds no true labels; --labels would use it."
    pass_over([shown for shown, path in files.items() if _NO_TRUTH.search(path.name)], reason, False)
    if len(files) > _MAX_FILES:
        reason = f"There are over {_MAX_FILES:,} such files; name those with labels in --labels."
        pass_over([shown for shown, path in files.items() if not _LABEL_FILE.search(path.name)], reason, True)
    for shown, path in files.items():
        try:
            if not _read(path, shown, found, index, options):
                found.pass_over([shown], "It has no rows.", bool(_LABEL_FILE.search(path.name)))
        except InputError as error:
            if may_hold_labels(path):
                raise InputError(f"{error} If it is no label file, pass --labels or --format=folders.") from None
            found.pass_over([shown], str(error), may_hold_labels=extension(shown) in JSON)
