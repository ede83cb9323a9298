"""Maps Python's `range` onto a Vyre loop, whose unsigned counter always goes up by one."""

from __future__ import annotations

import ast

from vyre_mlir import ir
from vyre_mlir.frontend import integers
from vyre_mlir.frontend.comparisons import compare
from vyre_mlir.frontend.conditions import both, negated
from vyre_mlir.frontend.emitter import Emitter, is_negative
from vyre_mlir.frontend.operators import integer, select
from vyre_mlir.frontend.types import NumberKind, common_kind
from vyre_mlir.frontend.values import Range, Value
from vyre_mlir.ir import Expr

INT, U32, I32, MIXED = NumberKind.INT, NumberKind.U32, NumberKind.I32, NumberKind.MIXED


def loop_bounds(out: Emitter, items: range | Range, counter: Expr) -> tuple[Expr, Expr, Value]:
    """Returns the loop's start and stop, and the range's current item in terms of `counter`.

    A range with a step of 1 and an unsigned start maps directly. Any other becomes a loop from 0 to
    the trip count, whose item is `start + counter * step`.
    """
    bounds = items.start, items.stop, items.step
    start, stop, step = (integer(out, each, "a bound of `range`") for each in bounds)
    backwards = isinstance(items, Range) and items.backwards
    if items.step == 1 and is_negative(start) is False and not backwards:
        item = Value(counter, MIXED if start.kind in (U32, MIXED) else INT)
        return start.expr, integers.at_least_zero(stop), item

    if isinstance(items.step, Value):
        out.fail_if(step.expr.eq(0), "the step of a range is zero", fix="give another step")
    falls = is_negative(step)
    low, high = (stop, start) if falls is True else (start, stop)
    if not isinstance(falls, bool):
        low, high = out.hold(select(out, Value(falls, NumberKind.BOOL), (stop, start), (low, high)))
    # An item is a Python int, so one that a u32 bounds must not wrap as a u32 would.
    kind = MIXED if {start.kind, stop.kind} & {U32, MIXED} else common_kind(start.kind, stop.kind)
    if kind is MIXED:
        straddles = both(is_negative(low), negated(is_negative(high)))
        out.fail_if(
            both(straddles, high.expr.ge(low.expr)),
            "the bounds {} and {} of a range are 2**32 or more apart",
            start,
            stop,
            fix="loop over the number of items instead",
        )
    if isinstance(items, range):
        trips: Expr = Expr.u32(min(len(items), ir.U32_MAX))
    else:
        trips = _trips(out, low, high, step)
    if backwards:
        trips = out.hold(Value(trips, U32)).expr
        counter = trips - 1 - counter

    word = start.expr + counter * step.expr
    is_never_negative = is_negative(start) is False and (
        falls is False or is_negative(stop) is False or items.stop == -1
    )
    if kind is not MIXED:
        return Expr.u32(0), trips, Value(word, INT if is_never_negative else I32)
    # Counting up from a negative bound, the word stays at or above the bound's until it is zero.
    negative = not is_never_negative and both(is_negative(low), word.ge(low.expr))
    return Expr.u32(0), trips, Value(word, MIXED, None if isinstance(negative, bool) else negative)


def _trips(out: Emitter, low: Value, high: Value, step: Value) -> Expr:
    span: Expr = high.expr - low.expr
    size = integers.absolute(out, step).expr
    if size not in (Expr.u32(0), Expr.u32(1)):
        span = (span - 1) // size + 1
    return out.value(ir.Select(compare(out, ast.Lt(), low, high).expr, span, Expr.u32(0)), U32).expr
