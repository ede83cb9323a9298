"""Shares out a loop whose length each lane reads for itself, such as one over a vertex's edges."""

import dataclasses

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import extents_of, most_groups, remark, stages, threads_of
from vyre_mlir.lowering.optimize.domains import run_every
from vyre_mlir.lowering.optimize.editing import ancestors, tidy
from vyre_mlir.lowering.optimize.effects import (
    COLLECTIVE,
    STORES,
    WORDS,
    accumulation_kind,
    counts_by_one,
)
from vyre_mlir.lowering.optimize.geometry import gather_ids, has_own_shape, launch, runs_on_gpu
from vyre_mlir.lowering.optimize.variance import lane_data
from vyre_mlir.lowering.walk import at_start, body, nested

_PASS = "vyre-share-loops"
_SHARERS = 4


def _shareable_loop(stage: ir.Operation) -> ir.Operation | None:
    """The loop that holds all the stage's effects, if those only accumulate."""
    stores = nested(stage, *STORES)
    if not stores or nested(stage, "vyre.shared", *COLLECTIVE):
        return None
    if not all(accumulation_kind(words, stage) for words in {op.operands[WORDS] for op in stores}):
        return None
    data = lane_data(stage)
    for loop in reversed(ancestors(stores[0])):
        if counts_by_one(loop) and not data.isdisjoint(list(loop.operands)[:2]):
            is_whole = not len(loop.results) and len(nested(loop, *STORES)) == len(stores)
            return loop if is_whole else None
    return None


@named_pass(_PASS)
def share_loops(module: ir.Operation) -> None:
    """Gives each lane several threads, which take turns at a loop whose length is the lane's data.

    The longest loop then no longer sets the time of the launch. It is right when the loop carries
    nothing, and all the stage's effects are commutative atomics in it, with unused results.
    """
    for stage in filter(runs_on_gpu, stages(module)):
        threads = threads_of(stage)
        if has_own_shape(stage) or threads % _SHARERS or not (loop := _shareable_loop(stage)):
            continue
        ids, lanes = gather_ids(stage), threads // _SHARERS
        with at_start(body(stage)):
            group, lane = build.group(), build.lane()
            first_lane = build.mul(build.rem(group, _SHARERS), lanes)
            ids.group.replace_all_uses_with(build.div(group, _SHARERS))
            ids.lane.replace_all_uses_with(build.add(first_lane, build.div(lane, _SHARERS)))
            turn = build.rem(lane, _SHARERS)
        run_every(loop, turn, _SHARERS)
        extent = dataclasses.replace(extents_of(stage)[0], most=most_groups(stage), times=_SHARERS)
        launch(stage, threads, extent)
        tidy(stage)
        remark(stage, _PASS, f"{_SHARERS} threads share each lane's loop")
