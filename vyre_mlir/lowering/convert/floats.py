"""Float operators on `f64` or flushed `f32`, built so that every target gives the same result."""

import math
from functools import partial

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.ir import UnaryOp
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.integers import Binary, Unary, sign_bit

_floor, _ceil, _sqrt = map(build.elementwise, ("math.floor", "math.ceil", "math.sqrt"))
_is = build.compare_floats


def is_nan(x: ir.Value) -> ir.Value:
    return _is("uno", x, x)


def extreme(better: str) -> Binary:
    """Min or max that ignores a NaN and gives the left of two zeros. Hardware promises neither."""
    return lambda a, b: build.select(build.or_(_is(better, b, a), is_nan(a)), b, a)


def _with_sign(magnitude: ir.Value, model: ir.Value) -> ir.Value:
    return build.as_float(
        build.or_(build.as_bits(magnitude), build.and_(build.as_bits(model), sign_bit(model)))
    )


def copy_sign(x: ir.Value, model: ir.Value) -> ir.Value:
    """A NaN counts as positive, since devices differ in the sign that they give it."""
    return _with_sign(build.fabs(x), build.select(is_nan(model), 0.0, model))


def _round(x: ir.Value) -> ir.Value:
    # Adding a half before the floor would round twice.
    magnitude = build.fabs(x)
    whole = _floor(magnitude)
    up = _is("oge", build.fsub(magnitude, whole), 0.5)
    return _with_sign(build.select(up, build.fadd(whole, 1.0), whole), x)


def _sign(x: ir.Value) -> ir.Value:
    otherwise = build.select(_is("olt", x, 0.0), -1.0, build.select(is_nan(x), x, 0.0))
    return build.select(_is("ogt", x, 0.0), 1.0, otherwise)


def to_unsigned(x: ir.Value, bits: int = 32) -> ir.Value:
    """Convert toward zero with saturation, and NaN to 0. `fptoui` gets only values that fit."""
    above = _is("oge", x, 2.0**bits)
    fits = build.and_(_is("ogt", x, 0.0), build.not_(above))
    inside = build.convert("fptoui", build.select(fits, x, 0.0), build.int_type(bits))
    return build.select(above, -1, inside)


def to_signed(x: ir.Value, bits: int = 32) -> ir.Value:
    """Convert to a signed integer in the same way as `to_unsigned` converts to an unsigned one."""
    limit = 1 << bits - 1
    fits = _is("olt", build.fabs(x), limit)
    inside = build.convert("fptosi", build.select(fits, x, 0.0), build.int_type(bits))
    not_above = build.select(_is("ole", x, -limit), -limit, inside)
    return build.select(_is("oge", x, limit), limit - 1, not_above)


_TRANSCENDENTALS = (
    *(UnaryOp.EXP, UnaryOp.EXP2, UnaryOp.LOG, UnaryOp.LOG2, UnaryOp.SIN, UnaryOp.COS, UnaryOp.TAN),
    *(UnaryOp.ASIN, UnaryOp.ACOS, UnaryOp.ATAN, UnaryOp.SINH, UnaryOp.COSH, UnaryOp.TANH),
)

UNARY: dict[UnaryOp, Unary] = {
    **{op: build.elementwise(f"math.{op}") for op in _TRANSCENDENTALS},
    UnaryOp.NEGATE: build.fneg,
    UnaryOp.ABS: build.fabs,
    UnaryOp.SIGN: _sign,
    UnaryOp.FLOOR: _floor,
    UnaryOp.CEIL: _ceil,
    UnaryOp.ROUND: _round,
    UnaryOp.TRUNC: lambda x: _with_sign(_floor(build.fabs(x)), x),
    UnaryOp.SQRT: _sqrt,
    UnaryOp.INVERSE_SQRT: lambda x: build.fdiv(1.0, _sqrt(x)),
    UnaryOp.RECIPROCAL: partial(build.fdiv, 1.0),
    UnaryOp.IS_NAN: is_nan,
    UnaryOp.IS_INF: lambda x: _is("oeq", build.fabs(x), math.inf),
    UnaryOp.IS_FINITE: lambda x: _is("olt", build.fabs(x), math.inf),
}

# These never give a subnormal for a flushed operand. The result of any other operator is flushed.
NEVER_UNDERFLOW = frozenset(
    {
        *(UnaryOp.NEGATE, UnaryOp.ABS, UnaryOp.SIGN, UnaryOp.SQRT, UnaryOp.INVERSE_SQRT),
        *(UnaryOp.FLOOR, UnaryOp.CEIL, UnaryOp.ROUND, UnaryOp.TRUNC, UnaryOp.LOG, UnaryOp.LOG2),
        *(UnaryOp.SIN, UnaryOp.COS, UnaryOp.TAN, UnaryOp.ASIN, UnaryOp.ACOS, UnaryOp.ATAN),
        *(UnaryOp.SINH, UnaryOp.COSH, UnaryOp.TANH),
        *(UnaryOp.IS_NAN, UnaryOp.IS_INF, UnaryOp.IS_FINITE),
    }
)
