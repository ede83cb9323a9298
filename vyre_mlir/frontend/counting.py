"""Python's `range` as a Vyre loop, which counts upward, by one, without a sign."""

from __future__ import annotations

import ast

from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.maths import absolute
from vyre_mlir.frontend.operators import at_least_zero, compare, select
from vyre_mlir.frontend.types import Kind
from vyre_mlir.frontend.values import Range, Value
from vyre_mlir.ir import Expr


def count(out: Emitter, items: range | Range, counter: Expr) -> tuple[Expr, Expr, Value]:
    """The loop's two bounds, and the range's item in terms of the loop's variable."""
    start, stop, step = items.start, items.stop, items.step
    first, last, stride = (out.convert(each, out.kind(each)) for each in (start, stop, step))
    if step == 1 and first.kind is not Kind.I32:
        return first.expr, at_least_zero(last), Value(counter, Kind.INT)

    if isinstance(step, Value):
        out.trap_if(step.expr.eq(0), "the step of a range is zero")
    rises = stride.kind is not Kind.I32 or out.hold(compare(out, ast.Gt(), step, 0))
    if isinstance(items, range):
        trips: Expr = Expr.u32(min(len(items), 2**32 - 1))
    else:
        low, high = out.hold(select(out, rises, (start, stop), (stop, start)))
        span = out.convert(high, Kind.U32).expr - out.convert(low, Kind.U32).expr
        size = absolute(out, step).expr if isinstance(step, Value) else Expr.u32(abs(step))
        many = Value(span if step in (1, -1) else (span - 1) // size + 1, Kind.U32)
        trips = out.convert(select(out, compare(out, ast.Lt(), low, high), many, 0), Kind.U32).expr

    stays_positive = (rises is True and first.kind is not Kind.I32) or (
        rises is False and (last.kind is not Kind.I32 or stop == -1)
    )
    item = Value(first.expr + counter * stride.expr, Kind.INT if stays_positive else Kind.I32)
    return Expr.u32(0), trips, item
