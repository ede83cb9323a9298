"""Python's unary and binary operators on 32-bit numbers.

An operator whose operands are all constants is evaluated by Python itself. `_BINARY`, at the end,
has one row for each binary operator.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter, signed, unsigned
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Value, common_type, describe, is_constant, type_of
from vyre_mlir.ir import BinaryOp, Expr

_MAX_CONSTANT_BITS = 4096
_MAX_POWER = 1024


def fold(out: Emitter, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `function` on constants at compile time, and reports a failure at the user's line."""
    try:
        result = out.surroundings.call(function, *args, **kwargs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        out.refuse(f"{type(error).__name__}: {error}", "correct the constant expression")
    if isinstance(result, int) and result.bit_length() > _MAX_CONSTANT_BITS:
        out.refuse(f"the constant has over {_MAX_CONSTANT_BITS} bits", "use smaller numbers")
    return result


def truth(out: Emitter, value: Any) -> bool | Value:
    """Python's truth test. It gives a bool for a constant, and a run-time value otherwise."""
    if is_constant(value):
        return bool(fold(out, bool, value))
    return out.convert(value, NumberKind.BOOL)


def integer(out: Emitter, value: Any, what: str) -> Value:
    """Returns `value` as an integer, and refuses a float. `what` names the value in the error."""
    kind = out.kind(value)
    if kind is NumberKind.F32:
        out.refuse(
            f"{what} must be an integer, but this is a float",
            "convert it with `int(...)`, or divide with `//`",
        )
    return out.convert(value, max(kind, NumberKind.INT))


def in_common(out: Emitter, left: Any, right: Any) -> tuple[Expr, Expr, NumberKind]:
    """Converts two operands to their common kind, in which a bool counts as an integer."""
    kind = max(out.kind(left), out.kind(right), NumberKind.INT)
    return out.convert(left, kind).expr, out.convert(right, kind).expr, kind


def select(out: Emitter, condition: Any, then: Any, otherwise: Any) -> Any:
    """Chooses between two values that have both been evaluated already."""
    condition = truth(out, condition)
    if isinstance(condition, bool):
        return then if condition else otherwise
    value_type = common_type(type_of(then), type_of(otherwise))
    if value_type is None:
        out.refuse(
            f"cannot choose at run time between {describe(then)} and {describe(otherwise)}",
            "choose between numbers, or use an `if` statement",
        )
    if isinstance(value_type, tuple):
        choose = partial(select, out, out.hold(condition))
        return tuple(map(choose, then, otherwise))
    arms = out.convert(then, value_type).expr, out.convert(otherwise, value_type).expr
    return out.value(ir.Select(condition.expr, *arms), value_type)


def unary(out: Emitter, op: ast.unaryop, operand: Any) -> Any:
    if isinstance(op, ast.Not):
        condition = truth(out, operand)
        if isinstance(condition, bool):
            return not condition
        return out.value(condition.expr.not_(), NumberKind.BOOL)
    kind = max(out.kind(operand), NumberKind.INT)
    if isinstance(op, ast.UAdd):
        return operand
    if not isinstance(operand, Value):
        return fold(out, operator.neg if isinstance(op, ast.USub) else operator.invert, operand)
    if isinstance(op, ast.USub):
        return out.value(-out.convert(operand, kind).expr, max(kind, NumberKind.I32))
    word = integer(out, operand, "the operand of `~`").expr
    return out.value(~word, NumberKind.U32 if kind is NumberKind.U32 else NumberKind.I32)


def binary(out: Emitter, op: ast.operator, left: Any, right: Any) -> Any:
    if type(op) not in _BINARY:
        out.refuse("kernels have no matrix operator", "write the loop over the elements")
    row = _BINARY[type(op)]
    for operand in left, right:
        out.kind(operand)  # This refuses an operand that is not a number.
    if isinstance(left, Value) or isinstance(right, Value):
        if row.divides and right == 0:
            out.refuse("division by zero", "divide by something else, or write `math.inf`")
        return row.build(out, left, right)
    if row.is_exponential and right > _MAX_POWER:
        out.refuse(f"a constant power or shift is limited to {_MAX_POWER}", "use smaller numbers")
    return fold(out, row.python, left, right)


def _arithmetic(op: BinaryOp, out: Emitter, left: Any, right: Any) -> Value:
    """Applies one Vyre operator to the operands, in their common kind."""
    a, b, kind = in_common(out, left, right)
    return out.value(ir.BinOp(op, a, b), kind)


def _subtract(out: Emitter, left: Any, right: Any) -> Value:
    """The difference of two ids or lengths can be negative, so its kind is I32."""
    a, b, kind = in_common(out, left, right)
    return out.value(a - b, NumberKind.I32 if kind is NumberKind.INT else kind)


def _divide(out: Emitter, left: Any, right: Any) -> Value:
    a, b = out.convert(left, NumberKind.F32), out.convert(right, NumberKind.F32)
    return out.value(a.expr / b.expr, NumberKind.F32)


def _floor_divide(out: Emitter, left: Any, right: Any, *, remainder: bool = False) -> Value:
    """Builds `//` or `%`. Python rounds the quotient down, but Vyre rounds it toward zero."""
    kind = max(out.kind(left), out.kind(right), NumberKind.INT)
    a, b = out.convert(left, kind), out.convert(right, kind)
    if kind < NumberKind.I32:
        return out.value(a.expr % b.expr if remainder else a.expr // b.expr, kind)
    x, y = out.hold(a).expr, out.hold(b).expr
    if kind is NumberKind.I32 and isinstance(right, int) and right > 0:
        quotient = _rounding_down(out, x, lambda magnitude: magnitude // y)
        return (
            out.value(x - quotient * y, NumberKind.INT) if remainder else out.value(quotient, kind)
        )
    if kind is NumberKind.I32:
        quotient = out.define("quotient", unsigned(signed(x) // signed(y)), kind).expr
        rest = out.define("rest", x - quotient * y, kind).expr
        too_high = rest.ne(0).and_(signed(rest ^ y).lt(Expr.i32(0)))
    else:
        x = _partial_remainder(out, x, y) if remainder else x
        # `x / y` may round up to a whole number, which makes the floor one too high. The remainder
        # from an Fma is exact, so its sign reveals that case.
        quotient = out.define("quotient", (x / y).floor(), kind).expr
        rest = out.define("rest", Expr.fma(-quotient, y, x), kind).expr
        too_high = rest.ne(0.0).and_(rest.lt(0.0).ne(y.lt(0.0)))
    if remainder:
        return out.value(ir.Select(too_high, rest + y, rest), kind)
    return out.value(ir.Select(too_high, quotient - out.convert(1, kind).expr, quotient), kind)


def _partial_remainder(out: Emitter, x: Expr, y: Expr) -> Expr:
    """Subtracts a multiple of `y` from `x` exactly, so that the next quotient fits in 24 bits.

    This works while `|x / y|` is below 2⁴⁷. Beyond that the result is NaN, so that a wrong
    remainder is never returned.
    """
    times = out.define("times", (x / y).trunc(), NumberKind.F32).expr
    rest = ir.Select(abs(times).lt(2.0**47), Expr.fma(-times, y, x), Expr.f32(math.nan))
    return out.define("reduced", rest, NumberKind.F32).expr


def _rounding_down(out: Emitter, word: Expr, shrink: Callable[[Expr], Expr]) -> Expr:
    """Applies an unsigned division or right shift to a signed word, and rounds down.

    For a negative x it uses the identity `x // n == ~(~x // n)`, in which `~x` is not negative.
    """
    sign = out.define("sign", -(word >> 31), NumberKind.I32).expr
    return shrink(word ^ sign) ^ sign


def _power(out: Emitter, base: Any, exponent: Any) -> Any:
    """Builds `**`. A whole constant exponent gives multiplications, others exp2 and log2."""
    if not isinstance(exponent, Value) and exponent == 0.5:
        return out.value(out.convert(base, NumberKind.F32).expr.sqrt(), NumberKind.F32)
    if not isinstance(exponent, Value) and abs(exponent) <= _MAX_POWER and exponent % 1 == 0:
        as_float = isinstance(exponent, float) or exponent < 0
        base = out.hold(
            out.convert(base, NumberKind.F32 if as_float else max(out.kind(base), NumberKind.INT))
        )
        result = base if exponent else out.convert(1, base.kind)
        for bit in f"{int(abs(exponent)):b}"[1:]:
            result = out.hold(result)
            result = _arithmetic(BinaryOp.MUL, out, result, result)
            if bit == "1":
                result = _arithmetic(BinaryOp.MUL, out, result, base)
        return _divide(out, 1.0, result) if exponent < 0 else result
    x, y, kind = in_common(out, base, exponent)
    if kind is not NumberKind.F32:
        out.refuse(
            f"an integer's exponent must be a constant of at most {_MAX_POWER}",
            "write `1 << n` for a power of two, or make the base a float",
        )
    x, y = (out.hold(Value(each, kind)).expr for each in (x, y))
    size = out.define("power", (y * abs(x).log2()).exp2(), kind).expr
    # A negative base gives NaN unless the exponent is whole, and a negative result if it is odd.
    is_odd = (y * 0.5).floor().ne(y * 0.5)
    if_negative = ir.Select(y.floor().eq(y), ir.Select(is_odd, -size, size), Expr.f32(math.nan))
    power = ir.Select(x.lt(0.0), if_negative, size)
    return out.value(ir.Select(y.eq(0.0).or_(x.eq(1.0)), Expr.f32(1.0), power), kind)


def _bitwise(op: BinaryOp, on_bools: BinaryOp, out: Emitter, left: Any, right: Any) -> Value:
    kinds = out.kind(left), out.kind(right)
    if max(kinds) is NumberKind.BOOL:
        both = out.convert(left, NumberKind.BOOL).expr, out.convert(right, NumberKind.BOOL).expr
        return out.value(ir.BinOp(on_bools, *both), NumberKind.BOOL)
    a, b = (integer(out, each, "an operand of `&`, `|` or `^`") for each in (left, right))
    masks_a_sign = op is BinaryOp.BIT_AND and NumberKind.I32 in kinds
    return out.value(ir.BinOp(op, a.expr, b.expr), (min if masks_a_sign else max)(a.kind, b.kind))


def _shift(op: BinaryOp, out: Emitter, left: Any, right: Any) -> Value:
    word, amount = (integer(out, each, "an operand of a shift") for each in (left, right))
    if not isinstance(right, Value) and not 0 <= right < 32:
        out.refuse(f"cannot shift a 32-bit integer by {right}", "shift by 0 to 31")
    if op is BinaryOp.SHR and word.kind is NumberKind.I32:
        shifted = _rounding_down(out, out.hold(word).expr, lambda bits: bits >> amount.expr)
        return out.value(shifted, NumberKind.I32)
    return out.value(ir.BinOp(op, word.expr, amount.expr), word.kind)


class _Operator(NamedTuple):
    """All that the front end knows about one of Python's binary operators."""

    python: Callable[[Any, Any], Any]  # Folds two constants.
    build: Callable[[Emitter, Any, Any], Any]  # Builds the expression for run-time operands.
    divides: bool = False  # A constant zero on the right is refused.
    is_exponential: bool = False  # Folding with a huge right operand would exhaust memory.


_BINARY: dict[type[ast.operator], _Operator] = {
    ast.Add: _Operator(operator.add, partial(_arithmetic, BinaryOp.ADD)),
    ast.Sub: _Operator(operator.sub, _subtract),
    ast.Mult: _Operator(operator.mul, partial(_arithmetic, BinaryOp.MUL)),
    ast.Div: _Operator(operator.truediv, _divide, divides=True),
    ast.FloorDiv: _Operator(operator.floordiv, _floor_divide, divides=True),
    ast.Mod: _Operator(operator.mod, partial(_floor_divide, remainder=True), divides=True),
    ast.Pow: _Operator(operator.pow, _power, is_exponential=True),
    ast.BitAnd: _Operator(operator.and_, partial(_bitwise, BinaryOp.BIT_AND, BinaryOp.AND)),
    ast.BitOr: _Operator(operator.or_, partial(_bitwise, BinaryOp.BIT_OR, BinaryOp.OR)),
    ast.BitXor: _Operator(operator.xor, partial(_bitwise, BinaryOp.BIT_XOR, BinaryOp.NE)),
    ast.LShift: _Operator(operator.lshift, partial(_shift, BinaryOp.SHL), is_exponential=True),
    ast.RShift: _Operator(operator.rshift, partial(_shift, BinaryOp.SHR)),
}
