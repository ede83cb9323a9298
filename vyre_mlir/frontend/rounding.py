"""Rounds a number to an integer or to some decimal places, as Python and NumPy do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend import maths
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.operators import has_float, integer, real
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Intrinsic, Value
from vyre_mlir.ir import Expr

_MAX_PLACES = 10  # Ten to this power is still an f32.


def to_int(out: Emitter, x: Any) -> Value:
    if not has_float(out, x):
        # The result is one of Python's ints, so it must not go on to wrap as a u32 does.
        whole = integer(out, x, "an operand")
        return out.convert(whole, NumberKind.MIXED) if whole.kind is NumberKind.U32 else whole
    x = out.hold(x)
    out.fail_if(
        x.expr.ge(-(2.0**31)).and_(x.expr.lt(2.0**31)).not_(),
        "cannot convert the float {} to a 32-bit integer",
        x,
        fix="limit it first, or write `vl.i32(x)` or `vl.u32(x)`, which saturate",
    )
    return out.convert(x, NumberKind.I32)


def to_int_by(rounding: Intrinsic) -> Callable[[Emitter, Any], Value]:
    """Builds a function such as `math.floor`, which gives an integer for any number."""
    return lambda out, x: to_int(out, rounding.build(out, x) if has_float(out, x) else x)


def _scale(out: Emitter, places: Any) -> float:
    if type(places) is not int or not 0 <= places <= _MAX_PLACES:
        out.refuse(
            f"the number of decimal places must be a constant from 0 to {_MAX_PLACES}",
            "scale the number, round it to a whole one, and scale it back",
        )
    return float(10**places)


def _nearest(out: Emitter, x: Expr) -> Expr:
    nearest: Value = maths.rint.build(out, Value(x, NumberKind.F32))
    return nearest.expr


def python_round(out: Emitter, number: Any, ndigits: Any = None) -> Value:
    if ndigits is None:
        return to_int_by(maths.rint)(out, number)
    scale = _scale(out, ndigits)
    if not has_float(out, number):
        return integer(out, number, "an operand")
    x = out.let(real(out, number))
    scaled = out.let(x * scale)
    # Python rounds the exact product, which may lie to one side of a half that `scaled` is on.
    error = out.let(Expr.fma(x, scale, -scaled))
    only_seems_half = abs(scaled - scaled.trunc()).eq(0.5).and_(error.ne(0.0))
    by_error = ir.Select(error.gt(0.0), scaled.ceil(), scaled.floor())
    whole = ir.Select(only_seems_half, by_error, _nearest(out, scaled))
    return out.value(ir.Select(abs(scaled).lt(2.0**23), whole / scale, x), NumberKind.F32)


def numpy_round(out: Emitter, a: Any, decimals: Any = 0) -> Value:
    scale = _scale(out, decimals)
    if not has_float(out, a):
        return integer(out, a, "an operand")
    x = real(out, a)
    rounded = _nearest(out, x) if scale == 1 else _nearest(out, x * scale) / scale
    return out.value(rounded, NumberKind.F32)
