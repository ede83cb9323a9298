"""Sorting, and searching what is sorted. Short rows are merged, and long ones sorted by radix."""

from collections.abc import Callable
from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import DtypeError, ShapeError, check_vector, checked_axis
from vyre_mlir.ops.dtypes import common_dtype, is_float
from vyre_mlir.ops.elements import converted, positions, transposed
from vyre_mlir.ops.frame import operation
from vyre_mlir.ops.keys import order_of
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.radix import radix_sorted

_SLOTS = 1024  # A workgroup merges this many elements, of one row or of several.
_LONGEST_ON_CPU = 256  # A core sorts any longer row faster by radix.


@vy.kernel(workgroup=_SLOTS)
def _merge_rows(
    x: vl.Array[Any, 2],
    out: vl.Array[Any, 2],
    levels: vl.u32,
    order: vl.Const,
    gives_positions: vl.Const,
) -> None:
    """Each row has 2**levels slots. A thread keeps one element, and follows its place in them.

    At each level, it finds by bisection how many keys of the neighbouring run go before its own.
    """
    keys, place = vl.shared(_SLOTS, order.type), vl.local_id()
    row, column = vl.global_id() >> levels, place & (1 << levels) - 1
    # The greatest key fills the spare slots, and stays behind the row since the merge is stable.
    word = x.get((row, column), order.word(order.greatest))
    key = order.rank(word) if gives_positions else order.key(word)
    for level in range(levels):
        keys[place % _SLOTS] = key
        vl.barrier()
        width = vl.u32(1) << level
        is_second, other = place & width != 0, (place ^ width) & ~(width - 1)
        found = other
        for probe in range(level + 1):
            step = max(width >> probe + 1, 1)
            rival = keys[(found + step - 1) % _SLOTS]
            found += vl.select((rival < key) | (is_second & (rival == key)), step, 0)
        place = (place & ~width) + (found - other)
        vl.barrier()
    if row < x.shape[0] and column < x.shape[1]:
        out[row, place & (1 << levels) - 1] = column if gives_positions else word


@vy.kernel
def _encode(x: vl.Array, keys: vl.Array, order: vl.Const, has_ties: vl.Const) -> None:
    word = x[vl.global_id()]
    keys[vl.global_id()] = order.rank(word) if has_ties else order.key(word)


@vy.kernel
def _decode(keys: vl.Array, out: vl.Array, order: vl.Const) -> None:
    out[vl.global_id()] = order.word(keys[vl.global_id()])


def _sorted_rows(plan: Plan, x: Operand, gives_positions: bool) -> Operand:
    (rows, length), order = x.shape, order_of(x.dtype)
    result = np.dtype(np.int64) if gives_positions else x.dtype
    if length <= (_SLOTS if plan.is_simt else _LONGEST_ON_CPU):
        out, levels = plan.empty(x.shape, result), (length - 1).bit_length()
        given = x.words, out.words, levels, order, gives_positions
        plan.launch(_merge_rows, *given, threads=rows << levels if length else 0)
        return out
    keys, is_own_key = x, x.dtype == order.type.dtype
    if not is_own_key:
        keys = plan.empty(x.shape, order.type.dtype)
        plan.launch(_encode, x.words, keys, order, gives_positions)
    items = positions(plan, x.shape) if gives_positions else None
    keys, items = radix_sorted(plan, keys, order.bits, items)
    if gives_positions:
        return converted(plan, items, result)
    if is_own_key:
        return keys
    plan.launch(_decode, keys, (out := plan.empty(x.shape, result)).words, order)
    return out


def _along(plan: Plan, x: Operand, axis: int | None, sort: Callable[[Operand], Operand]) -> Operand:
    """Applies a function on rows to any axis."""
    x = x.ravel() if axis is None else x
    along = x.around(0 if axis is None else checked_axis(axis, x.ndim))
    outer, length, inner = along.shape
    rows = sort(transposed(plan, along).reshape(outer * inner, length))
    return transposed(plan, rows.reshape(outer, inner, length)).reshape(*x.shape)


@operation
def sort_(plan: Plan, x: Operand, *, axis: int | None) -> Operand:
    return _along(plan, x, axis, lambda rows: _sorted_rows(plan, rows, gives_positions=False))


@operation
def argsort_(plan: Plan, x: Operand, *, axis: int | None) -> Operand:
    x = x if x.ndim else x.ravel()
    return _along(plan, x, axis, lambda rows: _sorted_rows(plan, rows, gives_positions=True))


@vy.kernel
def _reorder(x: vl.Array, sorter: vl.Array, out: vl.Array) -> None:
    position = sorter[vl.global_id()]
    assert vl.u64(position) < len(x), "`sorter` has a position that is out of range"
    out[vl.global_id()] = x.get(position, 0)


@vy.kernel
def _bisect(
    x: vl.Array,
    values: vl.Array,
    out: vl.Array[vl.i64],
    levels: vl.u32,
    order: vl.Const,
    is_right: vl.Const,
) -> None:
    """All threads take the same number of steps, so none waits and none branches."""
    wanted = order.rank(values[vl.global_id()])
    found, places = 0, len(x) + 1
    for _ in range(levels):
        half = places // 2
        rank = order.rank(x.get(found + half - 1, 0))
        found += vl.select(rank <= wanted if is_right else rank < wanted, half, 0)
        places -= half
    out[vl.global_id()] = found


@operation
def searchsorted_(
    plan: Plan, x: Operand, values: Operand, sorter: Operand | None, *, side: str
) -> Operand:
    check_vector("a", x.shape)
    if str(side) not in ("left", "right"):
        raise ShapeError(f"`side` is {side!r:.40}", fix="give 'left' or 'right'")
    if sorter is not None:
        fix = "give the result of `argsort(a)`"
        if is_float(sorter.dtype) or sorter.dtype == np.bool_:
            raise DtypeError(f"`sorter` holds {sorter.dtype}", fix=fix)
        if sorter.shape != x.shape:
            raise ShapeError(f"`sorter` has the shape {sorter.shape}, and `a` {x.shape}", fix=fix)
        x, unsorted = plan.empty(x.shape, x.dtype), x
        plan.launch(_reorder, unsorted.words, sorter, x.words)
    dtype, out = common_dtype(x.dtype, values.dtype), plan.empty(values.shape, np.int64)
    arrays = (converted(plan, it, dtype).words for it in (x, values))
    plan.launch(_bisect, *arrays, out, x.size.bit_length(), order_of(dtype), side == "right")
    return out
