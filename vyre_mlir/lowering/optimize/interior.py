"""Guesses how a tile's comparisons turn out when it is clear of the data's edges.

A wrong guess costs only speed. It is tested at run time, and the original code runs if it fails.
"""

from collections.abc import Iterator

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.cost import INSTRUCTIONS
from vyre_mlir.lowering.analysis.dataflow import dependents, implied_by
from vyre_mlir.lowering.analysis.effects import ACCESSES, MASK, REPORT
from vyre_mlir.lowering.analysis.ranges import predicate_of
from vyre_mlir.lowering.optimize.checks import Check, version_loop
from vyre_mlir.lowering.optimize.extremes import CLAMPS
from vyre_mlir.lowering.walk import blocks, known, nested, producer, results_of, stage_of

# A comparison with a smaller constant guards the start of the data: in the interior, `x < 15` is
# taken to be false.
_NEAR_THE_START = 256


def _wanted(op: ir.Operation, far: set[ir.Value]) -> Iterator[Check]:
    """The flags under which an op does its real work."""
    if op.name in ACCESSES:
        yield from implied_by(op.operands[MASK], op.name != REPORT)
    elif op.name == "scf.if":
        first, *second = map(INSTRUCTIONS.block_cost, blocks(op))
        if first >= 2 * sum(second) or 2 * first <= sum(second):
            yield from implied_by(op.operands[0], first > sum(second))
    elif (op.operands[1] in far) != (op.operands[2] in far):
        yield from implied_by(op.operands[0], op.operands[1] in far)


def _usual(flag: ir.Value, wanted: bool, far: set[ir.Value]) -> bool | None:
    """The usual value of a comparison between a coordinate and a value that does not move."""
    op = producer(flag)
    if op is None or op.name != "arith.cmpi" or sum(it in far for it in op.operands) != 1:
        return None
    relation, bound = predicate_of(op)[-2:], known(op.operands[1])
    if relation in ("eq", "ne"):
        return relation == "ne"
    return relation[0] == "g" if bound is not None and bound <= _NEAR_THE_START else wanted


def version_interior(tile: ir.Operation, existence: list[ir.Value]) -> None:
    """Give a tile's loop a copy without the guards, and the clamps, that only edges need."""
    far = dependents(results_of(stage_of(tile), "vyre.group"))
    checks = dict.fromkeys(existence, True)
    for op in nested(tile, REPORT):
        checks |= implied_by(op.operands[MASK], False)
    for op in reversed(nested(tile, "scf.if", "arith.select", *ACCESSES)):
        for flag, wanted in _wanted(op, far):
            if flag not in checks and (usual := _usual(flag, wanted, far)) is not None:
                checks[flag] = usual
    clamps = {
        op.result: moving[0]
        for op in nested(tile, *CLAMPS)
        if len(moving := [it for it in op.operands if it in far]) == 1
    }
    version_loop(tile, list(checks.items()), clamps)
