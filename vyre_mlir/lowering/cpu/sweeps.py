"""Loops in which the lanes of a workgroup sweep through memory side by side."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.cpu.flow import controls, trip_count, used
from vyre_mlir.lowering.kernel import stages, threads_of
from vyre_mlir.lowering.optimize.affine import Forms
from vyre_mlir.lowering.optimize.editing import ancestors
from vyre_mlir.lowering.optimize.effects import ACCESSES, ATOMICS, INDEX, SUBGROUP_OPS
from vyre_mlir.lowering.optimize.variance import dependents, results_of
from vyre_mlir.lowering.walk import before, body, nested, terminator

_FEWEST_LANES, _FEWEST_TRIPS = 32, 16


def _sweeps(loop: ir.Operation, lanes: list[ir.Value]) -> bool:
    """Whether neighbouring lanes access neighbouring words, and other ones in each iteration."""
    forms, moving = Forms(), dependents([body(loop).arguments[0]])
    indices = (op.operands[INDEX] for op in nested(loop, *ACCESSES))
    return any(i in moving and 1 in map(forms(i).weight, lanes) for i in indices)


@named_pass("vyre-align-sweeps")
def align_sweeps(module: ir.Operation) -> None:
    """Ends with a barrier each iteration of a loop in which the lanes sweep through memory.

    `vyre-loop-over-lanes` then puts the lanes inside that loop, so memory is read in order and not
    in columns. It is right when all lanes make the same trips. A loop that carries values is left
    alone, since they would have to pass through memory.
    """
    for stage in stages(module):
        loops = [
            loop
            for loop in nested(stage, "scf.for")
            if not len(loop.results) and (trip_count(loop) or _FEWEST_TRIPS) >= _FEWEST_TRIPS
        ]
        if not loops or threads_of(stage) < _FEWEST_LANES:
            continue
        lanes = results_of(stage, "vyre.lane")
        varying = dependents([*lanes, *results_of(stage, "vyre.read", *ATOMICS, *SUBGROUP_OPS)])
        for loop in loops:
            deciders = (used(use) for op in (loop, *ancestors(loop)) for use in controls(op))
            if varying.isdisjoint(deciders) and _sweeps(loop, lanes):
                with before(terminator(body(loop))):
                    build.sync()
