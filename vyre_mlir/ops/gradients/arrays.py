"""The gradients of reductions, running sums, sorts, selections and counts."""

from typing import Any

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops import reductions, scans, selection, sorting
from vyre_mlir.ops.checks import checked_axes, checked_axis
from vyre_mlir.ops.frame import Operation
from vyre_mlir.ops.gradients.steps import Gradients, broadcast, mapped, planned, summed_to
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.reductions import Axes


def of_copy(plan: Plan, g: Operand, x: Operand) -> Gradients:
    return {0: lambda: g}


def _kept(x: Operand, axis: Axes) -> tuple[int, ...]:
    """The shape of a reduction's result, with `keepdims`."""
    axes = checked_axes(axis, x.ndim)
    return tuple(1 if at in axes else side for at, side in enumerate(x.shape))


def of_sum(plan: Plan, g: Operand, x: Operand, *, axis: Axes, **_: Any) -> Gradients:
    return {0: lambda: broadcast(plan, g.reshape(*_kept(x, axis)), x.shape)}


def _is_same(x: Any, y: Any) -> Any:
    return vl.select((x == y) | (vl.isnan(x) & vl.isnan(y)), 1.0, 0.0)


def _quotient(x: Any, y: Any) -> Any:
    return x / y


def _where(x: Any, is_chosen: Any) -> Any:
    return vl.select(is_chosen != 0, x, 0.0)


def _of_extremum(forward: Operation, plan: Plan, g: Operand, x: Operand, axis: Axes) -> Operand:
    """Elements that tie have equal shares."""

    def line(array: Operand) -> Operand:
        return array.reshape(1, array.size, 1)

    best = planned(forward, plan, x, axis=axis, keepdims=True)
    is_best = mapped(plan, _is_same, line(x), line(broadcast(plan, best, x.shape)))
    counts = summed_to(plan, is_best.reshape(*x.shape), best.shape)
    shares = mapped(plan, _quotient, line(g), line(counts)).reshape(*best.shape)
    return mapped(plan, _where, line(broadcast(plan, shares, x.shape)), is_best)


def of_max(plan: Plan, g: Operand, x: Operand, *, axis: Axes, **_: Any) -> Gradients:
    return {0: lambda: _of_extremum(reductions.max_, plan, g, x, axis)}


def of_min(plan: Plan, g: Operand, x: Operand, *, axis: Axes, **_: Any) -> Gradients:
    return {0: lambda: _of_extremum(reductions.min_, plan, g, x, axis)}


def _lines(x: Operand, axis: int | None) -> Operand:
    """As three axes. Without an axis, all its elements are one line."""
    return (
        x.ravel().around(0) if axis is None or not x.ndim else x.around(checked_axis(axis, x.ndim))
    )


def _own_place(x: Any) -> tuple[Any, Any, Any]:
    line, column = divmod(vl.global_id(), x.shape[2])
    outer, k = divmod(line, x.shape[1])
    return outer, k, column


@vy.kernel
def _flip(x: vl.Array[Any, 3], out: vl.Array) -> None:
    outer, k, column = _own_place(x)
    out[vl.global_id()] = x[outer, x.shape[1] - 1 - k, column]


def _flipped(plan: Plan, x: Operand) -> Operand:
    plan.launch(_flip, x, out := plan.empty(x.shape, x.dtype))
    return out


def of_cumsum(plan: Plan, g: Operand, x: Operand, *, axis: int | None, **_: Any) -> Gradients:
    sums = planned(scans.cumsum_, plan, _flipped(plan, _lines(g, axis)), axis=1, dtype=None)
    return {0: lambda: _flipped(plan, sums)}


@vy.kernel
def _put_back(
    g: vl.Array[Any, 3], origins: vl.Array[vl.i64], out: vl.Array[Any, 3], per_slice: vl.Const
) -> None:
    """Each element or slice has the place on the middle axis from which it came, or −1."""
    outer, k, column = _own_place(g)
    origin = origins[k if per_slice else vl.global_id()]
    if origin >= 0:
        out[outer, origin, column] = g[outer, k, column]


def of_sort(plan: Plan, g: Operand, x: Operand, *, axis: int | None) -> Gradients:
    lines = _lines(g, axis)
    origins, out = planned(sorting.argsort_, plan, x, axis=axis), plan.empty(lines.shape, g.dtype)
    plan.launch(_put_back, lines, origins, out, False, threads=g.size)
    return {0: lambda: out}


def of_compress(
    plan: Plan,
    g: Operand,
    condition: Operand,
    x: Operand,
    *_: Operand,
    axis: int | None,
    **settings: Any,
) -> Gradients:
    origins = planned(selection.nonzero_, plan, condition, size=settings["size"], fill_value=-1)
    out = plan.zeros(_lines(x, axis).shape, g.dtype)
    plan.launch(_put_back, _lines(g, axis), origins, out, True, threads=g.size)
    return {1: lambda: out}


@vy.kernel
def _of_bin(g: vl.Array, x: vl.Array, out: vl.Array) -> None:
    out[vl.global_id()] = g.get(x[vl.global_id()], 0)


def of_bincount(plan: Plan, g: Operand, x: Operand, weights: Operand, **_: Any) -> Gradients:
    out = plan.empty(x.shape, g.dtype)
    plan.launch(_of_bin, g, x if x.dtype.kind == "i" else x.words, out)
    return {1: lambda: out}
