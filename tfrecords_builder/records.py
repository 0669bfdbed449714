"""The bytes of a shard: PNG images in tf.train.Example messages in TFRecord frames, without TensorFlow."""

import struct
from collections.abc import Mapping, Sequence

import cv2
import google_crc32c
import numpy as np

HEADER_BYTES, FOOTER_BYTES = 12, 4
_PLAIN_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
_COMPRESSED_PNG = (
    *(cv2.IMWRITE_PNG_COMPRESSION, 1),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
)


def _swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image


def encode_png(image: np.ndarray, compress: bool) -> bytes:
    return cv2.imencode(".png", _swap_red_and_blue(image), _COMPRESSED_PNG if compress else _PLAIN_PNG)[1].tobytes()


def decode_png(png: bytes | memoryview) -> np.ndarray:
    return _swap_red_and_blue(
        np.atleast_3d(np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)))
    )


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def encode_example(features: Mapping[str, bytes | Sequence[int]]) -> bytes:
    """Unlike protobuf's own maps this keeps the order, so the last feature's bytes are the end of the message."""
    entries = []
    for name, value in features.items():
        if isinstance(value, bytes):
            feature = _field(1, _field(1, value))
        else:
            feature = _field(3, _field(1, b"".join(map(_varint, value))))
        entries.append(_field(1, _field(1, name.encode()) + _field(2, feature)))
    return _field(1, b"".join(entries))


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _header(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + _checksum(length)


def frame(content: bytes) -> bytes:
    return b"".join((_header(content), content, _checksum(content)))


def unframe(record: bytes) -> bytes | None:
    """A record's content, or None if it is damaged."""
    content = record[HEADER_BYTES:-FOOTER_BYTES]
    return content if record[:HEADER_BYTES] == _header(content) and record.endswith(_checksum(content)) else None
