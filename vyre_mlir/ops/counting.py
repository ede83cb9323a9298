"""Counts, or sums of weights, for each value of an array of integers.

Float atomics would round differently in each run. So a weight is added in fixed point, as two
integers, on a scale that the largest weight of its bin sets. Integer sums have no order.
"""

import math
from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import DtypeError, ShapeError, check_vector, checked_size
from vyre_mlir.ops.dtypes import is_float
from vyre_mlir.ops.elements import converted
from vyre_mlir.ops.frame import operation
from vyre_mlir.ops.plan import Operand, Plan

# Of an f64: the place of its exponent, that exponent's bias, and its value in an infinity or a NaN.
_FRACTION_BITS, _BIAS, _NOT_FINITE = 52, 1023, 2047


def _bin(x: Any, bins: Any) -> tuple[Any, Any]:
    """This thread's value, and whether there is a bin for it."""
    value = x[vl.global_id()]
    return vl.u32(value), (vl.u64 if x.dtype.itemsize == 8 else vl.u32)(value) < len(bins)


@vy.kernel
def _count(x: vl.Array, counts: vl.Array[vl.u32]) -> None:
    index, exists = _bin(x, counts)
    if exists:
        counts[index] += 1


@vy.kernel
def _find_exponents(x: vl.Array, weights: vl.Array, exponents: vl.Array[vl.u32]) -> None:
    index, exists = _bin(x, exponents)
    bits = vl.bitcast(vl.f64(weights[vl.global_id()]), vl.u64)
    if exists:
        vl.atomic_max(exponents, index, vl.u32(bits >> _FRACTION_BITS) & _NOT_FINITE)


def _scales(exponent: Any) -> tuple[Any, Any]:
    """A normal power of two that brings numbers up to this exponent below 4, and its inverse."""
    biased = vl.u64(vl.clamp(exponent, 1, 2 * _BIAS - 1))
    return tuple(vl.bitcast(it << _FRACTION_BITS, vl.f64) for it in (2 * _BIAS - biased, biased))


@vy.kernel
def _add_weights(
    x: vl.Array,
    weights: vl.Array,
    exponents: vl.Array[vl.u32],
    radix: vl.f64,
    highs: vl.Array[vl.i64],
    lows: vl.Array[vl.i64],
) -> None:
    """A bin with an infinity or a NaN only counts those: upward in `highs`, downward in `lows`."""
    index, exists = _bin(x, exponents)
    weight, exponent = vl.f64(weights[vl.global_id()]), exponents.get(index, 0)
    scaled = weight * _scales(exponent)[0] * radix
    high, low = vl.i64(scaled), vl.i64((scaled - vl.trunc(scaled)) * radix)
    if exponent == _NOT_FINITE:
        high, low = vl.i64(not weight < math.inf), vl.i64(not weight > -math.inf)
    if exists:
        highs[index] += high
        lows[index] += low


@vy.kernel
def _round_sums(
    exponents: vl.Array[vl.u32],
    radix: vl.f64,
    highs: vl.Array[vl.i64],
    lows: vl.Array[vl.i64],
    sums: vl.Array[vl.f64],
) -> None:
    i = vl.global_id()
    if exponents[i] == _NOT_FINITE:
        sums[i] = math.nan if highs[i] and lows[i] else math.inf if highs[i] else -math.inf
    else:
        sums[i] = (vl.f64(highs[i]) + vl.f64(lows[i]) / radix) / radix * _scales(exponents[i])[1]


def _sums(plan: Plan, x: Operand, weights: Operand, size: int) -> Operand:
    exponents, sums = plan.zeros(size, np.uint32), plan.empty(size, np.float64)
    digits = plan.zeros(size, np.int64), plan.zeros(size, np.int64)
    radix = 2.0 ** (61 - x.size.bit_length())  # No sum of that many digits overflows.
    plan.launch(_find_exponents, x, weights, exponents)
    plan.launch(_add_weights, x, weights, exponents, radix, *digits)
    plan.launch(_round_sums, exponents, radix, *digits, sums)
    return sums


def check_values(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    check_vector("x", shape)
    if is_float(dtype) and shape != (0,):  # NumPy makes floats of an empty list.
        raise DtypeError(f"`x` holds {dtype}", fix="give integers")


@operation
def bincount_(plan: Plan, x: Operand, weights: Operand | None, *, size: int) -> Operand:
    check_values(x.shape, x.dtype)
    x, size = x if x.dtype.kind == "i" else x.words, checked_size("size", size)
    if weights is None:
        plan.launch(_count, x, counts := plan.zeros(size, np.uint32))
        return converted(plan, counts, np.int64)
    if weights.shape != x.shape:
        cause = f"`weights` has the shape {weights.shape}, and `x` {x.shape}"
        raise ShapeError(cause, fix="give one weight for each value")
    return _sums(plan, x, weights, size)
