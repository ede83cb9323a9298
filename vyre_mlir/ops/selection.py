"""The elements that a condition selects, and their positions.

The true elements of each tile are counted. The running sum of the counts then says where each
tile's selection ends in the result, so the tiles can be written in any order.
"""

from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.errors import InputError
from vyre_mlir.ops.checks import ShapeError, check_vector, checked_axis, checked_size
from vyre_mlir.ops.elements import stay_scalar, taken
from vyre_mlir.ops.frame import operation
from vyre_mlir.ops.keys import order_of, word_of
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.scans import running_counts

_TILE = 1024
_BATCH = 8 * vl.SUBGROUP_SIZE  # A subgroup loads this many elements before it uses any.


class SelectionError(InputError, IndexError):
    """A condition that selects an element past the end of the axis."""


@vy.kernel
def _count(condition: vl.Array, counts: vl.Array[vl.u32], order: vl.Const) -> None:
    tile, count, per_word = vl.global_id(), 0, max(32 // order.bits, 1)
    for word in range(_TILE // per_word):
        first = tile * _TILE + word * per_word
        count += sum(int(order.is_true(condition.get(first + k, 0))) for k in range(per_word))
    counts[tile] = count


@vy.kernel(workgroup=1)
def _select_by_thread(
    condition: vl.Array,
    ends: vl.Array[vl.u32],
    x: vl.Array,
    out: vl.Array,
    order: vl.Const,
    gives_positions: vl.Const,
) -> None:
    """It stores every element, and moves on only after a true one, so it has no branch to guess."""
    stay_scalar()
    tile = vl.group_id()
    place, end = ends.get(tile - 1, 0), min(ends[tile], len(out))
    for i in range(tile * _TILE, min((tile + 1) * _TILE, len(condition))):
        if place < end:
            out[place] = i if gives_positions else x.get(i, 0)
        place += int(order.is_true(condition[i]))


@vy.kernel
def _select_by_subgroup(
    condition: vl.Array,
    ends: vl.Array[vl.u32],
    x: vl.Array,
    out: vl.Array,
    order: vl.Const,
    gives_positions: vl.Const,
) -> None:
    tile, lane = vl.global_id() // vl.SUBGROUP_SIZE, vl.lane_id()
    first, earlier_lanes = ends.get(tile - 1, 0), (vl.u32(1) << lane) - 1
    for batch in range(0, _TILE, _BATCH):
        own = [tile * _TILE + batch + k + lane for k in range(0, _BATCH, vl.SUBGROUP_SIZE)]
        truths = [order.is_true(condition.get(i, 0)) for i in own]
        values = own if gives_positions else [x.get(i, 0) for i in own]
        for is_true, value in zip(truths, values, strict=True):
            votes = vl.subgroup_ballot(is_true)
            place = first + vl.popcount(votes & earlier_lanes)
            if is_true and place < len(out):
                out[place] = value
            first += vl.popcount(votes)


@vy.kernel
def _pad(out: vl.Array, ends: vl.Array[vl.u32], size: vl.u32, inner: vl.u32, word: vl.u64) -> None:
    if vl.global_id() // inner % size >= ends[-1]:
        out[vl.global_id()] = word


@vy.kernel
def _unravel(flat: vl.Array[vl.u32], stride: vl.u32, side: vl.u32, out: vl.Array[vl.i64]) -> None:
    out[vl.global_id()] = flat[vl.global_id()] // stride % side


def _ends(plan: Plan, condition: Operand) -> Operand:
    """How many elements are true up to the end of each tile. There is at least one tile."""
    counts = plan.empty(-(-condition.size // _TILE) or 1, np.uint32)
    plan.launch(_count, condition.words, counts, order_of(condition.dtype))
    return running_counts(plan, counts)


def _select(plan: Plan, condition: Operand, ends: Operand, x: Operand | None, out: Operand) -> None:
    """Write the selected elements of `x`, or without one their positions, as far as they fit."""
    given = condition.words, ends, (x or condition).words, out.words
    kernel, threads = (
        (_select_by_subgroup, ends.size * vl.SUBGROUP_SIZE)
        if plan.is_simt
        else (_select_by_thread, ends.size)
    )
    plan.launch(kernel, *given, order_of(condition.dtype), x is None, threads=threads)


def _fill(plan: Plan, out: Operand, axis: int, ends: Operand, fill_value: Any) -> None:
    """Set what lies past the selection on an axis."""
    try:
        word = word_of(fill_value, out.dtype)
    except (TypeError, ValueError, OverflowError):
        cause = f"`fill_value` is {fill_value!r:.40}"
        raise ShapeError(cause, fix=f"give a number that {out.dtype} can hold") from None
    plan.launch(_pad, out.words, ends, *out.around(axis).shape[1:], word)


@operation
def count_(plan: Plan, condition: Operand) -> Operand:
    return _ends(plan, condition)


@operation
def nonzero_(
    plan: Plan, x: Operand, counted: Operand | None, *, size: int, fill_value: Any = 0
) -> tuple[Operand, ...]:
    """If `counted` is given, it is the result of `count_`, and `size` is its last element."""
    if x.ndim == 0:
        raise ShapeError("a scalar has no positions", fix="give an array with at least one axis")
    size, ends = checked_size("size", size), counted or _ends(plan, x)
    flat = plan.empty(size, np.int64 if x.ndim == 1 else np.uint32)
    _select(plan, x, ends, None, flat)
    results = [flat] if x.ndim == 1 else [plan.empty(size, np.int64) for _ in x.shape]
    for axis, out in enumerate(results):
        if x.ndim > 1:
            plan.launch(_unravel, flat, *(it or 1 for it in x.around(axis).shape[:0:-1]), out)
        if not counted:
            _fill(plan, out, 0, ends, fill_value)
    return tuple(results)


def axis_length(shape: tuple[int, ...], axis: int | None) -> int:
    """How many slices `compress` chooses from."""
    flat = (int(np.prod(shape)),)
    return flat[0] if axis is None else (shape or flat)[checked_axis(axis, len(shape) or 1)]


@operation
def compress_(
    plan: Plan,
    condition: Operand,
    x: Operand,
    counted: Operand | None,
    *,
    axis: int | None,
    size: int,
    fill_value: Any = 0,
) -> Operand:
    """`counted` is as for `nonzero_`."""
    check_vector("condition", condition.shape)
    x = x.ravel() if axis is None or x.ndim == 0 else x
    axis = 0 if axis is None else checked_axis(axis, x.ndim)
    if condition.size > x.shape[axis]:
        raise SelectionError(
            f"the condition has {condition.size:,} elements, and the axis {x.shape[axis]:,}",
            fix="shorten the condition",
        )
    size, ends = checked_size("size", size), counted or _ends(plan, condition)
    if x.ndim == 1:
        _select(plan, condition, ends, x, out := plan.empty(size, x.dtype))
    else:
        _select(plan, condition, ends, None, chosen := plan.empty(size, np.uint32))
        out = taken(plan, x, chosen, axis)
    if not counted:
        _fill(plan, out, axis, ends, fill_value)
    return out
