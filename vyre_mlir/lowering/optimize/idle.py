"""Leaves out the workgroups and lanes that can do nothing."""

import dataclasses

from vyre_mlir.artifact.plan import MAX_LANES
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering.kernel import (
    extents_of,
    most_groups,
    remark,
    set_launch,
    stages,
    threads_of,
)
from vyre_mlir.lowering.optimize.editing import tidy
from vyre_mlir.lowering.optimize.effects import (
    ATOMICS,
    MASK,
    STORES,
    SUBGROUP_OPS,
    WORDS,
    is_shared,
)
from vyre_mlir.lowering.optimize.geometry import ONCE, gather_ids, has_own_shape
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.walk import body, children, known, nested, setting

_PASS = "vyre-drop-idle"


def _busy(stage: ir.Operation) -> tuple[int, int]:
    """How many lanes can store at all, and how many workgroups can store to a storage buffer."""
    ids, lanes, groups = gather_ids(stage), 1, 1

    def visit(block: ir.Block, facts: Facts) -> None:
        nonlocal lanes, groups
        for op in children(block):
            if op.name in STORES:
                mask = op.operands[MASK]
                here = facts.assuming(mask) if known(mask) is None else facts
                lanes = max(lanes, here.range(ids.lane)[1] + 1)
                if not is_shared(op.operands[WORDS]):
                    groups = max(groups, here.range(ids.group)[1] + 1)
            for number, region in enumerate(op.regions):
                for inner in region.blocks:
                    visit(inner, facts.inside(op, number))

    visit(body(stage), Facts(stage))
    return lanes, groups


def _repeated(stage: ir.Operation) -> tuple[bool, list[bool]]:
    """Whether all lanes do the same stores, and whether all workgroups along each axis do."""
    counted = bool(nested(stage, *ATOMICS, *SUBGROUP_OPS))
    axes = {setting(op, "axis") for op in nested(stage, "vyre.group")}
    same_lanes = not counted and not nested(stage, "vyre.lane")
    return same_lanes, [not counted and axis not in axes for axis in range(3)]


def drop_idle_threads(stage: ir.Operation) -> list[str]:
    """Shrink a stage's launch, and say how."""
    threads, (along_x, *others) = threads_of(stage), extents_of(stage)
    if has_own_shape(stage):
        return []
    same_lanes, same_groups = _repeated(stage)
    lanes, groups = _busy(stage)
    lanes, groups = 1 if same_lanes else lanes, 1 if same_groups[0] else groups
    notes = []
    # A subgroup operation sees the lanes that store nothing.
    if 2 * lanes <= threads and not nested(stage, *SUBGROUP_OPS):
        notes.append(f"{lanes} of {threads} lanes are launched: the rest change nothing")
    else:
        lanes = threads
    if groups < most_groups(stage) and groups * threads < MAX_LANES // 8:
        notes.append(f"at most {groups:,} workgroups are launched: the rest change nothing")
    if groups < most_groups(stage) or lanes < threads:
        along_x = dataclasses.replace(along_x, least=min(along_x.least, groups), most=groups)
    y, z = (ONCE if same else extent for same, extent in zip(same_groups[1:], others, strict=True))
    set_launch(stage, lanes, (along_x, y, z))
    if notes:
        fold_stage(stage)
    else:
        tidy(stage)
    return notes


@named_pass(_PASS)
def drop_idle(module: ir.Operation) -> None:
    """Launches only the workgroups, and the lanes, that can store.

    It is right when ranges show that every store is under a condition that bounds the id, or when
    threads that never read an id would only repeat each other's plain stores. A lane that feeds a
    subgroup operation is kept.
    """
    for stage in stages(module):
        for note in drop_idle_threads(stage):
            remark(stage, _PASS, note)
