"""What each operator and cast computes, for the kinds that it takes."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from vyre_mlir.errors import CompileError, KernelFault
from vyre_mlir.ir import BinaryOp, DataType, OpaqueOp, TypeKind, UnaryOp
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
    bytes_of,
    common_kind,
    double,
    flush,
    from_half,
    is_float,
    is_raw,
    kind_name,
    number_of,
    per_invocation,
    require_vyre_kind,
    resized,
    to_half,
    truth,
    word,
)

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]


def refusal(operation: object, *operands: Value) -> CompileError:
    kinds = " and ".join(map(kind_name, operands))
    return CompileError(
        f"{operation} has no meaning on {kinds}", fix="cast each operand to a kind that it takes"
    )


def _unsigned(value: Value) -> Value:
    return value.view(f"u{value.itemsize}")


def _amount(value: Value) -> Any:
    return value & (8 * value.itemsize - 1)


def _divide_unsigned(left: Value, right: Value) -> Value:
    return np.where(right == 0, np.iinfo(left.dtype).max, left // right)


def _remainder_signed(left: Value, right: Value) -> Any:
    undefined = (right == 0) | ((right == -1) & (left == np.iinfo(left.dtype).min))
    if undefined.any():
        dividend, divisor = (each[undefined][0] for each in np.broadcast_arrays(left, right))
        raise KernelFault(
            f"the signed division of {dividend} by {divisor} has no result",
            fix="guard against a divisor of 0, and against the least "
            f"{kind_name(left)} divided by -1",
        )
    return np.fmod(left, right)


def _exactly(operation: Binary, left: Value, right: Value) -> Value:
    """Apply an operation in integers that are wide enough for it not to overflow."""
    wide = {U32: "u8", I32: "i8"}.get(left.dtype, "O")
    return operation(left.astype(wide), right.astype(wide))


def _saturating(operation: Binary) -> Binary:
    def compute(left: Value, right: Value) -> Value:
        limits = np.iinfo(left.dtype)
        return _exactly(operation, left, right).clip(limits.min, limits.max).astype(left.dtype)

    return compute


def _saturating_sub(left: Value, right: Value) -> Any:
    if left.dtype in _SIGNED:
        return _saturating(np.subtract)(left, right)
    return np.maximum(left, right) - right


def _multiply_high(left: Value, right: Value) -> Value:
    return (_exactly(np.multiply, left, right) >> 8 * left.itemsize).astype(left.dtype)


def _rotate_left(value: Value, amount: Value) -> Any:
    return value << _amount(amount) | value >> _amount(-amount)


def _count_ones(value: Value) -> Any:
    return np.bitwise_count(_unsigned(value)).astype(value.dtype)


def _count_leading_zeros(value: Value) -> Any:
    smeared = _unsigned(value)
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> step
    return np.bitwise_count(~smeared).astype(value.dtype)


def _reverse_bits(value: Value) -> Value:
    bits = np.unpackbits(bytes_of(value), axis=1, bitorder="little")
    return np.packbits(bits[:, ::-1], axis=1, bitorder="little").view(value.dtype).ravel()


def _exp(x: Value) -> Value:
    """Vyre's Exp, to the bit. It is musl's algorithm, which comes from fdlibm.

    The other functions round the binary64 result. That is not close enough for Exp, because
    weighted sums of exponentials cancel, which magnifies an error in the last place beyond the
    tolerance.
    """
    x = x.clip(-104, 89)  # Beyond these the result is 0 or infinite.
    size, sign = np.abs(x), np.sign(x)
    power = np.where(size > 1.0397208, np.trunc(x * 1.442695 + sign / 2), sign * (size > 0.3465736))
    high, low = x - power * 0.69314575, power * 1.4286068e-6  # The two parts of ln 2.
    rest = high - low
    square = rest * rest
    series = rest - square * (0.16666625 - square * 2.7667333e-3)
    near_one = 1 + np.where(size > 2**-14, rest * series / (2 - series) - low + high, x)
    return flush(np.ldexp(near_one, power.astype(I32)))


def _round(x: Value) -> Any:
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


def _on_doubles(function: Callable[..., Value]) -> Callable[..., Value]:
    def compute(*operands: Value) -> Value:
        result = function(*map(number_of, operands))
        return result if result.dtype == BOOL else double(result)

    return compute


def _floats(function: Callable[..., Value]) -> dict[tuple[Dtype, ...], Any]:
    """An operator that NumPy computes in the precision of its operands."""
    return {_FLOATS: lambda *operands: flush(function(*operands)), _DOUBLES: _on_doubles(function)}


def _through_binary64(function: Unary) -> dict[tuple[Dtype, ...], Any]:
    """An operator whose F32 result is the binary64 one, rounded."""
    return {_FLOATS: lambda x: flush(function(x.astype(F64))), _DOUBLES: _on_doubles(function)}


def _unrounded(function: Callable[..., Any], *others: Dtype) -> dict[tuple[Dtype, ...], Any]:
    """An operator that never rounds, and that NumPy also computes on the kinds `others`."""
    return {(F32, *others): function, _DOUBLES: _on_doubles(function)}


_UNSIGNED, _SIGNED, _FLOATS, _DOUBLES = (U32, U64), (I32, I64), (F32,), (DOUBLE,)

# What each operator computes, for each group of kinds that it takes.
BINARY: dict[object, dict[tuple[Dtype, ...], Binary]] = {
    BinaryOp.ADD: {INTEGERS: np.add, **_floats(np.add)},
    BinaryOp.SUB: {INTEGERS: np.subtract, **_floats(np.subtract)},
    BinaryOp.MUL: {INTEGERS: np.multiply, **_floats(np.multiply)},
    BinaryOp.DIV: {
        _UNSIGNED: _divide_unsigned,
        _SIGNED: lambda a, b: (a - _remainder_signed(a, b)) // b,
        **_floats(np.divide),
    },
    # NumPy's unsigned remainder by 0 is 0, like Vyre's.
    BinaryOp.MOD: {_UNSIGNED: np.remainder, _SIGNED: _remainder_signed},
    BinaryOp.WRAPPING_ADD: {INTEGERS: np.add},
    BinaryOp.WRAPPING_SUB: {INTEGERS: np.subtract},
    BinaryOp.SATURATING_ADD: {INTEGERS: _saturating(np.add)},
    BinaryOp.SATURATING_SUB: {INTEGERS: _saturating_sub},
    BinaryOp.SATURATING_MUL: {INTEGERS: _saturating(np.multiply)},
    BinaryOp.MUL_HIGH: {_UNSIGNED: _multiply_high},
    BinaryOp.ABS_DIFF: {INTEGERS: lambda a, b: _unsigned(np.maximum(a, b) - np.minimum(a, b))},
    # `fmin` and `fmax` would not do, since their choice between -0 and +0 depends on the processor.
    BinaryOp.MIN: {
        INTEGERS: np.minimum,
        **_unrounded(lambda a, b: np.where((b < a) | np.isnan(a), b, a)),
    },
    BinaryOp.MAX: {
        INTEGERS: np.maximum,
        **_unrounded(lambda a, b: np.where((b > a) | np.isnan(a), b, a)),
    },
    BinaryOp.BIT_AND: {INTEGERS: np.bitwise_and},
    BinaryOp.BIT_OR: {INTEGERS: np.bitwise_or},
    BinaryOp.BIT_XOR: {INTEGERS: np.bitwise_xor},
    BinaryOp.SHL: {INTEGERS: lambda a, b: a << _amount(b)},
    BinaryOp.SHR: {INTEGERS: lambda a, b: a >> _amount(b)},
    BinaryOp.ROTATE_LEFT: {(U32,): _rotate_left},
    BinaryOp.ROTATE_RIGHT: {(U32,): lambda a, b: _rotate_left(a, -b)},
    BinaryOp.EQ: _unrounded(np.equal, *INTEGERS, BOOL),
    BinaryOp.NE: _unrounded(np.not_equal, *INTEGERS, BOOL),
    BinaryOp.LT: _unrounded(np.less, *INTEGERS),
    BinaryOp.GT: _unrounded(np.greater, *INTEGERS),
    BinaryOp.LE: _unrounded(np.less_equal, *INTEGERS),
    BinaryOp.GE: _unrounded(np.greater_equal, *INTEGERS),
    BinaryOp.AND: {(*INTEGERS, BOOL): np.logical_and},
    BinaryOp.OR: {(*INTEGERS, BOOL): np.logical_or},
}

UNARY: dict[object, dict[tuple[Dtype, ...], Unary]] = {
    UnaryOp.NEGATE: {INTEGERS: np.negative, **_floats(np.negative)},
    UnaryOp.BIT_NOT: {INTEGERS: np.invert},
    UnaryOp.POPCOUNT: {INTEGERS: _count_ones},
    UnaryOp.CLZ: {INTEGERS: _count_leading_zeros},
    UnaryOp.CTZ: {INTEGERS: lambda x: _count_ones(~x & (x - 1))},
    UnaryOp.REVERSE_BITS: {INTEGERS: _reverse_bits},
    UnaryOp.LOGICAL_NOT: {(*INTEGERS, BOOL): np.logical_not},
    UnaryOp.UNPACK4_LOW: {(U32, I32): lambda x: _unsigned(x) & 0xF},
    UnaryOp.UNPACK4_HIGH: {(U32, I32): lambda x: _unsigned(x) >> 4 & 0xF},
    UnaryOp.UNPACK8_LOW: {(U32, I32): lambda x: _unsigned(x) & 0xFF},
    UnaryOp.UNPACK8_HIGH: {(U32, I32): lambda x: _unsigned(x) >> 24},
    UnaryOp.ABS: _unrounded(np.abs),
    UnaryOp.SIGN: _floats(np.sign),
    UnaryOp.FLOOR: _floats(np.floor),
    UnaryOp.CEIL: _floats(np.ceil),
    UnaryOp.TRUNC: _floats(np.trunc),
    UnaryOp.ROUND: _through_binary64(_round),
    UnaryOp.SQRT: _floats(np.sqrt),
    UnaryOp.RECIPROCAL: _floats(lambda x: 1 / x),
    UnaryOp.INVERSE_SQRT: _floats(lambda x: 1 / np.sqrt(x)),
    UnaryOp.EXP: {_FLOATS: _exp, _DOUBLES: _on_doubles(np.exp)},
    UnaryOp.EXP2: _through_binary64(np.exp2),
    UnaryOp.LOG: _through_binary64(np.log),
    UnaryOp.LOG2: _through_binary64(np.log2),
    UnaryOp.SIN: _through_binary64(np.sin),
    UnaryOp.COS: _through_binary64(np.cos),
    UnaryOp.TAN: _through_binary64(np.tan),
    UnaryOp.ASIN: _through_binary64(np.arcsin),
    UnaryOp.ACOS: _through_binary64(np.arccos),
    UnaryOp.ATAN: _through_binary64(np.arctan),
    UnaryOp.SINH: _through_binary64(np.sinh),
    UnaryOp.COSH: _through_binary64(np.cosh),
    UnaryOp.TANH: _through_binary64(np.tanh),
    UnaryOp.IS_NAN: _unrounded(np.isnan),
    UnaryOp.IS_INF: _unrounded(np.isinf),
    UnaryOp.IS_FINITE: _unrounded(np.isfinite),
}

FUNCTIONS: dict[tuple[object, Dtype], Callable[..., Value]] = {
    (op, kind): function
    for table in (BINARY, UNARY)
    for op, row in table.items()
    for kinds, function in row.items()
    for kind in kinds
}


def _operand(value: Value) -> Value:
    """Round an F64 operand to F32. Values that are F32 have been flushed already."""
    return flush(value) if value.dtype == F64 else value


@per_invocation
def binary(op: BinaryOp | OpaqueOp, left: Value, right: Value) -> Value:
    left, right = _operand(left), _operand(right)
    function = FUNCTIONS.get((op, left.dtype))
    if function is None or left.dtype != right.dtype:
        raise refusal(op, left, right)
    return function(left, right)


@per_invocation
def unary(op: UnaryOp | OpaqueOp, operand: Value) -> Value:
    operand = _operand(operand)
    function = FUNCTIONS.get((op, operand.dtype))
    if function is None:
        raise refusal(op, operand)
    return function(operand)


def select(condition: Value, true_val: Value, false_val: Value) -> Value:
    return np.where(truth(condition), *common_kind(true_val, false_val))


def _as_float(operation: str, value: Value) -> Value:
    """The value as a flushed F32. A U32 is reinterpreted as the bits of one."""
    if value.dtype != U32 and not is_float(value):
        raise refusal(operation, value)
    return flush(value.view(F32) if value.dtype == U32 else value)


def _fuse_doubles(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c  # A fraction has no -0.0.
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


@per_invocation
def fused_multiply_add(*operands: Value) -> Value:
    if all(each.dtype == DOUBLE for each in operands):
        return double(np.vectorize(_fuse_doubles, [F64])(*map(number_of, operands)))
    a, b, c = (_as_float("fma", each).astype(F64) for each in operands)
    product = a * b  # This is exact, since it needs only 48 bits.
    total = product + c
    absorbed = total - product
    error = (product - (total - absorbed)) + (c - absorbed)
    # Round to odd, so that the final rounding to binary32 has no double-rounding error.
    needs_step = np.isfinite(total) & (error != 0) & (total.view(U64) & 1 == 0)
    return flush(np.where(needs_step, np.nextafter(total, error * np.inf), total))


def _to_word(kind: Dtype, value: Value) -> Value:
    if is_float(value):
        limits = np.iinfo(kind)
        value = np.nan_to_num(value.astype(F64)).clip(limits.min, limits.max)
    elif value.dtype == U64 or is_raw(value):
        value = word(value, "value cast to 32 bits")
    return value.astype(kind)


def _to_narrow(narrow: str, kind: Dtype, value: Value) -> Value | None:
    return None if is_float(value) else resized(value, np.dtype(narrow)).astype(kind)


def _to_wide(value: Value) -> Value | None:
    if is_raw(value):
        return resized(value, U64) if value.itemsize <= 8 else None
    return None if is_float(value) else value.astype(U64)


def _to_float(value: Value) -> Value:
    if is_raw(value):
        value = word(value, "value cast to f32")
    return value if is_float(value) else value.astype(F32)


def _to_half(half: TypeKind, value: Value) -> Value:
    return from_half(half, to_half(half, _as_float(f"a cast to {half}", value)))


def _to_raw(value: Value) -> Value:
    return value if is_raw(value) else resized(value, np.dtype(f"V{bytes_of(value).shape[1]}"))


def _to_other(value: Value) -> Value | None:
    return None if is_float(value) else _to_raw(value)


# Each conversion gives None for an operand of a kind that it does not take.
_CASTS: dict[TypeKind, Callable[[Value], Value | None]] = {
    TypeKind.U32: partial(_to_word, U32),
    TypeKind.I32: partial(_to_word, I32),
    TypeKind.U8: partial(_to_narrow, "u1", U32),
    TypeKind.U16: partial(_to_narrow, "u2", U32),
    TypeKind.I8: partial(_to_narrow, "i1", I32),
    TypeKind.I16: partial(_to_narrow, "i2", I32),
    TypeKind.U64: _to_wide,
    TypeKind.I64: _to_wide,
    TypeKind.F32: _to_float,
    TypeKind.F16: partial(_to_half, TypeKind.F16),
    TypeKind.BF16: partial(_to_half, TypeKind.BF16),
    TypeKind.BOOL: truth,
    TypeKind.VEC2_U32: lambda value: resized(value, np.dtype("V8")),
    TypeKind.VEC4_U32: lambda value: resized(value, np.dtype("V16")),
    TypeKind.BYTES: _to_raw,
}


@per_invocation
def cast(target: DataType, value: Value) -> Value:
    require_vyre_kind(value, "operand of a cast")
    result = _CASTS.get(target.kind, _to_other)(value)
    if result is None:
        raise refusal(f"a cast to {target}", value)
    return result
