"""Rewrites a loop that picks one of its trips' values, so that its adjoint needs no tape.

for k: top = x[k] if x[k] > top else top    =>    for k: track top, and the k that last won
                                                  top = x[winner]
"""

from __future__ import annotations

from vyre_mlir import ir
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.code import Code, may_fault
from vyre_mlir.autodiff.ssa import Carried, Loop, Value, constant
from vyre_mlir.ir import BinaryOp, Expr


def recompute_winners(code: Code, loop: Loop) -> dict[Carried, Value]:
    """For each float that the loop only keeps or replaces, its final value computed anew."""
    finals = {}
    for each in list(loop.carried):
        choice = _choice(each) if each.inside.kind in ssa.FLOATS else None
        if choice is not None and _follows_from_counter(code, loop, choice[1], set()):
            finals[each] = _recompute(code, loop, each, *choice)
    return finals


def _choice(carried: Carried) -> tuple[Expr, Value] | None:
    """The condition under which a trip replaces the variable, and the value that it then takes."""
    old, new = carried.inside, carried.next
    match new.item:
        case ir.Select(condition, Value() as a, Value() as b) if old in (a, b):
            return (condition, a) if b is old else (condition.not_(), b)
        case ir.BinOp(BinaryOp.MIN | BinaryOp.MAX, Value() as a, Value() as b) if old in (a, b):
            return new.ne(old), b if a is old else a
    return None


def _follows_from_counter(code: Code, loop: Loop, value: Value, seen: set[Value]) -> bool:
    if value.depth < loop.counter.depth or value is loop.counter or value in seen:
        return True
    seen.add(value)
    item = value.item
    if item is None or may_fault(item) or (value.buffer and value.buffer not in code.fixed):
        return False
    if ir.Effect.CROSSES_LANES in item.own_behaviour().effects:
        return False
    return all(_follows_from_counter(code, loop, each, seen) for each in value.operands)


def _recompute(code: Code, loop: Loop, carried: Carried, wins: Expr, candidate: Value) -> Value:
    winner = loop.carry(constant(ir.U32_MAX))
    with code.block() as more:
        winner.next = code(Expr.select(wins, loop.counter, winner.inside))
    loop.body.ops += more.ops
    copies = {loop.counter: winner.final}

    def copy(value: Expr) -> Value:
        assert isinstance(value, Value)
        if value not in copies and value.item is not None and value.depth >= loop.counter.depth:
            copies[value] = code(ir.map_operands(value.item, copy))
        return copies.get(value, value)

    return code(Expr.select(winner.final.ne(ir.U32_MAX), copy(candidate), carried.initial))
