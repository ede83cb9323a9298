"""The text format: a hex dump of the wire bytes."""

from __future__ import annotations

import binascii
import codecs
import re
import string

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.wire import tags
from vyre_mlir.wire.reader import decode

_HEADER = "vyre_ir v0.1"
_LINE_BYTES = 32
_QUOTED_WIDTH = 40

_END = r"\r?(?:\n|\Z)"
_HEADER_LINE = re.compile(rf"\ufeff?{re.escape(_HEADER)}{_END}")
_LENGTH_LINE = re.compile(rf"wire_bytes ([0-9]{{1,20}}){_END}")
_FILLED_LINE = re.compile(".+")


def is_wire_text(data: bytes) -> bool:
    """Whether the data starts as the text format does."""
    return data[:16].removeprefix(codecs.BOM_UTF8).startswith(b"vyre_ir ")


def encode_text(data: bytes) -> str:
    """The text for a program's wire bytes."""
    dump = data.hex("\n", -_LINE_BYTES)
    return f"{_HEADER}\nwire_bytes {len(data)}\n{dump}\n"


def decode_text(text: str | bytes) -> ir.ProgramParts:
    if not isinstance(text, str):
        text = str(text, "utf-8", errors="replace")
    header = _HEADER_LINE.match(text)
    if header is None:
        raise _error("MissingHeader", 1, f"expected {_HEADER!r} but found {_line_at(text, 0)!r}")
    declaration = _LENGTH_LINE.match(text, header.end())
    if declaration is None:
        problem = f"expected 'wire_bytes N' but found {_line_at(text, header.end())!r}"
        raise _error("MissingWireBytesLine", 2, problem)
    if (length := int(declaration[1])) > tags.MAX_PROGRAM_BYTES:
        problem = f"{length:,} bytes are over the limit of {tags.MAX_PROGRAM_BYTES:,}"
        raise _error("WireBytesTooLarge", 2, problem, "split the program")
    data = _hex_lines(text, declaration.end())
    if len(data) != length:
        raise _error("DeclaredLengthMismatch", 2, f"{length} bytes declared but {len(data)} found")
    try:
        return decode(data)
    except WireError as error:
        raise WireError(
            error.cause, error.offset, "WireDecodeFailed", fix=error.fix
        ) from error.__cause__


def _hex_lines(text: str, start: int) -> bytes:
    """Decode the lines of hex digits from position `start` to the end of the text."""
    data = bytearray()
    for found in _FILLED_LINE.finditer(text, start):
        line = found[0].removesuffix("\r")
        try:
            data += binascii.unhexlify(line)
        except ValueError:
            if text[found.start() :].isspace():  # Blank lines at the end may hold spaces.
                break
            stray = line.lstrip(string.hexdigits)[:1]
            raise _error(
                "OddHexLineLength" if len(line) % 2 else "InvalidHexCharacter",
                text.count("\n", 0, found.start()) + 1,
                f"{stray!r} is not a hex digit" if stray else "the number of digits is odd",
            ) from None
    return bytes(data)


def _line_at(text: str, start: int) -> str:
    return text[start : start + _QUOTED_WIDTH].partition("\n")[0]


def _error(
    kind: str, line: int, problem: str, fix: str = "export it again, and do not edit it by hand"
) -> WireError:
    cause = f"cannot read the program's text: on line {line}, {problem}"
    return WireError(cause, kind=kind, fix=fix)
