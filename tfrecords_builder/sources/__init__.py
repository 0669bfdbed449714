"""Each kind of input, as the same rows."""

from pathlib import Path

from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Listing, Row
from tfrecords_builder.sources import folders
from tfrecords_builder.sources.discovery import evident_tables, named_tables
from tfrecords_builder.sources.files import is_image, walk
from tfrecords_builder.sources.medmnist import read_medmnist
from tfrecords_builder.sources.merging import merge_tables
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
    classes = {} if options.format == "unlabelled" else folders.class_folders(files)
    are_patients = options.format != "folders" and folders.look_like_patients(classes)
    classes = {} if are_patients else classes

    need_labels = options.format != "unlabelled" and len(set(classes.values())) < 2
    tables = named_tables(options, need_labels) or evident_tables(others, options, need_labels)
    if not files and not (is_dry and tables):
        raise InputError(f"{root} holds no JPEG, PNG, TIFF, BMP or DICOM image. Check the path; unpack any archive.")
    listing = merge_tables(tables, files, options)
    if options.format != "folders" and any(table.has_labels for table in tables):
        # A table that merely lies among class folders does not take their labels from the images that it omits.
        listed = set() if options.labels else {row.label.casefold() for row in listing.rows}
        classes = {row: name for row, name in classes.items() if not row.label and name.casefold() in listed}
    elif are_patients:
        listing.notes.append("The folders look like patients, not classes. If they are classes, pass --format=folders.")
    for row, name in classes.items():
        folders.apply_class(row, name)
    return listing
