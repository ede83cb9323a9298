"""How values pass through `scf` ops, said once for all three of them."""

from collections.abc import Sequence
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.walk import body, terminator

Use = tuple[ir.Operation, int]  # An op, and the position of one of its operands.


class Join(NamedTuple):
    """Each of the `outgoing` values is one of the `incoming` operands, whichever came last."""

    incoming: Sequence[Use]
    outgoing: Sequence[ir.Value]


def blocks(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def joins(op: ir.Operation) -> list[Join]:
    ends = [terminator(block) for block in blocks(op)]
    results = list(enumerate(op.results))
    if op.name == "scf.if":
        return [Join([(end, n) for end in ends], [result]) for n, result in results]
    carried = body(op).arguments
    if op.name == "scf.for":
        return [Join([(op, n + 3), (ends[0], n)], [carried[n + 1], r]) for n, r in results]
    passed = body(op, 1).arguments
    return [
        *(Join([(op, n), (ends[1], n)], [value]) for n, value in enumerate(carried)),
        *(Join([(ends[0], n + 1)], [passed[n], result]) for n, result in results),
    ]


def controls(op: ir.Operation) -> list[Use]:
    """The operands that decide which regions run, and how often."""
    if op.name == "scf.while":
        return [(terminator(body(op)), 0)]
    return [(op, n) for n in range(3 if op.name == "scf.for" else 1)]


def used(use: Use) -> ir.Value:
    op, position = use
    return op.operands[position]


def is_unused(value: ir.Value) -> bool:
    return not any(True for _ in value.uses)
