"""Shares out a ragged loop, whose length each invocation loads, such as over a vertex's edges."""

import dataclasses

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import control_values
from vyre_mlir.lowering.analysis.effects import (
    REPORT,
    STORES,
    accumulation_kind,
    observable_buffers,
)
from vyre_mlir.lowering.analysis.loops import counts_by_one
from vyre_mlir.lowering.analysis.uniformity import varying_data
from vyre_mlir.lowering.editing import tidy
from vyre_mlir.lowering.kernel import extents_of, most_groups, remark, threads_of
from vyre_mlir.lowering.optimize.domains import keep_strided_iterations
from vyre_mlir.lowering.optimize.geometry import (
    gather_ids,
    is_launch_fixed,
    relaunch,
    simt_stages,
    threads_cooperate,
)
from vyre_mlir.lowering.walk import ancestors, at_start, body, nested

_PASS = "vyre-share-loops"
_SHARERS = 4  # How many threads run each invocation.


def _shareable_loop(stage: ir.Operation) -> ir.Operation | None:
    """The ragged loop that holds all the stage's stores, if those only accumulate."""
    stores = [op for op in nested(stage, *STORES) if op.name != REPORT]
    if not stores or threads_cooperate(stage):
        return None
    if not all(accumulation_kind(words, stage) for words in observable_buffers(stage)):
        return None
    data = varying_data(stage)
    for loop in reversed(ancestors(stores[0])):
        if counts_by_one(loop) and not data.isdisjoint(control_values(loop)):
            has_all_stores = all(loop in ancestors(op) for op in stores)
            return loop if has_all_stores and not len(loop.results) else None
    return None


@named_pass(_PASS)
def share_loops(module: ir.Operation) -> None:
    """Runs each invocation on four threads, which share a loop whose length depends on its data.

        for j in start..end:          =>    for j in start + sharer..end, in steps of 4:
            atomic_or(out[edge[j]], 1)          atomic_or(out[edge[j]], 1)

    The longest loop then holds up the launch for a quarter of the time. This is right when the
    loop carries no value, and the stage's only stores are commutative atomics in the loop, whose
    results are unused.
    """
    for stage in simt_stages(module):
        threads = threads_of(stage)
        if is_launch_fixed(stage) or threads % _SHARERS or not (loop := _shareable_loop(stage)):
            continue
        ids = gather_ids(stage)
        with at_start(body(stage)):
            group, local = build.group(), build.lane()
            first = build.mul(build.rem(group, _SHARERS), threads // _SHARERS)
            ids.group.replace_all_uses_with(build.div(group, _SHARERS))
            ids.local.replace_all_uses_with(build.add(first, build.div(local, _SHARERS)))
            sharer = build.rem(local, _SHARERS)
        keep_strided_iterations(loop, sharer, _SHARERS)
        extent = dataclasses.replace(extents_of(stage)[0], most=most_groups(stage), times=_SHARERS)
        relaunch(stage, threads, extent)
        tidy(stage)
        remark(stage, _PASS, f"{_SHARERS} threads share each invocation's loop")
