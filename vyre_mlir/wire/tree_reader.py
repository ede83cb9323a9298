"""Decodes statements, expressions and types.

The annotation of each field selects how it is read. Variables, u32 literals and binary operators
make up most of any program, so they also have fast paths, and equal leaves share one object.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any

from vyre_mlir import ir
from vyre_mlir.ir.extensions import UnresolvedExtension
from vyre_mlir.ir.types import TYPE_FORMS
from vyre_mlir.wire import tags
from vyre_mlir.wire.cursor import Cursor, MalformedWire
from vyre_mlir.wire.tags import MAX_DECODE_DEPTH, Tags

_VAR, _WORD, _BINARY = (tags.EXPR_TAGS[kind] for kind in (ir.Var, ir.LitU32, ir.BinOp))
_BINARY_OPS = tags.BINARY_OP.member
_u32_at = struct.Struct("<I").unpack_from
# Filling the slots directly is faster than a frozen dataclass's constructor.
_set_op, _set_left, _set_right = (vars(ir.BinOp)[name].__set__ for name in ir.BinOp.__match_args__)


class TreeReader(Cursor):
    """Reads the record of one top-level statement. `level` is the nesting depth, counted from 1."""

    __slots__ = ("leaves", "resolve_extensions")

    def __init__(self, data: bytes, base: int, *, resolve_extensions: bool) -> None:
        super().__init__(data, base)
        self.resolve_extensions = resolve_extensions
        self.leaves: dict[bytes, ir.Expr] = {}

    def top_level_node(self) -> ir.Node:
        try:
            return self.node(1)
        # The fast paths index the data without checking its length.
        except (IndexError, struct.error):
            raise self.truncated() from None

    def node(self, level: int) -> ir.Node:
        node: ir.Node = self._item(_NODE_DECODERS, "a statement", level)
        return node

    def nodes(self, level: int) -> tuple[ir.Node, ...]:
        count = self.count("a statement count", tags.MAX_NODES)
        return tuple([self._item(_NODE_DECODERS, "a statement", level) for _ in range(count)])

    def expr(self, level: int) -> ir.Expr:
        if level > MAX_DECODE_DEPTH:
            raise self._too_deep()
        data, start = self.data, self.position
        tag = data[start]
        if tag == _BINARY and (op := _BINARY_OPS.get(data[start + 1])):
            self.position = start + 2
            binary = object.__new__(ir.BinOp)
            _set_op(binary, op)
            _set_left(binary, self.expr(level + 1))
            _set_right(binary, self.expr(level + 1))
            return binary
        if tag == _VAR:
            end = start + 5 + _u32_at(data, start + 1)[0]
        elif tag == _WORD:
            end = start + 5
        else:
            expr: ir.Expr = self._item(_EXPR_DECODERS, "an expression", level)
            return expr
        encoded = data[start:end]
        leaf = self.leaves.get(encoded)
        if leaf is None:
            leaf = self.leaves[encoded] = self._item(_EXPR_DECODERS, "an expression", level)
        self.position = end
        return leaf

    def _item(self, by_tag: Mapping[int, _Decoder], what: str, level: int) -> Any:
        if level > MAX_DECODE_DEPTH:
            raise self._too_deep()
        tag = self.data[self.position]
        if tag not in by_tag:
            raise self.error(f"{tag} is not the tag of {what}")
        self.position += 1
        build, readers = by_tag[tag]
        level += 1
        return build(*[read(self, level) for read in readers])

    def arguments(self, level: int) -> tuple[ir.Expr, ...]:
        count = self.count("an argument count", tags.MAX_ARGS)
        return tuple([self.expr(level) for _ in range(count)])

    def operator(self, table: Tags[Any]) -> Any:
        if self.data[self.position] != tags.OPAQUE:
            return self.member(table)
        self.position += 1
        return ir.OpaqueOp(self.opaque_id(self.u32()))

    def data_type(self, level: int) -> ir.DataType:
        if level > MAX_DECODE_DEPTH:
            raise self._too_deep()
        kind = self.member(tags.TYPE_KIND)
        if kind in ir.PLAIN_TYPES:
            return ir.PLAIN_TYPES[kind]
        has_element, count, bits = TYPE_FORMS[kind]
        element = self.data_type(level + 1) if has_element else None
        if kind is ir.TypeKind.QUANTIZED:
            scale = ir.Quantization(self.member(tags.SCALE), self.u32())
            zero_point = ir.Quantization(self.member(tags.ZERO_POINT), self.u32())
            return checked_type(self, ir.DataType(kind, element, (), scale, zero_point))
        if count is None:
            count = self.count("a dimension count", tags.MAX_DIMENSIONS)
        parameters = tuple(self.u8() if bits == 8 else self.u32() for _ in range(count))
        return checked_type(self, ir.DataType(kind, element, parameters))

    def extension(self, decoders: Mapping[str, Callable[[bytes], ir.Extension]]) -> ir.Extension:
        start = self.position
        kind = self.string()
        payload = self.take(self.count("a payload's length", tags.MAX_OPAQUE_PAYLOAD_LEN))
        if not self.resolve_extensions:
            return UnresolvedExtension(kind, payload)
        if kind not in decoders:
            fix = "register one with `register_expr_extension` or `register_node_extension`"
            raise self.error(f"the extension {kind!r} has no decoder", start, fix)
        try:
            return decoders[kind](payload)
        except Exception as error:  # A decoder may reject a payload in any way that it likes.
            raise self.error(
                f"the extension {kind!r} rejects its payload: {error}", start
            ) from error

    def _too_deep(self) -> MalformedWire:
        problem = f"statements and expressions nest more than {MAX_DECODE_DEPTH} levels deep"
        return self.error(problem, fix="split long expressions with Let statements")


def checked_type(cursor: Cursor, data_type: ir.DataType) -> ir.DataType:
    """Return a type that has just been read, after checking that its parameters are legal."""
    if data_type.kind is ir.TypeKind.OPAQUE:
        cursor.opaque_id(data_type.parameters[0])
    if error := data_type.quantization_error():
        raise cursor.error(error.cause)
    return data_type


_FieldReader = Callable[[TreeReader, int], Any]
_Decoder = tuple[Callable[..., ir.Item], list[_FieldReader]]

_FIELD_READERS: dict[str, _FieldReader] = {
    "Expr": TreeReader.expr,
    "Expr | None": lambda reader, level: reader.expr(level) if reader.u8() else None,
    "tuple[Expr, ...]": TreeReader.arguments,
    "tuple[Node, ...]": TreeReader.nodes,
    "DataType": TreeReader.data_type,
    "str": lambda reader, _: reader.string(),
    "str | None": lambda reader, _: reader.optional_string(),
    "bool": lambda reader, _: reader.u8() != 0,
    "U8": lambda reader, _: reader.u8(),
    "U32": lambda reader, _: reader.u32(),
    "U64": lambda reader, _: reader.unsigned(8),
    "I32": lambda reader, _: int.from_bytes(reader.take(4), "little", signed=True),
    "ExprExtension": lambda reader, _: reader.extension(ir.EXPR_DECODERS),
    "NodeExtension": lambda reader, _: reader.extension(ir.NODE_DECODERS),
}


# An item with only such fields takes a byte or two and has few forms, so equal ones are shared.
_FEW_VALUES = {"bool", "U8", "MemoryOrdering"}


def _field_reader(annotation: str) -> _FieldReader:
    if annotation in _FIELD_READERS:
        return _FIELD_READERS[annotation]
    table = tags.ENUM_FIELDS[annotation]
    read = TreeReader.operator if "OpaqueOp" in annotation else TreeReader.member
    return lambda reader, _: read(reader, table)


def _decoder(kind: type[ir.Item]) -> _Decoder:
    fields = tags.wire_fields(kind)
    readers = [_field_reader(annotation) for annotation in fields.values()]
    if set(fields.values()) <= _FEW_VALUES:
        return functools.cache(kind), readers
    if tuple(fields) == kind.__match_args__:
        return kind, readers
    return lambda *values: kind(**dict(zip(fields, values, strict=True))), readers


_EXPR_DECODERS = {tag: _decoder(kind) for kind, tag in tags.EXPR_TAGS.items()}
_NODE_DECODERS = {tag: _decoder(kind) for kind, tag in tags.NODE_TAGS.items()}
