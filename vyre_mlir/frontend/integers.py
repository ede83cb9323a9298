"""Python's operators on run-time integers, which read each operand by value, whatever its kind.

Adding, subtracting, multiplying and the bitwise operators give the same word for either sign, so
they are one instruction. Only a MIXED result needs more, for its sign, and that code is dropped if
nothing reads it. Division works on magnitudes, because Vyre's signed division can fault.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NoReturn

from vyre_mlir import ir
from vyre_mlir.frontend.conditions import Condition, as_expr, both, differ, either, negated, pick
from vyre_mlir.frontend.emitter import Emitter, has_top_bit, is_negative, signed, unsigned
from vyre_mlir.frontend.types import NumberKind, common_kind
from vyre_mlir.frontend.values import Value
from vyre_mlir.ir import BinaryOp, Expr

INT, U32, I32, MIXED = NumberKind.INT, NumberKind.U32, NumberKind.I32, NumberKind.MIXED

RELATIONS: dict[BinaryOp, Callable[[float, float], bool]] = {
    BinaryOp.EQ: operator.eq,
    BinaryOp.NE: operator.ne,
    BinaryOp.LT: operator.lt,
    BinaryOp.LE: operator.le,
    BinaryOp.GT: operator.gt,
    BinaryOp.GE: operator.ge,
}
_MIRRORED = {BinaryOp.LT: BinaryOp.GT, BinaryOp.LE: BinaryOp.GE}
_MIRRORED |= {right: left for left, right in _MIRRORED.items()}


def mirrored(op: BinaryOp) -> BinaryOp:
    """The comparison that gives the same answer when the operands are exchanged."""
    return _MIRRORED.get(op, op)


def _wrapped(out: Emitter, word: Expr, kind: NumberKind, negative: Condition) -> Value:
    """The result whose low bits are `word`, and whose true value is below zero where `negative`."""
    if kind is not MIXED:
        return out.value(word, kind)
    if negative is False:
        return out.mixed(word, False)
    word = out.let(word, U32)
    return out.mixed(word, both(negative, has_top_bit(word)))


def _held_if_mixed(out: Emitter, kind: NumberKind, *operands: Value) -> list[Value]:
    return [out.hold(each) if kind is MIXED else each for each in operands]


def add(out: Emitter, a: Value, b: Value) -> Value:
    kind = common_kind(a.kind, b.kind)
    a, b = _held_if_mixed(out, kind, a, b)
    signs, word = (is_negative(a), is_negative(b)), a.expr + b.expr
    # A carry out of the word cancels one negative sign.
    return _wrapped(out, word, kind, either(both(*signs), both(either(*signs), word.ge(a.expr))))


def subtract(out: Emitter, a: Value, b: Value) -> Value:
    kind = I32 if max(a.kind, b.kind) is INT else common_kind(a.kind, b.kind)
    if kind is not MIXED:
        return out.value(a.expr - b.expr, kind)
    a, b = out.hold(a), out.hold(b)
    return _wrapped(out, a.expr - b.expr, kind, compare(out, BinaryOp.LT, a, b))


def _sign_by_logic(
    op: BinaryOp, sign: Callable[[Condition, Condition], Condition]
) -> Callable[[Emitter, Value, Value], Value]:
    """Defines an operator for which the result's sign follows from the operands' signs."""

    def build(out: Emitter, a: Value, b: Value) -> Value:
        kind = common_kind(a.kind, b.kind)
        if op is BinaryOp.BIT_AND and min(a.kind, b.kind) < I32 <= kind:
            kind = min(a.kind, b.kind)  # The unsigned operand masks the sign away.
        a, b = _held_if_mixed(out, kind, a, b)
        word = ir.BinOp(op, a.expr, b.expr)
        return _wrapped(out, word, kind, sign(is_negative(a), is_negative(b)))

    return build


multiply = _sign_by_logic(BinaryOp.MUL, differ)
bit_and = _sign_by_logic(BinaryOp.BIT_AND, both)
bit_or = _sign_by_logic(BinaryOp.BIT_OR, either)
bit_xor = _sign_by_logic(BinaryOp.BIT_XOR, differ)


def negate(out: Emitter, a: Value) -> Value:
    return _wrapped(out, -a.expr, max(a.kind, I32), negated(is_negative(a)))


def invert(out: Emitter, a: Value) -> Value:
    return _wrapped(out, ~a.expr, I32 if a.kind is INT else a.kind, negated(is_negative(a)))


def _negated_where(out: Emitter, condition: Condition, word: Expr) -> Expr:
    if condition is False:
        return word
    if isinstance(word, ir.LitU32):
        return pick(condition, ir.LitU32(-word.value % 2**32), word)
    word = out.let(word, U32)
    return pick(condition, -word, word)


def absolute(out: Emitter, a: Value) -> Value:
    a = out.hold(a)
    size = _negated_where(out, is_negative(a), a.expr)
    return _wrapped(out, size, INT if a.kind is I32 else a.kind, False)


def refuse_zero(out: Emitter) -> NoReturn:
    out.refuse("division by zero", "divide by something else, or write `math.inf`")


def check_divisor(out: Emitter, divisor: Value) -> Value:
    """Faults if the divisor is zero, and returns it in a form that is cheap to repeat."""
    held: Value = out.hold(divisor)
    if held.expr == ir.LitU32(0):
        refuse_zero(out)
    if not isinstance(held.expr, ir.LitU32):
        out.fail_if(held.expr.eq(0), "integer division by zero", fix="test the divisor first")
    return held


def _for_division(out: Emitter, a: Value, b: Value) -> tuple[Value, Value]:
    return a if is_negative(a) is False else out.hold(a), check_divisor(out, b)


def _rounding_down(out: Emitter, a: Value, shrink: Callable[[Expr], Expr]) -> Expr:
    """Applies an unsigned division or right shift to an integer of either sign, and rounds down.

    For a negative x it uses the identity `x // n == ~(~x // n)`, in which `~x` is not negative.
    """
    negative = is_negative(a)
    if negative is False:
        return shrink(a.expr)
    bit = a.expr >> 31 if a.kind is I32 else unsigned(as_expr(negative))
    mask = out.let(-bit, U32)
    return shrink(a.expr ^ mask) ^ mask


def _divided_magnitudes(out: Emitter, a: Value, b: Value) -> tuple[Expr, Expr, Expr]:
    """Returns `|a| // |b|`, `|a| % |b|` and `|b|`."""
    dividend, divisor = (out.let(absolute(out, each).expr, U32) for each in (a, b))
    quotient = out.let(dividend // divisor, U32)
    return quotient, out.let(dividend - quotient * divisor, U32), divisor


def floor_divide(out: Emitter, a: Value, b: Value) -> Value:
    a, b = _for_division(out, a, b)
    kind, negative = common_kind(a.kind, b.kind), differ(is_negative(a), is_negative(b))
    if is_negative(b) is False:
        return _wrapped(out, _rounding_down(out, a, lambda size: size // b.expr), kind, negative)
    quotient, rest, _ = _divided_magnitudes(out, a, b)
    below = ir.Select(rest.eq(0), -quotient, ~quotient)
    return _wrapped(out, pick(negative, below, quotient), kind, negative)


def modulo(out: Emitter, a: Value, b: Value) -> Value:
    """Builds `%`, whose result has the sign of the divisor."""
    a, b = _for_division(out, a, b)
    kind = INT if (a.kind, b.kind) == (I32, INT) else common_kind(a.kind, b.kind)
    if is_negative(b) is not False:
        _, rest, divisor = _divided_magnitudes(out, a, b)
        wraps = both(differ(is_negative(a), is_negative(b)), rest.ne(0))
        word = _negated_where(out, is_negative(b), pick(wraps, divisor - rest, rest))
    elif is_negative(a) is not False:
        word = a.expr - _rounding_down(out, a, lambda size: size // b.expr) * b.expr
    else:
        word = a.expr % b.expr
    return _wrapped(out, word, kind, is_negative(b))


def fmod(out: Emitter, a: Value, b: Value) -> Value:
    """Builds C's remainder, which has the sign of the dividend."""
    a, b = _for_division(out, a, b)
    _, rest, _ = _divided_magnitudes(out, a, b)
    word = _negated_where(out, is_negative(a), rest)
    return _wrapped(out, word, common_kind(a.kind, b.kind), is_negative(a))


def _shifted(out: Emitter, op: BinaryOp, word: Expr, amount: Value) -> Expr:
    """Shifts an unsigned word by any amount. Vyre would take the amount modulo 32."""
    if isinstance(amount.expr, ir.LitU32) and amount.expr.value < 32:
        return ir.BinOp(op, word, amount.expr)
    amount = out.hold(amount)
    out.fail_if(
        is_negative(amount), "the shift count {} is negative", amount, fix="shift the other way"
    )
    return ir.Select(amount.expr.lt(32), ir.BinOp(op, word, amount.expr), Expr.u32(0))


def shift_left(out: Emitter, a: Value, amount: Value) -> Value:
    return _wrapped(out, _shifted(out, BinaryOp.SHL, a.expr, amount), a.kind, is_negative(a))


def shift_right(out: Emitter, a: Value, amount: Value) -> Value:
    a = out.hold(a) if a.kind >= I32 else a
    word = _rounding_down(out, a, lambda bits: _shifted(out, BinaryOp.SHR, bits, amount))
    return _wrapped(out, word, a.kind, is_negative(a))


def power(out: Emitter, base: Value, exponent: Value) -> Value:
    base, exponent = out.hold(base), out.hold(exponent)
    out.fail_if(
        is_negative(exponent),
        "an integer cannot be raised to the negative power {}",
        exponent,
        fix="make the base a float",
    )
    count = exponent.expr
    if isinstance(count, ir.LitU32):
        word = base.expr if count.value else Expr.u32(1)
        for bit in f"{count.value:b}"[1:]:
            word = out.let(word, U32)
            word = word * word * base.expr if bit == "1" else word * word
    elif base.expr == ir.LitU32(2):
        word = _shifted(out, BinaryOp.SHL, Expr.u32(1), Value(count, U32))
    else:
        word = _by_squaring(out, base.expr, count)
    return _wrapped(out, word, base.kind, both(is_negative(base), (count & 1).ne(0)))


def _by_squaring(out: Emitter, base: Expr, exponent: Expr) -> Expr:
    result, square = out.define("power", Expr.u32(1), U32), out.define("square", base, U32)
    bit = ir.Var(out.fresh("bit"))
    with out.into([]) as body:
        product = ir.Select((exponent >> bit & 1).ne(0), result.expr * square.expr, result.expr)
        out.assign(result, Value(product, U32))
        out.assign(square, Value(square.expr * square.expr, U32))
    out.emit(ir.Loop(bit.name, Expr.u32(0), Expr.u32(32), tuple(body)))
    return result.expr


def _fits_i32(value: Value) -> bool:
    is_small = isinstance(value.expr, ir.LitU32) and value.expr.value < 2**31
    return value.kind is I32 or is_small


def compare(out: Emitter, op: BinaryOp, a: Value, b: Value) -> Expr:
    if is_negative(a) is False and is_negative(b) is False:
        return ir.BinOp(op, a.expr, b.expr)
    if _fits_i32(a) and _fits_i32(b):
        return ir.BinOp(op, signed(a.expr), signed(b.expr))
    if is_negative(b) is False:
        op, a, b = mirrored(op), b, a
    if is_negative(a) is False and op in (BinaryOp.LT, BinaryOp.GE):
        # Clamping the right side keeps `i < n` a single comparison, from which the optimiser's
        # range analysis can learn a bound on `i`.
        return ir.BinOp(op, a.expr, at_least_zero(b))
    a, b = (each if is_negative(each) is False else out.hold(each) for each in (a, b))
    if_below, if_above = (ir.LitBool(RELATIONS[op](sign, 0)) for sign in (-1, 1))
    by_signs = pick(is_negative(a), if_below, if_above)
    return pick(differ(is_negative(a), is_negative(b)), by_signs, ir.BinOp(op, a.expr, b.expr))


def at_least_zero(value: Value) -> Expr:
    """Returns `max(value, 0)` as an unsigned word."""
    if value.kind is I32:
        return unsigned(signed(value.expr).max(Expr.i32(0)))
    return pick(is_negative(value), Expr.u32(0), value.expr)


def extreme(out: Emitter, op: BinaryOp, a: Value, b: Value) -> Value:
    """Builds a minimum or a maximum."""
    kind = common_kind(a.kind, b.kind)
    if is_negative(a) is False and is_negative(b) is False:
        return out.value(ir.BinOp(op, a.expr, b.expr), kind)
    if kind is I32 and op is BinaryOp.MAX and not (_fits_i32(a) and _fits_i32(b)):
        return out.value(at_least_zero(a).max(at_least_zero(b)), INT)
    if kind is I32:
        words = (each.expr if _fits_i32(each) else each.expr.min(2**31 - 1) for each in (a, b))
        return out.value(unsigned(ir.BinOp(op, *map(signed, words))), I32)
    a, b = out.hold(a), out.hold(b)
    is_first = compare(out, BinaryOp.LT if op is BinaryOp.MIN else BinaryOp.GE, a, b)
    negative = (either if op is BinaryOp.MIN else both)(is_negative(a), is_negative(b))
    return out.mixed(ir.Select(is_first, a.expr, b.expr), negative)
