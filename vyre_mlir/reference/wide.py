"""What the native nodes compute on numbers: conversions, bit casts and the functions of `Math`."""

import math
from collections.abc import Callable

import numpy as np

from vyre_mlir.ir import DataType, MathOp
from vyre_mlir.reference.operators import refusal
from vyre_mlir.reference.values import (
    BOOL,
    DOUBLE,
    F32,
    F64,
    I32,
    I64,
    INTEGERS,
    U32,
    U64,
    Dtype,
    Value,
    double,
    flush,
    from_half,
    number_of,
    per_invocation,
    to_half,
)

KINDS: dict[DataType, Dtype] = {
    DataType.U32: U32,
    DataType.I32: I32,
    DataType.F32: F32,
    DataType.U64: U64,
    DataType.I64: I64,
    DataType.F64: DOUBLE,
}

_FUNCTIONS: dict[MathOp, Callable[..., Value]] = {
    MathOp.ATAN2: np.arctan2,
    MathOp.HYPOT: np.hypot,
    MathOp.COPYSIGN: np.copysign,
    MathOp.POW: np.power,
    MathOp.FMOD: np.fmod,
    MathOp.ERF: np.vectorize(math.erf, [F64]),
    MathOp.ERFC: np.vectorize(math.erfc, [F64]),
    MathOp.LOG1P: np.log1p,
    MathOp.LOG10: np.log10,
    MathOp.EXPM1: np.expm1,
}


def _as_kind(kind: Dtype, number: Value) -> Value:
    return flush(number) if kind == F32 else double(number) if kind == DOUBLE else number


@per_invocation
def function(op: MathOp, *operands: Value) -> Value:
    if {each.dtype for each in operands} not in ({F32}, {DOUBLE}):
        raise refusal(op, *operands)
    # For a single exponent of 0.5, NumPy takes a square root, which differs at -0.0 and -inf.
    numbers = np.array(np.broadcast_arrays(*map(number_of, operands)), F64)
    return _as_kind(operands[0].dtype, _FUNCTIONS[op](*numbers))


@per_invocation
def bitcast(target: DataType, value: Value) -> Value:
    kind = KINDS[target]
    if value.itemsize != kind.itemsize:
        raise refusal(f"a bit cast to {target}", value)
    return _as_kind(kind, value.view(F64 if kind == DOUBLE else kind))


@per_invocation
def convert(target: DataType, value: Value) -> Value:
    kind, number = KINDS.get(target), number_of(value)
    is_float = value.dtype in (F32, DOUBLE)
    if not is_float and (kind is None or value.dtype not in (*INTEGERS, BOOL)):
        raise refusal(f"a conversion to {target}", value)
    if kind is None:
        return from_half(target.kind, to_half(target.kind, flush(_rounded_to_odd(number))))
    if kind in INTEGERS:
        return _saturated(kind, number.astype(F64)) if is_float else number.astype(kind)
    return _as_kind(kind, number)


def _saturated(kind: Dtype, number: Value) -> Value:
    limits = np.iinfo(kind)
    is_above = number >= float(limits.max + 1)  # A double cannot hold the greatest 64-bit integer.
    inside = np.where(is_above | np.isnan(number), 0, number).clip(limits.min).astype(kind)
    return np.where(is_above, kind.type(limits.max), inside)


def _rounded_to_odd(number: Value) -> Value:
    """An F32 that a narrower format rounds just as it would round the number itself."""
    nearest = number.astype(F32)
    toward_zero = nearest.view(U32) - (np.abs(nearest) > np.abs(number))
    return np.asarray(toward_zero | (nearest != number), U32).view(F32)
