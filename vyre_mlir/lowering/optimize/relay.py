"""Runs each of a few threads as a whole workgroup, which loads the terms of its serial loop.

A *term* is a value that an iteration computes from loads, and that needs no earlier iteration. The
workgroup's threads are the *helpers* of the original thread.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from vyre_mlir.dialect.base import SideEffect
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.cost import INSTRUCTIONS
from vyre_mlir.lowering.analysis.dataflow import dependents
from vyre_mlir.lowering.analysis.effects import (
    ATOMICS,
    LOADS,
    MASK,
    STORES,
    WORDS,
    accessed_buffers,
    is_workgroup_memory,
    ops_with,
    written_buffers,
)
from vyre_mlir.lowering.analysis.loops import counts_by_one, is_in_loop, is_innermost
from vyre_mlir.lowering.analysis.ranges import Facts
from vyre_mlir.lowering.editing import Renaming, copy, tidy
from vyre_mlir.lowering.kernel import extents_of, remark, stages, target_of, threads_of
from vyre_mlir.lowering.optimize.geometry import (
    WARP,
    gather_ids,
    is_launch_fixed,
    relaunch,
    threads_cooperate,
    threads_to_fill_device,
    total_threads,
)
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.unroll import unroll
from vyre_mlir.lowering.spill import Address, fits_a_word, reload, spill
from vyre_mlir.lowering.walk import (
    after,
    at_start,
    before,
    body,
    is_unused,
    nested,
    operands_within,
    replace,
    results_of,
    statements,
    terminator,
    yielded,
)

_PASS = "vyre-relay-loops"
_FEWEST_TRIPS = 512
_LONGEST_CHUNK = 4096  # The most iterations whose terms wait in workgroup memory at once.
_MOST_TERMS = 4
_LARGEST_LOOP = 128  # In instructions, because its body is unrolled many times.
_GROUPS_PER_UNIT, _MOST_HELPERS = 16, 64
_PRODUCER_UNROLL, _CONSUMER_UNROLL = 8, 32


class _Partition(NamedTuple):
    """The body of a loop, split by whether an op must wait for earlier iterations."""

    parallel: list[ir.Operation]
    serial: list[ir.Operation]
    terms: list[ir.Value]  # The results of parallel ops that must be passed to the serial ones.


def has_room_for_helpers(stage: ir.Operation, threads: int) -> bool:
    """Whether the device can run a workgroup for each of that many threads."""
    target = target_of(stage)
    # Narrow subgroups mean that a CPU stands in for the GPU, so helpers would only take turns.
    is_parallel = target.is_simt and not 0 < target.subgroup_size < WARP // 2
    return is_parallel and threads <= _GROUPS_PER_UNIT * target.compute_units


def _partition(loop: ir.Operation) -> _Partition:
    counter, *carried = body(loop).arguments
    waiting = dependents([*carried, *results_of(loop, *ATOMICS)])
    loaded = dependents(results_of(loop, *LOADS)) & dependents([counter])
    parallel: list[ir.Operation] = []
    serial: list[ir.Operation] = []
    for op in statements(body(loop)):
        if not ops_with(op, SideEffect.WRITE) and waiting.isdisjoint(operands_within(op)):
            parallel.append(op)
        else:
            serial.append(op)
            waiting.update(op.results)
    needed = {value for op in (*serial, terminator(body(loop))) for value in operands_within(op)}
    terms = [v for op in parallel for v in op.results if v in loaded and v in needed]
    return _Partition(parallel, serial, terms)


def _is_worth_relaying(loop: ir.Operation, facts: Facts) -> bool:
    if not counts_by_one(loop) or not is_innermost(loop) or is_in_loop(loop):
        return False
    if INSTRUCTIONS.size(loop) > _LARGEST_LOOP:
        return False
    terms = _partition(loop).terms
    fits = 0 < len(terms) <= _MOST_TERMS and all(map(fits_a_word, terms))
    return fits and facts.at(loop).trips(loop)[1] >= _FEWEST_TRIPS


def _relay(loop: ir.Operation, words: ir.Value, chunk: int, helpers: int) -> None:
    """Replace a loop by one over chunks, whose terms are computed in parallel and used in order."""
    parallel, serial, terms = _partition(loop)
    (start, stop, _, *initial), (counter, *arguments) = loop.operands, body(loop).arguments
    inner_loops: list[ir.Operation] = []

    def run_parallel_ops(iteration: ir.Value) -> Renaming:
        renaming = {counter: iteration}
        for op in parallel:
            copy(op, renaming)
        return renaming

    def address(slot: ir.Value, row: int) -> list[Address]:
        return [(words, build.add(slot, row * chunk))]

    def run_chunk(number: ir.Value, *carried: ir.Value) -> Sequence[ir.Value]:
        done = build.mul(number, chunk)
        first, count = build.add(start, done), build.min_(build.sub(trips, done), chunk)

        def produce(turn: ir.Value) -> None:
            inner_loops.append(turn.owner.owner.operation)
            slot = build.add(build.mul(turn, helpers), build.lane())
            # Helpers past the end repeat the last iteration, whose indices are known to be safe.
            renaming = run_parallel_ops(build.add(first, build.min_(slot, build.sub(count, 1))))
            for row, term in enumerate(terms):
                spill(renaming[term], address(slot, row))

        def consume(slot: ir.Value, *values: ir.Value) -> list[ir.Value]:
            inner_loops.append(slot.owner.owner.operation)
            # Of these copies, all that only feed the terms are dead once the terms are reloaded.
            renaming = run_parallel_ops(build.add(first, slot))
            renaming.update(zip(arguments, values, strict=True))
            for row, term in enumerate(terms):
                renaming[term] = reload(term.type, address(slot, row))
            for op in serial:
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
    for each, factor in zip(inner_loops, (_PRODUCER_UNROLL, _CONSUMER_UNROLL), strict=True):
        unroll(each, factor)


def _obstacle(stage: ir.Operation, loops: list[ir.Operation]) -> str | None:
    if threads_cooperate(stage):
        return "its threads work together"
    read = accessed_buffers(stage, "vyre.read")
    are_results_used = not all(map(is_unused, results_of(stage, *ATOMICS)))
    if are_results_used or read & accessed_buffers(stage, *ATOMICS):
        return "the order of its atomics matters"
    if any(read & written_buffers(loop) for loop in loops):
        return "it stores what its thread reads"
    return None


def _leave_stores_to_the_first(stage: ir.Operation, is_first: ir.Value) -> None:
    read = accessed_buffers(stage, "vyre.read")
    for op in nested(stage, *STORES):
        if is_workgroup_memory(op.operands[WORDS]):
            continue
        with before(op):
            op.operands[MASK] = build.and_(is_first, op.operands[MASK])
        if op.operands[WORDS] in read:  # All helpers must read the same words, before and after.
            for side in (before, after):
                with side(op):
                    build.sync()


def _relay_stage(stage: ir.Operation) -> None:
    threads, total, target = threads_of(stage), total_threads(stage), target_of(stage)
    if is_launch_fixed(stage) or not has_room_for_helpers(stage, total):
        return
    facts = Facts(stage)
    loops = [loop for loop in nested(stage, "scf.for") if _is_worth_relaying(loop, facts)]
    if not loops:
        return
    if obstacle := _obstacle(stage, loops):
        remark(stage, _PASS, f"a serial loop gets no helpers, because {obstacle}")
        return
    share = max(threads_to_fill_device(stage) // total, WARP)
    helpers = min(1 << share.bit_length() - 1, _MOST_HELPERS, target.max_threads)
    longest = max(facts.at(loop).trips(loop)[1] for loop in loops)
    rows = max(len(_partition(loop).terms) for loop in loops)
    room = min(_LONGEST_CHUNK, target.max_shared_bytes // 4 // rows, longest + helpers - 1)
    if not (chunk := room - room % helpers):
        return
    ids = gather_ids(stage)
    with at_start(body(stage)):
        words, group = build.shared(rows * chunk, dirty=True), build.group()
        ids.group.replace_all_uses_with(build.div(group, threads))
        ids.local.replace_all_uses_with(build.rem(group, threads))
        is_first = build.equal(build.lane(), 0)
    for loop in loops:
        _relay(loop, words, chunk, helpers)
    _leave_stores_to_the_first(stage, is_first)
    relaunch(stage, helpers, dataclasses.replace(extents_of(stage)[0], times=threads))
    tidy(stage)
    fold_stage(stage)
    remark(stage, _PASS, f"{helpers} helpers load for each thread's serial loop")


@named_pass(_PASS)
def relay_loops(module: ir.Operation) -> None:
    """Turns each of a few threads into a workgroup, which loads a long loop's terms in parallel.

        for j: sum += f(x[j])    =>    for each chunk of iterations:
                                           tile[helper] = f(x[first + helper]); barrier
                                           for k: sum += tile[k]; barrier

    The terms are staged in workgroup memory, and the arithmetic on them keeps its order. Every
    thread of the workgroup computes the same, and only the first stores. This is right when the
    original threads do not cooperate, use no result of an atomic, and read nothing that the loop
    stores.
    """
    for stage in stages(module):
        _relay_stage(stage)
