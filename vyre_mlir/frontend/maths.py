"""The functions of `vyre_mlir.lang` that compute on numbers. They have Vyre's meaning."""

from __future__ import annotations

import ast
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend import integers, operators
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Intrinsic, Provenance, Value, is_constant, with_provenance
from vyre_mlir.ir import BinaryOp, UnaryOp


def _on_float(name: str, op: UnaryOp, result: NumberKind = NumberKind.F32) -> Intrinsic:
    def build(out: Emitter, x: Any) -> Any:
        value = out.value(ir.UnOp(op, operators.real(out, x)), result)
        return with_provenance(value, Provenance.ELEMENT)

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
isnan = _on_float("isnan", UnaryOp.IS_NAN, NumberKind.BOOL)
isinf = _on_float("isinf", UnaryOp.IS_INF, NumberKind.BOOL)
isfinite = _on_float("isfinite", UnaryOp.IS_FINITE, NumberKind.BOOL)


@Intrinsic
def rint(out: Emitter, x: Any) -> Value:
    """`x` rounded to the nearest whole number, as an f32. A half rounds to the even neighbour."""
    x = out.let(operators.real(out, x))
    # Vyre's Round takes a half away from zero, so halves need a formula of their own.
    is_half = abs(x - x.trunc()).eq(0.5)
    return out.value(ir.Select(is_half, (x * 0.5).round() * 2.0, x.round()), NumberKind.F32)


@Intrinsic
def fma(out: Emitter, a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, rounded once. The same formula written with operators rounds twice."""
    return out.value(ir.Fma(*(operators.real(out, each) for each in (a, b, c))), NumberKind.F32)


@Intrinsic
def select(out: Emitter, condition: Any, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`, but without a branch: both operands are evaluated."""
    return operators.select(out, condition, then, otherwise)


def extreme(op: BinaryOp, out: Emitter, left: Any, right: Any) -> Any:
    """Builds a minimum or a maximum. If only one operand is NaN, the result is the other."""
    kinds = out.kind(left), out.kind(right)
    if is_constant((left, right)):
        return right if left != left else (min if op is BinaryOp.MIN else max)(left, right)
    if max(kinds) is NumberKind.BOOL:
        return operators.binary(
            out, ast.BitAnd() if op is BinaryOp.MIN else ast.BitOr(), left, right
        )
    if max(kinds) is NumberKind.F32:
        floats = (operators.real(out, each) for each in (left, right))
        return out.value(ir.BinOp(op, *floats), NumberKind.F32)
    a, b = (operators.integer(out, each, "an operand") for each in (left, right))
    return integers.extreme(out, op, a, b)


@Intrinsic
def clamp(out: Emitter, x: Any, low: Any, high: Any) -> Any:
    """`x` limited to the range from `low` to `high`. NaN gives `low`."""
    return extreme(BinaryOp.MIN, out, extreme(BinaryOp.MAX, out, x, low), high)


def absolute(out: Emitter, x: Any) -> Value:
    if operators.has_float(out, x):
        return out.value(abs(operators.real(out, x)), NumberKind.F32)
    return integers.absolute(out, operators.integer(out, x, "an operand"))


def _on_word(name: str, op: UnaryOp, result: NumberKind, doc: str) -> Intrinsic:
    def build(out: Emitter, x: Any) -> Value:
        word = operators.integer(out, x, f"the operand of `{name}`")
        return out.value(ir.UnOp(op, word.expr), result)

    return Intrinsic(build, name, doc)


def _on_words(name: str, op: BinaryOp, doc: str) -> Intrinsic:
    def build(out: Emitter, x: Any, y: Any) -> Value:
        a, b = (operators.integer(out, each, f"an operand of `{name}`") for each in (x, y))
        return out.value(ir.BinOp(op, a.expr, b.expr), NumberKind.U32)

    return Intrinsic(build, name, doc)


popcount = _on_word("popcount", UnaryOp.POPCOUNT, NumberKind.INT, "The number of set bits.")
clz = _on_word("clz", UnaryOp.CLZ, NumberKind.INT, "The number of leading zero bits; 32 for zero.")
ctz = _on_word("ctz", UnaryOp.CTZ, NumberKind.INT, "The number of trailing zero bits; 32 for zero.")
reverse_bits = _on_word(
    "reverse_bits", UnaryOp.REVERSE_BITS, NumberKind.U32, "The 32 bits, reversed."
)
rotate_left = _on_words("rotate_left", BinaryOp.ROTATE_LEFT, "`x` rotated left by `y` bits.")
rotate_right = _on_words("rotate_right", BinaryOp.ROTATE_RIGHT, "`x` rotated right by `y` bits.")
mul_high = _on_words("mul_high", BinaryOp.MUL_HIGH, "The high word of an unsigned product.")
