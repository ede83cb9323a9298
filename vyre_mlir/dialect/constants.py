"""Converts literals to attributes and back, keeping every bit."""

import math
import struct

from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect.attributes import Form, integer_attribute
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.types import data_type_of, element_type
from vyre_mlir.ir import DataType, Expr, LitBool, LitF32, LitI32, LitU32, OpaqueExpr, WideLiteral

_FLOAT_FORMATS = {"f32": "<f", "f64": "<d"}
_SIGNED = (DataType.I32, DataType.I64)


def bits_of(attribute: ir.Attribute) -> int:
    """The bit pattern of an integer or float attribute, as an unsigned number."""
    if not isinstance(attribute, ir.FloatAttr):
        number = ir.IntegerAttr(attribute)
        return int(number.value) % (1 << int(number.type.width))
    # A NaN's payload may not survive as a Python float, but MLIR prints a NaN's bits in hex.
    if math.isnan(attribute.value):
        return int(str(attribute).partition(" ")[0], 16)
    packed = struct.pack(_FLOAT_FORMATS[str(attribute.type)], attribute.value)
    return int.from_bytes(packed, "little")


def typed_bits(literal: Expr) -> tuple[DataType, int] | None:
    """The type and bit pattern of a 32- or 64-bit literal, or None for any other expression."""
    match literal:
        case LitU32(value):
            return DataType.U32, value
        case LitI32(value):
            return DataType.I32, value % 2**32
        case LitF32(bits):
            return DataType.F32, bits
        case LitBool(flag):
            return DataType.BOOL, int(flag)
        case OpaqueExpr(WideLiteral(type_, bits)):
            return type_, bits
    return None


def literal_kind(literal: Expr) -> Kind:
    typed = typed_bits(literal)
    return kinds.value_kind(typed and typed[0])


def _signed(bits: int, width: int) -> int:
    return bits - (bits >> (width - 1) << width)


def _write(literal: Expr) -> ir.Attribute:
    typed = typed_bits(literal)
    assert typed is not None
    type_, bits = typed
    if type_ == DataType.BOOL:
        return ir.BoolAttr.get(bool(bits))
    if str(type_) in _FLOAT_FORMATS:
        return ir.Attribute.parse(f"{bits:#x} : {type_}")
    mlir_type = element_type(type_)
    return integer_attribute(
        _signed(bits, mlir_type.width) if type_ in _SIGNED else bits, mlir_type
    )


def _read(attribute: ir.Attribute) -> Expr:
    if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr | ir.FloatAttr):
        match type_ := data_type_of(attribute.type):
            case DataType.U32:
                return LitU32(bits_of(attribute))
            case DataType.I32:
                return LitI32(_signed(bits_of(attribute), 32))
            case DataType.F32:
                return LitF32(bits_of(attribute))
            case DataType.BOOL:
                return LitBool(bool(bits_of(attribute)))
            case DataType.U64 | DataType.I64 | DataType.F64:
                return OpaqueExpr(WideLiteral(type_, bits_of(attribute)))
    raise ValueError(attribute)


LITERAL = Form(
    "`true`, `false`, or a number of type ui32, si32, f32, ui64, si64 or f64",
    ir.IntegerAttr | ir.FloatAttr,
    _write,
    _read,
)
