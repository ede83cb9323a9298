"""What an op of a program does, according to its declaration. An unknown op has every effect.

An op takes its `behaviour` from the kind of node that it models, and that says which buffers it
accesses and whether invocations cooperate in it. Its traits say how freely it may be moved.
"""

import enum

from vyre_mlir.dialect import base
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.source_op import TERMINATOR, Expression, SourceOp
from vyre_mlir.ir import Behaviour, Effect
from vyre_mlir.ir.effects import PURE, UNDECLARED


def behaviour_of(op: ir.Operation) -> Behaviour:
    """What the op does itself, leaving out the ops in its regions."""
    view = op.opview
    declared: Behaviour = view.behaviour if isinstance(view, SourceOp) else UNDECLARED
    return PURE if op.name == TERMINATOR else declared


def read_buffers(op: ir.Operation) -> list[ir.Value]:
    """The operands that name a buffer which the op reads, plainly or atomically."""
    does = behaviour_of(op)
    return _handles(op, does.reads, does.updates)


def written_buffers(op: ir.Operation) -> list[ir.Value]:
    """The operands that name a buffer which the op changes, plainly or atomically.

    An op with `Effect.UNKNOWN` may also change any buffer that it does not name.
    """
    does = behaviour_of(op)
    return _handles(op, does.writes, does.updates)


def _handles(op: ir.Operation, *fields: str | None) -> list[ir.Value]:
    """An op's first operands are its model's buffers, in the order of the model's fields."""
    return [op.operands[op.opview.models.buffer_fields.index(name)] for name in fields if name]


class Order(enum.IntEnum):
    """How freely an expression's op may move among its neighbours."""

    FREE = 0  # It gives the same value wherever it stands.
    READS = 1  # It may pass other reads, but not a write or a statement that has an effect.
    WRITES = 2  # It must keep its place among all the ops that are not free.


def order_of(op: Expression) -> Order:
    traits = op._traits
    if base.Pure in traits or (base.UpdatesUnlessPure in traits and op.is_pure()):
        return Order.FREE
    if base.MayFault in traits:
        # Any fault fails the whole run, so it matters only that a Return does not come first.
        return Order.READS if op.may_fault() else Order.FREE
    if base.Reads in traits or base.ReadsOrFaults in traits:
        return Order.READS
    # A subgroup op changes no memory. It has the trait Updates only so that `cse` leaves it alone.
    effects = op.behaviour.effects
    only_crosses_lanes = Effect.CROSSES_LANES in effects and Effect.UNKNOWN not in effects
    return Order.READS if only_crosses_lanes and not written_buffers(op.operation) else Order.WRITES
