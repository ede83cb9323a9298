"""How values pass through `scf` ops, said once for all three of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.optimize.effects import LOOPS
from vyre_mlir.lowering.walk import body, children, known, terminator

LAUNCH_VALUES = ("vyre.parameter", "vyre.group")  # These never change within a task.
_USUAL_TRIPS = 8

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


def rebuild(
    op: ir.Operation, operands: Iterable[ir.Value], types: Sequence[ir.Type] | None = None
) -> list[ir.Value]:
    """The results of an op like `op`, which has no regions, on other operands."""
    types = types or [result.type for result in op.results]
    return list(build.create(op.name, list(operands), types, dict(op.attributes)).results)


def is_unused(value: ir.Value) -> bool:
    return not any(True for _ in value.uses)


def trip_count(loop: ir.Operation) -> int | None:
    """How often an `scf.for` runs, if its bounds are constants."""
    if loop.name != "scf.for":
        return None
    start, stop, step = map(known, loop.operands[:3])
    return None if start is None or stop is None or not step else len(range(start, stop, step))


def usual_trips(op: ir.Operation) -> int:
    """A guess at how often the regions of an `scf` op run."""
    return trip_count(op) or _USUAL_TRIPS if op.name in LOOPS else 1


def work(op: ir.Operation) -> int:
    """A guess at how many ops run, with every branch taken."""
    if not len(op.regions):
        return 1
    return usual_trips(op) * sum(work(child) for block in blocks(op) for child in children(block))
