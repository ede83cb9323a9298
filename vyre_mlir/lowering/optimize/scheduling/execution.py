"""How often one thread of a GPU runs each part of a stage, under a schedule."""

import math
from typing import NamedTuple

from vyre_mlir.lowering.optimize.geometry import WARP
from vyre_mlir.lowering.optimize.scheduling.options import AxisSet, Operand
from vyre_mlir.lowering.optimize.scheduling.profile import Loop, Place, Profile
from vyre_mlir.lowering.optimize.scheduling.schedule import Schedule

# How much longer a loop takes each time that twice as many threads wait for the longest. Rows of
# data differ more in length than the searches of neighbouring points do.
_SPREAD = {"scf.for": 1 / 4, "scf.while": 1 / 12}


class Run(NamedTuple):
    """What becomes of one loop. The counts are for a thread's whole run."""

    is_shared: bool
    is_staged: bool
    unroll: int
    jam: int
    entries: float  # How often the loop starts.
    trips: float  # Its own iterations each time, as the longest of those that wait for each other.
    padded: float  # The same, rounded up to whole chunks.
    steps: float  # The chunks, or the unrolled batches, each time.


class Copies(NamedTuple):
    runs: float  # How often a thread runs an op.
    written: float  # How many times the op stands in the code.


class Execution:
    """The `Run` of every loop, and the `Copies` of any op."""

    def __init__(self, profile: Profile, length: int, schedule: Schedule) -> None:
        self.schedule, self.block, self._length = schedule, schedule.block, length
        self.runs: dict[Loop | None, Run] = {None: Run(False, False, 1, 1, 1, 1, 1, 1)}
        for loop in profile.loops:
            self.runs[loop] = self._run(loop)

    def tile(self, axes: AxisSet) -> int:
        return math.prod(self.schedule.tile[axis] for axis in axes)

    def _waiting(self, loop: Loop) -> float:
        if not loop.axes or loop.trips is not None:
            return 1
        schedule = self.schedule
        in_warp = max(WARP // schedule.sharers, 1)
        across = min(in_warp, schedule.threads[0])
        reach = across * schedule.run[0] + in_warp / across * (len(loop.axes) > 1)
        return 1 + math.log2(reach) * _SPREAD[loop.op.name]

    def _run(self, loop: Loop) -> Run:
        schedule, outer = self.schedule, self.runs[loop.outer]
        is_alone = math.prod(schedule.threads) == 1
        is_shared = (
            schedule.sharers > 1
            and bool(loop.sharing)
            and (is_alone or not loop.needs_own_workgroup)
        )
        is_staged = bool(schedule.chunk and loop.operands)
        unroll = schedule.unroll if not loop.inner and loop.op.name == "scf.for" else 1
        jam = schedule.jam if loop.outer and loop.outer.can_jam else 1
        trips = padded = loop.expected_trips(self._length) * self._waiting(loop)
        steps = trips / unroll / jam
        if is_shared or is_staged:
            chunk = schedule.chunk or schedule.sharers * schedule.unroll
            steps = trips / chunk + 1 / 2 if loop.axes else math.ceil(trips / chunk)
            padded = steps * chunk
        entries = outer.entries * (outer.padded if outer.is_shared else outer.trips)
        return Run(is_shared, is_staged, unroll, jam, entries, trips, padded, steps)

    def is_in_shared_loop(self, place: Place) -> bool:
        return place.loop is not None and self.runs[place.loop.nest[0]].is_shared

    def staged_operand(self, place: Place) -> Operand | None:
        return place.operand if self.runs[place.loop].is_staged else None

    def values_of(self, operand: Operand) -> int:
        """How many values of a staged operand a block has in each iteration."""
        return math.prod(self.block[axis] for axis in operand.axes)

    def share_of(self, operand: Operand) -> float:
        """How many values of a staged operand each thread computes for a chunk."""
        return max(self.values_of(operand) * self.schedule.chunk / self.schedule.workgroup, 1)

    def copies(self, place: Place) -> Copies:
        run = self.runs[place.loop]
        if operand := self.staged_operand(place):
            return Copies(run.entries * run.steps * self.share_of(operand), self.share_of(operand))
        iterations = run.trips
        if self.is_in_shared_loop(place) and place.is_parallel:
            iterations = run.padded / self.schedule.sharers
        tile, jam = self.tile(place.axes), 1 if place.ignores_outer else run.jam
        # An unrolled loop is followed by one for the remaining iterations.
        written = tile * jam * (run.unroll + (place.loop is not None))
        return Copies(run.entries * iterations * tile * jam / run.jam, written)

    def loads_in_flight(self, loop: Loop | None) -> float:
        """The iterations whose loads a thread waits for together."""
        run = self.runs[loop]
        if run.is_staged:
            return 2 * self.schedule.chunk  # The next chunk is loaded during this one.
        is_shared = loop is not None and self.runs[loop.nest[0]].is_shared
        return min(run.unroll, run.trips) * run.jam * (self.schedule.sharers if is_shared else 1)
