"""The two local rules of the canonical form: which operands swap and which Blocks dissolve."""

from __future__ import annotations

from collections.abc import Sequence

from vyre_mlir import ir
from vyre_mlir.wire.operators import BINARY_OPERATORS, Swap

COMMUTATIVE = frozenset(op for op, (_, swap) in BINARY_OPERATORS.items() if swap is Swap.ALWAYS)
"""Operators whose operands are always put in order."""

LITERAL_COMMUTATIVE = frozenset(
    op for op, (_, swap) in BINARY_OPERATORS.items() if swap is Swap.LITERALS
)
"""Operators whose operands are put in order only when a literal is on the left."""

ORDERED = COMMUTATIVE | LITERAL_COMMUTATIVE
_LITERALS = frozenset(ir.LITERALS)


def out_of_order(expr: ir.BinOp, left_key: bytes, right_key: bytes) -> bool:
    """Whether to swap an `ORDERED` operator's operands: literals go right, then keys ascend."""
    left_is_literal = type(expr.left) in _LITERALS
    if left_is_literal != (type(expr.right) in _LITERALS):
        return left_is_literal
    return (left_is_literal or expr.op in COMMUTATIVE) and left_key > right_key


def flatten_blocks(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """One statement list, with each Block that binds no variable replaced by its contents."""
    flat: list[ir.Node] = []
    for node in nodes:
        if type(node) is ir.Block and ir.Let not in map(type, node.body):
            flat += flatten_blocks(node.body)
        else:
            flat.append(node)
    return flat
