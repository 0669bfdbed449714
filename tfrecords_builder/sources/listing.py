"""Each kind of input, as the same rows."""

import collections
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import FOLDERS, Listing, Row
from tfrecords_builder.sources import folders
from tfrecords_builder.sources.discovery import find_tables
from tfrecords_builder.sources.files import is_image, walk
from tfrecords_builder.sources.masks import leave_out_masks
from tfrecords_builder.sources.matching import FileIndex
from tfrecords_builder.sources.medmnist import read_medmnist
from tfrecords_builder.sources.merging import merge_tables
from tfrecords_builder.sources.readings import plan_readings
from tfrecords_builder.sources.tfds import read_tfds
from tfrecords_builder.splitting.patients import apply_pattern
from tfrecords_builder.storage import layout


def list_images(options: BuildOptions, scratch: Path | None) -> Listing:
    """`scratch` takes images that have to be unpacked. Without it this is a dry run, and images need not exist."""
    root = Path(options.input).expanduser()
    if not options.input and not options.labels:
        raise InputError("Say what to count, with --labels=FILE or --input=DIR.")
    archive = next((Path(name) for name in (str(root), *options.labels) if name.lower().endswith(".npz")), None)
    if options.format == "tfds" or (options.input and _is_tfds(root)):
        listing = read_tfds(options, scratch)
    elif not root.exists() and (scratch or not options.labels):
        raise InputError(f"{root} does not exist. Check the path of the image folder.")
    elif archive or options.format == "medmnist":
        listing = read_medmnist(archive or root, scratch)
    else:
        listing = _list_folder(root, options, is_dry=scratch is None)
    for row in listing.rows if options.format == "unlabelled" else ():
        row.label, row.marks, listing.mark_names = "", None, []
    if not listing.kept():
        raise InputError(
            f"Every image of {options.input or options.labels[0]} is left out ({listing.rows[0].left_out})."
        )
    if options.patient_pattern:
        apply_pattern(listing.rows, options.patient_pattern)
    return listing


def _is_tfds(root: Path) -> bool:
    if layout.is_dataset(root):
        raise InputError(f"{root} is a built dataset already. Point --input at the images, or check it with --verify.")
    return (root / layout.TFDS_INFO).is_file() and (root / layout.TFDS_FEATURES).is_file()


def _list_folder(root: Path, options: BuildOptions, is_dry: bool) -> Listing:
    if root.is_file():
        raise InputError(f"{root} is a file. --input takes the folder of the images, and --labels a label file.")
    files, others = [], []
    for shown, path in walk(str(root)) if options.input and root.exists() else ():
        if is_image(path):
            files.append(row := Row(shown, path))
            row.split, row.folders = folders.split_of(row), folders.telling_folders(row)
        else:
            others.append((shown, path))
    if not options.keep_masks:
        leave_out_masks(files)
    index, listing = FileIndex(files), Listing(list(files))
    found = find_tables(others, index, options)
    if not files and not (is_dry and found.tables):
        raise InputError(f"{root} holds no JPEG, PNG, TIFF, BMP or DICOM image. Check the path; unpack any archive.")

    try:
        classes, doubt = _class_folders(listing, options), None
    except InputError as error:  # it matters only if no table has the labels
        classes, doubt = {}, error
    readings = plan_readings(found, index, options, has_class_folders=len(set(classes.values())) > 1)
    has_labels = any(reading.labels or reading.list_class for reading in readings)
    if doubt and not has_labels:
        raise doubt
    listing.notes = found.notes + ([] if has_labels else listing.notes)
    merge_tables(readings, listing, options)
    if has_labels:
        classes = _beside_tables(classes, listing, options)
    elif classes:
        listing.label_origin = FOLDERS
        listing.notes.append(f"The classes are the folders: {', '.join(sorted(set(classes.values())))[:400]}.")
    for row, name in classes.items():
        folders.apply_class(row, name)
    for row in files:
        row.source = row.source or folders.site_of(row)
    _note_folders(listing, set(classes.values()) | {row.label for row in files})
    return listing


def _class_folders(listing: Listing, options: BuildOptions) -> dict[Row, str]:
    classes = {} if options.format == "unlabelled" else folders.class_folders(listing.kept(), options)
    is_forced = options.format == "folders" or options.classes or options.grades
    if not is_forced and folders.look_like_patients(collections.Counter(classes.values())):
        listing.notes.append("The folders look like patients, not classes. If they are classes, pass --format=folders.")
        return {}
    return classes


def _beside_tables(classes: dict[Row, str], listing: Listing, options: BuildOptions) -> dict[Row, str]:
    """A table that merely lies among class folders does not take their labels from the images that it omits."""
    if options.labels:
        return {}
    listed = {names.spelling_key(row.label) for row in listing.rows}
    classes = {row: name for row, name in classes.items() if names.spelling_key(name) in listed}
    differing = [
        r for r, name in classes.items() if r.label and names.spelling_key(r.label) != names.spelling_key(name)
    ]
    if differing and len(set(classes.values())) > 1 and not options.label_column and not options.format:
        row = differing[0]
        raise InputError(
            f"{len(differing):,} images have one label by their folder and another by {listing.label_origin}: "
            f"{row.path} is listed as {row.label!r}. Pass --format=table to follow the table, or --format=folders."
        )
    return {row: name for row, name in classes.items() if not row.label}


def _note_folders(listing: Listing, classes: set[str]) -> None:
    if others := sorted({name for row in listing.kept() for name in row.folders} - classes):
        shown = ", ".join(others[:6]) + (f" and {len(others) - 6:,} more" if len(others) > 6 else "")
        listing.notes.append(f"Folders that were not taken as classes (see --classes): {shown}.")
    if count := sum(row.left_out.startswith("mask") for row in listing.rows):
        listing.notes.append(f"{count:,} files are masks, and are left out. --keep_masks keeps them.")
