"""Maps Python's `range` onto a Vyre loop, whose unsigned counter always goes up by one."""

from __future__ import annotations

import ast

from vyre_mlir.frontend.comparisons import at_least_zero, compare
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.maths import absolute
from vyre_mlir.frontend.operators import select
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import Range, Value
from vyre_mlir.ir import Expr


def loop_bounds(out: Emitter, items: range | Range, counter: Expr) -> tuple[Expr, Expr, Value]:
    """Returns the loop's start and stop, and the range's current item in terms of `counter`.

    A range with a step of 1 and an unsigned start maps directly. Any other becomes a loop from 0 to
    the trip count, whose item is `start + counter * step`.
    """
    start, stop, step = items.start, items.stop, items.step
    first, last, stride = (out.convert(each, out.kind(each)) for each in (start, stop, step))
    if step == 1 and first.kind is not NumberKind.I32:
        return first.expr, at_least_zero(last), Value(counter, NumberKind.INT)

    if isinstance(step, Value):
        out.fail_if(step.expr.eq(0), "the step of a range is zero", fix="give another step")
    rises = stride.kind is not NumberKind.I32 or out.hold(compare(out, ast.Gt(), step, 0))
    if isinstance(items, range):
        trips: Expr = Expr.u32(min(len(items), 2**32 - 1))
    else:
        low, high = out.hold(select(out, rises, (start, stop), (stop, start)))
        span = out.convert(high, NumberKind.U32).expr - out.convert(low, NumberKind.U32).expr
        size = absolute(out, step).expr if isinstance(step, Value) else Expr.u32(abs(step))
        if_not_empty = Value(span if step in (1, -1) else (span - 1) // size + 1, NumberKind.U32)
        trips = out.convert(
            select(out, compare(out, ast.Lt(), low, high), if_not_empty, 0), NumberKind.U32
        ).expr

    is_never_negative = (rises is True and first.kind is not NumberKind.I32) or (
        rises is False and (last.kind is not NumberKind.I32 or stop == -1)
    )
    item = Value(
        first.expr + counter * stride.expr, NumberKind.INT if is_never_negative else NumberKind.I32
    )
    return Expr.u32(0), trips, item
