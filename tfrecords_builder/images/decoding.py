"""Image files, recognised by content, as the 8-bit pictures that a viewer would show."""

import dataclasses
import os
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tfrecords_builder.errors import InputError

MAX_PIXELS = 80_000_000  # a large mammogram has 27 million
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "JPEG2000", "WEBP", "GIF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"GIF87a", b"GIF89a", b"\0\0\0\x0cjP")
_HEAD_BYTES = 132


class UnreadableImage(InputError):
    """`reason` is the message without the file's name."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8 (height, width, 1 or 3)
    original_size: tuple[int, int]  # (width, height) in the file
    encoding: str
    patient_id: str = ""  # from a DICOM header


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """The uint8 array (height, width, channels) that a person would expect to see. Grey content has one channel."""
    return np.require(open_picture(path).pixels, requirements="W")


def open_picture(image: str | os.PathLike[str] | np.ndarray, min_side: int | None = None) -> Picture:
    """With `min_side`, a JPEG is decoded at the smallest scale that leaves both sides at least that long."""
    if isinstance(image, np.ndarray):
        return Picture(_for_display(image), (image.shape[1], image.shape[0]), "array")
    try:
        return _decode(Path(image), min_side)
    except UnidentifiedImageError:
        reason = "it is empty" if not Path(image).stat().st_size else "it is no JPEG, PNG, TIFF, BMP or DICOM image"
    except Image.DecompressionBombError:
        reason = f"it is over the limit of {MAX_PIXELS:,} pixels; scale it down"
    except Exception as error:  # decoders raise nearly every type on a damaged file
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
    raise UnreadableImage(image, reason.rstrip("."))


def has_image_content(path: str) -> bool:
    try:
        with Path(path).open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    is_bmp = head[:2] == b"BM" and head[6:10] == bytes(4)
    return head.startswith(_SIGNATURES) or is_bmp or head[8:12] == b"WEBP" or _is_dicom(head)


def _is_dicom(head: bytes) -> bool:
    # Without the preamble, a file opens with the first element of group 0002 or 0008.
    return head[128:] == b"DICM" or (head[:2] in (b"\x02\0", b"\x08\0") and head[2:4] < b"\x19" and head[3:4] == b"\0")


def _check_size(width: int, height: int, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"its {width} x {height} pixels are over the limit of {MAX_PIXELS:,} pixels; scale it down")
    if frames > 1:
        raise ValueError(f"it holds {frames} frames; save the ones you want as single images")


def _decode(path: Path, min_side: int | None) -> Picture:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if _is_dicom(head):
            from tfrecords_builder.images import dicom

            header = dicom.read_header(path)
            _check_size(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
            pixels = _for_display(dicom.displayed_pixels(header))
            return Picture(pixels, (header.Columns, header.Rows), "DICOM", dicom.patient_id(header))

        image = Image.open(file, formats=_FORMATS)
        size, encoding = image.size, f"{image.format} {image.mode}"
        _check_size(*size, _tiff_frames(image))
        tags = getattr(image, "tag_v2", {})
        bits = head[24] if image.format == "PNG" else np.max(tags.get(ExifTags.Base.BitsPerSample, 8))
        if bits > 8 and len(image.getbands()) > 1:
            image.load()  # reports damage, which OpenCV does not
            # Pillow keeps only the high byte of 16-bit colour, which blackens 12-bit content.
            deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            return Picture(_for_display(np.asarray(deep)[..., ::-1]), size, encoding)
        if min_side:
            image.draft(None, (min_side, min_side))
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _for_display(np.asarray(_plain(image)))
        if bits > 8 and tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
            pixels = 255 - pixels  # white is zero, which Pillow undoes only up to 8 bits
        return Picture(pixels, size, encoding)


def _tiff_frames(image: Image.Image) -> int:
    """The pages of a TIFF stack. A second page of another size is only a preview."""
    if image.format != "TIFF" or not getattr(image, "is_animated", False):
        return 1
    size = image.size
    image.seek(1)
    frames = getattr(image, "n_frames", 1) if image.size == size else 1
    image.seek(0)
    return frames


def _plain(image: Image.Image) -> Image.Image:
    """Without palette or alpha; what is transparent shows black."""
    if image.mode[0] in "IF":
        return image
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _for_display(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8:
        pixels = _to_8_bits(pixels)
    # The middle row settles most colour images without a look at the rest.
    if pixels.shape[2] > 1 and _channels_equal(pixels[len(pixels) // 2]) and _channels_equal(pixels):
        pixels = pixels[..., :1]
    return np.ascontiguousarray(pixels)


def _channels_equal(pixels: np.ndarray) -> bool:
    return np.array_equal(pixels[..., 0], pixels[..., 1]) and np.array_equal(pixels[..., 0], pixels[..., 2])


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Files do not say how many of their 16 bits are used: take the usual depth that the values fill by half or
    more, and otherwise their own range."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    white = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if high < 2**bits), None)
    if white and low >= 0 and high <= white and (high - low >= white / 2 or high == low):
        low, high = 0, white
    values -= low
    values *= 255 / ((high - low) or 1)
    return np.rint(values, out=values).astype(np.uint8)
