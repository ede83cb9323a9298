"""Encodes statements, expressions and types, either as they are written or in canonical order."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.ir.types import TYPE_FORMS
from vyre_mlir.wire import tags
from vyre_mlir.wire.ordering import ORDERED, flatten_blocks, out_of_order
from vyre_mlir.wire.primitives import count, optional_string, string, u8, u32, unwritable

_SIGN, _EXPONENT, _QUIET_NAN = 0x8000_0000, 0x7F80_0000, 0x7FC0_0000
_BINARY_HEADS: dict[object, bytes] = {
    op: u8(tags.EXPR_TAGS[ir.BinOp]) + tag for op, tag in tags.BINARY_OP.byte.items()
}


def not_in_vyre(construct: str, statement: ir.Node | None) -> WireError:
    """The refusal of something that has no tag, such as a kind of item or an operator."""
    return unwritable(
        f"Vyre's wire format has no {construct}",
        "store the program as MLIR or `to_lossless`",
        ir.describe(statement) if statement else "",
    )


class TreeWriter:
    """With `canonical`, writes the bytes of the canonical form without building that form."""

    def __init__(self, *, canonical: bool) -> None:
        self.canonical = canonical
        # The bytes of each leaf, by its id. The trees outlive the writer, so no id is reused, and a
        # decoded program shares its equal leaves, so most lookups hit.
        self.leaves: dict[int, bytes] = {}
        self.latest: ir.Node | None = None  # The statement to name in a refusal.

    def statements(self, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
        return flatten_blocks(nodes) if self.canonical else nodes

    def nodes(self, nodes: Sequence[ir.Node]) -> bytes:
        nodes = self.statements(nodes)
        return u32(len(nodes)) + b"".join(map(self.statement, nodes))

    def statement(self, node: ir.Node) -> bytes:
        self.latest = node
        return self.item(node)

    def member(self, table: tags.Tags[Any], member: Any) -> bytes:
        if isinstance(member, ir.OpaqueOp):
            return u8(tags.OPAQUE) + u32(member.id)
        if member not in table.byte:
            raise not_in_vyre(repr(member), self.latest)
        return table.byte[member]

    def expr(self, expr: ir.Expr) -> bytes:
        if type(expr) is ir.BinOp and (head := _BINARY_HEADS.get(expr.op)):
            left, right = self.expr(expr.left), self.expr(expr.right)
            if self.canonical and expr.op in ORDERED and out_of_order(expr, left, right):
                return head + right + left
            return head + left + right
        encoded = self.leaves.get(id(expr))
        if encoded is None:
            encoded = self.item(expr)
            if not expr.field_groups.operands:
                self.leaves[id(expr)] = encoded
        return encoded

    def item(self, item: ir.Item) -> bytes:
        if (encoder := _ENCODERS.get(type(item))) is None:
            raise not_in_vyre(type(item).__name__, self.latest)
        encoded, writers = encoder
        for name, write in writers:
            encoded += write(self, getattr(item, name))
        return encoded


def data_type(type: ir.DataType) -> bytes:
    encoded = tags.TYPE_KIND.byte[type.kind]
    if type.kind not in TYPE_FORMS:
        return encoded
    if type.element is not None:
        encoded += data_type(type.element)
    for tag, parameter in quantization(type):
        encoded += tag + u32(parameter)
    _, length, bits = TYPE_FORMS[type.kind]
    if length is None:
        encoded += count(len(type.parameters), "a dimension count", tags.MAX_DIMENSIONS)
    for parameter in type.parameters:
        encoded += u8(parameter) if bits == 8 else count(parameter, "an array's size", ir.U32_MAX)
    return encoded


def quantization(type: ir.DataType) -> list[tuple[bytes, int]]:
    """The tag and parameter of a type's scale and zero point, if it has them."""
    if error := type.quantization_error():
        raise unwritable(error.cause, error.fix)
    parts = ((tags.SCALE, type.scale), (tags.ZERO_POINT, type.zero_point))
    return [(table.byte[part.granularity], part.parameter) for table, part in parts if part]


def _float_literal(bits: int) -> bytes:
    """Encode a float as upstream does: all NaNs become one, and -0.0 and subnormals become +0.0."""
    if bits & ~_SIGN > _EXPONENT:
        return u32(_QUIET_NAN)
    return u32(bits if bits & _EXPONENT else 0)


def _extension(extension: ir.Extension) -> bytes:
    payload = extension.wire_payload()
    length = count(len(payload), "a payload's length", tags.MAX_OPAQUE_PAYLOAD_LEN)
    return string(extension.extension_kind()) + length + payload


_FieldWriter = Callable[[TreeWriter, Any], bytes]

_FIELD_WRITERS: dict[str, _FieldWriter] = {
    "Expr": lambda writer, expr: writer.expr(expr),
    "Expr | None": lambda writer, expr: b"\0" if expr is None else b"\1" + writer.expr(expr),
    "tuple[Expr, ...]": lambda writer, args: u32(len(args)) + b"".join(map(writer.expr, args)),
    "tuple[Node, ...]": TreeWriter.nodes,
    "DataType": lambda _, type: data_type(type),
    "str": lambda _, text: string(text),
    "str | None": lambda _, text: optional_string(text),
    "bool": lambda _, value: u8(value),
    "U8": lambda _, value: u8(value),
    "U32": lambda _, value: u32(value),
    "U64": lambda _, value: struct.pack("<Q", value),
    "I32": lambda _, value: struct.pack("<i", value),
    "ExprExtension": lambda _, extension: _extension(extension),
    "NodeExtension": lambda _, extension: _extension(extension),
}


def _field_writer(kind: type[ir.Item], annotation: str) -> _FieldWriter:
    if kind is ir.LitF32:
        return lambda _, bits: _float_literal(bits)
    if annotation in _FIELD_WRITERS:
        return _FIELD_WRITERS[annotation]
    table = tags.ENUM_FIELDS[annotation]
    return lambda writer, member: writer.member(table, member)


_ENCODERS: dict[type[ir.Item], tuple[bytes, list[tuple[str, _FieldWriter]]]] = {
    kind: (
        u8(tag),
        [(name, _field_writer(kind, of)) for name, of in tags.wire_fields(kind).items()],
    )
    for table in (tags.EXPR_TAGS, tags.NODE_TAGS)
    for kind, tag in table.items()
}
