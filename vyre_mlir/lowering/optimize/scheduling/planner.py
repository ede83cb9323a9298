"""Picks the few versions of a stage that together serve every kind of launch well."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.formulas import Formulas
from vyre_mlir.lowering.kernel import choice_of, new_version, target_of
from vyre_mlir.lowering.optimize.geometry import THREADS, WARP, runs_in_parallel
from vyre_mlir.lowering.optimize.scheduling import processor
from vyre_mlir.lowering.optimize.scheduling.axes import Axes, gather_coordinates
from vyre_mlir.lowering.optimize.scheduling.cases import Band, Case, Cases, hull
from vyre_mlir.lowering.optimize.scheduling.model import Estimate
from vyre_mlir.lowering.optimize.scheduling.options import Options
from vyre_mlir.lowering.optimize.scheduling.products import (
    MATRIX_BYTES,
    find_product,
    lies_in_quads,
    matrix_schedule,
)
from vyre_mlir.lowering.optimize.scheduling.profile import Profile
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, ONES, QUAD, Schedule, set_schedule
from vyre_mlir.lowering.optimize.scheduling.search import Search, Space
from vyre_mlir.lowering.walk import setting

# The least gains that the models are trusted with.
_WORTH_A_VERSION, _WORTH_A_CHANGE, _WORTH_A_CPU_CHANGE = 1.2, 1.1, 1.5
_USUAL_WEIGHT = 2
_CODE_BUDGET = 3600  # The instructions of all versions, which must compile in a few seconds.
_WORST_RATIO = 64  # A case that no version serves counts as this many times slower.
_IN_REGISTERS = 32  # The elements of a row that each sharer can hold.


class Offer(NamedTuple):
    """A schedule, and the launches that it is for."""

    schedule: Schedule
    case: Case

    def __str__(self) -> str:
        return f"{self.schedule}; for {self.case}" if str(self.case) else str(self.schedule)


def put_contiguous_axis_first(axes: Axes) -> None:
    """Neighbouring threads differ on the first axis, so their accesses should be close along it."""
    scores = [0, 0, 0]
    for stream in Profile(axes.stage).streams(THREADS):
        weight = 2 if stream.kind == "store" else 3 if any(stream.steps) else 1
        for axis in AXES:
            scores[axis] += weight * (0 < stream.strides[axis] <= 1)
    order = sorted(AXES, key=lambda axis: (axes.expected[axis] == 1, -scores[axis]))
    if order != list(AXES):
        axes.reorder(order)


class Planner:
    """Chooses the versions of one stage in normal form."""

    def __init__(self, axes: Axes) -> None:
        self._axes, self._stage, self._target = axes, axes.stage, target_of(axes.stage)
        self._profile = Profile(self._stage)
        self._cases = Cases(axes, self._profile)
        self._streams = functools.cache(self._profile.streams)
        self._searches = {case: self._search(case) for case in self._cases}

    def _search(self, case: Case) -> Search:
        launch, cases = self._cases.launch(case), self._cases
        streams = self._streams(launch.length)

        model = Estimate if self._target.is_simt else processor.estimate
        estimate = functools.partial(model, self._profile, streams, launch, target=self._target)
        return Search(cases.multiple(case), estimate)

    def _ranked(self, case: Case, hints: list[Schedule]) -> list[Schedule]:
        """The schedules for one case, from the best. The `hints` were the best for other cases."""
        search, counts = self._searches[case], self._cases.launch(case).counts
        per_quad = max(self._cases.alignment.counts[0], QUAD)
        if not self._target.is_simt:
            return search.rank(processor.candidates(self._profile, counts, per_quad // QUAD))
        space = Space(self._profile, counts, per_quad)
        fixed = [it for it in space.for_accumulation() if search.cost(it) < math.inf]
        return fixed or search.climb(space, filter(space.allows, hints))

    def offers(self, most: int) -> list[Offer]:
        """At most this many versions, in the order in which the host tries them."""
        choice, searches = choice_of(self._stage), self._searches
        best: dict[Case, Schedule] = {}
        winners: list[Schedule] = []
        for case in reversed(searches):
            if found := self._ranked(case, winners):
                best[case] = found[min(choice, len(found) - 1)]
                winners.append(found[0])

        def cost(source: Case, case: Case) -> float:
            """What the schedule that was made for one case takes in another."""
            if source.is_aligned and not case.is_aligned:
                return math.inf
            return searches[case._replace(is_aligned=source.is_aligned)].cost(best[source])

        def regret(sources: list[Case]) -> float:
            ratios = {
                case: min(cost(it, case) for it in sources) / cost(case, case) for case in best
            }
            return sum(
                case.weight * math.log(min(max(it, 1), _WORST_RATIO)) for case, it in ratios.items()
            )

        def gains_from_quads(case: Case) -> bool:
            other = case._replace(is_aligned=False)
            can_use = self._cases.alignment.sizes or best[case].run != ONES
            least_gain = 1 if self._target.is_simt else _WORTH_A_VERSION
            return other not in best or (
                bool(can_use) and cost(case, case) * least_gain < cost(other, other)
            )

        # Near the memory's limit, quads gain more than the model shows, so they come first.
        aligned = [case for case in best if case.is_aligned and gains_from_quads(case)]
        left = [case for case in best if not case.is_aligned]
        special, chosen = [*self._on_matrix_units(), *self._rows_in_registers()], list[Case]()
        room = _CODE_BUDGET - len(special) * _CODE_BUDGET // 3
        while len(chosen) < most - len(special):
            pool = [
                it for it in (aligned + left if chosen else aligned or left) if it not in chosen
            ]
            if len(chosen) >= 1 + bool(aligned):
                pool = [it for it in pool if searches[it].estimate(best[it]).code <= room]
            if not pool:
                break
            more = min(pool, key=lambda it: regret([*chosen, it]))
            gain = regret(chosen) - regret([*chosen, more]) if chosen else math.inf
            if gain < _USUAL_WEIGHT * math.log(_WORTH_A_VERSION):
                break
            chosen.append(more)
            room -= int(searches[more].estimate(best[more]).code)
        served: dict[Case, list[Case]] = {source: [] for source in chosen}
        for case in best:
            served[min(chosen, key=lambda source, case=case: cost(source, case))].append(case)  # type: ignore[misc]
        # A version that serves fewer cases goes first, and the last one takes whatever is left.
        order = sorted(
            filter(served.get, chosen), key=lambda it: (not it.is_aligned, len(served[it]))
        )
        wanted = [hull(served[it]) for it in order[:-1]] + [Case()]
        return special + [
            Offer(best[it], case._replace(is_aligned=it.is_aligned or None))
            for it, case in zip(order, wanted, strict=False)
        ]

    def _on_matrix_units(self) -> Iterator[Offer]:
        """A version for a product of halves whose sizes are round, if the device has such units."""
        if not runs_in_parallel(self._stage) or not find_product(
            self._stage, self._profile.options
        ):
            return
        case = Case(is_aligned=True)
        offer = Offer(
            dataclasses.replace(matrix_schedule(self._stage), multiple=self._cases.multiple(case)),
            case,
        )
        # Only a copy in which the sizes are rounded can show whether the accesses are aligned.
        trial = self.add_version(f"{setting(self._stage, 'sym_name')}_trial", offer)
        coordinates = gather_coordinates(trial)
        product = find_product(trial, Options(trial))
        fits = product and lies_in_quads(product, coordinates, offer.schedule.multiple)
        trial.erase()
        if fits and self._target.max_shared_bytes >= MATRIX_BYTES * self._target.matrix_size**2:
            yield offer

    def _rows_in_registers(self) -> Iterator[Offer]:
        """A version for rows that a warp can hold, if several loops pass over the same row.

        Those loops become straight code, in which a load or a term that they repeat is made once.
        """
        loops, size = self._profile.loops, WARP * _IN_REGISTERS
        rows = [
            it
            for it in self._streams(size)
            if it.kind == "load" and it.steps == (1,) and any(it.strides)
        ]
        is_read_again = len({it.place.loop for it in rows}) > len({it.buffer for it in rows})
        are_alike = len({tuple(loop.op.operands[:2]) for loop in loops}) == 1
        are_shareable = all(it.sharing and not (it.axes or it.needs_own_workgroup) for it in loops)
        case = next((it for it in self._searches if it.length), None)
        if self._target.is_simt and case and is_read_again and are_alike and are_shareable:
            case = Case(
                case.is_aligned,
                None,
                Band(f"{size // 2 + 1} to {size}-step", size // 2 + 1, size, size + 1),
            )
            schedule = Schedule(
                (QUAD, 1, 1), sharers=WARP, width=QUAD, unroll=_IN_REGISTERS, is_one_chunk=True
            )
            yield Offer(dataclasses.replace(schedule, multiple=self._cases.multiple(case)), case)

    def is_worth_it(self, schedule: Schedule) -> bool:
        """Whether the model expects a clear gain over the workgroups that the program gives."""
        search = next(iter(self._searches.values()))
        plain = search.estimate(Schedule(tuple(self._axes.shape), unroll=schedule.unroll)).cycles
        if self._cases.open_axes or len(self._searches) > 1:
            return True
        if self._target.is_simt:
            return self._profile.only_accumulates or search.cost(schedule) * _WORTH_A_CHANGE < plain
        return search.cost(schedule) * _WORTH_A_CPU_CHANGE < plain

    def add_version(self, name: str, offer: Offer) -> ir.Operation:
        """Put a copy of the stage in front of it, for one schedule and one kind of launch."""
        schedule, version = offer.schedule, new_version(self._stage, name)
        formulas = Formulas(version)
        for axis, count in enumerate(formulas.grid):
            formulas.require_multiple(count, formulas.constant(schedule.multiple[axis]))
            if self._profile.loops and not schedule.chunk:
                formulas.require_at_least(count, schedule.run[axis])
            # On a short axis most threads would idle, and the program's own workgroups do better.
            if axis in self._cases.open_axes and len(self._profile.options.used_axes) > 1:
                formulas.require_at_least(count, schedule.block[axis] // QUAD)
        self._cases.require(formulas, offer.case)
        formulas.store()
        set_schedule(version, schedule)
        return version
