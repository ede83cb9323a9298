"""Expressions and statements defined outside the IR, and the built-in wide literals."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from blake3 import blake3

from vyre_mlir.errors import InputError
from vyre_mlir.ir.types import DataType


class Extension(ABC):
    """The base of expression and statement extensions. An extension has no operands or bodies."""

    __slots__ = ()

    @abstractmethod
    def extension_kind(self) -> str:
        """A stable, non-empty name that selects the decoder."""

    def debug_identity(self) -> str:
        """A non-empty label for diagnostics."""
        return self.extension_kind()

    def wire_payload(self) -> bytes:
        """The decoder's input. Equal extensions must give equal, little-endian bytes."""
        return b""

    def stable_fingerprint(self) -> bytes:
        """32 bytes that identify the content."""
        return blake3(self.extension_kind().encode() + self.wire_payload()).digest()

    def validate_extension(self) -> str | None:
        """None if the extension is valid, or else what is wrong with it and how to mend it."""
        return None


class ExprExtension(Extension):
    """The content of an `OpaqueExpr`."""

    __slots__ = ()

    @abstractmethod
    def result_type(self) -> DataType | None:
        """The type of the value. The validator rejects an extension that gives None."""

    def cse_safe(self) -> bool:
        """Whether the expression is pure, so that two equal copies of it may be merged."""
        return False


class NodeExtension(Extension):
    """The content of an `OpaqueNode`."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class UnresolvedExtension(ExprExtension, NodeExtension):
    """An extension whose kind has no registered decoder. It can be stored again, but not run."""

    kind: str
    payload: bytes
    fingerprint: bytes = bytes(32)

    def extension_kind(self) -> str:
        return self.kind

    def wire_payload(self) -> bytes:
        return self.payload

    def stable_fingerprint(self) -> bytes:
        return self.fingerprint

    def result_type(self) -> None:
        return None

    def validate_extension(self) -> str:
        return "its kind has no decoder; register one before loading the program"


_WIDE_FORMATS = {DataType.U64: "<Q", DataType.I64: "<q", DataType.F64: "<d"}


@dataclass(frozen=True, slots=True)
class WideLiteral(ExprExtension):
    """A U64, I64 or F64 constant, held as its unsigned bit pattern."""

    type: DataType
    bits: int

    @staticmethod
    def of(type: DataType, value: float) -> WideLiteral:
        try:
            return WideLiteral.decode(type, struct.pack(_WIDE_FORMATS[type], value))
        except (struct.error, OverflowError):
            raise InputError(
                f"the value given is not a {type}", fix="pass a number in that type's range"
            ) from None

    @staticmethod
    def decode(type: DataType, payload: bytes) -> WideLiteral:
        if len(payload) != 8:
            raise ValueError(f"a {type} literal takes 8 bytes, not {len(payload)}")
        return WideLiteral(type, int.from_bytes(payload, "little"))

    @property
    def value(self) -> int | float:
        number: int | float = struct.unpack(_WIDE_FORMATS[self.type], self.wire_payload())[0]
        return number

    def extension_kind(self) -> str:
        return f"vyre.literal.{self.type}"

    def debug_identity(self) -> str:
        return f"{self.type}({self.value})"

    def wire_payload(self) -> bytes:
        return self.bits.to_bytes(8, "little")

    def result_type(self) -> DataType:
        return self.type

    def cse_safe(self) -> bool:
        return True


EXPR_DECODERS: dict[str, Callable[[bytes], ExprExtension]] = {
    WideLiteral(type, 0).extension_kind(): partial(WideLiteral.decode, type)
    for type in _WIDE_FORMATS
}
NODE_DECODERS: dict[str, Callable[[bytes], NodeExtension]] = {}


def register_expr_extension(kind: str, decode: Callable[[bytes], ExprExtension]) -> None:
    """Let readers rebuild expressions of `kind`. `decode` raises to reject a payload."""
    _require_same(kind, EXPR_DECODERS.setdefault(kind, decode), decode)


def register_node_extension(kind: str, decode: Callable[[bytes], NodeExtension]) -> None:
    """Let readers rebuild statements of `kind`. `decode` raises to reject a payload."""
    _require_same(kind, NODE_DECODERS.setdefault(kind, decode), decode)


def _require_same(kind: str, registered: object, offered: object) -> None:
    if registered != offered:
        raise InputError(
            f"extension kind {kind!r} already has a decoder", fix="choose a name of your own"
        )
