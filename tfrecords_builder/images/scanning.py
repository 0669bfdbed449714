"""The one pass over the image files: each is decoded once, then resized, spooled and described."""

import dataclasses
import re
import sys
import warnings
from pathlib import Path

import cv2
import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.images import fingerprints
from tfrecords_builder.images.descriptions import Descriptions
from tfrecords_builder.images.landmarks import find_landmarks
from tfrecords_builder.images.picture import UnreadableImage
from tfrecords_builder.images.png import encode_png
from tfrecords_builder.images.preprocessing import Preprocessing, with_channels
from tfrecords_builder.images.spool import Spool
from tfrecords_builder.images.thumbnails import Thumbnails, encode_thumbnail, make_thumbnail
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
    header_ids: tuple[str, ...]  # DICOM's patient id, name and study
    channels: int  # as spooled
    coloured: bool
    blank: bool
    borders: bytes

    @property
    def is_deep(self) -> bool:
        """Whether the rules for pixels of over 8 bits may have had a say."""
        return bool(re.search(r"DICOM| [IF]\b|16|32|64", self.encoding))


@dataclasses.dataclass
class Scan:
    """The readable images; the fields run in parallel."""

    rows: list[Row]
    traits: list[Traits]
    descriptions: Descriptions
    thumbnails: Thumbnails
    pngs: Spool


@dataclasses.dataclass
class _Scanned:
    png: bytes
    thumbnail: bytes
    description: tuple[np.ndarray, ...]
    traits: Traits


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


def _scan_image(row: Row, preprocessing: Preprocessing, compress: bool) -> _Scanned | str:
    if row.image is None:
        return "missing: no such image in the input"
    try:
        picture = preprocessing.open(row.image)
    except UnreadableImage as error:
        return f"unreadable: {error.reason}"
    square = preprocessing.square(picture.pixels)
    grey = with_channels(picture.pixels, 1)
    small, thumbnail = fingerprints.thumbnail(grey), make_thumbnail(grey)
    traits = Traits(
        original_size=picture.original_size,
        encoding=sys.intern(picture.encoding),
        header_ids=(picture.patient_id, *picture.other_ids) if picture.other_ids else (),
        channels=square.shape[2],
        coloured=_is_coloured(square),
        blank=bool(np.ptp(small) <= _BLANK_RANGE and np.ptp(with_channels(square, 1)) <= 4 * _BLANK_RANGE),
        borders=_borders(small),
    )
    description = (fingerprints.fingerprint(small), *find_landmarks(thumbnail))
    return _Scanned(encode_png(square, compress), encode_thumbnail(thumbnail), description, traits)


def scan_images(
    rows: list[Row], preprocessing: Preprocessing, compress: bool, options: BuildOptions, scratch: Path
) -> Scan:
    """Reads the rows' images in order. Those that cannot be read are left out, if the user allows it."""
    thumbnails = Thumbnails(scratch / "thumbnails", np.zeros((len(rows), 2), np.int64))
    scan = Scan([], [], Descriptions.blank(len(rows)), thumbnails, Spool(scratch))
    batches = map_in_batches(lambda row: (row, _scan_image(row, preprocessing, compress)), rows, options.workers)
    with warnings.catch_warnings(), progress_bar("Reading", len(rows)) as progress, thumbnails.path.open("wb") as file:
        warnings.simplefilter("ignore")  # decoders warn of harmless flaws, and pydicom quotes header values
        for batch in batches:
            pngs = []
            for row, result in batch:
                if isinstance(result, str):
                    row.left_out = result
                    continue
                scan.descriptions.set(len(scan.rows), *result.description)
                thumbnails.places[len(scan.rows)] = file.tell(), file.write(result.thumbnail)
                pngs.append(result.png)
                scan.rows.append(row)
                scan.traits.append(result.traits)
            scan.pngs.extend(pngs)
            progress.update(len(batch))
    scan.descriptions = scan.descriptions[: len(scan.rows)]

    faults = sorted(f"  {row.path}: {row.left_out}" for row in rows if row.left_out)
    if faults and not (options.skip_bad and scan.rows):
        remedy = "Mend or remove them, or pass --skip_bad to leave them out." if scan.rows else "Check --input."
        heading = f"{len(faults):,} of {len(rows):,} images in {options.input} cannot be read"
        raise InputError("\n".join([f"{heading}:", *faults, f"{heading}. {remedy}"]))
    return scan
