"""The bytes of a shard: PNG images in tf.train.Example messages in TFRecord frames, without TensorFlow."""

import struct
from collections.abc import Mapping, Sequence

import google_crc32c

HEADER_BYTES, FOOTER_BYTES = 12, 4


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
