"""The text format: a hex dump of the wire bytes."""

from __future__ import annotations

import codecs
import io
import re

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.wire import tags
from vyre_mlir.wire.reader import decode
from vyre_mlir.wire.writer import encode

_HEADER = "vyre_ir v0.1"
_LINE_BYTES = 32


def is_wire_text(data: bytes) -> bool:
    """Whether the data starts as the text format does."""
    return data[:16].removeprefix(codecs.BOM_UTF8).startswith(b"vyre_ir ")


def encode_text(parts: ir.ProgramParts) -> str:
    try:
        data = encode(parts)
    except WireError as error:
        raise WireError(str(error), kind="WireEncodeFailed") from None
    dump = data.hex("\n", -_LINE_BYTES)
    return f"{_HEADER}\nwire_bytes {len(data)}\n{dump}\n"


def decode_text(text: str | bytes) -> ir.ProgramParts:
    if not isinstance(text, str):
        text = str(text, "utf-8-sig", errors="replace")
    source = io.StringIO(text.removeprefix("\ufeff"), newline="\n")
    lines = (line.removesuffix("\n").removesuffix("\r") for line in source)
    if next(lines, None) != _HEADER:
        raise _error("MissingHeader", 1, f"expected {_HEADER!r}")
    declaration = re.fullmatch(r"wire_bytes ([0-9]{1,20})", next(lines, ""))
    if declaration is None:
        raise _error("MissingWireBytesLine", 2, "expected 'wire_bytes' and a byte count")
    if (length := int(declaration[1])) > tags.MAX_PROGRAM_BYTES:
        problem = f"{length:,} bytes are over the limit of {tags.MAX_PROGRAM_BYTES:,}"
        raise _error("WireBytesTooLarge", 2, problem)

    data = bytearray()
    for number, line in enumerate(lines, 3):
        if len(line) % 2:
            raise _error("OddHexLineLength", number, f"{len(line)} is an odd number of digits")
        if stray := re.search(r"[^0-9a-fA-F]", line):
            raise _error("InvalidHexCharacter", number, f"{stray[0]!r} is not a hex digit")
        data += bytes.fromhex(line)
    if len(data) != length:
        raise _error("DeclaredLengthMismatch", 2, f"{length} bytes declared but {len(data)} found")
    try:
        return decode(bytes(data))
    except WireError as error:
        raise WireError(str(error), error.offset, "WireDecodeFailed") from error.__cause__


def _error(kind: str, line: int, problem: str) -> WireError:
    return WireError(
        f"cannot read the program's text: on line {line}, {problem}. "
        "Fix: export it again, and do not edit it by hand.",
        kind=kind,
    )
