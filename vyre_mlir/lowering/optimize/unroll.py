"""Unrolls loops, with the loads of several iterations ahead of the work that waits for them."""

from collections.abc import Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.optimize.editing import (
    Renaming,
    carry_more,
    copy,
    is_inside,
    slice_of,
    statements,
    tidy,
    yielded,
)
from vyre_mlir.lowering.optimize.effects import (
    ATOMICS,
    COLLECTIVE,
    LOOPS,
    constant_trips,
    counts_by_one,
    size,
)
from vyre_mlir.lowering.optimize.geometry import full_device, runs_on_gpu, total_threads
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.optimize.variance import dependents, results_of
from vyre_mlir.lowering.walk import at_start, before, body, nested, replace, terminator

_SHORT_TRIPS, _LARGEST_BODY = 16, 1024
# Where other threads hide the wait, a few loads at once are enough; a lone thread needs many.
_BATCH, _LONE_BATCH = 8, 64


def _innermost(stage: ir.Operation) -> list[ir.Operation]:
    loops = filter(counts_by_one, nested(stage, "scf.for"))
    return [loop for loop in loops if len(nested(loop, *LOOPS, *COLLECTIVE)) == 1]


def _early_ops(loop: ir.Operation) -> tuple[list[ir.Operation], list[ir.Value]]:
    """The fetches of a loop's body that wait for no earlier iteration, after all that they need."""
    counter, *carried = body(loop).arguments
    waiting = dependents([*carried, *results_of(loop, "vyre.read", *ATOMICS)])

    def is_given(value: ir.Value) -> bool:
        return value == counter or not is_inside(value, loop)

    fetches = [op.result for op in statements(body(loop)) if op.name == "vyre.fetch"]
    free = [v for v in fetches if v not in waiting and slice_of([v], is_given) is not None]
    return slice_of(free, is_given) or [], free


def _run_iterations(
    loop: ir.Operation, counters: Sequence[ir.Value], carried: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    """Copy a loop's body once for each counter, and give the carried values after the last."""
    counter, *arguments = body(loop).arguments
    renamings: list[Renaming] = [{counter: value} for value in counters]
    early = _early_ops(loop)[0]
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
    """Unroll in full the innermost loops whose few trips are known, unless marked `keep`."""
    facts, loops = Facts(stage), [op for op in _innermost(stage) if keep not in op.attributes]
    for loop, (trips, most) in [(op, facts.at(op).trips(op)) for op in loops]:
        if trips == most <= _SHORT_TRIPS and trips * size(loop) <= most_size:
            with before(loop):
                counters = [build.add(loop.operands[0], number) for number in range(trips)]
                replace(loop, _run_iterations(loop, counters, list(loop.operands)[3:]))


def unroll(loop: ir.Operation, factor: int) -> None:
    """Put a loop of whole batches in front of `loop`, which is left with the rest."""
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


def _is_underfilled(stage: ir.Operation) -> bool:
    return total_threads(stage) < full_device(stage)


@named_pass("vyre-batch-loads")
def batch_loads(module: ir.Operation) -> None:
    """Unrolls an innermost loop, and issues the loads of all the copies first.

    It moves only loads from buffers that the stage does not write, at indices that no earlier
    iteration decides. The arithmetic keeps its order, so float sums are unchanged.
    """
    for stage in filter(runs_on_gpu, stages(module)):
        facts, chosen = Facts(stage), []
        for loop in _innermost(stage):
            trips, room = facts.at(loop).trips(loop), _LARGEST_BODY // size(loop)
            share = _LONE_BATCH * full_device(stage) // total_threads(stage)
            wanted = min(max(share // 2, _BATCH), _LONE_BATCH, max(trips[0] // 2, _BATCH))
            factor = 1 << max(min(wanted, room).bit_length() - 1, 0)
            if trips[1] > _SHORT_TRIPS and factor > 1 and _early_ops(loop)[1]:
                chosen.append((loop, factor))
        for loop, factor in chosen:
            unroll(loop, factor)
            remark(stage, "vyre-batch-loads", f"a loop loads for {factor} iterations at once")
        if chosen:
            tidy(stage)


def _prefetch(loop: ir.Operation, last: int) -> None:
    ops, fetched = _early_ops(loop)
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
    block = body(carry_more(loop, first))
    for position, (value, ahead) in enumerate(zip(fetched, following, strict=True), count):
        value.replace_all_uses_with(block.arguments[position + 1])
        terminator(block).operands[position] = ahead


@named_pass("vyre-prefetch")
def prefetch(module: ir.Operation) -> None:
    """Starts each iteration's loads during the one before, where few threads hide the wait.

    It needs a constant trip count. The last iteration loads its own words again, so that no index
    is new.
    """
    for stage in filter(runs_on_gpu, stages(module)):
        loops = [
            loop
            for loop in (_innermost(stage) if _is_underfilled(stage) else ())
            if (constant_trips(loop) or 0) > 2 and len(_early_ops(loop)[1]) >= _BATCH
        ]
        for loop in loops:
            _prefetch(loop, Facts(stage).range(loop.operands[1])[0] - 1)
            remark(stage, "vyre-prefetch", "a loop loads one iteration ahead")
        if loops:
            tidy(stage)
