"""Seeded programs of every kind of statement, expression, type and buffer: few of them valid."""

import dataclasses
import enum
import functools
import random
import types
import typing

from vyre_mlir import ir
from vyre_mlir.ir.types import TYPE_FORMS
from vyre_mlir.program import Program
from vyre_mlir.wire import tags

NAMES = ["a", "b", "out", "i", "", "größe", 'q"\\\n', "../%s{0}", "op#self-exclusive"]
FLOAT_BITS = [0, 0x8000_0000, 1, 0x3F80_0000, 0xFF80_0000, 0x7FC0_0000, 0xFFC0_0001]


@dataclasses.dataclass(frozen=True)
class Marker(ir.NodeExtension):
    payload: bytes = b""

    def extension_kind(self):
        return "tests.marker"

    def wire_payload(self):
        return self.payload


ir.register_node_extension("tests.marker", Marker)


def arbitrary_program(seed, *, depth=4):
    """A program that may be invalid, and may even be unwritable."""
    source = Source(seed)
    buffers = [source.value(ir.BufferDecl, 3) for _ in range(source.randrange(3))]
    entry = [source.value(ir.Node, depth) for _ in range(source.randrange(1, 4))]
    build = source.choice([Program.wrapped, Program.from_raw_parts])
    program = build(buffers, (source.choice([1, 64]), source.choice([1, 2]), 1), entry)
    return program.with_entry_op_id(source.choice([None, *NAMES]))


@functools.cache
def hints(cls):
    return typing.get_type_hints(cls, include_extras=True)


class Source(random.Random):
    def value(self, hint, depth):
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Annotated:
            return self.choice([0, 1, 2, 4, 255, arguments[1][0], arguments[1][-1]])
        if origin in (typing.Union, types.UnionType):
            return self.value(self.choice(arguments), depth)
        if origin is tuple:
            length = self.randrange(3 if depth > 0 else 1) if ... in arguments else len(arguments)
            return tuple(self.value(arguments[0], depth) for _ in range(length))
        if issubclass(hint, enum.Enum):
            return self.choice(list(hint))
        special = {
            types.NoneType: lambda: None,
            str: lambda: self.choice(NAMES),
            bool: lambda: self.random() < 0.3,
            ir.Node: lambda: self.value(self.choice([*tags.NODE_TAGS, ir.Block, ir.Let]), depth),
            ir.Expr: lambda: self.expr(depth),
            ir.ShapePredicate: lambda: self.predicate(depth),
            ir.DataType: lambda: self.data_type(depth),
            ir.LitF32: lambda: ir.LitF32(self.choice(FLOAT_BITS)),
            ir.OpaqueOp: lambda: ir.OpaqueOp(ir.opaque_id(self.choice(NAMES))),
            ir.ExprExtension: lambda: ir.WideLiteral(ir.DataType.I64, self.getrandbits(64)),
            ir.NodeExtension: lambda: Marker(self.randbytes(self.randrange(3))),
            ir.BufferDecl: lambda: self.buffer(depth),
        }
        return special[hint]() if hint in special else self.record(hint, depth)

    def record(self, cls, depth):
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: self.value(hints(cls)[name], depth - 1) for name in names})

    def expr(self, depth):
        if depth > 0 and self.random() < 0.4:
            operands = self.expr(depth - 1), self.expr(depth - 1)
            return ir.BinOp(self.value(ir.BinaryOp, depth), *operands)
        kinds = [kind for kind in tags.EXPR_TAGS if depth > 0 or not kind.field_groups.operands]
        return self.value(self.choice([*kinds, *ir.LITERALS]), depth)

    def predicate(self, depth):
        return self.value(self.choice(list(tags.PREDICATE_TAGS)[: None if depth > 0 else 6]), depth)

    def buffer(self, depth):
        buffer = self.record(ir.BufferDecl, depth)
        if self.random() < 0.8:
            byte_range = self.choice([None, (0, 1)])
            return dataclasses.replace(buffer, count=4, output_byte_range=byte_range)
        return buffer

    def data_type(self, depth):
        kind = self.choice(list(ir.TypeKind if depth > 0 else ir.PLAIN_TYPES))
        if kind in ir.PLAIN_TYPES:
            return ir.PLAIN_TYPES[kind]
        if kind is ir.TypeKind.QUANTIZED:
            scale = ir.Quantization(ir.Granularity.PER_GROUP, 32)
            zero_point = ir.Quantization(ir.Granularity.ABSENT)
            return ir.DataType.quantized(ir.DataType.I4, scale, zero_point)
        if kind is ir.TypeKind.OPAQUE:
            return ir.DataType.opaque(ir.opaque_id("type"))
        has_element, count, _ = TYPE_FORMS[kind]
        count = self.randrange(3) if count is None else count
        element = self.data_type(depth - 1) if has_element else None
        return ir.DataType(kind, element, tuple(self.randrange(5) for _ in range(count)))
