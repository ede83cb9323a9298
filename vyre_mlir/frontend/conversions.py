"""Conversions between the kinds that a kernel computes with and the types that memory holds."""

from __future__ import annotations

from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter, unsigned
from vyre_mlir.frontend.types import NumberKind, Scalar
from vyre_mlir.frontend.values import Value
from vyre_mlir.ir import DataType, Expr


def cast(out: Emitter, value: Any, target: Scalar) -> Value:
    """Converts `value` as if it were stored in an array of `target` and loaded again."""
    if target.itemsize == 4 or target.kind is NumberKind.BOOL:
        return out.convert(value, target.kind)
    return out.value(_at_32_bits(narrowed(out, value, target), target), target.kind)


def narrowed(out: Emitter, value: Any, element: Scalar) -> Expr:
    """Converts a number to the element type in which it is stored."""
    expr = out.convert(value, element.kind).expr
    return ir.Cast(element.element, expr) if element.itemsize < 4 else expr


def widened(expr: Expr, element: Scalar) -> Expr:
    """Converts a loaded element to the 32-bit kind in which the kernel computes with it."""
    if element.element in (DataType.I8, DataType.I16):
        # A narrow load gives raw bytes. Casting them to their own type extends the sign.
        expr = ir.Cast(element.element, expr)
    return _at_32_bits(expr, element)


def _at_32_bits(expr: Expr, element: Scalar) -> Expr:
    if element.element in (DataType.U32, DataType.F32):
        return expr
    return ir.Cast(DataType.F32, expr) if element.kind is NumberKind.F32 else unsigned(expr)
