"""Writing the wire's primitive values."""

from __future__ import annotations

import struct

from vyre_mlir.errors import WireError
from vyre_mlir.wire import tags

u8 = struct.Struct("<B").pack
u32 = struct.Struct("<I").pack


def unwritable(problem: str, fix: str, place: str = "") -> WireError:
    return WireError(f"cannot write the program: {problem}", fix=fix, place=place)


def leb(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def section(data: bytes) -> bytes:
    return leb(len(data)) + data


def count(value: int, what: str, limit: int) -> bytes:
    if value > limit:
        raise unwritable(f"{what} is {value:,}, over the limit of {limit:,}", "make it smaller")
    return u32(value)


def string(text: str) -> bytes:
    data = text.encode()
    return count(len(data), "a string's length", tags.MAX_STRING_LEN) + data


def optional_string(text: str | None) -> bytes:
    return b"\0" if text is None else b"\1" + string(text)
