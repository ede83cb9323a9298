"""Sums, extrema and their positions.

An axis is reduced in passes. In each, a thread folds up to `_RUN` elements in order, and leaves one
for the next pass. Which elements those are depends only on the shape, so a float sum has the same
bits on every device.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import ShapeError, checked_axes, checked_axis
from vyre_mlir.ops.dtypes import addition_in, sum_dtype
from vyre_mlir.ops.frame import operation
from vyre_mlir.ops.keys import order_of
from vyre_mlir.ops.plan import Operand, Plan

Axes = int | tuple[int, ...] | None

_RUN = 128
_STRIDED_RUN = 32  # Down a wide array each step is a stream, and a core prefetches only so many.
# Neighbouring threads read neighbouring elements: at least a vector of them, and if the axis is
# long enough, as many as a subgroup or a core loads at once.
_FEWEST_LANES, _MOST_LANES = 16, 128
_NOWHERE = 2**32 - 1  # Past every position.


class _Pass(NamedTuple):
    """Cuts each row into `parts` blocks of `steps` by `lanes` elements, and folds their columns.

    What is left at the end of the row gives each column one more element, or none. A row holds the
    axis and all the axes after it, which have `inner` elements together.
    """

    rows: int
    length: int  # Of the axis, before this pass.
    inner: int
    parts: int
    steps: int
    lanes: int

    @property
    def size(self) -> int:
        return self.rows * self.parts * self.lanes

    @property
    def is_last(self) -> bool:
        return self.parts * self.lanes == self.inner

    def as_rows(self, array: Operand) -> Operand:
        return array.reshape(self.rows, self.length * self.inner)

    def arguments(self) -> dict[str, Any]:
        cut = {"parts": self.parts, "steps": self.steps, "lanes": self.lanes}
        return cut | {"is_whole_row": self.parts == self.lanes == 1}


def _passes(rows: int, length: int, inner: int) -> Iterator[_Pass]:
    run = _RUN if inner <= _MOST_LANES else _STRIDED_RUN
    while length > run and inner:
        runs = -(-length // run)
        wanted = min(max(runs * inner, _FEWEST_LANES), _MOST_LANES)
        width = 1 << (-(-wanted // inner) - 1).bit_length()
        parts = -(-runs // width)
        yield _Pass(rows, length, inner, parts, length // (parts * width), width * inner)
        length = parts * width
    yield _Pass(rows, length, inner, 1, length, inner)


def _own_run(x: Any, parts: Any, steps: Any, lanes: Any, is_whole_row: Any) -> tuple[Any, ...]:
    """This thread's row; the start, stride and length of its run; and the place of one more."""
    if is_whole_row:
        return vl.global_id(), 0, 1, x.shape[1], x.shape[1]
    block, lane = divmod(vl.global_id(), lanes)
    row, part = divmod(block, parts)
    return row, part * steps * lanes + lane, lanes, steps, (parts * steps + part) * lanes + lane


def _term(addition: Any, x: Any, y: Any, at: Any) -> Any:
    return addition.of(x[at]) if y is None else addition.of(x[at]) * addition.of(y[at])


@vy.kernel
def _add(
    x: vl.Array[Any, 2],
    y: vl.Array[Any, 2],
    out: vl.Array,
    parts: vl.u32,
    steps: vl.u32,
    lanes: vl.u32,
    is_whole_row: vl.Const,
    addition: vl.Const,
    multiplies: vl.Const,
) -> None:
    row, first, stride, count, extra = _own_run(x, parts, steps, lanes, is_whole_row)
    total, factor = addition.total(0), y if multiplies else None
    for k in range(count):
        total += _term(addition, x, factor, (row, first + k * stride))
    if extra < x.shape[1]:
        total += _term(addition, x, factor, (row, extra))
    out[vl.global_id()] = out.dtype(total)


def summed(
    plan: Plan, x: Operand, term: np.dtype[Any], result: np.dtype[Any], y: Operand | None = None
) -> Operand:
    """The sums along the middle one of three axes, of `x` or of its products with `y`."""
    addition, shape = addition_in(term), x.shape[::2]
    for each in _passes(*x.shape):
        out = plan.empty(each.size, result if each.is_last else addition.total.dtype)
        factors = each.as_rows(x), each.as_rows(y or x)
        plan.launch(_add, *factors, out, **each.arguments(), addition=addition, multiplies=bool(y))
        x, y, addition = out, None, addition_in(addition.total.dtype)
    return x.reshape(*shape)


@vy.kernel
def _keep_greatest(
    x: vl.Array[Any, 2],
    out: vl.Array,
    parts: vl.u32,
    steps: vl.u32,
    lanes: vl.u32,
    is_whole_row: vl.Const,
    order: vl.Const,
) -> None:
    row, first, stride, count, extra = _own_run(x, parts, steps, lanes, is_whole_row)
    best = order.type(0)
    for k in range(count):
        best = max(best, order.key(x[row, first + k * stride]))
    if extra < x.shape[1]:
        best = max(best, order.key(x[row, extra]))
    out[vl.global_id()] = order.word(best)


def _better(held: Any, order: Any, x: Any, origins: Any, row: Any, at: Any) -> Any:
    """The rank and the origin that are held, or those of this element if it beats them."""
    (best, origin), rank = held, order.rank(x[row, at])
    position = at if origins is None else origins[row, at]
    if rank > best or (origins is not None and (rank == best) & (position < origin)):
        best, origin = rank, position
    return best, origin


@vy.kernel
def _find_greatest(
    x: vl.Array[Any, 2],
    origins: vl.Array[Any, 2],
    out: vl.Array,
    out_origins: vl.Array,
    inner: vl.u32,
    parts: vl.u32,
    steps: vl.u32,
    lanes: vl.u32,
    is_whole_row: vl.Const,
    order: vl.Const,
    is_first: vl.Const,
) -> None:
    """After the first pass, `origins` has the position that each element of `x` had on its axis."""
    row, first, stride, count, extra = _own_run(x, parts, steps, lanes, is_whole_row)
    best, origin = order.type(0), first if is_first else _NOWHERE
    known = None if is_first else origins
    for k in range(count):
        best, origin = _better((best, origin), order, x, known, row, first + k * stride)
    if extra < x.shape[1]:
        best, origin = _better((best, origin), order, x, known, row, extra)
    out[vl.global_id()] = order.word(best)
    out_origins[vl.global_id()] = origin // inner if is_first else origin


def _reduced(
    x: Operand, axes: Sequence[int], keepdims: bool, fold: Callable[[Operand, bool], Operand]
) -> Operand:
    """`fold` reduces the middle one of three axes, and is told whether it is the last to do so.

    Neighbouring axes are reduced as one.
    """
    shape = list(x.shape)
    starts = [axis for axis in axes if axis - 1 not in axes]
    for start in reversed(starts):
        end = next(axis for axis in range(start, len(shape) + 1) if axis not in axes)
        sides = map(math.prod, (shape[:start], shape[start:end], shape[end:]))
        x = fold(x.reshape(*sides), start == starts[0])
        shape[start:end] = [1] * (end - start)
    if not axes:
        x = fold(x.reshape(1, 1, x.size), True)
    return x.reshape(*(side for axis, side in enumerate(shape) if keepdims or axis not in axes))


def _check_filled(x: Operand, axes: Sequence[int]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"an empty axis has no extremum, and the shape is {x.shape}",
            fix="give at least one element on each axis that is reduced",
        )


@operation
def sum_(plan: Plan, x: Operand, *, axis: Axes, dtype: DTypeLike, keepdims: bool) -> Operand:
    result = sum_dtype(x.dtype, dtype)
    partial = addition_in(result).total.dtype

    def fold(terms: Operand, is_last: bool) -> Operand:
        term = result if terms.number == x.number else partial
        return summed(plan, terms, term, result if is_last else partial)

    return _reduced(x, checked_axes(axis, x.ndim), keepdims, fold)


def _extrema(plan: Plan, x: Operand, axis: Axes, keepdims: bool, is_least: bool) -> Operand:
    axes, order = checked_axes(axis, x.ndim), order_of(x.dtype, is_descending=is_least)
    _check_filled(x, axes)

    def fold(words: Operand, _: bool) -> Operand:
        for each in _passes(*words.shape):
            words, source = plan.empty(each.size, words.dtype), each.as_rows(words)
            plan.launch(_keep_greatest, source, words, **each.arguments(), order=order)
        return words

    return _reduced(x.words, axes, keepdims, fold).view(x.dtype)


def _positions(plan: Plan, x: Operand, axis: int | None, keepdims: bool, is_least: bool) -> Operand:
    one = None if axis is None else checked_axis(axis, x.ndim or 1)
    axes, order = checked_axes(one, x.ndim), order_of(x.dtype, is_descending=is_least)
    _check_filled(x, axes)

    def fold(words: Operand, _: bool) -> Operand:
        origins = words
        for number, each in enumerate(_passes(*words.shape)):
            sources = each.as_rows(words), each.as_rows(origins)
            words = plan.empty(each.size, words.dtype)
            origins = plan.empty(each.size, np.int64 if each.is_last else np.uint32)
            settings = each.arguments() | {"order": order, "is_first": number == 0}
            # A core puts its lanes along a whole row, and a short one leaves most of them idle.
            settings["is_whole_row"] &= plan.is_simt or each.length > 2 * _FEWEST_LANES
            plan.launch(_find_greatest, *sources, words, origins, each.inner, **settings)
        return origins

    return _reduced(x.words, axes, keepdims, fold)


@operation
def min_(plan: Plan, x: Operand, *, axis: Axes, keepdims: bool) -> Operand:
    return _extrema(plan, x, axis, keepdims, is_least=True)


@operation
def max_(plan: Plan, x: Operand, *, axis: Axes, keepdims: bool) -> Operand:
    return _extrema(plan, x, axis, keepdims, is_least=False)


@operation
def argmin_(plan: Plan, x: Operand, *, axis: int | None, keepdims: bool) -> Operand:
    return _positions(plan, x, axis, keepdims, is_least=True)


@operation
def argmax_(plan: Plan, x: Operand, *, axis: int | None, keepdims: bool) -> Operand:
    return _positions(plan, x, axis, keepdims, is_least=False)
