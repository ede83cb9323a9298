"""Python's operators on 32-bit numbers. Constants are folded by Python itself."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter, signed, unsigned
from vyre_mlir.frontend.types import Kind
from vyre_mlir.frontend.values import Value, common_form, describe, form_of, is_constant
from vyre_mlir.ir import BinaryOp, Expr

_MAX_CONSTANT_BITS = 4096
_MAX_POWER = 1024


def fold(out: Emitter, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What Python gives for constant arguments."""
    try:
        result = function(*args, **kwargs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        out.refuse(f"{type(error).__name__}: {error}", "correct the constant expression")
    if isinstance(result, int) and result.bit_length() > _MAX_CONSTANT_BITS:
        out.refuse(f"the constant has over {_MAX_CONSTANT_BITS} bits", "use smaller numbers")
    return result


def truth(out: Emitter, value: Any) -> bool | Value:
    if is_constant(value):
        return bool(fold(out, bool, value))
    return out.convert(value, Kind.BOOL)


def integer(out: Emitter, value: Any, what: str) -> Value:
    kind = out.kind(value)
    if kind is Kind.F32:
        out.refuse(
            f"{what} must be an integer, but this is a float",
            "convert it with `int(...)`, or divide with `//`",
        )
    return out.convert(value, max(kind, Kind.INT))


def in_common(out: Emitter, left: Any, right: Any) -> tuple[Expr, Expr, Kind]:
    kind = max(out.kind(left), out.kind(right), Kind.INT)
    return out.convert(left, kind).expr, out.convert(right, kind).expr, kind


def select(out: Emitter, condition: Any, then: Any, otherwise: Any) -> Any:
    """One of two values that have both been computed."""
    condition = truth(out, condition)
    if isinstance(condition, bool):
        return then if condition else otherwise
    form = common_form(form_of(then), form_of(otherwise))
    if form is None:
        out.refuse(
            f"cannot choose at run time between {describe(then)} and {describe(otherwise)}",
            "choose between numbers, or use an `if` statement",
        )
    if isinstance(form, tuple):
        choose = functools.partial(select, out, out.hold(condition))
        return tuple(map(choose, then, otherwise))
    arms = out.convert(then, form).expr, out.convert(otherwise, form).expr
    return out.value(ir.Select(condition.expr, *arms), form)


def unary(out: Emitter, op: ast.unaryop, operand: Any) -> Any:
    if isinstance(op, ast.Not):
        condition = truth(out, operand)
        if isinstance(condition, bool):
            return not condition
        return out.value(condition.expr.not_(), Kind.BOOL)
    kind = max(out.kind(operand), Kind.INT)
    if isinstance(op, ast.UAdd):
        return operand
    if not isinstance(operand, Value):
        return fold(out, operator.neg if isinstance(op, ast.USub) else operator.invert, operand)
    if isinstance(op, ast.USub):
        return out.value(-out.convert(operand, kind).expr, max(kind, Kind.I32))
    word = integer(out, operand, "the operand of `~`").expr
    return out.value(~word, Kind.U32 if kind is Kind.U32 else Kind.I32)


def binary(out: Emitter, op: ast.operator, left: Any, right: Any) -> Any:
    if type(op) not in _BINARY:
        out.refuse("kernels have no matrix operator", "write the loop over the elements")
    python, build = _BINARY[type(op)]
    for operand in left, right:
        out.kind(operand)  # Which refuses all but numbers.
    if isinstance(left, Value) or isinstance(right, Value):
        if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod) and right == 0:
            out.refuse("division by zero", "divide by something else, or write `math.inf`")
        return build(out, left, right)
    if isinstance(op, ast.Pow | ast.LShift) and right > _MAX_POWER:
        out.refuse(f"a constant power or shift is limited to {_MAX_POWER}", "use smaller numbers")
    return fold(out, python, left, right)


def _add(out: Emitter, left: Any, right: Any) -> Value:
    a, b, kind = in_common(out, left, right)
    return out.value(a + b, kind)


def _subtract(out: Emitter, left: Any, right: Any) -> Value:
    a, b, kind = in_common(out, left, right)
    return out.value(a - b, Kind.I32 if kind is Kind.INT else kind)


def _multiply(out: Emitter, left: Any, right: Any) -> Value:
    a, b, kind = in_common(out, left, right)
    return out.value(a * b, kind)


def _divide(out: Emitter, left: Any, right: Any) -> Value:
    a, b = out.convert(left, Kind.F32), out.convert(right, Kind.F32)
    return out.value(a.expr / b.expr, Kind.F32)


def _floor_divide(out: Emitter, left: Any, right: Any, *, remainder: bool = False) -> Value:
    """`//` and `%`. Python rounds the quotient down, where Vyre rounds it toward zero."""
    kind = max(out.kind(left), out.kind(right), Kind.INT)
    a, b = out.convert(left, kind), out.convert(right, kind)
    if kind < Kind.I32:
        return out.value(a.expr % b.expr if remainder else a.expr // b.expr, kind)
    x, y = out.hold(a).expr, out.hold(b).expr
    if kind is Kind.I32 and isinstance(right, int) and right > 0:
        quotient = _rounding_down(out, x, lambda magnitude: magnitude // y)
        return out.value(x - quotient * y, Kind.INT) if remainder else out.value(quotient, kind)
    if kind is Kind.I32:
        quotient = out.define("quotient", unsigned(signed(x) // signed(y)), kind).expr
        rest = out.define("rest", x - quotient * y, kind).expr
        too_high = rest.ne(0).and_(signed(rest ^ y).lt(Expr.i32(0)))
    else:
        x = _reduced(out, x, y) if remainder else x
        # A rounded quotient can be one too high. The fused remainder is exact, and shows it.
        quotient = out.define("quotient", (x / y).floor(), kind).expr
        rest = out.define("rest", Expr.fma(-quotient, y, x), kind).expr
        too_high = rest.ne(0.0).and_(rest.lt(0.0).ne(y.lt(0.0)))
    if remainder:
        return out.value(ir.Select(too_high, rest + y, rest), kind)
    return out.value(ir.Select(too_high, quotient - out.convert(1, kind).expr, quotient), kind)


def _reduced(out: Emitter, x: Expr, y: Expr) -> Expr:
    """`x` less a multiple of `y`, exactly, so that what is left of `x / y` fits in 24 bits.

    One step reaches only so far. Beyond it the result is NaN, which cannot pass for a remainder.
    """
    times = out.define("times", (x / y).trunc(), Kind.F32).expr
    rest = ir.Select(abs(times).lt(2.0**47), Expr.fma(-times, y, x), Expr.f32(math.nan))
    return out.define("reduced", rest, Kind.F32).expr


def _rounding_down(out: Emitter, word: Expr, shrink: Callable[[Expr], Expr]) -> Expr:
    """An unsigned division or shift applied to a signed word: for x < 0, x // n = ~(~x // n)."""
    sign = out.define("sign", -(word >> 31), Kind.I32).expr
    return shrink(word ^ sign) ^ sign


def _power(out: Emitter, base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Value) and exponent == 0.5:
        return out.value(out.convert(base, Kind.F32).expr.sqrt(), Kind.F32)
    if not isinstance(exponent, Value) and abs(exponent) <= _MAX_POWER and exponent % 1 == 0:
        as_float = isinstance(exponent, float) or exponent < 0
        base = out.hold(out.convert(base, Kind.F32 if as_float else max(out.kind(base), Kind.INT)))
        result = base if exponent else out.convert(1, base.kind)
        for bit in f"{int(abs(exponent)):b}"[1:]:
            result = out.hold(result)
            result = _multiply(out, result, result)
            if bit == "1":
                result = _multiply(out, result, base)
        return _divide(out, 1.0, result) if exponent < 0 else result
    x, y, kind = in_common(out, base, exponent)
    if kind is not Kind.F32:
        out.refuse(
            f"an integer's exponent must be a constant of at most {_MAX_POWER}",
            "write `1 << n` for a power of two, or make the base a float",
        )
    x, y = (out.hold(Value(each, kind)).expr for each in (x, y))
    size = out.define("power", (y * abs(x).log2()).exp2(), kind).expr
    # A negative base has only whole powers, and the odd ones are negative.
    is_odd = (y * 0.5).floor().ne(y * 0.5)
    if_negative = ir.Select(y.floor().eq(y), ir.Select(is_odd, -size, size), Expr.f32(math.nan))
    power = ir.Select(x.lt(0.0), if_negative, size)
    return out.value(ir.Select(y.eq(0.0).or_(x.eq(1.0)), Expr.f32(1.0), power), kind)


def _bitwise(op: BinaryOp, out: Emitter, left: Any, right: Any) -> Value:
    kinds = out.kind(left), out.kind(right)
    if max(kinds) is Kind.BOOL:
        both = out.convert(left, Kind.BOOL).expr, out.convert(right, Kind.BOOL).expr
        return out.value(ir.BinOp(_ON_BOOLS[op], *both), Kind.BOOL)
    a, b = (integer(out, each, "an operand of `&`, `|` or `^`") for each in (left, right))
    masks_a_sign = op is BinaryOp.BIT_AND and Kind.I32 in kinds
    return out.value(ir.BinOp(op, a.expr, b.expr), (min if masks_a_sign else max)(a.kind, b.kind))


def _shift(op: BinaryOp, out: Emitter, left: Any, right: Any) -> Value:
    word, amount = (integer(out, each, "an operand of a shift") for each in (left, right))
    if not isinstance(right, Value) and not 0 <= right < 32:
        out.refuse(f"cannot shift a 32-bit integer by {right}", "shift by 0 to 31")
    if op is BinaryOp.SHR and word.kind is Kind.I32:
        shifted = _rounding_down(out, out.hold(word).expr, lambda bits: bits >> amount.expr)
        return out.value(shifted, Kind.I32)
    return out.value(ir.BinOp(op, word.expr, amount.expr), word.kind)


_ON_BOOLS = {
    BinaryOp.BIT_AND: BinaryOp.AND,
    BinaryOp.BIT_OR: BinaryOp.OR,
    BinaryOp.BIT_XOR: BinaryOp.NE,
}
_BINARY: dict[type, tuple[Callable[[Any, Any], Any], Callable[[Emitter, Any, Any], Any]]] = {
    ast.Add: (operator.add, _add),
    ast.Sub: (operator.sub, _subtract),
    ast.Mult: (operator.mul, _multiply),
    ast.Div: (operator.truediv, _divide),
    ast.FloorDiv: (operator.floordiv, _floor_divide),
    ast.Mod: (operator.mod, functools.partial(_floor_divide, remainder=True)),
    ast.Pow: (operator.pow, _power),
    ast.BitAnd: (operator.and_, functools.partial(_bitwise, BinaryOp.BIT_AND)),
    ast.BitOr: (operator.or_, functools.partial(_bitwise, BinaryOp.BIT_OR)),
    ast.BitXor: (operator.xor, functools.partial(_bitwise, BinaryOp.BIT_XOR)),
    ast.LShift: (operator.lshift, functools.partial(_shift, BinaryOp.SHL)),
    ast.RShift: (operator.rshift, functools.partial(_shift, BinaryOp.SHR)),
}

# Python's function, Vyre's operator, and the comparison with its operands exchanged.
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], Any], BinaryOp, ast.cmpop]] = {
    ast.Eq: (operator.eq, BinaryOp.EQ, ast.Eq()),
    ast.NotEq: (operator.ne, BinaryOp.NE, ast.NotEq()),
    ast.Lt: (operator.lt, BinaryOp.LT, ast.Gt()),
    ast.LtE: (operator.le, BinaryOp.LE, ast.GtE()),
    ast.Gt: (operator.gt, BinaryOp.GT, ast.Lt()),
    ast.GtE: (operator.ge, BinaryOp.GE, ast.LtE()),
}


def compare(out: Emitter, op: ast.cmpop, left: Any, right: Any) -> Any:
    """A comparison. Integers compare by value, whatever their signedness."""
    if isinstance(op, ast.IsNot | ast.NotIn):
        positive = ast.Is() if isinstance(op, ast.IsNot) else ast.In()
        return unary(out, ast.Not(), compare(out, positive, left, right))
    if isinstance(op, ast.In):
        return _contains(out, right, left)
    if isinstance(op, ast.Is):
        if not (left is None or right is None or is_constant((left, right))):
            out.refuse("`is` cannot compare run-time values", "use `==`")
        return left is right
    python, vyre, exchanged = _COMPARISONS[type(op)]
    if is_constant((left, right)):
        return fold(out, python, left, right)
    kinds = out.kind(left), out.kind(right)
    if max(kinds) is Kind.I32 and not (_fits_i32(left) and _fits_i32(right)):
        if kinds[0] is Kind.I32:
            return compare(out, exchanged, right, left)
        return _compare_with_signed(out, op, left, right)
    a, b, kind = in_common(out, left, right)
    if kind is Kind.I32:
        a, b = signed(a), signed(b)
    return out.value(ir.BinOp(vyre, a, b), Kind.BOOL)


def _fits_i32(value: Any) -> bool:
    kind = form_of(value)
    return kind in (Kind.I32, Kind.BOOL) or (kind is Kind.INT and not isinstance(value, Value))


def _compare_with_signed(out: Emitter, op: ast.cmpop, left: Any, right: Any) -> Value:
    python, vyre, _ = _COMPARISONS[type(op)]
    word, other = out.convert(left, Kind.U32).expr, out.convert(right, Kind.I32)
    if isinstance(op, ast.Lt | ast.GtE):
        # One comparison, so that `i < n` stays a bound that the optimiser can read.
        return out.value(ir.BinOp(vyre, word, at_least_zero(other)), Kind.BOOL)
    bits = out.hold(other).expr
    negative = signed(bits).lt(Expr.i32(0))
    result = ir.Select(negative, ir.LitBool(python(0, -1)), ir.BinOp(vyre, word, bits))
    return out.value(result, Kind.BOOL)


def at_least_zero(value: Value) -> Expr:
    if value.kind is not Kind.I32:
        return value.expr
    return unsigned(signed(value.expr).max(Expr.i32(0)))


def _contains(out: Emitter, items: Any, item: Any) -> Any:
    if is_constant((items, item)):
        return fold(out, operator.contains, items, item)
    if not isinstance(items, tuple | bytes):
        out.refuse(
            f"`in` cannot search {describe(items)}", "search a tuple, or compare: `a <= x < b`"
        )
    item, found = out.hold(item), False
    for each in items:
        out.step()
        equal = compare(out, ast.Eq(), item, each)
        found = equal if found is False else binary(out, ast.BitOr(), found, equal)
    return found
