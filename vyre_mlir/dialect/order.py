"""How freely an expression's op may move among its neighbours."""

import enum

from vyre_mlir.dialect import base
from vyre_mlir.dialect.expression_ops import AcrossLanes
from vyre_mlir.dialect.source_op import Expression


class Order(enum.IntEnum):
    FREE = 0  # Gives the same value anywhere.
    READS = 1  # May pass other reads, but no write and no statement that has an effect.
    WRITES = 2


def order_of(op: Expression) -> Order:
    traits = op._traits
    if base.Pure in traits:
        return Order.FREE
    if base.MayFault in traits:
        # Any fault fails the whole run, so it matters only that a Return does not come first.
        return Order.READS if op.may_fault() else Order.FREE
    if base.Updates in traits and not isinstance(op, AcrossLanes):
        return Order.WRITES
    return Order.READS
