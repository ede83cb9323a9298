"""Loops in which the lanes of a workgroup sweep through memory side by side."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.cpu.flow import controls, trip_count, used
from vyre_mlir.lowering.kernel import stages, threads_of
from vyre_mlir.lowering.optimize.affine import Forms
from vyre_mlir.lowering.optimize.editing import ancestors
from vyre_mlir.lowering.optimize.effects import ACCESSES, ATOMICS, INDEX, MASK, SUBGROUP_OPS
from vyre_mlir.lowering.optimize.variance import dependents, results_of
from vyre_mlir.lowering.walk import before, body, nested, terminator

_FEWEST_LANES, _FEWEST_TRIPS = 32, 16
_CACHED_WORDS = 1 << 16


def _sweeps(loop: ir.Operation, lanes: list[ir.Value]) -> bool:
    """Whether neighbouring lanes access neighbouring words, and other ones in each iteration."""
    forms, moving = Forms(), dependents([body(loop).arguments[0]])
    indices = (op.operands[INDEX] for op in nested(loop, *ACCESSES))
    return any(i in moving and 1 in map(forms(i).weight, lanes) for i in indices)


def _streams(loop: ir.Operation, lanes: list[ir.Value], threads: int) -> bool:
    """Whether the workgroup goes, under a guard, through a run of words too long for the cache.

    Without the guard, a value takes enough registers to make the columns wide.
    """
    forms, counter = Forms(), body(loop).arguments[0]
    moving, step = dependents([counter]), forms(loop.operands[2]).offset
    guarded = (op for op in nested(loop, *ACCESSES) if op.operands[MASK] in moving)
    return (trip_count(loop) or _CACHED_WORDS) * threads > _CACHED_WORDS and any(
        index.weight(counter) * step == threads and 1 in map(index.weight, lanes)
        for index in (forms(op.operands[INDEX]) for op in guarded)
    )


@named_pass("vyre-align-sweeps")
def align_sweeps(module: ir.Operation) -> None:
    """Ends with a barrier each iteration of a loop in which the lanes sweep through memory.

    `vyre-loop-over-lanes` then puts the lanes inside that loop, so memory is read in order and not
    in columns. It is right when all lanes make the same trips. The values that a loop carries
    then pass through memory, so such a loop is left alone unless it streams through a long run.
    """
    for stage in stages(module):
        loops = [
            loop
            for loop in nested(stage, "scf.for")
            if (trip_count(loop) or _FEWEST_TRIPS) >= _FEWEST_TRIPS
        ]
        if not loops or threads_of(stage) < _FEWEST_LANES:
            continue
        lanes = results_of(stage, "vyre.lane")
        varying = dependents([*lanes, *results_of(stage, "vyre.read", *ATOMICS, *SUBGROUP_OPS)])
        for loop in loops:
            deciders = (used(use) for op in (loop, *ancestors(loop)) for use in controls(op))
            carries = len(loop.results)
            pays = _streams(loop, lanes, threads_of(stage)) if carries else _sweeps(loop, lanes)
            if pays and varying.isdisjoint(deciders):
                with before(terminator(body(loop))):
                    build.sync()
