"""Unrolls loops, so that several iterations' loads are in flight at once and can be merged."""

from collections.abc import Sequence
from typing import NamedTuple

from vyre_mlir.dialect.base import SideEffect
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.cost import INSTRUCTIONS
from vyre_mlir.lowering.analysis.dataflow import backward_slice, control_values, dependents
from vyre_mlir.lowering.analysis.dependence import iterations_are_independent
from vyre_mlir.lowering.analysis.effects import (
    ACCESSES,
    ATOMICS,
    MASK,
    WORDS,
    is_pure,
    is_workgroup_memory,
    ops_with,
    unknown_ops,
    written_buffers,
)
from vyre_mlir.lowering.analysis.loops import counts_by_one, is_innermost
from vyre_mlir.lowering.analysis.polynomials import Polynomials
from vyre_mlir.lowering.analysis.ranges import Facts
from vyre_mlir.lowering.editing import Renaming, copy, tidy
from vyre_mlir.lowering.kernel import is_seldom_run, remark, stages, target_of
from vyre_mlir.lowering.optimize.jam import Jam
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD, Schedule, schedule_of
from vyre_mlir.lowering.walk import (
    before,
    body,
    is_inside,
    nested,
    operands_within,
    replace,
    results_of,
    setting,
    statements,
    yielded,
)

_PASS = "vyre-batch-loads"
UNROLL = (
    "vyre.unroll"  # The factor for a loop that a mechanism has made, in place of the schedule's.
)
_SHORT_TRIPS = 16
_LARGEST_UNROLLED = 800  # The most instructions that a fully unrolled loop may become.
_LARGEST_BODY = 1024  # The most instructions for a loop in a stage that has no schedule.
_USUAL = Schedule(unroll=8)


class EarlyLoads(NamedTuple):
    """The loads of a loop's body that need no earlier iteration."""

    ops: list[ir.Operation]  # The loads and all that they need, operands first.
    words: list[ir.Value]


def _free_reads(loop: ir.Operation) -> list[ir.Value]:
    """The reads of storage in a loop's body that no store of this or an earlier iteration reaches."""
    reads = [op for op in statements(body(loop)) if op.name == "vyre.read"]
    reads = [op for op in reads if not is_workgroup_memory(op.operands[WORDS])]
    if not reads or unknown_ops(loop):
        return []
    has_barriers = ops_with(loop, SideEffect.CONVERGE)
    stored = (
        set() if not has_barriers and iterations_are_independent(loop) else written_buffers(loop)
    )
    free = []
    for op in statements(body(loop)):
        if op in reads and op.operands[WORDS] not in stored:
            free.append(op.result)
        stored |= written_buffers(op)
    return free


def _waiting(loop: ir.Operation, free: Sequence[ir.Value] = ()) -> set[ir.Value]:
    changing = (it for it in results_of(loop, "vyre.read", *ATOMICS) if it not in free)
    return dependents([*list(body(loop).arguments)[1:], *changing])


def early_loads(loop: ir.Operation) -> EarlyLoads:
    counter, free = body(loop).arguments[0], _free_reads(loop)

    def is_given(value: ir.Value) -> bool:
        return value == counter or not is_inside(value, loop)

    moving = dependents([counter]) - _waiting(loop, free)
    fetched = [op.result for op in statements(body(loop)) if op.name == "vyre.fetch"]
    early = [
        it for it in fetched + free if it in moving and backward_slice([it], is_given) is not None
    ]
    return EarlyLoads(backward_slice(early, is_given) or [], early)


def jammable_ops(loop: ir.Operation) -> list[ir.Operation]:
    """The ops of an outer loop that need no earlier iteration, if an inner loop is among them."""
    waiting, found = _waiting(loop), []
    for op in statements(body(loop)):
        if is_pure(op) and waiting.isdisjoint(operands_within(op)):
            found.append(op)
        else:
            waiting.update(op.results)
    moving = dependents([body(loop).arguments[0]])
    can_fuse = any(op.name == "scf.for" and moving.isdisjoint(control_values(op)) for op in found)
    return found if can_fuse else []


def run_iterations(
    loop: ir.Operation,
    counters: Sequence[ir.Value],
    carried: Sequence[ir.Value],
    *,
    ops: Sequence[ir.Operation] | None = None,
    exist: Sequence[ir.Value] = (),
    masked: Sequence[str] = ACCESSES,
) -> tuple[Sequence[ir.Value], list[Renaming]]:
    """Copy a loop's body, or some `ops` of it, for each counter. The loads go first.

    Where an iteration's flag in `exist` is false, it makes none of the `masked` accesses and leaves
    the carried values alone. Returns the final carried values, and each iteration's renaming.
    """
    ops = statements(body(loop)) if ops is None else ops
    jam, arguments = Jam(loop, counters), list(body(loop).arguments)[1:]
    ahead = {op.results[0] for op in early_loads(loop).ops if len(op.results)}
    together = [] if exist else jammable_ops(loop)
    early = together or [op for op in ops if not ahead.isdisjoint(op.results)]
    late = [op for op in ops if op not in early]

    def copy_each(some: Sequence[ir.Operation], number: int) -> None:
        for op in some:
            twin = copy(op, jam.copies[number])
            for access in nested(twin, *masked) if exist else ():
                with before(access):
                    access.operands[MASK] = build.and_(exist[number], access.operands[MASK])

    jam.build(together)
    for number in range(0 if together else len(counters)):
        copy_each(early, number)
    for number, renaming in enumerate(jam.copies):
        renaming.update(zip(arguments, carried, strict=False))
        copy_each(late, number)
        results = (renaming.get(value, value) for value in yielded(body(loop)))
        pairs = zip(results, carried, strict=False)
        carried = [build.select(exist[number], new, old) if exist else new for new, old in pairs]
    return carried, jam.copies


def _is_unrollable(loop: ir.Operation) -> bool:
    return (
        counts_by_one(loop) and not is_seldom_run(loop) and not ops_with(loop, SideEffect.CONVERGE)
    )


def unroll_short_loops(stage: ir.Operation, keep: str = UNROLL) -> None:
    """Fully unroll the nests of loops with few iterations, unless they are marked `keep`."""
    loops = [op for op in nested(stage, "scf.for") if _is_unrollable(op)]
    facts = Facts(stage)
    for loop, (trips, most) in [(op, facts.at(op).trips(op)) for op in loops]:
        if (
            trips != most
            or trips > _SHORT_TRIPS
            or keep in loop.attributes
            or UNROLL in loop.attributes
        ):
            continue
        if is_innermost(loop) and trips * INSTRUCTIONS.size(loop) <= _LARGEST_UNROLLED:
            with before(loop):
                counters = [build.add(loop.operands[0], number) for number in range(trips)]
                replace(loop, run_iterations(loop, counters, list(loop.operands)[3:])[0])


def unroll(loop: ir.Operation, factor: int) -> ir.Operation:
    """Put an unrolled copy in front of `loop`, which is left to run the remaining iterations.

    The loop is erased if none can remain. Returns the copy.
    """
    start, stop, _, *initial = loop.operands
    is_exact, made = Polynomials().trips_alignment(loop) % factor == 0, []

    def batch(number: ir.Value, *carried: ir.Value) -> Sequence[ir.Value]:
        made.append(number.owner.owner.operation)
        first = build.add(build.mul(number, factor), start)
        return run_iterations(loop, [build.add(first, n) for n in range(factor)], carried)[0]

    with before(loop):
        batches = build.div(build.sub(build.max_(start, stop), start), factor)
        results = build.loop(0, batches, batch, initial)
        loop.operands[0] = build.add(build.mul(batches, factor), start)
    for position, result in enumerate(results):
        loop.operands[3 + position] = result
    if is_exact:
        replace(loop, results)
    return made[0]


def _factor(loop: ir.Operation, schedule: Schedule | None, facts: Facts) -> int:
    if UNROLL in loop.attributes:
        return int(setting(loop, UNROLL))
    if facts.at(loop).trips(loop)[1] <= _SHORT_TRIPS // 2 or not early_loads(loop).words:
        return 1
    room = _LARGEST_BODY // INSTRUCTIONS.size(loop) if schedule is None else schedule.unroll
    return 1 << max(min((schedule or _USUAL).unroll, room).bit_length() - 1, 0)


def _batch_stage(stage: ir.Operation, schedule: Schedule | None) -> None:
    jam = (schedule or _USUAL).jam
    for loop in nested(stage, "scf.for") if jam > 1 else ():
        if (
            _is_unrollable(loop)
            and all(map(is_innermost, nested(loop, "scf.for")[:-1]))
            and jammable_ops(loop)
        ):
            unroll(loop, jam)
            remark(
                stage, _PASS, f"{jam} iterations of an outer loop run their inner loops together"
            )
    facts = Facts(stage)
    loops = [op for op in nested(stage, "scf.for") if _is_unrollable(op) and is_innermost(op)]
    factors = [_factor(loop, schedule, facts) for loop in loops]
    for loop, factor in zip(loops, factors, strict=True):
        # Unrolling in two steps lets the remaining iterations use quads as well.
        whole = min(Polynomials().trips_alignment(loop), factor)
        step = whole if whole >= QUAD else 1
        grouped = unroll(loop, step) if step > 1 else loop
        if factor > step:
            unroll(grouped, factor // step)
    for factor in sorted(set(factors) - {1}):
        remark(stage, _PASS, f"a loop loads for {factor} iterations at once")
    if loops:
        tidy(stage)


@named_pass(_PASS)
def batch_loads(module: ir.Operation) -> None:
    """Unrolls an innermost loop, and issues the loads of all the copies before any is used.

        for j: sum += x[j]    =>    for j in steps of 8: a = x[j]; b = x[j + 1]; ...
                                                         sum += a; sum += b; ...

    It moves only loads that no store of the loop can reach, at indices that depend on no earlier
    iteration. The arithmetic keeps its order, so float sums are unchanged. The schedule
    gives the factor, and may also have an outer loop unrolled and its inner loops fused. On a GPU,
    a stage without a schedule is unrolled by 8.
    """
    for stage in stages(module):
        schedule = schedule_of(stage)
        if (schedule or target_of(stage).is_simt) and not is_seldom_run(stage):
            _batch_stage(stage, schedule)
