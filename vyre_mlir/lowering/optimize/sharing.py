"""Has several threads, its *sharers*, run each invocation, and divides its long loops among them."""

import math
from collections.abc import Callable, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.errors import CompileError
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.affine import Affine, atom
from vyre_mlir.lowering.analysis.effects import ACCESSES, STORES, observable_buffers
from vyre_mlir.lowering.analysis.polynomials import Polynomials
from vyre_mlir.lowering.editing import Renaming, add_results, rebuild, tidy
from vyre_mlir.lowering.kernel import remark
from vyre_mlir.lowering.optimize.chunks import Chunks
from vyre_mlir.lowering.optimize.geometry import WARP
from vyre_mlir.lowering.optimize.placement import Placement, mask_stores, unplaced_stages
from vyre_mlir.lowering.optimize.prefetch import LOAD_AHEAD
from vyre_mlir.lowering.optimize.scheduling.options import Sharing
from vyre_mlir.lowering.optimize.scheduling.recurrences import Extremum, Total
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD
from vyre_mlir.lowering.optimize.unroll import run_iterations
from vyre_mlir.lowering.spill import from_word, reload, spill, to_word
from vyre_mlir.lowering.walk import (
    after,
    at_end,
    at_start,
    before,
    body,
    definition,
    erase,
    is_unused,
    nested,
    statements,
    terminator,
)

_PASS = "vyre-share-loops"
_ORDERED_UNROLL = 32  # The ordered part of an iteration is short, and waits for nothing but itself.

Values = Sequence[ir.Value]


class _Team:
    """The threads of a workgroup, and the workgroup memory through which they pass values."""

    def __init__(self, placement: Placement, most_terms: int) -> None:
        self._placement, schedule = placement, placement.schedule
        self._schedule, self._rows = schedule, math.prod(schedule.threads)
        self._chunk = schedule.sharers * schedule.unroll
        self._pitch = max(self._chunk, QUAD) + QUAD  # The padding puts rows in different banks.
        with at_start(body(placement.stage)):
            self._terms = build.shared(max(most_terms * self._rows * self._pitch, 1), dirty=True)
            self._mail = build.shared(schedule.workgroup, dirty=True)
        low, high = (
            (self._rows, schedule.workgroup) if schedule.sharers_apart else (1, schedule.sharers)
        )
        distances = [1 << bit for bit in range(schedule.workgroup.bit_length() - 1)]
        # The threads at these distances run the same invocation, and those at the others do not.
        self._within = [it for it in distances if low <= it < high]
        self._across = [it for it in distances if it not in self._within]

    def _swap(self, value: ir.Value, distance: int) -> ir.Value:
        """The value that the thread has whose lane differs from this one's in one bit."""
        lane = self._placement.lane
        other = build.xor(lane, distance)
        if distance < WARP:
            moved = build.emit(
                "vyre.exchange", lane.type, to_word(value), build.and_(other, WARP - 1)
            )
            return from_word(moved, value.type)
        build.sync()
        spill(value, [(self._mail, lane)])
        build.sync()
        return reload(value.type, [(self._mail, other)])

    def _butterfly(
        self, values: Values, merge: Callable[[Values, Values], Values], distances: list[int]
    ) -> Values:
        for distance in distances:
            values = merge(values, [self._swap(value, distance) for value in values])
        return values

    def _take_turns(
        self, chunks: Chunks, sharing: Sharing, done: ir.Value, carried: Values, width: int
    ) -> tuple[Values, list[tuple[Affine, Renaming]]]:
        """Run this sharer's iterations of a chunk. Returns each one's place in it, and its values.

        In place of an iteration past the end, a sharer runs the first ones without their stores.
        A ragged loop may have none, so there it makes no access at all.
        """
        schedule, left = self._schedule, chunks.left(done)
        slots, counters, exist = [], [], []
        for turn in range(schedule.unroll // width):
            start = atom(self._placement.sharer) * width + turn * schedule.sharers * width
            exists, first = build.less(start.emit(), left), build.add(start.emit(), done)
            if not sharing.is_ragged:
                first = build.select(exists, first, 0)
            for step in range(width):
                slots.append(start + step)
                counters.append(build.add(build.add(first, chunks.start), step))
                exist.append(exists)
        masked = ACCESSES if sharing.is_ragged else STORES
        results, renamings = run_iterations(
            chunks.loop, counters, carried, ops=sharing.parallel, exist=exist, masked=masked
        )
        return results, list(zip(slots, renamings, strict=True))

    def share(self, loop: ir.Operation, sharing: Sharing) -> None:
        width = min(self._schedule.width, Polynomials().trips_alignment(loop))
        (self._relay if sharing.recurrences is None else self._split)(loop, sharing, width)

    def _relay(self, loop: ir.Operation, sharing: Sharing, width: int) -> None:
        chunks = Chunks(loop, self._chunk, is_one=self._schedule.is_one_chunk)
        if sharing.is_ragged:  # The barriers need the same number of chunks in every thread.
            with before(loop):
                (chunks.count,) = self._butterfly(
                    [chunks.count], lambda a, b: [build.max_(*a, *b)], self._across
                )

        def address(number: int, slot: Affine) -> list[tuple[ir.Value, ir.Value]]:
            row = atom(self._placement.row) + number * self._rows
            return [(self._terms, (row * self._pitch + slot).emit())]

        def reload_terms(slot: ir.Value) -> Renaming:
            terms = enumerate(sharing.terms)
            return {term: reload(term.type, address(n, atom(slot))) for n, term in terms}

        def run_chunk(done: ir.Value, *carried: ir.Value) -> Values:
            _, iterations = self._take_turns(chunks, sharing, done, (), width)
            for number, term in enumerate(sharing.terms):
                for slot, renaming in iterations:
                    spill(renaming[term], address(number, slot))
            unroll = QUAD if sharing.is_ragged else min(_ORDERED_UNROLL, self._chunk)
            return chunks.consume(done, carried, unroll, reload_terms)

        chunks.run(run_chunk, *(() if sharing.is_ragged else (LOAD_AHEAD,)))
        for op in reversed(sharing.parallel):
            if all(map(is_unused, op.results)):
                erase(op)

    def _split(self, loop: ir.Operation, sharing: Sharing, width: int) -> None:
        groups: list[tuple[list[int], Callable[[Values, Values], Values]]] = []
        for recurrence in sharing.recurrences or ():
            if isinstance(recurrence, Total):
                groups.append(([recurrence.position], _adder(recurrence.kind)))
                with before(loop):
                    is_first, place = (
                        build.equal(self._placement.sharer, 0),
                        3 + recurrence.position,
                    )
                    identity = build.REDUCTIONS[recurrence.kind][1]
                    loop.operands[place] = build.select(is_first, loop.operands[place], identity)
            else:
                groups.append(
                    ([*recurrence.positions, len(loop.results)], _chooser(loop, recurrence))
                )
                loop = _carry_iteration(loop, recurrence)
        whole, chunks = (
            Sharing(statements(body(loop)), [], [], sharing.is_ragged),
            Chunks(loop, self._chunk, is_one=self._schedule.is_one_chunk),
        )
        results = chunks.run(
            lambda done, *carried: self._take_turns(chunks, whole, done, carried, width)[0]
        )
        uses = [[(use.owner, use.operand_number) for use in it.uses] for it in results]
        with before(loop):
            for positions, merge in groups:
                merged = self._butterfly([results[n] for n in positions], merge, self._within)
                for position, value in zip(positions, merged, strict=True):
                    for user, number in uses[position]:
                        user.operands[number] = value
        erase(loop)


def _adder(kind: str) -> Callable[[Values, Values], Values]:
    return lambda ours, theirs: [build.combine(kind, *ours, *theirs)]


def _carry_iteration(loop: ir.Operation, extremum: Extremum) -> ir.Operation:
    """Make a loop also carry when its extremum last changed, counting from 1."""
    with before(loop):
        loop = add_results(loop, [build.constant(0)])
    end, last = terminator(body(loop)), len(loop.results) - 1
    with at_end(body(loop)):
        now = build.add(build.sub(body(loop).arguments[0], loop.operands[0]), 1)
        end.operands[last] = build.select(extremum.comparison.result, now, end.operands[last])
    return loop


def _chooser(loop: ir.Operation, extremum: Extremum) -> Callable[[Values, Values], Values]:
    """Of two sharers' extrema, the later replaces the earlier if the loop would have let it."""
    test = extremum.comparison
    is_old_first = test.operands[0] == body(loop).arguments[extremum.positions[0] + 1]

    def replaces(later: Values, earlier: Values) -> ir.Value:
        operands = (later[0], earlier[0])
        return rebuild(test, operands[::-1] if is_old_first else operands)[0]

    def merge(ours: Values, theirs: Values) -> Values:
        is_later = build.less(ours[-1], theirs[-1])
        wins = build.or_(
            build.and_(is_later, replaces(theirs, ours)),
            build.not_(build.or_(is_later, replaces(ours, theirs))),
        )
        return [build.select(wins, a, b) for a, b in zip(theirs, ours, strict=True)]

    return merge


def _share_stage(placement: Placement) -> None:
    stage, schedule, options = placement.stage, placement.schedule, placement.options
    sharings = options.sharings(one_per_workgroup=math.prod(schedule.threads) == 1)
    loops = [(op, sharings[body(op)]) for op in nested(stage, "scf.for") if body(op) in sharings]
    if not loops:
        raise CompileError(
            "the stage has no loop that threads could share",
            fix="give its schedule no `sharers`",
            place=str(stage.location),
        )
    changing = [op for op in statements(body(stage)) if options.contested & observable_buffers(op)]
    divided = [store for _, it in loops for op in it.parallel for store in nested(op, *STORES)]
    undivided = [op for op in nested(stage, *STORES) if op not in divided]
    exists = placement.wrap(clamps=True)
    with after(definition(placement.sharer)):
        is_first = build.equal(placement.sharer, 0)
    mask_stores(undivided, is_first)
    for op in changing:  # All sharers must read the same words, before and after.
        for side in (before, after):
            with side(op):
                build.sync()
    team = _Team(placement, max(len(sharing.terms) for _, sharing in loops))
    for loop, sharing in loops:
        team.share(loop, sharing)
        how = "make the terms of an ordered loop" if sharing.terms else "divide a loop"
        remark(stage, _PASS, f"{schedule.sharers} threads {how}")
    mask_stores([stage], exists)
    placement.finish()
    tidy(stage)


@named_pass(_PASS)
def share_loops(module: ir.Operation) -> None:
    """Runs each invocation on several threads, which take turns at the iterations of its loops.

        for k: sum += f(a[row, k])    =>    for each chunk of iterations:
                                                terms[row, sharer] = f(a[row, first + sharer])
                                                barrier; for k: sum += terms[row, k]; barrier

    A loop that carries only integer reductions, extrema and their positions is divided outright,
    and the sharers then combine their results. Ties go as they would in order. Any other loop, such
    as a float sum, keeps its order: only its terms are computed in parallel. Outside those loops
    all sharers compute the same, and the first one stores. Rows may differ in length.
    """
    for stage, schedule in unplaced_stages(module):
        if schedule.sharers > 1:
            _share_stage(Placement(stage, schedule))
