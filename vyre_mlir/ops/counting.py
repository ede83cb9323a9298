"""Counts, or sums of weights, for each value of an array of integers."""

from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import DtypeError, ShapeError, check_vector, checked_size
from vyre_mlir.ops.dtypes import is_float
from vyre_mlir.ops.elements import converted, positions
from vyre_mlir.ops.frame import operation
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.radix import radix_sorted
from vyre_mlir.ops.scans import running_counts

_RUN = 64


def _bin(value: Any, bins: Any) -> Any:
    """Each value that has no bin gets the number `bins`."""
    return vl.select((value < bins) & (vl.i64(value) >= 0), vl.u32(value), bins)


@vy.kernel
def _count(x: vl.Array, counts: vl.Array[vl.u32]) -> None:
    index = _bin(x[vl.global_id()], len(counts))
    if index < len(counts):
        counts[index] += 1


@vy.kernel
def _find_bins(x: vl.Array, bins: vl.u32, out: vl.Array[vl.u32]) -> None:
    out[vl.global_id()] = _bin(x[vl.global_id()], bins)


@vy.kernel
def _gather(weights: vl.Array, order: vl.Array[vl.u32], out: vl.Array[vl.f64]) -> None:
    out[vl.global_id()] = vl.f64(weights[order[vl.global_id()]])


@vy.kernel
def _add_runs(terms: vl.Array[vl.f64], sums: vl.Array[vl.f64]) -> None:
    total = 0.0
    for k in range(_RUN):
        total += terms[vl.global_id() * _RUN + k]
    sums[vl.global_id()] = total


@vy.kernel
def _add_ends(
    terms: vl.Array[vl.f64], ends: vl.Array[vl.u32], scale: vl.u32, sums: vl.Array[vl.f64]
) -> None:
    """Adds those terms of a bin that fill no whole run. Each term stands for `scale` weights."""
    i = vl.global_id()
    first, end = (ends.get(i - 1, 0) + scale - 1) // scale, ends[i] // scale
    head_end = min(end, (first + _RUN - 1) // _RUN * _RUN)
    for k in range(first, head_end):
        sums[i] += terms[k]
    for k in range(max(first, head_end, end // _RUN * _RUN), end):
        sums[i] += terms[k]


def _sums(plan: Plan, x: Operand, weights: Operand, counts: Operand) -> Operand:
    """Atomics would add in another order each time, so the weights are sorted by bin.

    They are then added in runs, and those in runs of runs. A bin takes what it holds of each level.
    """
    bins, ends = plan.empty((1, x.size), np.uint32), running_counts(plan, counts)
    plan.launch(_find_bins, x, counts.size, bins)
    _, order = radix_sorted(plan, bins, counts.size.bit_length(), positions(plan, bins.shape))
    plan.launch(_gather, weights, order, terms := plan.empty(x.size, np.float64))
    sums, scale = plan.zeros(counts.size, np.float64), 1
    while terms.size:
        plan.launch(_add_ends, terms, ends, scale, sums)
        plan.launch(_add_runs, terms, terms := plan.empty(terms.size // _RUN, np.float64))
        scale *= _RUN
    return sums


def check_values(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    check_vector("x", shape)
    if is_float(dtype) and shape != (0,):  # NumPy makes floats of an empty list.
        raise DtypeError(f"`x` holds {dtype}", fix="give integers")


@operation
def bincount_(plan: Plan, x: Operand, weights: Operand | None, *, size: int) -> Operand:
    check_values(x.shape, x.dtype)
    if weights and weights.shape != x.shape:
        cause = f"`weights` has the shape {weights.shape}, and `x` {x.shape}"
        raise ShapeError(cause, fix="give one weight for each value")
    x = x if x.dtype.kind == "i" else x.words
    counts = plan.zeros(checked_size("size", size), np.uint32)
    plan.launch(_count, x, counts)
    return _sums(plan, x, weights, counts) if weights else converted(plan, counts, np.int64)
