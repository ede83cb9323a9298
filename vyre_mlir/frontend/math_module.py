"""The functions of Python's `math` on run-time numbers. They fault where Python's would raise."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend import maths, powers, quotients, rounding
from vyre_mlir.frontend.conditions import Condition, both, either, negated
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.operators import binary, real
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Value
from vyre_mlir.ir import Expr

_DOUBLE_BITS = 1024.0  # Python's floats overflow at two to this power.


def _checked(
    out: Emitter,
    name: str,
    arguments: tuple[Any, ...],
    compute: Callable[..., Expr],
    outside_domain: Callable[..., Condition] | None = None,
    overflows: Callable[..., Condition] | None = None,
) -> Value:
    floats = [out.hold(out.convert(each, NumberKind.F32)) for each in arguments]
    operands = [each.expr for each in floats]
    call = f"math.{name}({', '.join(['{}'] * len(floats))})"
    fix = "test the argument first, or call NumPy's function, which gives NaN or infinity"
    for raises, problem in (outside_domain, "math domain error"), (overflows, "math range error"):
        if raises:
            out.fail_if(raises(*operands), f"{problem} in {call}", *floats, fix=fix)
    return out.value(compute(*operands), NumberKind.F32)


def _of_one(
    name: str,
    outside_domain: Callable[[Expr], Condition] | None = None,
    overflows: Callable[[Expr], Condition] | None = None,
) -> tuple[Any, Callable[[Emitter, Any], Value]]:
    """Pairs a function of `math` with a builder that applies Vyre's operator of the same name."""

    def build(out: Emitter, x: Any) -> Value:
        return _checked(out, name, (x,), getattr(Expr, name), outside_domain, overflows)

    return getattr(math, name), build


def _finite_from(x: Expr, limit: float) -> Expr:
    return x.ge(limit).and_(x.is_finite())


def _not_positive(x: Expr) -> Expr:
    return x.le(0.0)


def _log(out: Emitter, x: Any, base: Any = None) -> Value:
    if base is None:
        return _checked(out, "log", (x,), Expr.log, _not_positive)
    return _checked(
        out,
        "log",
        (x, base),
        lambda x, base: powers.logarithm(out, x, base),
        lambda x, base: x.le(0.0).or_(base.le(0.0)).or_(base.eq(1.0)),
    )


def _log10(out: Emitter, x: Any) -> Value:
    return _checked(out, "log10", (x,), lambda x: powers.log10(out, x), _not_positive)


def _pow(out: Emitter, x: Any, y: Any) -> Value:
    def finite(x: Expr, y: Expr) -> Expr:
        return x.is_finite().and_(y.is_finite())

    def outside_domain(x: Expr, y: Expr) -> Condition:
        is_complex = both(x.lt(0.0), negated(powers.is_whole(y)))
        return both(finite(x, y), either(is_complex, both(x.eq(0.0), quotients.below_zero(y))))

    def overflows(x: Expr, y: Expr) -> Condition:
        # An f32 is within 128 bits of 1, so only an exponent above 8 can overflow a double.
        if isinstance(y, ir.LitF32) and abs(y.value) <= _DOUBLE_BITS / 128:
            return False
        return finite(x, y).and_(_finite_from(y * abs(x).log2(), _DOUBLE_BITS))

    return _checked(out, "pow", (x, y), partial(powers.power, out), outside_domain, overflows)


def _fmod(out: Emitter, x: Any, y: Any) -> Value:
    def outside_domain(x: Expr, y: Expr) -> Expr:
        return x.is_inf().or_(y.eq(0.0)).and_(x.eq(x)).and_(y.eq(y))

    return _checked(out, "fmod", (x, y), partial(quotients.fmod, out), outside_domain)


def _fma(out: Emitter, x: Any, y: Any, z: Any) -> Value:
    def outside_domain(x: Expr, y: Expr, z: Expr) -> Expr:
        return Expr.fma(x, y, z).is_nan().and_(x.eq(x)).and_(y.eq(y)).and_(z.eq(z))

    return _checked(out, "fma", (x, y, z), Expr.fma, outside_domain)


def fabs(out: Emitter, x: Any) -> Value:
    return out.value(abs(real(out, x)), NumberKind.F32)


def degrees(out: Emitter, x: Any) -> Any:
    return binary(out, ast.Mult(), x, 180 / math.pi)


def radians(out: Emitter, x: Any) -> Any:
    return binary(out, ast.Mult(), x, math.pi / 180)


# The limits are the least f32 values for which Python's result overflows.
FUNCTIONS: dict[Any, Callable[..., Any]] = dict(
    [
        _of_one("sqrt", lambda x: x.lt(0.0)),
        _of_one("log2", _not_positive),
        _of_one("exp", overflows=lambda x: _finite_from(x, 709.78271484375)),
        _of_one("exp2", overflows=lambda x: _finite_from(x, _DOUBLE_BITS)),
        *(_of_one(name, Expr.is_inf) for name in ("sin", "cos", "tan")),
        *(_of_one(name, lambda x: abs(x).gt(1.0)) for name in ("asin", "acos")),
        *(_of_one(name) for name in ("atan", "tanh")),
        *(
            _of_one(name, overflows=lambda x: _finite_from(abs(x), 710.47589111328125))
            for name in ("sinh", "cosh")
        ),
    ]
) | {
    math.log: _log,
    math.log10: _log10,
    math.pow: _pow,
    math.fmod: _fmod,
    math.fabs: fabs,
    math.degrees: degrees,
    math.radians: radians,
    math.floor: rounding.to_int_by(maths.floor),
    math.ceil: rounding.to_int_by(maths.ceil),
    math.trunc: rounding.to_int,
    math.isnan: maths.isnan.build,
    math.isinf: maths.isinf.build,
    math.isfinite: maths.isfinite.build,
}
if hasattr(math, "fma"):  # It came with Python 3.13.
    FUNCTIONS[math.fma] = _fma
