"""Indexing: loads and stores on arrays, and look-ups in constant tables."""

from __future__ import annotations

import ast
import functools
import operator
from dataclasses import replace
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.comparisons import compare
from vyre_mlir.frontend.constants import identity
from vyre_mlir.frontend.conversions import narrowed, widened
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.operators import binary, fold, integer, select
from vyre_mlir.frontend.types import NumberKind, common_kind
from vyre_mlir.frontend.values import ArrayRef, Value, describe, is_constant
from vyre_mlir.ir import Expr

MAX_TABLE = 256


def position(out: Emitter, array: ArrayRef, index: Any, *, checked: bool = True) -> ir.Index:
    """The position of an element in its buffer. Evaluating it faults if it is out of range."""
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) != len(array.shape):
        name = describe(array).removeprefix("the array ")
        out.refuse(
            f"{name} is {len(array.shape)}-D, but this index is {len(indices)}-D",
            "give one index for each axis, as in `a[i, j]` for a `vl.Array[vl.f32, 2]`",
        )
    return _index(array, _axes(out, array, indices, checked), checked)


def _axes(
    out: Emitter, array: ArrayRef, indices: tuple[Any, ...], checked: bool
) -> tuple[tuple[Expr, Expr], ...]:
    """The index and the extent on each of the buffer's axes, as far as `indices` go."""
    axes = []
    for each, extent in zip(indices, array.shape, strict=False):
        if isinstance(each, slice):
            out.refuse("an array cannot be sliced in a kernel", "add the offset to each index")
        if out.kind(each) is NumberKind.BOOL:
            out.refuse("NumPy would take a bool index for a mask", "convert it with `int(...)`")
        number = _counted(out, array, each, extent) if checked and isinstance(each, int) else each
        shown = out.shown(integer(out, number, "an index"))
        axes.append((shown, out.convert(extent, NumberKind.U32).expr))
    return (*array.outer, *axes)


def _index(array: ArrayRef, axes: tuple[tuple[Expr, Expr], ...], checked: bool) -> ir.Index:
    indices, shape = zip(*axes, strict=True)
    return ir.Index(array.buffer, indices, shape, checked)


def item(out: Emitter, array: ArrayRef, index: Any, *, in_range: bool = False) -> Any:
    """Builds `array[index]`, which is a view of a row if the index leaves some axes out."""
    indices = index if isinstance(index, tuple) else (index,)
    if not 0 < len(indices) < len(array.shape):
        return load(out, array, position(out, array, index, checked=not in_range))
    outer = _axes(out, array, out.hold(indices), checked=not in_range)
    if not in_range:  # Python raises here, even if the row is never used.
        out.define("row", _index(array, outer, checked=True), NumberKind.U32)
    shape = array.shape[len(indices) :]
    size = functools.reduce(functools.partial(binary, out, ast.Mult()), shape)
    return replace(array, shape=shape, size=size, outer=outer)


def _counted(out: Emitter, array: ArrayRef, index: int, extent: int | Value) -> int | Value:
    """A constant index, counted from the end if it is negative."""
    if isinstance(extent, int) and not -extent <= index < extent:
        out.refuse(f"index {index} is out of range for `{array.buffer}`", f"stay below {extent}")
    if index >= 0:
        return index
    # An index that reaches past the start stays as it was written, for the error to show.
    is_inside = compare(out, ast.GtE(), extent, -index)
    result: int | Value = select(out, is_inside, binary(out, ast.Sub(), extent, -index), index)
    return result


def load(out: Emitter, array: ArrayRef, at: Expr) -> Value:
    element = ir.Load(array.buffer, at)
    return out.define(array.buffer, widened(element, array.element), array.element.kind)


def get(out: Emitter, array: ArrayRef, index: Any, default: Any) -> Any:
    """Builds `array.get(index, default)`, the load that gives `default` out of range."""
    out.kind(default)  # This refuses a default that is not a number.
    padded = position(out, array, out.hold(index), checked=False)
    value = load(out, array, padded)
    if identity(default) in map(identity, (0, 0.0, False)):  # Out of range, a load gives zero.
        return out.convert(value, common_kind(value.kind, out.kind(default)))
    return select(out, Value(padded.ne(ir.U32_MAX), NumberKind.BOOL), value, default)


def require_storable(out: Emitter, array: ArrayRef, value: Any) -> None:
    if out.kind(value).is_float and array.element.dtype.kind in "iu":
        out.refuse(
            f"`{array.buffer}` holds {array.element.name}, but this is a float",
            "convert it with `int(...)` or `round(...)`, or divide with `//`",
        )


def store(out: Emitter, array: ArrayRef, at: Expr, value: Any) -> None:
    require_storable(out, array, value)
    out.emit(ir.Store(array.buffer, at, narrowed(out, value, array.element)))


def look_up(out: Emitter, name: str, table: Any, index: Any) -> Any:
    """Indexes a tuple or another constant. A run-time index becomes a chain of selects."""
    if isinstance(table, Value):
        out.refuse(
            f"cannot index {describe(table)}",
            "for `a[i, j]`, annotate the array with its axes, as in `vl.Array[vl.f32, 2]`",
        )
    if is_constant(index) and isinstance(table, tuple | bytes | str | range):
        return fold(out, operator.getitem, table, index)
    if is_constant((table, index)):
        return fold(out, out.surroundings.read, operator.getitem, table, index)
    if not isinstance(table, tuple | bytes) or not 0 < len(table) <= MAX_TABLE:
        out.refuse(
            f"cannot index {describe(table)} at run time",
            f"pass it as a `vl.Array` parameter, or use a tuple of 1 to {MAX_TABLE} numbers",
        )
    checked = ir.Index(name, (out.shown(integer(out, index, "an index")),), (Expr.u32(len(table)),))
    word = out.define("item", checked, NumberKind.U32).expr
    result = table[0]
    for number, each in enumerate(table[1:], 1):
        out.step()
        result = select(out, Value(word.eq(number), NumberKind.BOOL), each, result)
    return result
