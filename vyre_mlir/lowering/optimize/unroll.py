"""Unrolls and software-pipelines loops, so that several iterations' loads are in flight at once."""

from collections.abc import Sequence
from typing import NamedTuple

from vyre_mlir.dialect.base import SideEffect
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.cost import INSTRUCTIONS
from vyre_mlir.lowering.analysis.dataflow import backward_slice, dependents
from vyre_mlir.lowering.analysis.effects import ATOMICS, ops_with
from vyre_mlir.lowering.analysis.loops import counts_by_one, is_innermost, trip_count
from vyre_mlir.lowering.analysis.ranges import Facts
from vyre_mlir.lowering.editing import Renaming, add_results, copy, tidy
from vyre_mlir.lowering.kernel import remark
from vyre_mlir.lowering.optimize.geometry import simt_stages, threads_to_fill_device, total_threads
from vyre_mlir.lowering.walk import (
    at_start,
    before,
    body,
    is_inside,
    nested,
    replace,
    results_of,
    statements,
    terminator,
    yielded,
)

SELDOM_RUN = "vyre.seldom"  # Marks a loop that is not worth making larger.
_SHORT_TRIPS = 16
_LARGEST_BODY = 1024  # The most instructions that an unrolled body may have.
# A few loads at once are enough if other threads hide their latency. A lone thread needs many.
_BATCH, _LONE_BATCH = 8, 64


class _EarlyLoads(NamedTuple):
    """The fetches of a loop's body that need no earlier iteration."""

    ops: list[ir.Operation]  # The fetches and all that they need, operands first.
    words: list[ir.Value]


def _unrollable_loops(stage: ir.Operation) -> list[ir.Operation]:
    loops = (
        op
        for op in nested(stage, "scf.for")
        if counts_by_one(op) and SELDOM_RUN not in op.attributes
    )
    return [
        loop for loop in loops if is_innermost(loop) and not ops_with(loop, SideEffect.CONVERGE)
    ]


def _early_loads(loop: ir.Operation) -> _EarlyLoads:
    counter, *carried = body(loop).arguments
    waiting = dependents([*carried, *results_of(loop, "vyre.read", *ATOMICS)])

    def is_given(value: ir.Value) -> bool:
        return value == counter or not is_inside(value, loop)

    fetched = [op.result for op in statements(body(loop)) if op.name == "vyre.fetch"]
    early = [v for v in fetched if v not in waiting and backward_slice([v], is_given) is not None]
    return _EarlyLoads(backward_slice(early, is_given) or [], early)


def _run_iterations(
    loop: ir.Operation, counters: Sequence[ir.Value], carried: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    """Copy a loop's body for each counter, loads first, and return the final carried values."""
    counter, *arguments = body(loop).arguments
    renamings: list[Renaming] = [{counter: value} for value in counters]
    early = _early_loads(loop).ops
    late = [op for op in statements(body(loop)) if op not in early]
    for renaming in renamings:
        for op in early:
            copy(op, renaming)
    for renaming in renamings:
        renaming.update(zip(arguments, carried, strict=True))
        for op in late:
            copy(op, renaming)
        carried = [renaming.get(value, value) for value in yielded(body(loop))]
    return carried


def unroll_short_loops(stage: ir.Operation, most_size: int, keep: str) -> None:
    """Fully unroll the innermost loops with few iterations, unless they are marked `keep`."""
    facts, loops = (
        Facts(stage),
        [op for op in _unrollable_loops(stage) if keep not in op.attributes],
    )
    for loop, (trips, most) in [(op, facts.at(op).trips(op)) for op in loops]:
        if trips == most <= _SHORT_TRIPS and trips * INSTRUCTIONS.size(loop) <= most_size:
            with before(loop):
                counters = [build.add(loop.operands[0], number) for number in range(trips)]
                replace(loop, _run_iterations(loop, counters, list(loop.operands)[3:]))


def unroll(loop: ir.Operation, factor: int) -> None:
    """Put an unrolled copy in front of `loop`, which is left to run the remaining iterations."""
    start, stop, _, *initial = loop.operands

    def batch(number: ir.Value, *carried: ir.Value) -> Sequence[ir.Value]:
        first = build.add(build.mul(number, factor), start)
        return _run_iterations(loop, [build.add(first, n) for n in range(factor)], carried)

    with before(loop):
        batches = build.div(build.sub(build.max_(start, stop), start), factor)
        results = build.loop(0, batches, batch, initial)
        loop.operands[0] = build.add(build.mul(batches, factor), start)
    for position, result in enumerate(results):
        loop.operands[3 + position] = result


def _batch_size(stage: ir.Operation, loop: ir.Operation, fewest_trips: int) -> int:
    """A power of two, which is larger the emptier the device is."""
    for_latency = _LONE_BATCH * threads_to_fill_device(stage) // total_threads(stage) // 2
    wanted = min(max(for_latency, _BATCH), _LONE_BATCH, max(fewest_trips // 2, _BATCH))
    room = _LARGEST_BODY // INSTRUCTIONS.size(loop)
    return 1 << max(min(wanted, room).bit_length() - 1, 0)


@named_pass("vyre-batch-loads")
def batch_loads(module: ir.Operation) -> None:
    """Unrolls an innermost loop, and issues the loads of all the copies before any is used.

        for j: sum += x[j]    =>    for j in steps of 8: a = x[j]; b = x[j + 1]; ...
                                                         sum += a; sum += b; ...

    It moves only loads from buffers that the stage does not write, at indices that depend on no
    earlier iteration. The arithmetic keeps its order, so float sums are unchanged.
    """
    for stage in simt_stages(module):
        facts, chosen = Facts(stage), []
        for loop in _unrollable_loops(stage):
            fewest, most = facts.at(loop).trips(loop)
            factor = _batch_size(stage, loop, fewest)
            if most > _SHORT_TRIPS and factor > 1 and _early_loads(loop).words:
                chosen.append((loop, factor))
        for loop, factor in chosen:
            unroll(loop, factor)
            remark(stage, "vyre-batch-loads", f"a loop loads for {factor} iterations at once")
        if chosen:
            tidy(stage)


def _prefetch(loop: ir.Operation, last: int) -> None:
    ops, fetched = _early_loads(loop)
    counter, count = body(loop).arguments[0], len(loop.results)

    def fetch_for(iteration: ir.Value) -> list[ir.Value]:
        renaming = {counter: iteration}
        for op in ops:
            copy(op, renaming)
        return [renaming[value] for value in fetched]

    with before(loop):
        first = fetch_for(loop.operands[0])
    with at_start(body(loop)):
        following = fetch_for(build.min_(build.add(counter, 1), last))
    block = body(add_results(loop, first))
    for position, (value, ahead) in enumerate(zip(fetched, following, strict=True), count):
        value.replace_all_uses_with(block.arguments[position + 1])
        terminator(block).operands[position] = ahead


@named_pass("vyre-prefetch")
def prefetch(module: ir.Operation) -> None:
    """Starts each iteration's loads during the one before, where few threads hide their latency.

        for j: sum += x[j]    =>    next = x[0]
                                    for j: now = next; next = x[min(j + 1, last)]; sum += now

    The trip count must be a constant. The last iteration loads its own words again, so the loop
    uses no index that it did not use before.
    """
    for stage in simt_stages(module):
        if total_threads(stage) >= threads_to_fill_device(stage):
            continue
        loops = [
            loop
            for loop in _unrollable_loops(stage)
            if (trip_count(loop) or 0) > 2 and len(_early_loads(loop).words) >= _BATCH
        ]
        for loop in loops:
            _prefetch(loop, Facts(stage).range(loop.operands[1])[0] - 1)
            remark(stage, "vyre-prefetch", "a loop loads one iteration ahead")
        if loops:
            tidy(stage)
