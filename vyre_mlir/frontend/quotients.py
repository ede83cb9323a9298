"""Division of floats, and the exact remainders and whole quotients that Python gives."""

from __future__ import annotations

import math

from vyre_mlir import ir
from vyre_mlir.frontend.conditions import Condition, both, differ, pick
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Value
from vyre_mlir.ir import Expr

F32 = NumberKind.F32
_WHOLE = 2.0**24  # Every whole number up to this one is an f32.
# A long division takes this factor off the quotient in each step. The largest quotient is 2²⁵⁴.
_DIGIT, _DIGITS = 2.0**22, 12


def divide(out: Emitter, x: Expr, y: Expr) -> Expr:
    if y == Expr.f32(0.0):
        y = out.define("zero", y, F32).expr  # The validator refuses a literal zero here.
    return x / y


def below_zero(x: Expr) -> Condition:
    return x.value < 0 if isinstance(x, ir.LitF32) else x.lt(0.0)


def _magnitude(out: Emitter, x: Expr) -> Expr:
    return Expr.f32(abs(x.value)) if isinstance(x, ir.LitF32) else out.let(abs(x))


def _short_division(out: Emitter, a: Expr, b: Expr) -> tuple[Expr, Expr, Expr]:
    """Divides two magnitudes. Returns a whole quotient, whether it is one too high, and the rest.

    `a / b` may round up to a whole number. An Fma reveals that, since it gives the remainder
    exactly for as long as the quotient is below 2²⁴.
    """
    times = out.let(divide(out, a, b).trunc())
    with_one_less = out.let(Expr.fma(1.0 - times, b, a))
    too_high = out.let(with_one_less.lt(b), NumberKind.BOOL)
    rest = ir.Select(too_high, with_one_less, Expr.fma(-times, b, a))
    return times, too_high, ir.Select(a.lt(b), a, rest)  # An infinite `b` makes both Fmas NaN.


def _remainder(out: Emitter, a: Expr, b: Expr) -> Expr:
    """The exact remainder of two magnitudes."""
    times, _, first = _short_division(out, a, b)
    rest = out.define("rest", first, F32)
    if isinstance(b, ir.LitF32) and b.value >= 1 and math.frexp(b.value)[0] == 0.5:
        return rest.expr  # Dividing by this power of two was exact.
    with out.into([]) as long_division:
        out.assign(rest, Value(a, F32))
        unit = out.define("unit", b, F32)
        larger, smaller = unit.expr * _DIGIT, unit.expr * (1 / _DIGIT)
        with out.into([]) as scale_up:
            out.assign(unit, Value(ir.Select(larger.le(a), larger, unit.expr), F32))
        with out.into([]) as reduce:
            out.assign(rest, Value(_short_division(out, rest.expr, unit.expr)[2], F32))
            out.assign(unit, Value(smaller.max(b), F32))
        for body in scale_up, reduce:
            out.emit(ir.Loop(out.fresh("digit"), Expr.u32(0), Expr.u32(_DIGITS), tuple(body)))
    out.emit(ir.If(times.ge(_WHOLE), tuple(long_division)))
    return rest.expr


def fmod(out: Emitter, x: Expr, y: Expr) -> Expr:
    """Builds C's remainder, which has the sign of `x`."""
    x, y = out.let(x), out.let(y)
    a, b = _magnitude(out, x), _magnitude(out, y)
    rest = _remainder(out, a, b)
    return ir.Select(a.lt(b), x, pick(below_zero(x), -rest, rest))


def modulo(out: Emitter, x: Expr, y: Expr) -> Expr:
    """Builds `%`, whose result has the sign of `y`."""
    x, y = out.let(x), out.let(y)
    b = _magnitude(out, y)
    rest = _remainder(out, _magnitude(out, x), b)
    wraps = both(differ(below_zero(x), below_zero(y)), rest.ne(0.0))
    size = out.let(pick(wraps, b - rest, rest))
    return pick(below_zero(y), -size, size)


def floor_divide(out: Emitter, x: Expr, y: Expr) -> Expr:
    x, y = out.let(x), out.let(y)
    a, b = _magnitude(out, x), _magnitude(out, y)
    times, too_high, rest = _short_division(out, a, b)
    is_small = times.le(_WHOLE)
    down = out.let(ir.Select(is_small.and_(too_high), times - 1.0, times))
    up = ir.Select(is_small.and_(rest.ne(0.0)), down + 1.0, down)
    quotient = pick(differ(below_zero(x), below_zero(y)), -up, down)
    quotient = ir.Select(x.is_inf(), Expr.f32(math.nan), quotient)
    # With a zero on either side, the plain quotient has the right sign.
    return ir.Select(x.eq(0.0).or_(y.eq(0.0)), divide(out, x, y), quotient)
