"""The text format: a hex dump of the wire bytes."""

from __future__ import annotations

import codecs
import re
import string
from typing import cast

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.wire import tags
from vyre_mlir.wire.reader import decode

_HEADER = "vyre_ir v0.1"
_LINE_BYTES = 32
_QUOTED_WIDTH = 40

# Editors, mail and the clipboard add white space around lines, and change how they end.
_END = r"[ \t]*+(?:[\r\n]\s*+|\Z)"
_HEADER_LINE = re.compile(rf"\ufeff?\s*+{re.escape(_HEADER)}{_END}")
_LENGTH_LINE = re.compile(rf"wire_bytes ([0-9]{{1,20}}){_END}")
_HEX_PAIRS = re.compile(r"(?:\s|[0-9a-fA-F]{2})*+", re.ASCII)


def is_wire_text(data: bytes) -> bool:
    """Whether the data starts as the text format does."""
    return data[:1024].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"vyre_ir ")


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
    line = _line_number(text, header.end())
    declaration = _LENGTH_LINE.match(text, header.end())
    if declaration is None:
        problem = f"expected 'wire_bytes N' but found {_line_at(text, header.end())!r}"
        raise _error("MissingWireBytesLine", line, problem)
    if (length := int(declaration[1])) > tags.MAX_PROGRAM_BYTES:
        problem = f"{length:,} bytes are over the limit of {tags.MAX_PROGRAM_BYTES:,}"
        raise _error("WireBytesTooLarge", line, problem, "split the program")
    data = _hex_lines(text, declaration.end())
    if len(data) != length:
        problem = f"{length} bytes declared but {len(data)} found"
        raise _error("DeclaredLengthMismatch", line, problem)
    try:
        return decode(data)
    except WireError as error:
        raise WireError(
            error.cause, error.offset, "WireDecodeFailed", fix=error.fix
        ) from error.__cause__


def _hex_lines(text: str, start: int) -> bytes:
    """Decode the hex digits from position `start` to the end of the text."""
    try:
        return bytes.fromhex(text[start:])
    except ValueError:
        pass
    place = cast("re.Match[str]", _HEX_PAIRS.match(text, start)).end()
    stray = text[place : place + 2].lstrip(string.hexdigits)[:1].strip(string.whitespace)
    raise _error(
        "InvalidHexCharacter" if stray else "OddHexLineLength",
        _line_number(text, place),
        f"{stray!r} is not a hex digit" if stray else "the number of digits is odd",
    )


def _line_number(text: str, place: int) -> int:
    return 1 + max(text.count(end, 0, place) for end in "\r\n")


def _line_at(text: str, start: int) -> str:
    return text[start : start + _QUOTED_WIDTH].partition("\n")[0]


def _error(
    kind: str, line: int, problem: str, fix: str = "export it again, and do not edit it by hand"
) -> WireError:
    cause = f"cannot read the program's text: on line {line}, {problem}"
    return WireError(cause, kind=kind, fix=fix)
