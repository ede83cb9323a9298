"""Gives each of a few threads a workgroup of helpers, who feed its serial loop."""

import dataclasses
from collections.abc import Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import extents_of, most_groups, remark, stages, target_of, threads_of
from vyre_mlir.lowering.optimize.editing import (
    Renaming,
    ancestors,
    copy,
    from_word,
    operands_within,
    statements,
    tidy,
    to_word,
    yielded,
)
from vyre_mlir.lowering.optimize.effects import (
    ATOMICS,
    COLLECTIVE,
    LOADS,
    LOOPS,
    MASK,
    STORES,
    WORDS,
    counts_by_one,
    is_shared,
    is_unused,
    size,
)
from vyre_mlir.lowering.optimize.geometry import (
    WARP,
    full_device,
    gather_ids,
    has_own_shape,
    launch,
)
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.optimize.unroll import unroll
from vyre_mlir.lowering.optimize.variance import dependents, results_of
from vyre_mlir.lowering.walk import at_start, before, body, nested, replace, terminator

_PASS = "vyre-relay-loops"
_FEWEST_TRIPS, _LONGEST_CHUNK, _MOST_TERMS, _LARGEST_LOOP = 512, 4096, 4, 128
_GROUPS_A_UNIT, _MOST_HELPERS = 16, 64


def may_relay(stage: ir.Operation, threads: int) -> bool:
    """Whether the device has room for a workgroup for each of that many threads."""
    target = target_of(stage)
    # Narrow subgroups are a processor's SIMD lanes, where helpers would only take turns.
    is_gpu = target.kind == "vulkan" and not 0 < target.subgroup_size < WARP // 2
    return is_gpu and threads <= _GROUPS_A_UNIT * target.compute_units


def _divide(loop: ir.Operation) -> tuple[list[ir.Operation], list[ir.Operation], list[ir.Value]]:
    """The ops that wait for no earlier iteration, the others, and the loaded terms they take."""
    counter, *carried = body(loop).arguments
    waiting = dependents([*carried, *results_of(loop, *ATOMICS)])
    loaded = dependents(results_of(loop, *LOADS)) & dependents([counter])
    early: list[ir.Operation] = []
    late: list[ir.Operation] = []
    for op in statements(body(loop)):
        is_early = not nested(op, *STORES) and waiting.isdisjoint(operands_within(op))
        (early if is_early else late).append(op)
        waiting.update(() if is_early else op.results)
    needed = {v for op in (*late, terminator(body(loop))) for v in operands_within(op)}
    terms = [value for op in early for value in op.results if value in loaded and value in needed]
    return early, late, terms


def _buffers(root: ir.Operation, *names: str) -> set[ir.Value]:
    return {op.operands[WORDS] for op in nested(root, *names)}


def _pays(loop: ir.Operation, facts: Facts) -> bool:
    if not counts_by_one(loop) or size(loop) > _LARGEST_LOOP or len(nested(loop, *LOOPS)) > 1:
        return False
    if any(outer.name != "scf.if" for outer in ancestors(loop)):
        return False
    terms = _divide(loop)[2]
    fits = 0 < len(terms) <= _MOST_TERMS and all(v.type != build.int_type(64) for v in terms)
    return fits and facts.at(loop).trips(loop)[1] >= _FEWEST_TRIPS


def _relay(loop: ir.Operation, words: ir.Value, chunk: int, helpers: int) -> None:
    """Replace a loop by one over chunks, each computed side by side and then consumed in order."""
    early, late, terms = _divide(loop)
    (start, stop, _, *initial), (counter, *arguments) = loop.operands, body(loop).arguments
    inner: list[ir.Operation] = []

    def begin(iteration: ir.Value) -> Renaming:
        renaming = {counter: iteration}
        for op in early:
            copy(op, renaming)
        return renaming

    def run_chunk(number: ir.Value, *carried: ir.Value) -> Sequence[ir.Value]:
        done = build.mul(number, chunk)
        first, count = build.add(start, done), build.min_(build.sub(trips, done), chunk)

        def produce(turn: ir.Value) -> None:
            inner.append(turn.owner.owner.operation)
            slot = build.add(build.mul(turn, helpers), build.lane())
            # Helpers past the end repeat the last iteration, so that no index is new.
            renaming = begin(build.add(first, build.min_(slot, build.sub(count, 1))))
            for row, term in enumerate(terms):
                build.write(words, build.add(slot, row * chunk), to_word(renaming[term]))

        def consume(slot: ir.Value, *values: ir.Value) -> list[ir.Value]:
            inner.append(slot.owner.owner.operation)
            renaming = begin(build.add(first, slot)) | dict(zip(arguments, values, strict=True))
            for row, term in enumerate(terms):
                word = build.read(words, build.add(slot, row * chunk))
                renaming[term] = from_word(word, term.type)
            for op in late:
                copy(op, renaming)
            return [renaming.get(value, value) for value in yielded(body(loop))]

        build.loop(0, build.div_up(count, helpers), produce)
        build.sync()
        results = build.loop(0, count, consume, carried)
        build.sync()
        return results

    with before(loop):
        trips = build.sub(build.max_(start, stop), start)
        results = build.loop(0, build.div_up(trips, chunk), run_chunk, initial)
    replace(loop, results)
    for each, factor in zip(inner, (8, 32), strict=True):
        unroll(each, factor)


def _obstacle(stage: ir.Operation, loops: list[ir.Operation]) -> str | None:
    if nested(stage, "vyre.shared", *COLLECTIVE):
        return "its threads work together"
    read = _buffers(stage, "vyre.read")
    if read & _buffers(stage, *ATOMICS) or not all(map(is_unused, results_of(stage, *ATOMICS))):
        return "the order of its atomics shows"
    if any(read & _buffers(loop, *STORES) for loop in loops):
        return "it stores what its thread reads"
    return None


def _leave_stores_to_the_first(stage: ir.Operation, is_first: ir.Value) -> None:
    read = _buffers(stage, "vyre.read")
    for op in (op for op in nested(stage, *STORES) if not is_shared(op.operands[WORDS])):
        with before(op):
            op.operands[MASK] = build.and_(is_first, op.operands[MASK])
        if op.operands[WORDS] in read:  # All helpers must go on seeing the same words.
            for point in (ir.InsertionPoint(op), ir.InsertionPoint.after(op)):
                with point, op.location:
                    build.sync()


def _relay_stage(stage: ir.Operation) -> None:
    threads, target = threads_of(stage), target_of(stage)
    total = threads * most_groups(stage)
    if has_own_shape(stage) or not may_relay(stage, total):
        return
    facts = Facts(stage)
    loops = [loop for loop in nested(stage, "scf.for") if _pays(loop, facts)]
    if not loops:
        return
    if obstacle := _obstacle(stage, loops):
        remark(stage, _PASS, f"a serial loop gets no helpers, because {obstacle}")
        return
    share = max(full_device(stage) // total, WARP)
    helpers = min(1 << share.bit_length() - 1, _MOST_HELPERS, target.max_threads)
    longest = max(facts.at(loop).trips(loop)[1] for loop in loops)
    rows = max(len(_divide(loop)[2]) for loop in loops)
    room = min(_LONGEST_CHUNK, target.max_shared_bytes // 4 // rows, longest + helpers - 1)
    if not (chunk := room - room % helpers):
        return
    ids = gather_ids(stage)
    with at_start(body(stage)):
        words, group = build.shared(rows * chunk, dirty=True), build.group()
        ids.group.replace_all_uses_with(build.div(group, threads))
        ids.lane.replace_all_uses_with(build.rem(group, threads))
        is_first = build.equal(build.lane(), 0)
    for loop in loops:
        _relay(loop, words, chunk, helpers)
    _leave_stores_to_the_first(stage, is_first)
    launch(stage, helpers, dataclasses.replace(extents_of(stage)[0], times=threads))
    tidy(stage)
    fold_stage(stage)
    remark(stage, _PASS, f"{helpers} helpers load for each thread's serial loop")


@named_pass(_PASS)
def relay_loops(module: ir.Operation) -> None:
    """Turns each of a few threads into a workgroup, which loads a long loop's terms side by side.

    The terms wait in workgroup memory, and the arithmetic on them keeps its order. All helpers
    compute alike and only the first stores, which is right when the threads never meet, use no
    result of an atomic, and read nothing that the loop stores.
    """
    for stage in stages(module):
        _relay_stage(stage)
