"""Deals the invocations of a stage in normal form out to the threads that its schedule asks for."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import reduce

from vyre_mlir.artifact.plan import Extent
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.affine import Affine, atom
from vyre_mlir.lowering.analysis.effects import MASK, STORES, WORDS, is_workgroup_memory
from vyre_mlir.lowering.editing import move_here
from vyre_mlir.lowering.kernel import extents_of, most_groups, set_launch, stages, threads_of
from vyre_mlir.lowering.optimize.geometry import code_of, threads_cooperate
from vyre_mlir.lowering.optimize.scheduling.axes import gather_coordinates
from vyre_mlir.lowering.optimize.scheduling.options import Options
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, Schedule, schedule_of
from vyre_mlir.lowering.walk import at_end, at_start, before, body, nested

TILE_LOOP = "vyre.tile_loop"  # Marks a loop over a thread's invocations, until it is jammed.
PLACED = "vyre.placed"  # Marks a stage whose launch already follows its schedule.


def unplaced_stages(module: ir.Operation) -> Iterator[tuple[ir.Operation, Schedule]]:
    for stage in stages(module):
        if PLACED not in stage.attributes and (schedule := schedule_of(stage)):
            yield stage, schedule


def loop_over_tile(tile: int, run: int, pitch: int, each: Callable[[Affine, Affine], None]) -> None:
    """Build the loops over one axis of a tile, whose runs start `pitch` invocations apart.

    `each` takes where the run starts, and the place in the run.
    """

    def loop(count: int, inside: Callable[[Affine], None]) -> None:
        def marked(counter: ir.Value) -> None:
            counter.owner.owner.attributes[TILE_LOOP] = ir.UnitAttr.get()
            inside(atom(counter))

        if count == 1:
            inside(Affine())
        else:
            build.loop(0, count, marked)

    loop(tile // run, lambda number: loop(run, lambda place: each(number * pitch, place)))


class Placement:
    """The ids of the new threads. Until `finish`, the code still has its old `coordinates`."""

    def __init__(self, stage: ir.Operation, schedule: Schedule) -> None:
        if threads_of(stage) != 1 or threads_cooperate(stage):
            raise CompileError(
                "a stage with this schedule must be in normal form",
                fix="run vyre-choose-schedules, or give it `vyre.threads = 1` and no barriers",
                place=str(stage.location),
            )
        self.stage, self.schedule = stage, schedule
        self.coordinates, self._extents = gather_coordinates(stage), extents_of(stage)
        self._code, self.options = code_of(stage), Options(stage)
        self._actual: list[ir.Value] = []  # Those of the invocation that the code runs as.
        self.positions: list[ir.Value] = []  # Where that invocation lies in its block.
        self.checks: list[ir.Value] = []  # That it exists, for each axis on which it may not.
        rows = math.prod(schedule.threads)
        with at_start(body(stage)):
            self.lane = build.lane()
            self._starts = [atom(build.group(axis)) * schedule.block[axis] for axis in AXES]
            self._counts = [self._count(axis) for axis in AXES]
            first = rows if schedule.sharers_apart else schedule.sharers
            low, high = build.rem(self.lane, first), build.div(self.lane, first)
            self.row, self.sharer = (low, high) if schedule.sharers_apart else (high, low)
            strides = (math.prod(schedule.threads[:axis]) for axis in AXES)
            pairs = zip(strides, schedule.threads, strict=True)
            self._locals = [build.rem(build.div(self.row, stride), n) for stride, n in pairs]

    def _count(self, axis: int) -> ir.Value:
        extent = self._extents[axis]
        if extent.least == extent.most:
            return build.constant(extent.most)
        return build.and_(build.grid(axis), -self.schedule.multiple[axis])

    def _has_edge(self, axis: int) -> bool:
        extent, block = self._extents[axis], self.schedule.block[axis]
        return block > 1 and (extent.least != extent.most or extent.most % block != 0)

    def clamped(self, axis: int, start: Affine, place: Affine, run: int) -> ir.Value:
        """The coordinate of a position in the block, or of an invocation that can stand in for it.

        Its whole run is moved back from the edge, so that the run's accesses can still be merged.
        """
        first = self._starts[axis] + start
        if self._has_edge(axis):
            first = atom(build.min_(first.emit(), build.sub(self._counts[axis], run)))
        return (first + place).emit()

    def wrap(self, *, clamps: bool) -> ir.Value:
        """Put the code in loops over the thread's tile, and return whether its invocation exists.

        Where it does not, the code is skipped. With `clamps` it runs as another invocation instead,
        so that all threads stay together, and the caller must mask its stores.
        """
        schedule, exists = self.schedule, []

        def visit(axes: list[int]) -> None:
            if not axes:
                exists.append(reduce(build.and_, self.checks, build.constant(True)))
                if clamps:
                    move_here(self._code)
                else:
                    build.branch(exists[0], lambda: move_here(self._code))
                return
            *inner, axis = axes
            run = schedule.run[axis]

            def each(start: Affine, place: Affine) -> None:
                start += atom(self._locals[axis]) * run
                first, position = self._starts[axis] + start, start + place
                own = actual = (first + place).emit()
                if clamps and schedule.chunk and schedule.multiple[axis] % run:
                    # Staged operands go by position, so no invocation that exists may move.
                    actual = self.clamped(axis, position, Affine(), 1)
                elif clamps:
                    actual = self.clamped(axis, start, place, run)
                self.positions.insert(0, position.emit())
                self._actual.insert(0, actual)
                if not self._has_edge(axis):
                    pass
                elif schedule.multiple[axis] % run == 0:
                    self.checks.append(build.less(first.emit(), self._counts[axis]))
                elif clamps and not schedule.chunk:
                    self.checks.append(build.compare("uge", actual, first.emit()))
                else:
                    self.checks.append(build.less(own, self._counts[axis]))
                visit(inner)

            loop_over_tile(schedule.tile[axis], run, schedule.threads[axis] * run, each)

        with at_end(body(self.stage)):
            visit(list(AXES))
        return exists[0]

    def finish(self) -> None:
        for old, new in zip(self.coordinates, self._actual, strict=True):
            old.replace_all_uses_with(new)
        x, y, z = map(self._workgroups, AXES)
        set_launch(self.stage, self.schedule.workgroup, (x, y, z))
        self.stage.attributes[PLACED] = ir.UnitAttr.get()

    def _workgroups(self, axis: int) -> Extent:
        extent, block = self._extents[axis], self.schedule.block[axis]
        least, most = (
            -(-count // block) for count in (extent.least, most_groups(self.stage, axis))
        )
        return dataclasses.replace(extent, divide=extent.divide * block, least=least, most=most)


def mask_stores(ops: list[ir.Operation], flag: ir.Value) -> None:
    """Make these ops change storage, and report faults, only where `flag` holds."""
    for store in (store for op in ops for store in nested(op, *STORES)):
        if not is_workgroup_memory(store.operands[WORDS]):
            with before(store):
                store.operands[MASK] = build.and_(flag, store.operands[MASK])
