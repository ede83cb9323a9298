"""Analysis: which values may change when given values do, such as the lane or a loop's counter."""

from collections.abc import Iterable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.optimize.effects import ATOMICS, LOADS, SUBGROUP_OPS, WORDS
from vyre_mlir.lowering.walk import body, nested


def _everything(op: ir.Operation) -> list[ir.Value]:
    blocks = [block for region in op.regions for block in region.blocks]
    return [*op.results, *(argument for block in blocks for argument in block.arguments)]


def fed_by(user: ir.Operation, position: int) -> list[ir.Value]:
    """The values that an operand of `user` flows into or controls."""
    if user.name == "scf.for" and position >= 3:
        return [user.results[position - 3], body(user).arguments[position - 2]]
    if user.name not in ("scf.yield", "scf.condition"):
        return _everything(user)
    parent = user.parent.operation
    if parent.name == "scf.for":
        return [parent.results[position], body(parent).arguments[position + 1]]
    return [parent.results[position]] if parent.name == "scf.if" else _everything(parent)


def dependents(sources: Iterable[ir.Value]) -> set[ir.Value]:
    """The sources, and every value computed from them."""
    found = set(sources)
    pending = list(found)
    while pending:
        for use in pending.pop().uses:
            for value in fed_by(use.owner.operation, use.operand_number):
                if value not in found:
                    found.add(value)
                    pending.append(value)
    return found


def results_of(root: ir.Operation, *names: str) -> list[ir.Value]:
    return [op.result for op in nested(root, *names)]


def lane_data(stage: ir.Operation) -> set[ir.Value]:
    """The values that follow from what each lane loads for itself."""
    varying = lane_dependent(stage)
    return dependents(value for value in results_of(stage, *LOADS, *ATOMICS) if value in varying)


def lane_dependent(stage: ir.Operation) -> set[ir.Value]:
    """The values on which two lanes that reach them may disagree.

    A read at one index gives all lanes the same word, or else the program has a race. The
    exception is a word that lanes share in parts, through atomics.
    """
    parted = {op.operands[WORDS] for op in nested(stage, *ATOMICS)}
    reads = [op.result for op in nested(stage, "vyre.read") if op.operands[WORDS] in parted]
    return dependents([*reads, *results_of(stage, "vyre.lane", *ATOMICS, *SUBGROUP_OPS)])
