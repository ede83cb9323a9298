"""An exact encoding of any well-formed program, for artifacts and cache keys.

The wire format loses -0.0, subnormals and origins, and refuses some programs that run. This one
is a flat JSON array that lists the program's values in prefix order:

    7, "name", true, null         themselves
    [3]                           a tuple of the next three values
    ["BinOp"]                     a record of as many values as it has fields
    ["BinaryOp", "add"]           a member of an enumeration
    ["expr" | "node", kind, payload, fingerprint]    an extension, its bytes in hex

Only the IR's own classes can be named, so reading runs no code but registered extension decoders.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from vyre_mlir import ir
from vyre_mlir.errors import InputError, WireError
from vyre_mlir.ir.enums import Named
from vyre_mlir.ir.extensions import UnresolvedExtension
from vyre_mlir.ir.limits import MAX_ITEMS, check_limits

_HEADER = b"vyre-lossless 1\n"
# Each value of JSON follows a comma or an opening bracket, so counting those bounds the memory that
# parsing takes. An item, with its fields, has three to five of them.
MAX_VALUES = 5 * MAX_ITEMS

_CLASSES = [each for each in map(vars(ir).get, ir.__all__) if isinstance(each, type)]
_ENUMS = {each.__name__: each for each in _CLASSES if issubclass(each, Named)}
_FIELDS: dict[type, list[str]] = {
    each: [field.name for field in fields(each)]
    for each in _CLASSES
    if is_dataclass(each) and not issubclass(each, ir.Extension)
}
_RECORDS = {each.__name__: each for each in _FIELDS}
_DECODERS: dict[str, Mapping[str, Callable[[bytes], ir.Extension]]] = {
    "expr": ir.EXPR_DECODERS,
    "node": ir.NODE_DECODERS,
}


def encode_lossless(parts: ir.ProgramParts, *, origins: bool = True) -> bytes:
    tokens: list[object] = []
    pending: list[Any] = [parts]
    while pending:
        value = pending.pop()
        if isinstance(value, ir.Origin) and not origins:
            tokens.append(None)
        elif (names := _FIELDS.get(type(value))) is not None:
            tokens.append((type(value).__name__,))
            pending += [getattr(value, name) for name in reversed(names)]
            if isinstance(value, ir.OpaqueExpr | ir.OpaqueNode):
                pending[-len(names)] = _extension_token(value)
        elif type(value) is tuple:
            tokens.append((len(value),))
            pending += reversed(value)
        else:
            tokens.append((type(value).__name__, value.value) if isinstance(value, Enum) else value)
    data = _HEADER + json.dumps(tokens, separators=(",", ":")).encode()
    _check_size(data, "store the program")
    return data


def decode_lossless(data: bytes) -> ir.ProgramParts:
    """Decode a program, or raise `WireError`.

    An extension that has no decoder is kept as an `UnresolvedExtension`, which fails validation.
    """
    if not data.startswith(_HEADER):
        raise _damaged(f"it does not start with {_HEADER!r}")
    _check_size(data, "read the stored program")
    try:
        values: list[Any] = []
        for token in reversed(json.loads(data[len(_HEADER) :].decode())):
            values.append(_build(token, values) if type(token) is list else token)
        if len(values) != 1 or not isinstance(parts := values[0], ir.ProgramParts):
            raise _damaged("it does not hold exactly one program")
        # Decoded trees share no subtrees, so the length of the input already bounds their size.
        check_limits(parts, max_items=math.inf)
    except InputError as error:
        raise _damaged(error.cause) from None
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise _damaged(str(error)) from None
    return parts


def _check_size(data: bytes, action: str) -> None:
    if len(data) > MAX_VALUES and sum(map(data.count, b",[{")) > MAX_VALUES:
        raise WireError(
            f"cannot {action}: its items and their fields pass the limit of {MAX_VALUES:,} values",
            fix="write repetition as a loop, or split the program",
        )


def _extension_token(item: ir.OpaqueExpr | ir.OpaqueNode) -> list[str]:
    extension = item.extension
    return [
        "expr" if isinstance(item, ir.OpaqueExpr) else "node",
        extension.extension_kind(),
        extension.wire_payload().hex(),
        extension.stable_fingerprint().hex(),
    ]


def _build(token: list[Any], values: list[Any]) -> object:
    """Build the value that a token stands for, popping its parts from the stack `values`."""
    match token:
        case [str(name)]:
            record = _RECORDS[name]
            return record(**{field: values.pop() for field in _FIELDS[record]})
        case [int(length)] if length >= 0:
            return tuple([values.pop() for _ in range(length)])
        case [str(name), str(member)]:
            return _ENUMS[name](member)
        case [str(family), str(kind), str(payload), str(fingerprint)]:
            stored = UnresolvedExtension(kind, bytes.fromhex(payload), bytes.fromhex(fingerprint))
            return _resolve(stored, _DECODERS[family])
    raise ValueError("a token has no known form")


def _resolve(
    stored: UnresolvedExtension, decoders: Mapping[str, Callable[[bytes], ir.Extension]]
) -> ir.Extension:
    # The round trip through UTF-8 raises for a lone surrogate, which JSON can hold.
    if stored.kind.encode().decode() not in decoders:
        return stored
    try:
        extension = decoders[stored.kind](stored.payload)
    except Exception as error:  # A decoder may reject a payload in any way that it likes.
        raise ValueError(f"the extension {stored.kind!r} rejects its payload: {error}") from error
    if extension.stable_fingerprint() != stored.fingerprint:
        raise ValueError(f"the extension {stored.kind!r} decodes to other content than was stored")
    return extension


def _damaged(problem: str) -> WireError:
    return WireError(f"cannot read the stored program: {problem}", fix="store it again")
