"""Searches for the schedules that the cost model likes best, by small steps from a few seeds."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator

from vyre_mlir.lowering.optimize.geometry import THREADS, WARP
from vyre_mlir.lowering.optimize.scheduling.profile import Profile
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, ONES, QUAD, Schedule

WHOLE_AXIS = 4  # An axis of at most this many invocations goes to one thread.
_SHORTEST_CHUNK = 16
_LARGEST_TEAM, _FEWEST_BLOCKS = 1024, 512
_MOST_UNROLLED, _LONGEST_CHUNK, _LONGEST_RUN = 32, 256, 16


def _scaled(sizes: tuple[int, ...], axis: int, factor: float) -> tuple[int, ...]:
    return tuple(int(size * factor) if n == axis else size for n, size in enumerate(sizes))


class Search:
    """The schedules that are allowed for a stage with these counts, and their costs so far."""

    def __init__(
        self,
        profile: Profile,
        counts: tuple[int, ...],
        multiple: tuple[int, ...],
        per_quad: int,
        cost: Callable[[Schedule], float],
    ) -> None:
        self._profile, self._counts, self._multiple = profile, counts, multiple
        self.estimate, self._costs = cost, dict[Schedule, float]()
        self._per_quad = per_quad  # The invocations on the first axis that fill whole quads.
        self._free = [axis for axis in AXES if counts[axis] > WHOLE_AXIS]

    def cost(self, schedule: Schedule) -> float:
        if schedule not in self._costs:
            self._costs[schedule] = (
                self.estimate(schedule) if self._is_allowed(schedule) else math.inf
            )
        return self._costs[schedule]

    def _is_allowed(self, it: Schedule) -> bool:
        sizes = (*it.threads, *it.tile, *it.run, it.sharers, it.width, it.unroll, it.jam)
        if min(sizes) < 1 or any(tile % run for tile, run in zip(it.tile, it.run, strict=True)):
            return False
        if (
            it.unroll > (it.chunk or _MOST_UNROLLED)
            or it.chunk > _LONGEST_CHUNK
            or it.width > it.unroll
        ):
            return False
        if (
            it.workgroup > (_LARGEST_TEAM if it.sharers > THREADS else THREADS)
            or it.unroll > _MOST_UNROLLED
            or it.jam > _LONGEST_RUN
        ):
            return False
        if it.chunk and it.unroll < QUAD:
            return False
        if max(it.run) > _LONGEST_RUN or any(
            it.block[a] >= 2 * self._counts[a] for a in self._free
        ):
            return False
        return True

    def _seeds(self) -> Iterator[Schedule]:
        loops, counts, free = self._profile.loops, self._counts, self._free
        has_for = any(loop.op.name == "scf.for" for loop in loops)
        base = Schedule(multiple=self._multiple, unroll=QUAD if has_for else 1)

        def shaped(total: int, across: int, tile: int, runs: int) -> Schedule:
            threads, tiles = [1, 1, 1], [1 if a in free else counts[a] for a in AXES]
            for axis, wanted in zip(
                free, (across if free[1:] else total, total // across, 1), strict=False
            ):
                tiles[axis] = tile if wanted > 1 and counts[axis] >= WARP else 1
                threads[axis] = min(wanted, 1 << (counts[axis] // tiles[axis]).bit_length() - 1)
            run = tuple(min(tiles[a], runs) if a in free else tiles[a] for a in AXES)
            return dataclasses.replace(base, threads=tuple(threads), tile=tuple(tiles), run=run)

        yield dataclasses.replace(shaped(THREADS // 2, WARP, 1, 1), unroll=1)
        yield shaped(THREADS // 2, WARP, 1, 1)
        yield shaped(THREADS // 2, WARP, QUAD, QUAD)
        yield shaped(THREADS // 2, WARP, QUAD, 1)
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

    def _neighbours(self, it: Schedule) -> Iterator[Schedule]:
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

    def best(self) -> list[Schedule]:
        """The schedules that were tried and can run, from the cheapest."""
        if self._profile.only_accumulates and not self._profile.loops and self._free == [0]:
            # `vyre-privatize-atomics` will keep few workgroups, so each needs many loads in flight.
            run = (self._per_quad, 1, 1)
            sizes = itertools.product((_LARGEST_TEAM, THREADS), (QUAD * QUAD, self._per_quad))
            found = [Schedule((n, 1, 1), (max(tile, run[0]), 1, 1), run) for n, tile in sizes]
            self._costs |= {it: self.estimate(it) for it in found}
            if fitting := [
                it
                for it in found
                if self._costs[it] < math.inf and it.block[0] * _FEWEST_BLOCKS <= self._counts[0]
            ]:
                return fitting
        for seed in self._seeds():
            current = seed
            while (
                self.cost(step := min(self._neighbours(current), key=self.cost, default=current))
                < self.cost(current) * 0.995
            ):
                current = step
        return sorted((it for it, cost in self._costs.items() if cost < math.inf), key=self.cost)
