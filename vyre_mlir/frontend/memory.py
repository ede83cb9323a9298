"""Indexing: loads, stores and atomics on arrays, and look-ups in constant tables."""

from __future__ import annotations

import operator
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter, unsigned
from vyre_mlir.frontend.operators import fold, integer, select
from vyre_mlir.frontend.types import NumberKind, Scalar, u32
from vyre_mlir.frontend.values import ArrayRef, Value, describe, is_constant
from vyre_mlir.ir import AtomicOp, DataType, Expr

MAX_TABLE = 256


def flat_index(out: Emitter, array: ArrayRef, index: Any) -> Expr:
    """Returns the row-major index of an element in its buffer.

    If the index is out of range on any axis, the result is out of range for the whole buffer.
    Without that, a column past the end of one row would reach into the next row.
    """
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) != len(array.shape):
        out.refuse(
            f"`{array.buffer}` is {len(array.shape)}-D, but this index is {len(indices)}-D",
            "give one index for each axis, as in `a[i, j]` for a `vl.Array[vl.f32, 2]`",
        )
    words = []
    for each, extent in zip(indices, array.shape, strict=True):
        if isinstance(each, slice):
            out.refuse("an array cannot be sliced in a kernel", "add the offset to each index")
        words.append(integer(out, each, "an index"))
        if isinstance(each, int) and each < 0:
            out.refuse("a negative index does not count from the end", "write `x[len(x) - 1]`")
        if isinstance(each, int) and isinstance(extent, int) and each >= extent:
            out.refuse(f"index {each} is past the end of `{array.buffer}`", f"stay below {extent}")
    if len(words) == 1:
        return words[0].expr
    flat, *rest = (out.hold(word).expr for word in words)
    first, *extents = (out.convert(extent, NumberKind.U32).expr for extent in array.shape)
    inside = flat.lt(first)
    for word, size in zip(rest, extents, strict=True):
        flat, inside = flat * size + word, inside.and_(word.lt(size))
    return out.value(Expr.select(inside, flat, ir.U32_MAX), NumberKind.U32).expr


def load(out: Emitter, array: ArrayRef, offset: Expr) -> Value:
    element = ir.Load(array.buffer, offset)
    return out.define(array.buffer, _widened(element, array.element), array.element.kind)


def store(out: Emitter, array: ArrayRef, offset: Expr, value: Any) -> None:
    if out.kind(value) is NumberKind.F32 and array.element.kind is not NumberKind.F32:
        out.refuse(
            f"`{array.buffer}` holds {array.element.element}, but this is a float",
            "convert it with `int(...)` or `round(...)`, or divide with `//`",
        )
    out.emit(ir.Store(array.buffer, offset, _narrowed(out, value, array.element)))


def cast(out: Emitter, value: Any, target: Scalar) -> Value:
    """Converts `value` as if it were stored in an array of `target` and loaded again."""
    if target.dtype.itemsize == 4 or target.kind is NumberKind.BOOL:
        return out.convert(value, target.kind)
    wide = _widened(_narrowed(out, value, target), target, loaded=False)
    return out.value(wide, target.kind)


def _narrowed(out: Emitter, value: Any, element: Scalar) -> Expr:
    """Converts a number to the element type in which it is stored."""
    expr = out.convert(value, element.kind).expr
    return ir.Cast(element.element, expr) if element.dtype.itemsize < 4 else expr


def _widened(expr: Expr, element: Scalar, *, loaded: bool = True) -> Expr:
    """Converts a stored element to the 32-bit kind in which the kernel computes with it."""
    if element.element in (DataType.U32, DataType.F32):
        return expr
    if element.kind is NumberKind.F32:
        return ir.Cast(DataType.F32, expr)
    if loaded and element.element in (DataType.I8, DataType.I16):
        # A narrow load gives raw bytes. Casting them to their own type extends the sign.
        expr = ir.Cast(element.element, expr)
    return unsigned(expr)


def atomic(out: Emitter, op: AtomicOp, array: Any, index: Any, *operands: Any) -> Value:
    """Emits an atomic update, and returns the element's old value.

    `operands` is `(value,)`, or `(expected, value)` for a compare-exchange.
    """
    if not isinstance(array, ArrayRef):
        out.refuse(
            f"an atomic needs an array, but this is {describe(array)}",
            "pass the array and the index apart, as in `vl.atomic_add(counts, i, 1)`",
        )
    if array.shared:
        out.refuse(
            "Vyre has no atomics on workgroup memory",
            "use an array parameter, or give each thread its own element and combine them "
            "after `vl.barrier()`",
        )
    if array.element.kind is NumberKind.F32 or out.kind(operands[-1]) is NumberKind.F32:
        out.refuse(
            "Vyre has no atomics on floats",
            "store one partial result for each workgroup and combine those in a second launch, "
            "or scale the values to integers in a `vl.Array[vl.u32]`",
        )
    if array.element != u32:
        out.refuse(
            f"Vyre has atomics only on u32, but `{array.buffer}` holds {array.element.element}",
            "declare it `vl.Array[vl.u32]`; a sum with negative terms is right when viewed as i32",
        )
    offset = flat_index(out, array, index)
    *expected, value = (integer(out, each, "an atomic's operand").expr for each in operands)
    update = ir.Atomic(op, array.buffer, offset, expected[0] if expected else None, value)
    return out.define("old", update, NumberKind.U32)


def look_up(out: Emitter, table: Any, index: Any) -> Any:
    """Indexes a tuple or another constant.

    A run-time index becomes a chain of selects, which gives zero if the index is out of range.
    """
    if isinstance(table, Value):
        out.refuse(f"cannot index {describe(table)}", "give all the indices at once: `a[i, j]`")
    if is_constant(index) and isinstance(table, tuple | bytes | str | range):
        return fold(out, operator.getitem, table, index)
    if is_constant((table, index)):
        return fold(out, out.surroundings.read, operator.getitem, table, index)
    if not isinstance(table, tuple | bytes) or not 0 < len(table) <= MAX_TABLE:
        out.refuse(
            f"cannot index {describe(table)} at run time",
            f"pass it as a `vl.Array` parameter, or use a tuple of 1 to {MAX_TABLE} numbers",
        )
    word = out.hold(integer(out, index, "an index")).expr
    result = _zero_like(table[0])
    for number, item in enumerate(table):
        out.step()
        result = select(out, Value(word.eq(number), NumberKind.BOOL), item, result)
    return result


def _zero_like(item: Any) -> Any:
    return tuple(map(_zero_like, item)) if isinstance(item, tuple) else False
