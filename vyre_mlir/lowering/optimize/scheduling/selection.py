"""Picks, from the best schedule for each kind of launch, the few that together serve all kinds."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from vyre_mlir.lowering.optimize.scheduling.cases import Case, hull
from vyre_mlir.lowering.optimize.scheduling.schedule import Schedule
from vyre_mlir.lowering.optimize.scheduling.search import Search

# A further version must gain as much as 20% on two cases of the least weight.
_WORTH_A_VERSION = 2 * math.log(1.2)
_WORST_RATIO = 64  # A case that no version serves counts as this many times slower.
_WITHOUT_QUADS = 1.1  # Near the memory's limit, quads gain more than the model shows.


class Offer(NamedTuple):
    """A schedule, and the launches that it is for."""

    schedule: Schedule
    case: Case

    def __str__(self) -> str:
        return f"{self.schedule}; for {self.case}" if str(self.case) else str(self.schedule)


class Selection:
    """A greedy cover. A version is known by its *source*: the case whose best schedule it has."""

    def __init__(self, best: Mapping[Case, Schedule], searches: Mapping[Case, Search]) -> None:
        self._best, self._searches = best, searches

    def cost(self, source: Case, case: Case) -> float:
        """What a launch of one case takes in the version that was made for another."""
        if source.is_aligned and not case.is_aligned:
            return math.inf
        cycles = self._searches[case._replace(is_aligned=source.is_aligned)].cost(
            self._best[source]
        )
        return cycles * (1 if source.is_aligned == case.is_aligned else _WITHOUT_QUADS)

    def _regret(self, sources: list[Case]) -> float:
        """How much slower all cases are with these versions than with their own, as a logarithm."""

        def ratio(case: Case) -> float:
            least = min((self.cost(source, case) for source in sources), default=math.inf)
            return min(max(least / self.cost(case, case), 1), _WORST_RATIO)

        return sum(case.weight * math.log(ratio(case)) for case in self._best)

    def _code(self, source: Case) -> float:
        return self._searches[source].estimate(self._best[source]).code

    def _sources(self, pool: list[Case], most: int, room: float) -> list[Case]:
        heaviest = max(case.weight for case in pool)
        chosen = [
            min((it for it in pool if it.weight == heaviest), key=lambda it: self._regret([it]))
        ]
        while len(chosen) < most:
            # Odd sizes get a version however large it is, since none of the others can take them.
            is_covered = not all(source.is_aligned for source in chosen)
            left = room - sum(map(self._code, chosen)) if is_covered else math.inf
            fitting = [it for it in pool if it not in chosen and self._code(it) <= left]
            more = min(fitting, key=lambda it: self._regret([*chosen, it]), default=None)
            if (
                more is None
                or self._regret(chosen) - self._regret([*chosen, more]) < _WORTH_A_VERSION
            ):
                break
            chosen.append(more)
        return chosen

    def offers(self, pool: list[Case], most: int, room: float) -> list[Offer]:
        """Up to `most` versions, of about `room` instructions together, in the host's order."""
        sources = self._sources(pool, most, room) if pool else []
        served: dict[Case, list[Case]] = {}
        for case in self._best if sources else ():
            costs = {source: self.cost(source, case) for source in sources}
            if min(costs.values()) < math.inf:
                served.setdefault(min(costs, key=costs.__getitem__), []).append(case)
        # A version that serves fewer cases goes first, and the last one takes whatever is left.
        order = sorted(served, key=lambda source: (not source.is_aligned, len(served[source])))
        offers, left = [], list(self._best)
        for place, source in enumerate(order, 1):
            later = order[place:]
            region = Case(source.is_aligned or None)
            if later:
                region = self._region(source, served[source], later, left)
            offers.append(Offer(self._best[source], region))
            left = [case for case in left if not region.includes(case)]
        return offers

    def _region(
        self, source: Case, served: list[Case], later: list[Case], left: list[Case]
    ) -> Case:
        """The launches to give a version. The hull of all that it serves may include bad ones."""

        def gain(region: Case) -> float:
            ratios = {
                case: min(self.cost(other, case) for other in later) / self.cost(source, case)
                for case in filter(region.includes, left)
            }
            return sum(
                case.weight * math.log(min(_WORST_RATIO, max(1 / _WORST_RATIO, ratio)))
                for case, ratio in ratios.items()
            )

        pairs = itertools.combinations_with_replacement(served, 2)
        hulls = map(hull, (served, *pairs))
        return max((it._replace(is_aligned=source.is_aligned or None) for it in hulls), key=gain)
