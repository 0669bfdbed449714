"""Image files, recognised by content, as the 8-bit pictures that a viewer would show."""

import io
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tfrecords_builder.images import format_1, levels, signatures
from tfrecords_builder.images.picture import MAX_PIXELS, Picture, check_size

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "JPEG2000", "WEBP", "GIF")
_SHOWN_CHUNKS = (b"tRNS", b"eXIf")  # of PNG's optional ones


def reason_for(error: Exception) -> str:
    """What to tell the user of a decoder's error."""
    if isinstance(error, UnidentifiedImageError):
        return "it is no JPEG, PNG, TIFF, BMP or DICOM image"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {MAX_PIXELS:,} pixels; scale it down"
    return (getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__).rstrip(".")


def decode(path: Path, head: bytes, min_side: int | None, rules: int) -> Picture:
    if signatures.is_dicom(head):
        return _decode_dicom(path, rules)
    try:
        with path.open("rb") as file:
            return _decode_with_pillow(file, head, min_side, rules)
    except (OSError, SyntaxError, ValueError) as error:
        if head.startswith(signatures.PNG):
            return _decode_with_pillow(_without_optional_chunks(path.read_bytes()), head, min_side, rules)
        if not (isinstance(error, UnidentifiedImageError) and head.startswith((signatures.JPEG, *signatures.TIFF))):
            raise
    is_jpeg = head.startswith(signatures.JPEG)
    pixels = _deep_jpeg(path.read_bytes()) if is_jpeg else _unusual_tiff(path)
    encoding = f"{'JPEG' if is_jpeg else 'TIFF'} {pixels.dtype}"
    return Picture(for_display(pixels, rules), (pixels.shape[1], pixels.shape[0]), encoding)


def _decode_dicom(path: Path, rules: int) -> Picture:
    from tfrecords_builder.images import dicom, dicom_display  # pydicom is slow to import

    header = dicom.read_header(path)
    check_size(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
    pixels = dicom.stored_pixels(header)
    if pixels.ndim == 2:
        pixels = (format_1 if rules == 1 else dicom_display).grey_levels(pixels, header)
    size = (header.Columns, header.Rows)
    return Picture(for_display(pixels, rules), size, "DICOM", dicom.patient_id(header), dicom.other_ids(header))


def _decode_with_pillow(file: BinaryIO, head: bytes, min_side: int | None, rules: int) -> Picture:
    image = Image.open(file, formats=_FORMATS)
    size, encoding = image.size, f"{image.format} {image.mode}"
    check_size(*size, _tiff_frames(image))
    tags = getattr(image, "tag_v2", {})
    bits = head[24] if image.format == "PNG" else np.max(tags.get(ExifTags.Base.BitsPerSample, 8))
    if bits > 8 and len(image.getbands()) > 1:
        image.load()  # reports damage, which OpenCV does not
        # Pillow keeps only the high byte of 16-bit colour, which blackens 12-bit content.
        file.seek(0)
        deep = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        return Picture(for_display(np.asarray(deep)[..., ::-1], rules), size, f"{encoding};16")
    if min_side:
        image.draft(None, (min_side, min_side))
    ImageOps.exif_transpose(image, in_place=True)
    pixels = for_display(np.asarray(_plain(image)), rules)
    if bits > 8 and tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        pixels = 255 - pixels  # white is zero, which Pillow undoes only up to 8 bits
    return Picture(pixels, size, encoding)


def _without_optional_chunks(png: bytes) -> BinaryIO:
    """Viewers pass over a damaged profile or comment, at which Pillow stops."""
    kept, at = [png[:8]], 8
    while at + 8 <= len(png):
        size, name = struct.unpack_from(">I4s", png, at)
        chunk, at = png[at : at + size + 12], at + size + 12
        if name[:1].isupper() or (name in _SHOWN_CHUNKS and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])):
            kept.append(chunk)
    return io.BytesIO(b"".join(kept))


def _deep_jpeg(content: bytes) -> np.ndarray:
    """A JPEG of over 8 bits, which Pillow does not know."""
    import imagecodecs

    at = 2
    while at + 9 < len(content) and content[at + 1] not in (0xC0, 0xC1, 0xC2, 0xC3):  # to the frame's header
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    if b"\xff\xd9" not in content[at:]:
        raise ValueError("it is a JPEG file that is damaged or cut short")
    height, width = struct.unpack_from(">HH", content, at + 5)
    check_size(width, height)
    return imagecodecs.jpeg8_decode(content)


def _unusual_tiff(path: Path) -> np.ndarray:
    """Such as one of 64-bit or coloured floats."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        frames = page.imagedepth * (len(file.pages) if file.pages[-1].shape == page.shape else 1)
        check_size(page.imagewidth, page.imagelength, frames)
        if page.samplesperpixel > 4:
            raise ValueError(f"it has {page.samplesperpixel} channels; save it as grey or RGB")
        pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else np.atleast_3d(page.asarray())
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = np.nanmax(pixels) - pixels
    return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]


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


def for_display(pixels: np.ndarray, rules: int) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8:
        pixels = (format_1 if rules == 1 else levels).to_8_bits(pixels)
    # The middle row settles most colour images without a look at the rest.
    if pixels.shape[2] > 1 and _channels_equal(pixels[len(pixels) // 2]) and _channels_equal(pixels):
        pixels = pixels[..., :1]
    return np.ascontiguousarray(pixels)


def _channels_equal(pixels: np.ndarray) -> bool:
    return np.array_equal(pixels[..., 0], pixels[..., 1]) and np.array_equal(pixels[..., 0], pixels[..., 2])
