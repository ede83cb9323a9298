"""Turns short branches into masks, so that the loads in them can be moved and merged."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.optimize.editing import ancestors, statements, tidy, yielded
from vyre_mlir.lowering.optimize.effects import ACCESSES, LOOPS, MASK, cost, is_speculatable
from vyre_mlir.lowering.optimize.geometry import runs_on_gpu
from vyre_mlir.lowering.walk import before, nested, replace

_PASS = "vyre-flatten-branches"
_SHORT, _SHORT_IN_A_LOOP = 16, 32


def _can_flatten(branch: ir.Operation) -> bool:
    in_loop = any(op.name in LOOPS for op in ancestors(branch))
    arms = [block for region in branch.regions for block in region.blocks]
    return all(
        op.name in ACCESSES or is_speculatable(op) for arm in arms for op in statements(arm)
    ) and cost(branch) <= (_SHORT_IN_A_LOOP if in_loop else _SHORT)


def _flatten(branch: ir.Operation) -> None:
    condition, results = branch.operands[0], []
    with before(branch):
        for region, taken in zip(branch.regions, (condition, build.not_(condition)), strict=True):
            for arm in region.blocks:
                for op in statements(arm):
                    if op.name in ACCESSES:
                        op.operands[MASK] = build.and_(taken, op.operands[MASK])
                    op.move_before(branch)
                results.append(yielded(arm))
        replace(branch, [build.select(condition, *pair) for pair in zip(*results, strict=True)])


@named_pass(_PASS)
def flatten_branches(module: ir.Operation) -> None:
    """Replaces a short `scf.if` by masks on its accesses and selects on its results.

    It is right when all else in the branch is harmless to run in a lane that did not take it.
    """
    for stage in filter(runs_on_gpu, stages(module)):
        count = 0
        for branch in nested(stage, "scf.if"):
            if _can_flatten(branch):
                _flatten(branch)
                count += 1
        if count:
            remark(stage, _PASS, f"{count} short branches became masks")
            tidy(stage)
