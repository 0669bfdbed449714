"""Tells image files by their names and their first bytes."""

from pathlib import Path

IMAGE_EXTENSIONS = frozenset(
    ("jpg", "jpeg", "jfif", "png", "tif", "tiff", "bmp", "dcm", "dicom", "jp2", "j2k", "j2c", "jph", "webp", "gif")
)
HEAD_BYTES = 132
PNG, JPEG = b"\x89PNG", b"\xff\xd8\xff"
TIFF = (b"II*\0", b"MM\0*", b"II+\0")
_OTHERS = (b"GIF87a", b"GIF89a", b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51")


def has_image_extension(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def without_extension(name: str) -> str:
    """Only an image's extension goes: the dots of `1.2.840.113` stay."""
    return name.rpartition(".")[0] if has_image_extension(name) else name


def head_of(path: str | Path) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(HEAD_BYTES)


def is_dicom(head: bytes) -> bool:
    # Without the preamble, a file opens with the first element of group 0002 or 0008.
    return head[128:] == b"DICM" or (head[:2] in (b"\x02\0", b"\x08\0") and head[2:4] < b"\x19" and head[3:4] == b"\0")


def has_image_content(path: str) -> bool:
    try:
        head = head_of(path)
    except OSError:
        return False
    is_bmp = head[:2] == b"BM" and head[6:10] == bytes(4)
    return head.startswith((PNG, JPEG, *TIFF, *_OTHERS)) or is_bmp or head[8:12] == b"WEBP" or is_dicom(head)
