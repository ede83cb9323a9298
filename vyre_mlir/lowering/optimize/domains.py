"""The iterations of a loop, over all the threads that run it, laid out as threads of their own."""

from dataclasses import dataclass
from itertools import pairwise

from vyre_mlir.artifact.plan import MAX_LANES
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import extents_of, target_of
from vyre_mlir.lowering.optimize.affine import Affine, Forms
from vyre_mlir.lowering.optimize.cutting import stage_of
from vyre_mlir.lowering.optimize.editing import ancestors, move_here, statements
from vyre_mlir.lowering.optimize.effects import ACCESSES, INDEX
from vyre_mlir.lowering.optimize.geometry import (
    THREADS,
    code_of,
    count_groups,
    exactly,
    full_device,
    gather_ids,
    launch,
    respell,
)
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.optimize.variance import dependents
from vyre_mlir.lowering.walk import (
    at_start,
    before,
    body,
    known,
    nested,
    producer,
    replace,
    terminator,
)

_WAVES = 4  # How many times over a loop of unknown length fills the device.


@dataclass(frozen=True)
class Domain:
    """Who runs a loop: the first `lanes` of the first `groups`, `trips` times if that is known."""

    groups: int
    lanes: int
    trips: int | None
    counter_first: bool  # Whether neighbouring threads take neighbouring iterations.

    @classmethod
    def of(cls, loop: ir.Operation) -> "Domain":
        stage = stage_of(loop)
        ids, facts, forms = gather_ids(stage), Facts(stage).at(loop), Forms()
        groups, lanes = (max(facts.range(value)[1], 0) + 1 for value in (ids.group, ids.lane))
        least, most = facts.trips(loop)
        is_known = least == most and most * groups * lanes < MAX_LANES // 2
        counter = body(loop).arguments[0]
        indices = [forms(op.operands[INDEX]) for op in nested(loop, *ACCESSES)]
        in_order = any(index.weight(counter) == 1 for index in indices)
        return cls(groups, lanes, most if is_known else None, is_known and in_order)

    @property
    def threads(self) -> int:
        return self.groups * self.lanes

    def _weights(self, trips: int) -> tuple[int, int, int]:
        """Of the iteration, the workgroup and the lane, in a thread's number."""
        if self.counter_first:
            return 1, self.lanes * trips, trips
        return self.threads, self.lanes, 1

    def number(self, loop: ir.Operation) -> ir.Value:
        """Build, inside the loop, the place of the current iteration in the domain."""
        iteration = build.sub(body(loop).arguments[0], loop.operands[0])
        group = build.group() if self.groups > 1 else build.constant(0)
        lane = build.lane() if self.lanes > 1 else build.constant(0)
        places = zip((iteration, group, lane), self._weights(self.trips or 0), strict=True)
        return Affine(dict(places)).emit()

    def launch(self, loop: ir.Operation) -> None:
        """Give each iteration a thread. The loop carries nothing, and is the only effect."""
        stage = stage_of(loop)
        trips = self.trips or max(_WAVES * full_device(stage) // self.threads, 1)
        ids, counter = gather_ids(stage), body(loop).arguments[0]
        threads = min(THREADS, target_of(stage).max_threads)
        code = code_of(stage)
        places = list(zip(self._weights(trips), (trips, self.groups, self.lanes), strict=True))
        with before(terminator(body(stage))):
            flat = build.add(build.mul(build.group(), threads), build.lane())
            iteration, group, lane = (build.rem(build.div(flat, w), n) for w, n in places)
            launched = build.less(group, count_groups(extents_of(stage)[0]))
            exists = build.and_(build.less(flat, trips * self.threads), launched)
            build.branch(exists, lambda: move_here(code))
        if self.trips:
            values = (counter, ids.group, ids.lane)
            weights = {v: w for v, (w, n) in zip(values, places, strict=True) if n > 1}
            if known(loop.operands[0]) == 0:
                respell(stage, Affine(weights), flat)
            _run_once(loop, iteration)
        else:
            run_every(loop, iteration, trips)
        ids.group.replace_all_uses_with(group)
        ids.lane.replace_all_uses_with(lane)
        launch(stage, threads, exactly(-(-trips * self.threads // threads)))


def _run_once(loop: ir.Operation, iteration: ir.Value) -> None:
    start, _, _, *initial = loop.operands
    with before(loop):
        values = (build.add(start, iteration), *initial)
        for argument, value in zip(body(loop).arguments, values, strict=True):
            argument.replace_all_uses_with(value)
        move_here(statements(body(loop)))
    replace(loop, initial)


def run_every(loop: ir.Operation, first: ir.Value, stride: int) -> None:
    """Leave the loop with iteration `first` and every `stride`th after it."""
    start, stop = loop.operands[:2]
    counter = body(loop).arguments[0]
    with before(loop):
        left = build.sub(build.max_(build.sub(build.max_(start, stop), start), first), first)
        rounds = build.add(build.div(build.sub(left, 1), stride), 1)
        loop.operands[0] = build.constant(0)
        loop.operands[1] = build.select(build.equal(left, 0), 0, rounds)
    with at_start(body(loop)):
        scaled = build.mul(counter, stride)
        counter.replace_all_uses_except(
            build.add(scaled, build.add(start, first)), producer(scaled)
        )


def first_thread_can_stand_in(op: ir.Operation, ids: list[ir.Value]) -> bool:
    """Whether the thread with these ids at 0 reaches `op` whenever any other does, in the same way.

    A guard may have been folded on the strength of the conditions around it, so they must hold.
    """
    varying, facts = dependents(ids), Facts(stage_of(op))
    for value in ids:
        facts = facts.bounded(value, (0, 0))

    def holds(condition: ir.Value, truth: bool) -> bool:
        if condition not in varying or facts.decide(condition) == truth:
            return True
        maker = producer(condition)
        if maker is None or maker.name != ("arith.andi" if truth else "arith.ori"):
            return False
        return all(holds(part, truth) for part in maker.operands)

    path = [op, *ancestors(op)]
    return all(
        holds(outer.operands[0], inner.block == body(outer))
        if outer.name == "scf.if"
        else varying.isdisjoint(list(outer.operands)[:3])
        for inner, outer in pairwise(path)
    )
