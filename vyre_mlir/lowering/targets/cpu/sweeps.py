"""Loops in which the lanes of a workgroup sweep through memory side by side."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import stages, threads_of
from vyre_mlir.lowering.optimize.affine import Forms
from vyre_mlir.lowering.optimize.editing import ancestors
from vyre_mlir.lowering.optimize.effects import ACCESSES, ATOMICS, INDEX, MASK, SUBGROUP_OPS
from vyre_mlir.lowering.optimize.variance import dependents, results_of
from vyre_mlir.lowering.targets.cpu.flow import controls, trip_count, used
from vyre_mlir.lowering.walk import before, body, nested, terminator

_FEWEST_LANES, _FEWEST_TRIPS = 32, 16
_CACHED_WORDS = 1 << 16


def _is_worth_aligning(loop: ir.Operation, lanes: list[ir.Value], threads: int) -> bool:
    """Whether neighbouring lanes access neighbouring words, and other ones in each iteration.

    A loop that carries values must also go, under a guard, through a run too long for the cache.
    Without the guard, a value takes enough registers to make the columns wide.
    """
    forms, counter = Forms(), body(loop).arguments[0]
    moving = dependents([counter])
    sweeps = [
        op
        for op in nested(loop, *ACCESSES)
        if op.operands[INDEX] in moving and 1 in map(forms(op.operands[INDEX]).weight, lanes)
    ]
    if not len(loop.results):
        return bool(sweeps)
    step = forms(loop.operands[2]).offset
    is_long = (trip_count(loop) or _CACHED_WORDS) * threads > _CACHED_WORDS
    return is_long and any(
        op.operands[MASK] in moving and forms(op.operands[INDEX]).weight(counter) * step == threads
        for op in sweeps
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
            if varying.isdisjoint(deciders) and _is_worth_aligning(loop, lanes, threads_of(stage)):
                with before(terminator(body(loop))):
                    build.sync()
