"""Atomic updates: `vl.atomic_add` and its kin, and `a[k] += v` where threads may share `a[k]`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.frontend import memory
from vyre_mlir.frontend.comparisons import compare
from vyre_mlir.frontend.emitter import Emitter, signed, unsigned
from vyre_mlir.frontend.jumps import Flag
from vyre_mlir.frontend.operators import binary, integer, select, truth
from vyre_mlir.frontend.types import NumberKind, u32
from vyre_mlir.frontend.values import ArrayRef, Intrinsic, Value, describe
from vyre_mlir.ir import AtomicOp, Expr

_BITWISE = {ast.BitAnd: AtomicOp.AND, ast.BitOr: AtomicOp.OR, ast.BitXor: AtomicOp.XOR}


def _update(out: Emitter, op: AtomicOp, array: ArrayRef, at: Expr, *operands: Any) -> Value:
    """Emits an atomic update, and returns the element's old value.

    `operands` is `(value,)`, or `(expected, value)` for a compare-exchange.
    """
    kind = array.element.kind
    if kind is NumberKind.F32 and op in _BITWISE.values():
        out.refuse(f"`{array.buffer}` holds floats, which have no bitwise {op}", "use integers")
    for operand in operands:
        memory.require_storable(out, array, operand)
    exprs = [out.convert(operand, kind).expr for operand in operands]
    *expected, value = map(signed, exprs) if kind is NumberKind.I32 else exprs
    node = ir.Atomic if array.element == u32 and not array.shared else ir.Update
    old = node(op, array.buffer, at, expected[0] if expected else None, value)
    return out.define("old", unsigned(old) if kind is NumberKind.I32 else old, kind)


def _comparable(out: Emitter, op: AtomicOp, array: ArrayRef, value: Any) -> Any:
    """The operand of an atomic that compares, within the range of an integer array's elements.

    A value outside that range would wrap, and so win a comparison that it should lose.
    """
    if array.element.kind is NumberKind.F32:
        return value
    value = out.hold(value)
    kind, limits = integer(out, value, "an atomic's operand").kind, np.iinfo(array.element.dtype)
    if limits.bits == 32 and max(kind, NumberKind.U32) is array.element.kind:
        return value
    for beyond, limit, loses_in in (
        (ast.Lt(), int(limits.min), AtomicOp.MAX),
        (ast.Gt(), int(limits.max), AtomicOp.MIN),
    ):
        is_beyond = truth(out, compare(out, beyond, value, limit))
        if op is loses_in:
            value = out.hold(select(out, is_beyond, limit, value))
        else:
            out.fail_if(
                is_beyond if isinstance(is_beyond, bool) else is_beyond.expr,
                f"`{array.buffer}` holds {array.element.element}, which cannot be {{}}",
                value,
                fix=f"use a wider array, or wrap the value with `{array.element!r}(...)`",
            )
    return value


def _element(out: Emitter, array: Any, index: Any) -> Expr:
    if not isinstance(array, ArrayRef):
        out.refuse(
            f"an atomic needs an array, but this is {describe(array)}",
            "pass the array and the index apart, as in `vl.atomic_add(counts, i, 1)`",
        )
    return memory.position(out, array, index)


def _intrinsic(op: AtomicOp, result: str) -> Intrinsic:
    def build(out: Emitter, array: Any, index: Any, value: Any) -> Value:
        at = _element(out, array, index)
        if op in (AtomicOp.MIN, AtomicOp.MAX):
            value = _comparable(out, op, array, value)
        return _update(out, op, array, at, value)

    doc = f"Set `array[index]` to {result} in one indivisible step, and give its old value."
    return Intrinsic(build, f"atomic_{op}", doc)


atomic_add = _intrinsic(AtomicOp.ADD, "`old + value`")
atomic_min = _intrinsic(AtomicOp.MIN, "`min(old, value)`")
atomic_max = _intrinsic(AtomicOp.MAX, "`max(old, value)`")
atomic_and = _intrinsic(AtomicOp.AND, "`old & value`")
atomic_or = _intrinsic(AtomicOp.OR, "`old | value`")
atomic_xor = _intrinsic(AtomicOp.XOR, "`old ^ value`")
atomic_exchange = _intrinsic(AtomicOp.EXCHANGE, "`value`")


@Intrinsic
def atomic_compare_exchange(
    out: Emitter, array: Any, index: Any, expected: Any, value: Any
) -> Value:
    """Set `array[index]` to `value` if it is `expected`, and give its old value."""
    op, at = AtomicOp.COMPARE_EXCHANGE, _element(out, array, index)
    return _update(out, op, array, at, _comparable(out, op, array, expected), value)


def augment(out: Emitter, op: ast.operator, array: ArrayRef, at: Expr, value: Any) -> None:
    """Emits `array[at] op= value` as one indivisible step."""
    if isinstance(op, ast.Add):
        _update(out, AtomicOp.ADD, array, at, value)
    elif isinstance(op, ast.Sub):
        memory.require_storable(out, array, value)
        term = out.convert(value, array.element.kind)
        _update(out, AtomicOp.ADD, array, at, out.value(-term.expr, term.kind))
    elif type(op) in _BITWISE:
        _update(out, _BITWISE[type(op)], array, at, value)
    else:
        value = out.hold(value)
        _exchange_until_unchanged(out, array, at, lambda old: binary(out, op, old, value))


def _exchange_until_unchanged(
    out: Emitter, array: ArrayRef, at: Expr, change: Callable[[Value], Any]
) -> None:
    """Emits a compare-exchange loop, for an operator that has no atomic of its own."""
    is_float = array.element.kind is NumberKind.F32
    # Adding this changes no element, so it reads one without racing with the other atomics.
    seen = _update(out, AtomicOp.ADD, array, at, -0.0 if is_float else 0)
    retrying = Flag(out, "retrying")
    retrying.set()
    with out.into([]) as attempt:
        found = _update(out, AtomicOp.COMPARE_EXCHANGE, array, at, seen, change(seen))
        is_same = found.expr.eq(seen.expr)
        if is_float:  # The reciprocals tell 0.0 from -0.0, as the compare-exchange does.
            is_same = is_same.and_((1.0 / found.expr).eq(1.0 / seen.expr))
            is_same = is_same.or_(found.expr.is_nan().and_(seen.expr.is_nan()))
        with out.into([]) as done:
            retrying.clear()
        out.emit(ir.If(is_same, tuple(done)))
        out.assign(seen, found)
    out.emit(ir.Node.loop_for(out.fresh("attempts"), 0, ir.U32_MAX, [retrying.guard(attempt)]))
