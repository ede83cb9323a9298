"""Integers of 1, 8, 16, 32 and 64 bits, as unsigned words.

Each carries bounds on its value. They keep the arithmetic of indices, which have 64 bits in MLIR,
in one word, and show which accesses need no check.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from vyre_mlir.ir import U32_MAX, Convert, DataType, Expr, wide_literal
from vyre_mlir.linalg import code
from vyre_mlir.linalg.code import let

Bounds = tuple[int, int]

_NARROW = {8: DataType.I8, 16: DataType.I16}
_LOGICAL: dict[object, Callable[[Expr, Expr], Expr]] = {
    Expr.bitand: Expr.and_,
    Expr.bitor: Expr.or_,
    Expr.bitxor: Expr.ne,
}


def full_range(bits: int) -> Bounds:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def fits(bounds: Bounds, bits: int) -> bool:
    return full_range(bits)[0] <= bounds[0] and bounds[1] <= full_range(bits)[1]


@dataclass(frozen=True)
class Integer:
    """A signed number from `least` to `most`, whose low 32 bits are `low`.

    It has a `wide` form, a U64, only if it may not fit in 32 bits. One of a single bit is 0 or -1,
    and may have a `flag` that says the same as a Bool.
    """

    bits: int
    low: Expr
    least: int
    most: int
    wide: Expr | None = None
    flag: Expr | None = None

    @property
    def bounds(self) -> Bounds:
        return self.least, self.most

    def signed(self) -> Expr:
        """An I32, or if that may be too small, a signed 64-bit integer."""
        if self.wide is not None:
            return let(Convert(DataType.I64, self.wide))
        return let(Expr.cast(DataType.I32, self.low))

    def unsigned(self) -> Expr:
        """The low word, without the copies of a narrow number's sign."""
        is_plain = self.bits >= 32 or self.least >= 0
        return self.low if is_plain else let(self.low & (2**self.bits - 1))

    def widened(self) -> Expr:
        if self.wide is not None:
            return self.wide
        return let(Convert(DataType.U64, self.low if self.least >= 0 else self.signed()))

    def truth(self) -> Expr:
        return let(self.low.ne(0)) if self.flag is None else self.flag


def wide_word(value: int) -> Expr:
    return wide_literal(DataType.U64, value % 2**64)


def constant(bits: int, value: int) -> Integer:
    value = (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    wide = None if fits((value, value), 32) else wide_word(value)
    flag = Expr.bool(value != 0) if bits == 1 else None
    return Integer(bits, Expr.u32(value & U32_MAX), value, value, wide, flag)


def boolean(condition: Expr) -> Integer:
    flag = let(condition)
    return Integer(1, Expr.select(flag, U32_MAX, 0), -1, 0, flag=flag)


def wrapped(
    bits: int, low: Expr, bounds: Bounds | None = None, wide: Callable[[], Expr] | None = None
) -> Integer:
    """A result, given its bounds before it wraps. `wide` computes it if one word may not do."""
    if bounds and bounds[0] == bounds[1]:
        return constant(bits, bounds[0])
    if bounds and fits(bounds, min(bits, 32)):
        return Integer(bits, let(low), *bounds)
    if bits == 64:
        assert wide
        return of_wide(wide(), bounds)
    if bits == 1:
        return boolean((low & 1).ne(0))
    if bits in _NARROW:
        low = Expr.cast(DataType.U32, Expr.cast(_NARROW[bits], low))
    return Integer(bits, let(low), *full_range(bits))


def of_wide(wide: Expr, bounds: Bounds | None = None) -> Integer:
    least, most = bounds if bounds and fits(bounds, 64) else full_range(64)
    low = let(Convert(DataType.U32, let(wide)))
    return Integer(64, low, least, most, None if fits((least, most), 32) else let(wide))


def _is_wide(*numbers: Integer) -> bool:
    return any(number.wide is not None for number in numbers)


def _hull(*values: int) -> Bounds:
    return min(values), max(values)


def _applied(
    op: Callable[[Expr, Expr], Expr], a: Integer, b: Integer, bounds: Bounds | None
) -> Integer:
    """For an operator whose result's low bits follow from its operands' low bits."""
    return wrapped(a.bits, op(a.low, b.low), bounds, lambda: op(a.widened(), b.widened()))


def add(a: Integer, b: Integer) -> Integer:
    return _applied(Expr.add, a, b, (a.least + b.least, a.most + b.most))


def subtract(a: Integer, b: Integer) -> Integer:
    return _applied(Expr.sub, a, b, (a.least - b.most, a.most - b.least))


def multiply(a: Integer, b: Integer) -> Integer:
    return _applied(Expr.mul, a, b, _hull(*(x * y for x in a.bounds for y in b.bounds)))


def bitwise(op: Callable[[Expr, Expr], Expr], a: Integer, b: Integer) -> Integer:
    if a.bits == 1:
        return boolean(_LOGICAL[op](a.truth(), b.truth()))
    bounds = full_range(max((~it if it < 0 else it).bit_length() for it in a.bounds + b.bounds) + 1)
    masks = [it.most for it in (a, b) if it.least >= 0]
    if op is Expr.bitand and masks:
        bounds = 0, min(masks)
    elif len(masks) == 2:
        bounds = 0, bounds[1]
    return _applied(op, a, b, bounds)


def equal(a: Integer, b: Integer) -> Integer:
    return boolean(a.widened().eq(b.widened()) if _is_wide(a, b) else a.low.eq(b.low))


def negation(flag: Integer) -> Integer:
    if flag.least == flag.most:
        return constant(1, ~flag.least)
    return boolean(flag.truth().not_())


def less(a: Integer, b: Integer, signed: bool = True) -> Integer:
    """Copies of the sign keep the order of unsigned numbers, so those compare as words."""
    is_plain = min(a.least, b.least) >= 0
    if (signed or is_plain) and (a.most < b.least or a.least >= b.most):
        return constant(1, a.most < b.least)
    if _is_wide(a, b):
        type = DataType.I64 if signed else DataType.U64
        return boolean(Convert(type, a.widened()).lt(Convert(type, b.widened())))
    return boolean(a.signed().lt(b.signed()) if signed and not is_plain else a.low.lt(b.low))


def select(condition: Integer, a: Integer, b: Integer, bounds: Bounds | None = None) -> Integer:
    if condition.least == condition.most:
        return a if condition.least else b
    truth = condition.truth()
    if a.bits == 1:
        return boolean(Expr.select(truth, a.truth(), b.truth()))
    return _applied(partial(Expr.select, truth), a, b, bounds or _hull(*a.bounds, *b.bounds))


def extreme(a: Integer, b: Integer, *, greatest: bool, signed: bool) -> Integer:
    pick, op = (max, Expr.max) if greatest else (min, Expr.min)
    is_plain = min(a.least, b.least) >= 0
    bounds = _hull(*a.bounds, *b.bounds)
    if signed or is_plain:
        bounds = pick(a.least, b.least), pick(a.most, b.most)
    if _is_wide(a, b):
        return select(less(a, b, signed), *((b, a) if greatest else (a, b)), bounds)
    if signed and not is_plain:
        return wrapped(a.bits, Expr.cast(DataType.U32, op(a.signed(), b.signed())), bounds)
    return wrapped(a.bits, op(a.low, b.low), bounds)


def absolute(a: Integer) -> Integer:
    zero = constant(a.bits, 0)
    return select(less(a, zero), subtract(zero, a), a)


def resized(a: Integer, bits: int, signed: bool) -> Integer:
    if bits > a.bits and not signed and a.least < 0:
        word = a.unsigned()
        return wrapped(bits, word, (0, 2**a.bits - 1), lambda: Convert(DataType.U64, word))
    return wrapped(bits, a.low, a.bounds, a.widened)


def _unsigned_division(a: Integer, b: Integer) -> tuple[Integer, Integer]:
    is_plain = min(a.least, b.least) >= 0
    quotient = (a.least // max(b.most, 1), a.most // max(b.least, 1)) if is_plain else None
    remainder = (0, min(a.most, max(b.most - 1, 0))) if is_plain else None
    if a.bits == 64 and (_is_wide(a, b) or not is_plain):
        whole = let(a.widened() // b.widened())
        return of_wide(whole, quotient), of_wide(a.widened() - whole * b.widened(), remainder)
    x, y = a.unsigned(), code.fresh(b.low) if b.bounds == (0, 0) else b.unsigned()
    return wrapped(a.bits, x // y, quotient), wrapped(a.bits, x % y, remainder)


def division(a: Integer, b: Integer, signed: bool) -> tuple[Integer, Integer]:
    """The quotient, rounded toward zero, and the remainder. MLIR leaves a divisor of 0 open."""
    if not signed or min(a.least, b.least) >= 0:
        return _unsigned_division(a, b)
    zero = constant(a.bits, 0)
    whole, rest = _unsigned_division(_magnitude(a), _magnitude(b))
    differ = bitwise(Expr.bitxor, less(a, zero), less(b, zero))
    quotient = select(differ, subtract(zero, whole), whole)
    return quotient, select(less(a, zero), subtract(zero, rest), rest)


def _magnitude(a: Integer) -> Integer:
    """The absolute value, as an unsigned number."""
    result, most = absolute(a), max(map(abs, a.bounds))
    if not fits((0, most), a.bits):
        return result
    return wrapped(a.bits, result.low, (0, most), result.widened)


def rounded_quotient(a: Integer, b: Integer, *, up: bool, signed: bool) -> Integer:
    quotient, rest = division(a, b, signed)
    zero = constant(a.bits, 0)
    is_negative = constant(1, 0)
    if signed:
        is_negative = bitwise(Expr.bitxor, less(a, zero), less(b, zero))
    is_short = negation(is_negative) if up else is_negative
    moves = bitwise(Expr.bitand, negation(equal(rest, zero)), is_short)
    return add(quotient, select(moves, constant(a.bits, 1 if up else -1), zero))


def shift_left(a: Integer, by: Integer) -> Integer:
    if by.least == by.most and 0 <= by.least < a.bits:
        return multiply(a, constant(a.bits, 1 << by.least))
    return _applied(Expr.shl, a, by, None)


def shift_right(a: Integer, by: Integer, signed: bool) -> Integer:
    """An arithmetic shift is a logical one between two complements of a negative number."""
    if signed and a.least < 0:
        sign = select(less(a, constant(a.bits, 0)), constant(a.bits, -1), constant(a.bits, 0))
        return bitwise(Expr.bitxor, shift_right(bitwise(Expr.bitxor, a, sign), by, False), sign)
    bounds = (0, a.most) if a.least >= 0 else None
    if a.bits == 64:
        return of_wide(a.widened() >> by.widened(), bounds)
    return wrapped(a.bits, a.unsigned() >> by.low, bounds)


def count_ones(a: Integer) -> Integer:
    if a.bits == 64:
        return of_wide(a.widened().popcount(), (0, 64))
    return wrapped(a.bits, a.unsigned().popcount(), (0, a.bits))


def leading_zeros(a: Integer) -> Integer:
    if a.bits == 64:
        return of_wide(a.widened().clz(), (0, 64))
    return wrapped(a.bits, a.unsigned().clz() - (32 - a.bits), (0, a.bits))


def trailing_zeros(a: Integer) -> Integer:
    below = bitwise(Expr.bitxor, a, constant(a.bits, -1))
    return count_ones(bitwise(Expr.bitand, below, subtract(a, constant(a.bits, 1))))


def with_bounds(a: Integer, like: Integer) -> Integer:
    """A number that was loaded, with what was known of it when it was stored."""
    wide = None if like.wide is None else a.wide
    return dataclasses.replace(a, least=like.least, most=like.most, wide=wide)
