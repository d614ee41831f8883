"""The wire format, both ways: two lengths, a JSON header, then raw bytes."""

import struct

LENGTHS = struct.Struct(">II")
MAX_HEADER = 8 * 2**20
MAX_DATA = 64 * 2**20


def frame(header: bytes, data: bytes) -> bytes:
    return b"".join((LENGTHS.pack(len(header), len(data)), header, data))
