"""The cost model for a CPU, where the threads of a workgroup become the lanes of SIMD vectors.

It reads the same profile as the model for a GPU. There are few schedules worth trying: how many
lanes go along the contiguous axis, how many rows share a cache line, and what is jammed.
"""

import itertools
import math
from collections.abc import Iterator

from vyre_mlir.artifact.target import Target
from vyre_mlir.lowering.optimize.geometry import THREADS
from vyre_mlir.lowering.optimize.scheduling.profile import Launch, Loop, Place, Profile, Stream
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, QUAD, Schedule
from vyre_mlir.lowering.optimize.scheduling.search import WHOLE_AXIS
from vyre_mlir.lowering.optimize.scheduling.traffic import footprint


class _Core:
    """One core. Times are in cycles."""

    SCALAR_RATE, VECTOR_RATE, DEPENDENT = 3, 2, 4  # Instructions in a cycle, and their latency.
    GATHERED_LANE = 2.5
    WORD = 0.25  # To bring a word from outside the core's own caches.
    STREAMS = 16  # The rows that it can prefetch from at once.
    REGISTERS, VECTORS = 24, 4  # For running totals, and for the lanes of one loop.
    START = 40  # For each workgroup.


_DIVERGENCE = 3  # How much longer a vector takes if its lanes' loops differ in length.
_LARGEST_CODE = 1000
_SHARERS = 16


def candidates(profile: Profile, counts: tuple[int, ...], per_word: int) -> Iterator[Schedule]:
    """`per_word` invocations on the first axis store the elements of one word."""
    whole = [count if count <= WHOLE_AXIS else 1 for count in counts]
    x, y, *_ = (*(axis for axis in AXES if counts[axis] > WHOLE_AXIS), None, None)
    lanes = (1, 16, 64) if profile.loops else (16, 256, 1024)
    if profile.only_accumulates:  # Its time goes to atomics, which these estimates know little of.
        lanes, per_word = (THREADS,), 1
    jams = (1, 8) if any(loop.can_jam for loop in profile.loops) else (1,)
    is_ragged = any(loop.axes for loop in profile.loops)  # Such loops cannot be jammed.
    widths = {1, per_word} if is_ragged or profile.only_accumulates else {1, per_word, 8}
    shapes = itertools.product(lanes, (1, 16), sorted(widths), (1, 2, QUAD, 8), jams)
    for across, down, width, height, jam in shapes:
        threads, tile = [1, 1, 1], list(whole)
        for axis, thread_count, size in ((x, across, width), (y, down, height)):
            if axis is not None and (thread_count * size < 2 * counts[axis]):
                threads[axis], tile[axis] = thread_count, size
        yield Schedule(tuple(threads), tuple(tile), tuple(tile), jam=jam)
    if (
        x == 0
        and not profile.only_accumulates
        and profile.loops
        and all(it.sharing and not it.needs_own_workgroup for it in profile.loops)
    ):
        yield Schedule((QUAD, 1, 1), sharers=_SHARERS, unroll=2)


def estimate(
    profile: Profile, streams: list[Stream], launch: Launch, schedule: Schedule, target: Target
) -> "_AcrossInvocations | _AlongRows":
    model = _AlongRows if schedule.sharers > 1 else _AcrossInvocations
    return model(profile, streams, launch, schedule, target)


class _AlongRows:
    """The cost if the lanes are the sharers of one invocation, and so go along its loops."""

    def __init__(
        self,
        profile: Profile,
        streams: list[Stream],
        launch: Launch,
        schedule: Schedule,
        target: Target,
    ) -> None:
        width = min(schedule.sharers, target.vector_bytes // 4)
        chunk = schedule.sharers * schedule.unroll

        def runs(place: Place) -> float:
            trips = place.loop.expected_trips(launch.length) if place.loop else 1
            return math.ceil(trips / chunk) * chunk / width if place.is_parallel else trips

        cycles = sum(runs(place) * size for place, size in profile.work.items()) / _Core.VECTOR_RATE
        for stream in streams:
            is_gathered = stream.place.is_parallel and stream.steps[0] not in (0, 1)
            cycles += runs(stream.place) * (_Core.GATHERED_LANE * width if is_gathered else 1)
        for loop in profile.loops:
            is_ordered = bool(loop.sharing and loop.sharing.terms)
            cycles += 2 * _Core.START * is_ordered
            cycles += (
                _Core.START + is_ordered * loop.expected_trips(launch.length) * _Core.DEPENDENT
            )
        self.code = float(sum(profile.work.values()) * schedule.unroll)
        self.cycles = cycles * math.prod(launch.counts) / target.compute_units


class _AcrossInvocations:
    """The cost if each lane is an invocation, or a tile of them."""

    def __init__(
        self,
        profile: Profile,
        streams: list[Stream],
        launch: Launch,
        schedule: Schedule,
        target: Target,
    ) -> None:
        self._schedule, self._length = schedule, launch.length
        self._axis = next((axis for axis in AXES if schedule.threads[axis] > 1), None)
        lanes = 1 if self._axis is None else schedule.threads[self._axis]
        self._width = min(lanes, target.vector_bytes // 4)
        self._vectors = min(lanes // self._width, _Core.VECTORS) if profile.loops else 1
        self._rate = _Core.VECTOR_RATE if lanes > 1 else _Core.SCALAR_RATE
        self.code = sum(self._copies(place) * size for place, size in profile.work.items())
        self.code += sum(self._copies(it.place) * len(it.offsets) for it in streams)
        work = sum(self._runs(place) * size for place, size in profile.work.items()) / self._rate
        work += sum(map(self._access_cycles, streams))
        chain = sum(
            self._trips(it) * it.chain * _Core.DEPENDENT / self._jam(it) for it in profile.loops
        )
        tiles = math.prod(schedule.threads) / (self._width * self._vectors)
        start = _Core.START * (lanes > 1)
        block = tiles * math.hypot(work, chain) + start + sum(map(self._memory_cycles, streams))
        groups = math.prod(
            -(-count // size) for count, size in zip(launch.counts, schedule.block, strict=True)
        )
        totals = (
            self._jam(it) * self._vectors * sum(map(self._tile, it.carried)) for it in profile.loops
        )
        is_plain = math.prod(schedule.tile) * schedule.jam == 1
        fits = is_plain or (
            max(totals, default=0) <= _Core.REGISTERS and self.code <= _LARGEST_CODE
        )
        self.cycles = -(-groups // target.compute_units) * block if fits else math.inf

    def _tile(self, axes: frozenset[int]) -> int:
        return math.prod(self._schedule.tile[axis] for axis in axes)

    def _jam(self, loop: Loop | None) -> int:
        return self._schedule.jam if loop and loop.outer and loop.outer.can_jam else 1

    def _trips(self, loop: Loop | None) -> float:
        nest = loop.nest if loop else []
        waiting = _DIVERGENCE if any(self._axis in it.axes and not it.trips for it in nest) else 1
        # The loops of a tile's invocations run one after another if their lengths differ.
        apart = self._tile(frozenset().union(*(it.axes for it in nest)))
        return waiting * apart * math.prod(it.expected_trips(self._length) for it in nest)

    def _copies(self, place: Place) -> int:
        return self._tile(place.axes) * (1 if place.ignores_outer else self._jam(place.loop))

    def _runs(self, place: Place) -> float:
        """How often an op runs for one tile in each of the lanes that go together."""
        vectors = self._vectors if self._axis in place.axes else 1
        apart = self._tile(
            frozenset().union(*(it.axes for it in (place.loop.nest if place.loop else ())))
        )
        return (
            self._trips(place.loop) / apart * self._copies(place) / self._jam(place.loop) * vectors
        )

    def _access_cycles(self, stream: Stream) -> float:
        run, axes = self._schedule.run, stream.place.axes
        addresses = set(map(float, stream.offsets))
        for axis in axes:
            addresses = {
                it + stream.strides[axis] * n for it in addresses for n in range(run[axis])
            }
        step = 0 if self._axis is None else stream.strides[self._axis] * run[self._axis]
        count = len(set(map(int, addresses)) if step % 1 == 0 else addresses) / self._tile(axes)
        is_atomic = stream.kind == "atomic" and step % 1 != 0
        each = 1 / self._rate if step in (0, 1) else _Core.GATHERED_LANE * self._width
        return self._runs(stream.place) * count * each * (_Core.START if is_atomic else 1)

    def _memory_cycles(self, stream: Stream) -> float:
        """Where loaded indices lead is not known, so it is the same for every schedule."""
        if stream.depth > 1:
            return 0
        block, nest = self._schedule.block, stream.place.loop.nest if stream.place.loop else []
        trips = (round(loop.expected_trips(self._length)) for loop in nest)
        box = (*zip(stream.strides, block, strict=True), *zip(stream.steps, trips, strict=True))
        rows = math.prod(
            size
            for stride, size in zip(stream.strides, block, strict=True)
            if stride > _Core.STREAMS
        )
        return _Core.WORD * footprint(stream.offsets, box) * (1 + rows / _Core.STREAMS)
