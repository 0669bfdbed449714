"""MedMNIST's .npz files: `train_images`, `train_labels`, and the same for `val` and `test`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.rows import Listing, Row

_CHEST_FINDINGS = (
    *("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule", "Pneumonia", "Pneumothorax"),
    *("Consolidation", "Edema", "Emphysema", "Fibrosis", "Pleural_Thickening", "Hernia"),
)


def read_medmnist(path: Path, scratch: Path | None) -> Listing:
    """The images are unpacked into `scratch` and mapped, not loaded. Without it, only the labels are read."""
    name = path.stem.lower()
    # Of MedMNIST's sets only the retina's numbers are grades, and only the breast's 0 (malignant) is the disease.
    listing = Listing(
        [], has_fixed_classes=True, numbers_are_grades=name.startswith("retina") if "mnist" in name else None
    )
    listing.positive_class = "0" if name.startswith("breastmnist") else None
    try:
        with zipfile.ZipFile(path) as archive:
            for part in ("train", "val", "test"):
                if f"{part}_images.npy" in archive.namelist():
                    with archive.open(f"{part}_labels.npy") as file:
                        labels = np.lib.format.read_array(file)
                    images = np.load(archive.extract(f"{part}_images.npy", scratch), mmap_mode="r") if scratch else None
                    _add_rows(listing, part, labels.reshape(len(labels), -1), images, name)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
        raise InputError(f"{path} is no usable MedMNIST file: {error}. Download a 2D set again.") from None
    if not listing.rows:
        raise InputError(f"{path} has no arrays named train_images and train_labels, as MedMNIST's files have.")
    return listing


def _add_rows(listing: Listing, part: str, labels: np.ndarray, images: np.ndarray | None, name: str) -> None:
    if images is not None:
        if images.ndim not in (3, 4) or images.shape[3:] not in ((), (1,), (3,)):
            raise ValueError(f"{part}_images has the shape {images.shape}, which is not that of 2D images")
        if len(images) != len(labels):
            raise ValueError(f"{part} has {len(images):,} images and {len(labels):,} labels")
        images = np.asarray(images)
    if (width := labels.shape[1]) > 1:
        is_chest = name.startswith("chestmnist") and width == len(_CHEST_FINDINGS)
        listing.mark_names = list(_CHEST_FINDINGS if is_chest else map(str, range(width)))
    for number, values in enumerate(labels.tolist()):
        row = Row(f"{part}/{number}", None if images is None else images[number], split=names.split_named(part))
        if width > 1:
            row.marks = {name: int(value) for name, value in zip(listing.mark_names, values, strict=True) if value}
        else:
            row.label = str(values[0])
        listing.rows.append(row)
