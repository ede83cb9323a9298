"""Searches for the schedules that the cost model likes best, by small steps from a few seeds."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from vyre_mlir.lowering.optimize.geometry import THREADS, WARP
from vyre_mlir.lowering.optimize.scheduling.profile import Profile
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, ONES, QUAD, Schedule

WHOLE_AXIS = 4  # An axis of at most this many invocations goes to one thread.
_SHORTEST_CHUNK = 16
_MOST_STEPS, _LEAST_GAIN, _HOPELESS = 24, 1.01, 2.5
_LARGEST_TEAM, _FEWEST_BLOCKS = 1024, 512
_MOST_UNROLLED, _LONGEST_CHUNK, _LONGEST_RUN = 32, 256, 16


def _scaled(sizes: tuple[int, ...], axis: int, factor: float) -> tuple[int, ...]:
    return tuple(int(size * factor) if n == axis else size for n, size in enumerate(sizes))


class Cost(Protocol):
    """What a cost model says of a schedule."""

    @property
    def cycles(self) -> float: ...

    @property
    def code(self) -> float:
        """The size of the code, in instructions."""


class Search:
    """Compares the schedules of one stage for one launch, and remembers what each costs."""

    def __init__(self, multiple: tuple[int, ...], estimate: Callable[[Schedule], Cost]) -> None:
        self._multiple, self.estimate, self._costs = multiple, estimate, dict[Schedule, float]()

    def cost(self, schedule: Schedule) -> float:
        if schedule not in self._costs:
            self._costs[schedule] = self.estimate(schedule).cycles
        return self._costs[schedule]

    def rank(self, schedules: Iterable[Schedule]) -> list[Schedule]:
        """Those of the schedules that can run, from the cheapest."""
        found = dict.fromkeys(dataclasses.replace(it, multiple=self._multiple) for it in schedules)
        return sorted((it for it in found if self.cost(it) < math.inf), key=self.cost)

    def climb(self, space: "Space", hints: Iterable[Schedule]) -> list[Schedule]:
        """Go downhill from the best hint and seed of each family, and rank all on the way."""
        starts = [
            next(family)
            for found in (self.rank(hints), self.rank(space.seeds()))
            for _, family in itertools.groupby(sorted(found, key=_family), _family)
        ]
        least = min(map(self.cost, starts), default=0)
        for schedule in (it for it in starts if self.cost(it) < _HOPELESS * least):
            for _ in range(_MOST_STEPS):
                step = min(
                    filter(space.allows, space.neighbours(schedule)),
                    key=self.cost,
                    default=schedule,
                )
                if self.cost(step) * _LEAST_GAIN >= self.cost(schedule):
                    break
                schedule = step
        return self.rank(self._costs)


class Space:
    """The schedules that are worth trying on a GPU, for a stage with these counts."""

    def __init__(self, profile: Profile, counts: tuple[int, ...], per_quad: int) -> None:
        """`per_quad` invocations on the first axis fill whole quads."""
        self._profile, self._counts, self._per_quad = profile, counts, per_quad
        self._free = [axis for axis in AXES if counts[axis] > WHOLE_AXIS]
        # Beside another axis, a tile of ragged rows shares nothing and only lengthens the thread.
        self._untiled = profile.ragged_axes.intersection(self._free) if self._free[1:] else set()

    def allows(self, it: Schedule) -> bool:
        sizes = (*it.threads, *it.tile, *it.run, it.sharers, it.width, it.unroll, it.jam)
        return (
            min(sizes) >= 1
            and all(tile % run == 0 for tile, run in zip(it.tile, it.run, strict=True))
            and all(it.block[axis] < 2 * self._counts[axis] for axis in self._free)
            and all(it.tile[axis] == 1 for axis in self._untiled)
            and it.workgroup <= (_LARGEST_TEAM if it.sharers > THREADS else THREADS)
            and max(*it.run, it.jam) <= _LONGEST_RUN
            and it.width <= it.unroll <= _MOST_UNROLLED
            and (not it.chunk or QUAD <= it.unroll <= it.chunk <= _LONGEST_CHUNK)
        )

    def for_accumulation(self) -> Iterator[Schedule]:
        """The schedules, best first, for straight code that only adds to a few totals.

        `vyre-privatize-atomics` will keep few workgroups, so each needs many loads in flight.
        """
        if self._profile.only_accumulates and not self._profile.loops and self._free == [0]:
            run = self._per_quad
            for threads, tile in itertools.product(
                (_LARGEST_TEAM, THREADS), (max(QUAD**2, run), run)
            ):
                if threads * tile * _FEWEST_BLOCKS <= self._counts[0]:
                    yield Schedule((threads, 1, 1), (tile, 1, 1), (run, 1, 1))

    def seeds(self) -> Iterator[Schedule]:
        loops, counts, free = self._profile.loops, self._counts, self._free
        has_for = any(loop.op.name == "scf.for" for loop in loops)
        base = Schedule(unroll=QUAD if has_for else 1)

        def shaped(total: int, across: int, tile: int, runs: int) -> Schedule:
            threads, tiles = [1, 1, 1], [1 if a in free else counts[a] for a in AXES]
            for axis, wanted in zip(
                free, (across if free[1:] else total, total // across, 1), strict=False
            ):
                is_tiled = wanted > 1 and counts[axis] >= WARP and axis not in self._untiled
                tiles[axis] = tile if is_tiled else 1
                threads[axis] = min(wanted, 1 << (counts[axis] // tiles[axis]).bit_length() - 1)
            run = tuple(min(tiles[a], runs) if a in free else tiles[a] for a in AXES)
            return dataclasses.replace(base, threads=tuple(threads), tile=tuple(tiles), run=run)

        yield dataclasses.replace(shaped(THREADS // 2, WARP, 1, 1), unroll=1)
        yield shaped(THREADS // 2, WARP, 1, 1)
        yield shaped(THREADS // 2, WARP, QUAD, QUAD)
        yield shaped(THREADS // 2, WARP, QUAD, 1)
        if free[:1] == [0] and 0 not in self._untiled:
            row = (self._per_quad, *(plain := shaped(THREADS // 2, WARP, 1, 1)).tile[1:])
            yield dataclasses.replace(plain, tile=row, run=row)
        if any(loop.operands for loop in loops):
            for tile in (1, QUAD, 2 * QUAD):
                seed = shaped(THREADS, WARP // 2, tile, QUAD)
                if all(size.bit_count() == 1 for size in seed.tile):
                    yield dataclasses.replace(seed, chunk=_SHORTEST_CHUNK)
        if any(loop.can_jam for loop in loops):
            yield dataclasses.replace(shaped(THREADS // 2, WARP, 1, 1), jam=QUAD)
        if any(loop.sharing for loop in loops):
            for rows, apart in ((1, False), (8, False), (8, True)):
                threads = _scaled(ONES, free[0], rows) if free else ONES
                yield dataclasses.replace(base, threads=threads, sharers=WARP, sharers_apart=apart)

    def neighbours(self, it: Schedule) -> Iterator[Schedule]:
        change, loops = functools.partial(dataclasses.replace, it), self._profile.loops
        for factor in (2, 1 / 2):
            for axis in self._free:
                more, fewer = (_scaled(it.threads, axis, by) for by in (factor, 1 / factor))
                tile, run = _scaled(it.tile, axis, factor), _scaled(it.run, axis, factor)
                yield change(threads=more)
                if it.sharers > 1:
                    yield change(threads=fewer, sharers=max(int(it.sharers * factor), 2))
                if it.sharers > 1 or it.jam > 1:
                    continue
                yield from (change(tile=tile), change(run=run), change(tile=tile, run=run))
                yield from (
                    change(tile=tile, threads=fewer),
                    change(tile=tile, run=run, threads=fewer),
                )
                if factor > 1:
                    yield change(tile=_scaled(tile, axis, 2), run=_scaled(run, axis, 2))
            for a, b in itertools.combinations(self._free, 2):
                yield change(threads=_scaled(_scaled(it.threads, a, factor), b, 1 / factor))
            if any(loop.op.name == "scf.for" for loop in loops):
                yield change(unroll=int(it.unroll * factor))
            if it.chunk:
                yield change(chunk=max(int(it.chunk * factor), _SHORTEST_CHUNK))
            elif it.sharers > 1:
                sharers = max(int(it.sharers * factor), 2)
                yield from (
                    change(sharers=sharers),
                    change(sharers=sharers, unroll=int(it.unroll / factor)),
                )
                yield change(width=int(it.width * factor**2))
            elif it.tile == ONES and any(loop.can_jam for loop in loops):
                yield change(jam=int(it.jam * factor))


def _family(schedule: Schedule) -> tuple[bool, ...]:
    """No small step leads from one family of schedules to another."""
    return schedule.chunk > 0, schedule.sharers > 1, schedule.sharers_apart, schedule.jam > 1
