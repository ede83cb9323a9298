"""The cost model: how many cycles a GPU takes for a stage under a schedule.

It estimates the time that each resource would take if it were the only limit, and combines them.
Only the number of compute units and the limits come from the target. The rest is in `_Unit`, and
is about the same on all recent GPUs.
"""

import math
from collections import Counter
from dataclasses import dataclass

from vyre_mlir.artifact.target import Target
from vyre_mlir.lowering.optimize.geometry import WARP
from vyre_mlir.lowering.optimize.scheduling.options import AxisSet, Operand
from vyre_mlir.lowering.optimize.scheduling.profile import Launch, Loop, Place, Profile, Stream
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, QUAD, Schedule
from vyre_mlir.lowering.optimize.scheduling.traffic import (
    LINE,
    SECTOR,
    Box,
    Requests,
    footprint,
    requests,
)


class _Unit:
    """One compute unit. Times are in cycles, and sizes in words."""

    ISSUE = 4  # Warps that start an instruction in each cycle.
    THREADS, WORKGROUPS, REGISTERS, MEMORY = 2048, 32, 1 << 16, 48 << 10  # What it can hold.
    CACHE = 128 << 10  # Its share of the caches.
    CACHE_RATE, MEMORY_RATE = 7, 3.2  # Words in each cycle, from the last cache and from memory.
    MISS, HIT, DEPENDENT = 700, 60, 4.5  # The latency of a load, and of other instructions.
    START = 60  # Between the starts of two workgroups.
    BARRIER = 80


_START_UP, _BASE_REGISTERS, _MOST_REGISTERS = 24, 24, 168  # For each thread.
_TILE_DOUBT = 0.004  # For each invocation of a tile.
_ATOMIC_COST = 4  # Compared with a store.
_LARGEST_CODE = 1600  # More instructions than this take too long to compile.


@dataclass
class _Demand:
    """What one thread asks for, or one warp where its threads go together."""

    instructions: float = _START_UP
    code: float = 0
    lookups: float = 0
    waiting: float = 0  # Cycles in which it can issue nothing.
    cache_words: float = 0  # For a whole workgroup.
    workgroup_words: float = 0


class Estimate:
    """The cost of one schedule. `cycles` is infinite if the device cannot run it."""

    def __init__(
        self,
        profile: Profile,
        streams: list[Stream],
        launch: Launch,
        schedule: Schedule,
        target: Target,
    ) -> None:
        self._schedule, self._launch, self._block = schedule, launch, schedule.block
        self._has_loops = bool(profile.loops)
        self._warps = -(-schedule.workgroup // WARP)
        self._demand, self._registers = _Demand(), Counter[Loop | None]()
        self._trips: dict[Loop, float] = {}
        self._padding: dict[Loop | None, float] = {}  # Chunks are staged whole, even if cut short.
        self._runs: dict[Loop | None, float] = {None: 1}  # How often each loop's body runs in all.
        for loop in profile.loops:
            self._add_loop(loop)
        for place, instructions in profile.work.items():
            self._add_work(place, instructions)
        latencies: dict[Loop | None, float] = {}
        for stream in streams:
            latency = self._add_stream(stream)
            latencies[stream.place.loop] = max(latencies.get(stream.place.loop, 0), latency)
        for where, latency in latencies.items():
            self._demand.waiting += latency * self._runs[where] / self._batch(where)
        self.code, self.cycles = self._demand.code, self._combine(streams, target)

    def _is_shared(self, loop: Loop | None) -> bool:
        if loop is None or loop.sharing is None or self._schedule.sharers == 1:
            return False
        return not loop.needs_own_workgroup or math.prod(self._schedule.threads) == 1

    def _is_staged(self, loop: Loop | None) -> bool:
        return bool(loop and loop.operands and self._schedule.chunk)

    def _unroll(self, loop: Loop | None) -> int:
        return self._schedule.unroll if loop and not loop.inner and loop.op.name == "scf.for" else 1

    def _jam(self, loop: Loop | None) -> int:
        return self._schedule.jam if loop and loop.outer and loop.outer.can_jam else 1

    def _batch(self, loop: Loop | None) -> float:
        """The iterations whose loads are in flight together."""
        schedule = self._schedule
        if self._is_staged(loop):
            return 2 * schedule.chunk  # The next chunk is loaded during this one.
        sharers = schedule.sharers if loop and self._is_shared(loop.nest[0]) else 1
        return min(self._unroll(loop), self._trips[loop] if loop else 1) * self._jam(loop) * sharers

    def _tile(self, axes: AxisSet) -> int:
        return math.prod(self._schedule.tile[axis] for axis in axes)

    def _add_loop(self, loop: Loop) -> None:
        schedule, demand = self._schedule, self._demand
        trips = loop.expected_trips(self._launch.length)
        entries, copies = self._runs[loop.outer], self._tile(loop.axes)
        if (
            loop.axes and loop.trips is None
        ):  # A warp waits for its longest loop, and close invocations are more alike.
            lanes = max(min(WARP // schedule.sharers, schedule.threads[0]), 1)
            reach = lanes * schedule.run[0] + WARP / schedule.sharers / lanes * (len(loop.axes) > 1)
            trips *= 1 + math.log2(max(reach, 1)) / 12
        ordered, steps = trips, trips / self._unroll(loop) / self._jam(loop)
        if self._is_shared(loop) and loop.sharing:
            chunk, terms = schedule.sharers * schedule.unroll, len(loop.sharing.terms)
            steps = trips / chunk + 1 / 2 if loop.axes else math.ceil(trips / chunk)
            ordered = trips if terms else steps * schedule.unroll
            rows = min(
                math.prod(schedule.threads),
                WARP if schedule.sharers_apart else max(WARP // schedule.sharers, 1),
            )
            passed = terms * (trips / QUAD + steps * schedule.unroll / schedule.width)
            merging = len(loop.carried) * math.log2(schedule.sharers) * (not terms)
            demand.instructions += passed + 6 * merging + 16 * steps * bool(terms)
            demand.lookups += passed * max(rows * QUAD / LINE, 1) + merging
            demand.waiting += _Unit.BARRIER * (merging + 2 * steps * bool(terms))
            words = terms * math.prod(schedule.threads) * (chunk + QUAD)
            demand.workgroup_words = max(demand.workgroup_words, words)
            trips = steps * chunk
        elif self._is_staged(loop):
            chunks = entries * math.ceil(trips / schedule.chunk)
            self._padding[loop] = chunks * schedule.chunk / max(entries * trips, 1)
            demand.instructions += 16 * chunks
            demand.waiting += 2 * _Unit.BARRIER * chunks
            for operand in loop.operands:
                self._add_operand(loop, operand, entries * trips)
        demand.instructions += 3 * entries * steps * copies
        demand.waiting += (
            entries * ordered * loop.chain * _Unit.DEPENDENT * copies / self._jam(loop) / 2
        )
        self._registers[loop] += self._jam(loop) * sum(map(self._tile, loop.carried))
        self._trips[loop], self._runs[loop] = ordered, entries * trips

    def _share_of(self, operand: Operand) -> float:
        """How many of an iteration's values of a staged operand each thread computes."""
        values = math.prod(self._block[axis] for axis in operand.axes)
        return max(values / self._schedule.workgroup, 1 / self._schedule.chunk)

    def _add_operand(self, loop: Loop, operand: Operand, runs: float) -> None:
        schedule, demand, own = self._schedule, self._demand, self._tile(operand.axes)
        run = max((schedule.run[axis] for axis in operand.axes), default=1)
        width = QUAD if run % QUAD == 0 or (run == 1 and schedule.unroll >= QUAD) else 1
        lanes = min(schedule.threads[0], WARP) if 0 in operand.axes else 1
        conflicts = max(lanes * max(width, run) / LINE, width / 2, 1)
        demand.instructions += runs * (own / width + self._share_of(operand))
        demand.lookups += runs * (own / width * conflicts + 2 * self._share_of(operand))
        values = math.prod(self._block[axis] for axis in operand.axes)
        demand.workgroup_words += (values + QUAD) * (schedule.chunk + QUAD * (run == 1))
        demand.code += 3 * self._share_of(operand) * schedule.chunk
        self._registers[loop] += own * (width if run == 1 else 1)

    def _copies(self, place: Place) -> tuple[float, float]:
        """How often a thread runs an op, and how many copies of it the code has."""
        schedule, loop = self._schedule, place.loop
        if place.operand and self._is_staged(loop):
            share = self._share_of(place.operand)
            return self._runs[loop] * share * self._padding[loop], share * schedule.chunk
        tile, jam = self._tile(place.axes), self._jam(loop)
        runs, copies = self._runs[loop] * tile, tile * (self._unroll(loop) + bool(loop)) * jam
        if loop and self._is_shared(loop.nest[0]):
            runs = (
                runs / schedule.sharers
                if place.is_parallel
                else self._runs[loop.outer] * self._trips[loop]
            )
        return (runs / jam, copies / jam) if place.ignores_outer else (runs, copies)

    def _add_work(self, place: Place, instructions: int) -> None:
        runs, copies = self._copies(place)
        self._demand.instructions += runs * instructions
        self._demand.code += copies * instructions

    def _requests(self, stream: Stream) -> tuple[Requests, int]:
        """The requests for a thread's smallest batch of accesses, and the size of that batch."""
        schedule, place, strides = self._schedule, stream.place, stream.strides
        *outer, step = stream.steps or (0,)
        if place.operand and self._is_staged(place.loop):
            along, values = place.operand.along, self._share_of(place.operand) * schedule.chunk
            sides = [
                (step, schedule.chunk),
                *((strides[a], self._block[a]) for a in place.operand.axes),
            ]
            stride, count = (
                (step, schedule.chunk) if along is None else (strides[along], self._block[along])
            )
            sides.remove((stride, count))
            batch = int(min(place.operand.width, values, count))
            own: Box = ((stride, batch),)
            lanes: Box = ((stride * batch, count // batch), *sides)
            return requests(stream.offsets, own, lanes, (*(it for it, _ in lanes), *outer)), batch
        # Beside staged operands, each invocation of a run that may be cut has its own coordinate.
        whole = [
            a for a in place.axes if not (schedule.chunk and schedule.multiple[a] % schedule.run[a])
        ]
        own = tuple((strides[axis], schedule.run[axis]) for axis in whole)
        lanes = tuple((strides[axis] * schedule.run[axis], schedule.threads[axis]) for axis in AXES)
        iterations = self._unroll(place.loop)
        if place.loop and self._is_shared(place.loop.nest[0]):
            iterations = schedule.width if place.is_parallel and not outer else 1
            shared = (stream.steps[0] * iterations * place.is_parallel, schedule.sharers)
            lanes = (*lanes, shared) if schedule.sharers_apart else (shared, *lanes)
        own += ((step, iterations),)
        # A run that is moved back from the edge can start anywhere.
        edges = (
            strides[a] * schedule.multiple[a]
            for a in AXES
            if self._has_loops and schedule.run[a] > 1
        )
        moves = (*(it for it, _ in lanes), *edges, step * iterations, *outer)
        return requests(stream.offsets, own, lanes, moves), math.prod(count for _, count in own)

    def _add_stream(self, stream: Stream) -> float:
        """Returns the latency of its loads."""
        demand, place = self._demand, stream.place
        (runs, copies), (made, batch) = self._copies(place), self._requests(stream)
        is_atomic = stream.kind == "atomic" and not (
            made.are_whole and 0 < min(filter(None, stream.strides), default=1) < 1
        )
        weight = runs / batch * (_ATOMIC_COST if is_atomic else 1)
        demand.instructions += 2 * made.instructions * weight
        demand.lookups += made.lookups * weight
        demand.code += 4 * copies * len(stream.offsets)
        if stream.kind != "load":
            demand.cache_words += SECTOR * made.sectors * weight * self._warps
            return 0
        is_unrolled = place.loop and not (place.operand and self._is_staged(place.loop))
        remainder = (
            self._unroll(place.loop) + 1 if is_unrolled else math.inf
        )  # It holds nothing long.
        self._registers[place.loop] += int(made.words * copies / batch * (1 - 1 / remainder))
        demand.cache_words += self._footprint(stream, self._block)
        is_streamed = any(stream.strides) and (not stream.steps or any(stream.steps))
        return stream.depth * (_Unit.MISS if is_streamed else _Unit.HIT)

    def _footprint(self, stream: Stream, counts: tuple[int, ...]) -> float:
        nest = stream.place.loop.nest if stream.place.loop else []
        trips = (round(loop.expected_trips(self._launch.length)) for loop in nest)
        box = (*zip(stream.strides, counts, strict=True), *zip(stream.steps, trips, strict=True))
        return footprint(stream.offsets, box)

    def _memory_words(self, streams: list[Stream], resident: int) -> float:
        """A second pass over the same words finds them in the cache, if they have all fitted."""
        passes: dict[object, list[Stream]] = {}
        for stream in streams:
            passes.setdefault((stream.buffer, stream.kind, stream.strides), []).append(stream)
        total = 0.0
        for found in passes.values():
            held = resident * max(self._footprint(it, self._block) for it in found)
            sizes = [self._footprint(it, self._launch.counts) for it in found]
            total += max(sizes) + min(held / _Unit.CACHE, 1) * (sum(sizes) - max(sizes))
        return total

    def _combine(self, streams: list[Stream], target: Target) -> float:
        demand, threads = self._demand, self._warps * WARP
        registers = _BASE_REGISTERS + max(self._registers.values(), default=0)
        resident = min(
            _Unit.WORKGROUPS,
            _Unit.THREADS // threads,
            _Unit.REGISTERS // (registers * threads),
            int(_Unit.MEMORY // max(demand.workgroup_words, 1)),
        )
        is_plain = self._schedule == Schedule(
            self._schedule.threads, multiple=self._schedule.multiple
        )
        is_too_large = registers > _MOST_REGISTERS or demand.code > _LARGEST_CODE or not resident
        fits = (
            threads <= max(target.max_threads, WARP)
            and 4 * demand.workgroup_words <= target.max_shared_bytes
        )
        if not fits or (is_too_large and not is_plain):
            return math.inf
        groups = math.prod(
            -(-count // block)
            for count, block in zip(self._launch.counts, self._block, strict=True)
        )
        each = -(-groups // target.compute_units)  # For the busiest unit.
        resident = max(min(resident, each), 1)
        self.times = {
            "issue": each
            * self._warps
            * demand.instructions
            / min(_Unit.ISSUE, resident * self._warps),
            "lookups": each * self._warps * demand.lookups,
            "cache": each * demand.cache_words / _Unit.CACHE_RATE,
            "memory": self._memory_words(streams, resident)
            / _Unit.MEMORY_RATE
            / target.compute_units,
            "latency": -(-each // resident) * (demand.waiting + demand.instructions + _Unit.MISS),
        }
        # The resources overlap, but never perfectly. Larger tiles gain less than they promise, and
        # a thread at an edge may run its tile one invocation after another.
        tile = self._tile(frozenset(AXES))
        edge = tile * _Unit.MISS / 2 if self._block[1] > 1 and not self._has_loops else 0
        return (
            math.hypot(*self.times.values()) * (1 + tile * _TILE_DOUBT / (1 + 7 * self._has_loops))
            + edge
            + each * _Unit.START
        )
