"""Python's comparisons, including `is` and `in`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter, signed, unsigned
from vyre_mlir.frontend.operators import binary, fold, in_common, unary
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Value, describe, is_constant, type_of
from vyre_mlir.ir import BinaryOp, Expr

# For each comparison: the function that folds constants, Vyre's operator, and the comparison that
# gives the same answer when the operands are exchanged.
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], Any], BinaryOp, ast.cmpop]] = {
    ast.Eq: (operator.eq, BinaryOp.EQ, ast.Eq()),
    ast.NotEq: (operator.ne, BinaryOp.NE, ast.NotEq()),
    ast.Lt: (operator.lt, BinaryOp.LT, ast.Gt()),
    ast.LtE: (operator.le, BinaryOp.LE, ast.GtE()),
    ast.Gt: (operator.gt, BinaryOp.GT, ast.Lt()),
    ast.GtE: (operator.ge, BinaryOp.GE, ast.LtE()),
}


def compare(out: Emitter, op: ast.cmpop, left: Any, right: Any) -> Any:
    """Builds or folds one comparison. Integers compare by value, whatever their signedness."""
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
    if max(kinds) is NumberKind.I32 and not (_fits_i32(left) and _fits_i32(right)):
        if kinds[0] is NumberKind.I32:
            return compare(out, exchanged, right, left)
        return _compare_with_signed(out, op, left, right)
    a, b, kind = in_common(out, left, right)
    if kind is NumberKind.I32:
        a, b = signed(a), signed(b)
    return out.value(ir.BinOp(vyre, a, b), NumberKind.BOOL)


def _fits_i32(value: Any) -> bool:
    kind = type_of(value)
    return kind in (NumberKind.I32, NumberKind.BOOL) or (
        kind is NumberKind.INT and not isinstance(value, Value)
    )


def _compare_with_signed(out: Emitter, op: ast.cmpop, left: Any, right: Any) -> Value:
    """Compares an unsigned `left` with a signed `right`, by value."""
    python, vyre, _ = _COMPARISONS[type(op)]
    word, other = out.convert(left, NumberKind.U32).expr, out.convert(right, NumberKind.I32)
    if isinstance(op, ast.Lt | ast.GtE):
        # Clamping the right side keeps `i < n` a single comparison, from which the optimiser's
        # range analysis can learn a bound on `i`.
        return out.value(ir.BinOp(vyre, word, at_least_zero(other)), NumberKind.BOOL)
    bits = out.hold(other).expr
    negative = signed(bits).lt(Expr.i32(0))
    result = ir.Select(negative, ir.LitBool(python(0, -1)), ir.BinOp(vyre, word, bits))
    return out.value(result, NumberKind.BOOL)


def at_least_zero(value: Value) -> Expr:
    """Returns `max(value, 0)` as an unsigned word."""
    if value.kind is not NumberKind.I32:
        return value.expr
    return unsigned(signed(value.expr).max(Expr.i32(0)))


def _contains(out: Emitter, items: Any, item: Any) -> Any:
    """Builds `item in items` as one equality test for each item."""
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
