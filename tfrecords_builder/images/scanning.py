"""The one pass over the image files: each is decoded once, then resized, spooled and described."""

import dataclasses
import sys
import warnings
from pathlib import Path

import cv2
import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.images import fingerprints
from tfrecords_builder.images.decoding import UnreadableImage
from tfrecords_builder.images.png import encode_png
from tfrecords_builder.images.preprocessing import Preprocessing, with_channels
from tfrecords_builder.images.spool import Spool
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.parallel import map_in_batches
from tfrecords_builder.progress import progress_bar
from tfrecords_builder.rows import Row

_BLANK_RANGE = 4  # grey levels
_COLOUR_SPREAD, _COLOURED_SHARE = 6, 0.001


@dataclasses.dataclass(slots=True)
class Traits:
    """What the audit and the splits need to know of an image."""

    original_size: tuple[int, int]
    encoding: str
    patient_id: str
    channels: int  # as spooled
    coloured: bool
    blank: bool
    borders: bytes


@dataclasses.dataclass
class Scan:
    """The readable images; the fields run in parallel."""

    rows: list[Row]
    traits: list[Traits]
    fingerprints: np.ndarray
    pngs: Spool


def _is_coloured(image: np.ndarray) -> bool:
    if image.shape[2] == 1:
        return False
    red, green, blue = cv2.split(image)
    spread = cv2.max(cv2.absdiff(red, green), cv2.absdiff(green, blue))
    return bool(np.count_nonzero(spread > _COLOUR_SPREAD) > _COLOURED_SHARE * spread.size)


def _borders(small: np.ndarray) -> bytes:
    """The brightness along a thumbnail's edge, in four stretches a side."""
    edges = np.stack([small[0], small[-1], small[:, 0], small[:, -1]])
    return cv2.resize(edges, (4, 4), interpolation=cv2.INTER_AREA).tobytes()


def _scan_image(row: Row, preprocessing: Preprocessing, compress: bool) -> tuple[bytes, np.ndarray, Traits] | str:
    if row.image is None:
        return "missing: no such image in the input"
    try:
        picture = preprocessing.open(row.image)
    except UnreadableImage as error:
        return f"unreadable: {error.reason}"
    square = preprocessing.square(picture.pixels)
    small = fingerprints.thumbnail(picture.pixels)
    traits = Traits(
        original_size=picture.original_size,
        encoding=sys.intern(picture.encoding),
        patient_id=picture.patient_id,
        channels=square.shape[2],
        coloured=_is_coloured(square),
        blank=bool(np.ptp(small) <= _BLANK_RANGE and np.ptp(with_channels(square, 1)) <= 4 * _BLANK_RANGE),
        borders=_borders(small),
    )
    return encode_png(square, compress), fingerprints.fingerprint(small), traits


def scan_images(
    rows: list[Row], preprocessing: Preprocessing, compress: bool, options: BuildOptions, scratch: Path
) -> Scan:
    """Reads the rows' images in order. Those that cannot be read are left out, if the user allows it."""
    scan = Scan([], [], np.empty((len(rows), fingerprints.WORDS), "<u8"), Spool(scratch))
    batches = map_in_batches(lambda row: (row, _scan_image(row, preprocessing, compress)), rows, options.workers)
    with warnings.catch_warnings(), progress_bar("Reading", len(rows)) as progress:
        warnings.simplefilter("ignore")  # decoders warn of harmless flaws, and pydicom quotes header values
        for batch in batches:
            pngs = []
            for row, result in batch:
                if isinstance(result, str):
                    row.left_out = result
                    continue
                png, scan.fingerprints[len(scan.rows)], traits = result
                pngs.append(png)
                scan.rows.append(row)
                scan.traits.append(traits)
            scan.pngs.extend(pngs)
            progress.update(len(batch))
    scan.fingerprints = scan.fingerprints[: len(scan.rows)]

    faults = sorted(f"  {row.path}: {row.left_out}" for row in rows if row.left_out)
    if faults and not (options.skip_bad and scan.rows):
        remedy = "Mend or remove them, or pass --skip_bad to leave them out." if scan.rows else "Check --input."
        heading = f"{len(faults):,} of {len(rows):,} images in {options.input} cannot be read"
        raise InputError("\n".join([f"{heading}:", *faults, f"{heading}. {remedy}"]))
    return scan
