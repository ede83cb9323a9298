"""Conversions to and from the types of elements."""

from __future__ import annotations

from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter, unsigned
from vyre_mlir.frontend.types import NumberKind, Scalar
from vyre_mlir.frontend.values import Value
from vyre_mlir.ir import DataType, Expr


def cast(out: Emitter, value: Any, target: Scalar) -> Value:
    """Converts `value` as if it were stored in an array of `target` and loaded again."""
    if target.dtype.itemsize == 4 or target.kind is NumberKind.BOOL:
        return out.convert(value, target.kind)
    wide = widened(narrowed(out, value, target), target, loaded=False)
    return out.value(wide, target.kind)


def narrowed(out: Emitter, value: Any, element: Scalar) -> Expr:
    """Converts a number to the element type in which it is stored."""
    expr = out.convert(value, element.kind).expr
    return ir.Cast(element.element, expr) if element.dtype.itemsize < 4 else expr


def widened(expr: Expr, element: Scalar, *, loaded: bool = True) -> Expr:
    """Converts a stored element to the 32-bit kind in which the kernel computes with it."""
    if element.element in (DataType.U32, DataType.F32):
        return expr
    if element.kind is NumberKind.F32:
        return ir.Cast(DataType.F32, expr)
    if loaded and element.element in (DataType.I8, DataType.I16):
        # A narrow load gives raw bytes. Casting them to their own type extends the sign.
        expr = ir.Cast(element.element, expr)
    return unsigned(expr)
