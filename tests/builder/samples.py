"""Generated images, and ways to look at a dataset."""

import csv
import hashlib
import zlib

import numpy as np
import pydicom
from PIL import Image


def picture(name, size=(64, 64), colour=False):
    """A smooth random picture that depends only on the name."""
    coarse = np.random.default_rng(zlib.crc32(name.encode())).integers(30, 226, (16, 16, 3), np.uint8)
    return Image.fromarray(coarse if colour else coarse[..., 0]).resize(size, Image.Resampling.BICUBIC)


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def write_table(path, rows, encoding="utf-8", **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def write(folder, *paths, **style):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        picture(path, **style).save(folder / path, "JPEG" if path.lower().endswith(("jpg", "jpeg")) else "PNG")


def write_classes(folder, count=10, classes=("normal", "sick"), prefix="", **style):
    """Their names do not suggest patients."""
    paths = [
        f"{prefix}{name}/{prefix[:2]}{at}x{number}.png" for at, name in enumerate(classes) for number in range(count)
    ]
    write(folder, *paths, **style)
    return paths


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=12, compress=None, **fields):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    header.set_pixel_data(pixels, photometric, bits)
    for name, value in fields.items():
        setattr(header, name, value)
    if compress:
        header.compress(compress, encoding_plugin="pydicom")
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def manifest(dataset):
    with (dataset.path / "manifest.csv").open(encoding="utf-8", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def findings(summary):
    return {finding["kind"]: finding["message"] for finding in summary["findings"]}


def labels_by_path(dataset):
    return {
        path: (*dataset.classes, None)[label] for path, label in zip(dataset.index.path, dataset.labels, strict=True)
    }
