"""The functions of `vyre_mlir.lang` on numbers."""

from __future__ import annotations

import functools
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend import operators
from vyre_mlir.frontend.emitter import Emitter, signed, unsigned
from vyre_mlir.frontend.types import Kind
from vyre_mlir.frontend.values import Intrinsic, Value
from vyre_mlir.ir import BinaryOp, Expr, UnaryOp


def _on_float(name: str, op: UnaryOp, result: Kind = Kind.F32) -> Intrinsic:
    def build(out: Emitter, x: Any) -> Value:
        return out.value(ir.UnOp(op, out.convert(x, Kind.F32).expr), result)

    return Intrinsic(build, name, f"`{name}` of an f32.")


sqrt = _on_float("sqrt", UnaryOp.SQRT)
rsqrt = _on_float("rsqrt", UnaryOp.INVERSE_SQRT)
exp = _on_float("exp", UnaryOp.EXP)
exp2 = _on_float("exp2", UnaryOp.EXP2)
log = _on_float("log", UnaryOp.LOG)
log2 = _on_float("log2", UnaryOp.LOG2)
sin = _on_float("sin", UnaryOp.SIN)
cos = _on_float("cos", UnaryOp.COS)
tan = _on_float("tan", UnaryOp.TAN)
asin = _on_float("asin", UnaryOp.ASIN)
acos = _on_float("acos", UnaryOp.ACOS)
atan = _on_float("atan", UnaryOp.ATAN)
sinh = _on_float("sinh", UnaryOp.SINH)
cosh = _on_float("cosh", UnaryOp.COSH)
tanh = _on_float("tanh", UnaryOp.TANH)
floor = _on_float("floor", UnaryOp.FLOOR)
ceil = _on_float("ceil", UnaryOp.CEIL)
trunc = _on_float("trunc", UnaryOp.TRUNC)
sign = _on_float("sign", UnaryOp.SIGN)
isnan = _on_float("isnan", UnaryOp.IS_NAN, Kind.BOOL)
isinf = _on_float("isinf", UnaryOp.IS_INF, Kind.BOOL)
isfinite = _on_float("isfinite", UnaryOp.IS_FINITE, Kind.BOOL)


@Intrinsic
def rint(out: Emitter, x: Any) -> Value:
    """The nearest whole f32, with halves going to the even one."""
    x = out.hold(out.convert(x, Kind.F32)).expr
    is_half = abs(x - x.trunc()).eq(0.5)  # Vyre's Round takes halves away from zero.
    return out.value(ir.Select(is_half, (x * 0.5).round() * 2.0, x.round()), Kind.F32)


@Intrinsic
def fma(out: Emitter, a: Any, b: Any, c: Any) -> Value:
    """`a * b + c` with one rounding. Written with operators it always has two."""
    return out.value(ir.Fma(*(out.convert(each, Kind.F32).expr for each in (a, b, c))), Kind.F32)


@Intrinsic
def select(out: Emitter, condition: Any, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`, with both evaluated and no branch."""
    return operators.select(out, condition, then, otherwise)


def extreme(op: BinaryOp, out: Emitter, left: Any, right: Any) -> Any:
    """The minimum or the maximum. A NaN is ignored unless both are."""
    if not isinstance(left, Value) and not isinstance(right, Value):
        return operators.fold(out, min if op is BinaryOp.MIN else max, left, right)
    a, b, kind = operators.in_common(out, left, right)
    if kind is Kind.I32:
        return out.value(unsigned(ir.BinOp(op, signed(a), signed(b))), kind)
    return out.value(ir.BinOp(op, a, b), kind)


minimum = functools.partial(extreme, BinaryOp.MIN)
maximum = functools.partial(extreme, BinaryOp.MAX)


@Intrinsic
def clamp(out: Emitter, x: Any, low: Any, high: Any) -> Any:
    """`min(max(x, low), high)`."""
    return minimum(out, maximum(out, x, low), high)


def absolute(out: Emitter, x: Any) -> Value:
    value = out.convert(x, max(out.kind(x), Kind.INT))
    if value.kind is Kind.I32:
        word = out.hold(value).expr
        return out.value(ir.Select(signed(word).lt(Expr.i32(0)), -word, word), Kind.INT)
    return out.value(abs(value.expr), Kind.F32) if value.kind is Kind.F32 else value


def _on_word(name: str, op: UnaryOp, result: Kind, doc: str) -> Intrinsic:
    def build(out: Emitter, x: Any) -> Value:
        word = operators.integer(out, x, f"the operand of `{name}`")
        return out.value(ir.UnOp(op, word.expr), result)

    return Intrinsic(build, name, doc)


def _on_words(name: str, op: BinaryOp, doc: str) -> Intrinsic:
    def build(out: Emitter, x: Any, y: Any) -> Value:
        a, b = (operators.integer(out, each, f"an operand of `{name}`") for each in (x, y))
        return out.value(ir.BinOp(op, a.expr, b.expr), Kind.U32)

    return Intrinsic(build, name, doc)


popcount = _on_word("popcount", UnaryOp.POPCOUNT, Kind.INT, "The number of set bits.")
clz = _on_word("clz", UnaryOp.CLZ, Kind.INT, "The number of leading zero bits; 32 for zero.")
ctz = _on_word("ctz", UnaryOp.CTZ, Kind.INT, "The number of trailing zero bits; 32 for zero.")
reverse_bits = _on_word("reverse_bits", UnaryOp.REVERSE_BITS, Kind.U32, "The 32 bits, reversed.")
rotate_left = _on_words("rotate_left", BinaryOp.ROTATE_LEFT, "`x` rotated left by `y` bits.")
rotate_right = _on_words("rotate_right", BinaryOp.ROTATE_RIGHT, "`x` rotated right by `y` bits.")
mul_high = _on_words("mul_high", BinaryOp.MUL_HIGH, "The high word of an unsigned product.")
