"""Gives each stage a few versions, each with the schedule that suits some kind of launch."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering.analysis.cost import INSTRUCTIONS
from vyre_mlir.lowering.analysis.formulas import Formula, Formulas, Site
from vyre_mlir.lowering.analysis.loops import trip_count
from vyre_mlir.lowering.editing import tidy
from vyre_mlir.lowering.kernel import (
    SELDOM_RUN,
    choice_of,
    is_seldom_run,
    new_version,
    remark,
    stages,
    target_of,
    threads_of,
    version_of,
)
from vyre_mlir.lowering.optimize.geometry import is_launch_fixed, threads_cooperate, total_threads
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.scheduling.alignment import Alignment
from vyre_mlir.lowering.optimize.scheduling.axes import Axes, normalize
from vyre_mlir.lowering.optimize.scheduling.cooperative import cooperative_schedule
from vyre_mlir.lowering.optimize.scheduling.model import Estimate, Launch
from vyre_mlir.lowering.optimize.scheduling.profile import Profile
from vyre_mlir.lowering.optimize.scheduling.records import assume_records, record_lengths
from vyre_mlir.lowering.optimize.scheduling.recurrences import drop_nan_tests
from vyre_mlir.lowering.optimize.scheduling.schedule import (
    AXES,
    ONES,
    QUAD,
    Schedule,
    schedule_of,
    set_schedule,
)
from vyre_mlir.lowering.optimize.scheduling.search import Search
from vyre_mlir.lowering.optimize.unroll import unroll_short_loops
from vyre_mlir.lowering.walk import nested, setting

_PASS = "vyre-choose-schedules"
_LARGEST_STAGE = 1200  # In instructions, because each version copies it.
_LEAST_WORK = 1 << 18  # Fewer instructions than this, in all threads, take less than a launch.
_MOST_VERSIONS = 4
_WORTH_A_VERSION, _WORTH_A_CHANGE = 1.2, 1.1  # The least gains that the model is trusted with.


class _Scale(NamedTuple):
    """The two values of a run-time size that are planned for, and the line between them."""

    small: int
    boundary: int
    large: int


_LENGTHS = _Scale(16, 128, 1024)
_ROWS, _POINTS = _Scale(1 << 14, 1 << 17, 1 << 20), _Scale(1 << 18, 1 << 21, 1 << 22)
_STREAM = 1 << 24  # The invocations of a stage without loops.


class _Case(NamedTuple):
    """A kind of launch. A field is None if it makes no difference to the stage."""

    is_aligned: bool | None
    is_large: bool | None
    is_long: bool | None

    @property
    def weight(self) -> int:
        """Sizes are more often round than not, and long loops matter more than short ones."""
        return 1 << (self.is_aligned is not False) + (self.is_long is not False)


class _Planner:
    """Chooses the versions of one stage in normal form."""

    def __init__(self, axes: Axes) -> None:
        self._axes, self._stage, self._target = axes, axes.stage, target_of(axes.stage)
        self._put_contiguous_axis_first()
        self._profile, self._alignment = Profile(self._stage), Alignment(self._stage)
        self._streams = functools.cache(self._profile.streams)
        self._open = [axis for axis in AXES if axes.expected[axis] is None]
        self._used = [axis for axis in self._open if axis in self._profile.options.used_axes]
        self._scale = _POINTS if len(self._profile.options.used_axes) > 1 else _ROWS
        self._searches = {case: self._search(case) for case in self._cases()}

    def _put_contiguous_axis_first(self) -> None:
        scores = [0.0, 0.0, 0.0]
        for stream in Profile(self._stage).streams(_LENGTHS.large):
            weight = 2 if stream.kind == "store" else 1 + 2 * any(stream.steps)
            for axis in AXES:
                scores[axis] += weight * (0 < stream.strides[axis] <= 1)
        order = sorted(AXES, key=lambda axis: (self._axes.expected[axis] == 1, -scores[axis]))
        if order != list(AXES):
            self._axes.reorder(order)

    def _length(self, formulas: Formulas) -> Formula | None:
        """The iterations of the deepest nest of loops whose bounds the host knows."""
        site, best = Site(formulas, over_threads=False), list[Formula]()
        for loop in self._profile.loops:
            nest = [it.op for it in loop.nest if it.trips is None and it.op.name == "scf.for"]
            bounds = [(site.of(op.operands[1]), site.of(op.operands[0])) for op in nest]
            trips = [
                formulas.term("sub", a, b) for a, b in bounds if a is not None and b is not None
            ]
            best = max(best, trips, key=len)
        return functools.reduce(functools.partial(formulas.term, "mul"), best) if best else None

    def _cases(self) -> list[_Case]:
        has_loops = bool(self._profile.loops)
        can_align = self._alignment.sizes or (
            has_loops and any(self._alignment.counts[a] > 1 for a in self._used)
        )
        matters = (
            can_align,
            has_loops and self._used,
            self._length(Formulas(self._stage)) is not None,
        )
        cases = itertools.starmap(
            _Case, itertools.product(*((True, False) if it else (None,) for it in matters))
        )
        return [case for case in cases if (case.is_large, case.is_long) != (False, False)]

    def _launch(self, case: _Case) -> Launch:
        total = self._scale.small if case.is_large is False else self._scale.large
        counts = [self._axes.expected[axis] or 1 for axis in AXES]
        left = max((total if self._profile.loops else _STREAM) // math.prod(counts), 1 << 6)
        for number, axis in enumerate(reversed(self._used)):
            counts[axis] = 1 << (left.bit_length() - 1) // (len(self._used) - number)
            left //= counts[axis]
        length = _LENGTHS.small if case.is_long is False else _LENGTHS.large
        return Launch(tuple(counts), length + (case.is_aligned is False))

    def _multiple(self, case: _Case) -> tuple[int, ...]:
        def of(axis: int) -> int:
            wanted, count = self._alignment.counts[axis], self._axes.expected[axis]
            if count is None:
                return wanted if case.is_aligned else 1
            return math.gcd(count, max(wanted, 8))

        return tuple(map(of, AXES)) if self._profile.loops else ONES

    def _search(self, case: _Case) -> Search:
        launch = self._launch(case)

        def cost(schedule: Schedule) -> float:
            streams = self._streams(launch.length)
            return Estimate(self._profile, streams, launch, schedule, self._target).cycles

        return Search(
            self._profile,
            launch.counts,
            self._multiple(case),
            max(self._alignment.counts[0], QUAD),
            cost,
        )

    def add_versions(
        self, names: Iterator[str], most: int, *, must_change: bool
    ) -> list[ir.Operation]:
        plan, versions = self.plan(most), []
        if plan and (must_change or self.is_worth_it(plan[0][0])):
            for schedule, case in plan:
                versions.append(new_version(self._stage, next(names)))
                self.specialise(versions[-1], schedule, case)
                remark(versions[-1], _PASS, _describe(schedule, case))
        return versions

    def plan(self, most: int) -> list[tuple[Schedule, _Case]]:
        """The versions in the order in which the host tries them, each with what it requires."""
        choice, searches = choice_of(self._stage), self._searches
        ranked = {case: search.best() for case, search in searches.items()}
        offers = {
            case: found[min(choice, len(found) - 1)] for case, found in ranked.items() if found
        }

        def cost(source: _Case, case: _Case) -> float:
            """What the schedule that was made for one case takes in another."""
            is_usable = case.is_aligned or not source.is_aligned
            return searches[case].cost(offers[source]) if is_usable else math.inf

        def regret(chosen: list[_Case]) -> float:
            ratios = {
                case: min(cost(it, case) for it in chosen) / cost(case, case) for case in offers
            }
            return sum(case.weight * math.log(min(max(it, 1), 64)) for case, it in ratios.items())

        chosen: list[_Case] = []
        while len(chosen) < min(most, len(offers)):
            more = min(
                (it for it in offers if it not in chosen), key=lambda it: regret([*chosen, it])
            )
            if chosen and regret(chosen) - regret([*chosen, more]) < 2 * math.log(_WORTH_A_VERSION):
                break
            chosen.append(more)
        served = {
            source: [
                case for case in offers if source == min(chosen, key=lambda it: cost(it, case))
            ]
            for source in chosen
        }
        order = sorted(chosen, key=lambda it: (not it.is_aligned, len(served[it])))
        return [(offers[it], _common(it, served[it], is_last=it == order[-1])) for it in order]

    def is_worth_it(self, schedule: Schedule) -> bool:
        """Whether the model expects a clear gain over the workgroups that the program gives."""
        search = next(iter(self._searches.values()))
        plain = search.estimate(Schedule(tuple(self._axes.shape), unroll=schedule.unroll))
        return bool(self._open) or search.cost(schedule) * _WORTH_A_CHANGE < plain

    def specialise(self, version: ir.Operation, schedule: Schedule, case: _Case) -> None:
        """Make a copy of the stage the version for this schedule and this kind of launch."""
        formulas, twins = Formulas(version), Alignment(version)
        counts = formulas.grid

        def require_side(formula: Formula | None, boundary: int, is_above: bool | None) -> None:
            if formula is not None and is_above is not None:
                formulas.require(
                    formulas.by("equal", formulas.by("less", formula, boundary), not is_above)
                )

        total = functools.reduce(functools.partial(formulas.term, "mul"), counts)
        require_side(total, self._scale.boundary, case.is_large)
        require_side(self._length(formulas), _LENGTHS.boundary, case.is_long)
        for axis in AXES:
            formulas.require_multiple(counts[axis], formulas.constant(schedule.multiple[axis]))
            if self._profile.loops and not schedule.chunk:
                formulas.require_at_least(counts[axis], schedule.run[axis])
            if axis in self._used and len(self._profile.options.used_axes) > 1:
                formulas.require_at_least(counts[axis], schedule.block[axis] // 4)
        if case.is_aligned:
            twins.assume(formulas)
        formulas.store()
        set_schedule(version, schedule)


def _common(source: _Case, cases: list[_Case], *, is_last: bool) -> _Case:
    """What a version requires: all that the cases which it serves have in common."""
    _, *sizes = (
        column[0] if len(set(column)) == 1 and not is_last else None
        for column in zip(source, *cases, strict=True)
    )
    return _Case(source.is_aligned or None, *sizes)


def _schedule(stage: ir.Operation) -> None:
    name, target = setting(stage, "sym_name").removesuffix("_unchecked"), target_of(stage)
    must_change = threads_of(stage) > target.max_threads
    is_light = total_threads(stage) * INSTRUCTIONS.cost(
        stage
    ) < _LEAST_WORK and not _has_open_loops(stage)
    if (is_light or INSTRUCTIONS.size(stage) > _LARGEST_STAGE) and not must_change:
        return
    draft = new_version(stage, f"{name}_draft")
    axes = normalize(draft)
    if not nested(draft, "vyre.grid"):  # The program's own grid is out of a version's reach.
        for loop in nested(draft, "scf.for"):
            drop_nan_tests(loop)
        fold_stage(draft, split_divisions=True)
        unroll_short_loops(draft)
        tidy(draft)
        names = (f"{name}_v{number}" for number in itertools.count())
        if versions := _add_versions(axes, names, must_change=must_change):
            if version_of(stage).requires or not version_of(versions[-1]).requires:
                stage.erase()
            else:
                stage.attributes[SELDOM_RUN] = ir.UnitAttr.get()
    draft.erase()


def _add_versions(axes: Axes, names: Iterator[str], *, must_change: bool) -> list[ir.Operation]:
    """Put scheduled versions in front of a stage in normal form."""
    versions, most = [], _MOST_VERSIONS
    if record_lengths(axes.stage):
        special = axes.copy(f"{setting(axes.stage, 'sym_name')}_records")
        assume_records(special.stage)
        tidy(special.stage)
        most //= 2
        versions += _Planner(special).add_versions(names, most, must_change=True)
        special.stage.erase()
    return versions + _Planner(axes).add_versions(
        names, most, must_change=must_change or bool(versions)
    )


def _has_open_loops(stage: ir.Operation) -> bool:
    return any(trip_count(loop) is None for loop in nested(stage, "scf.for"))


def _describe(schedule: Schedule, case: _Case) -> str:
    words = (
        ("", "round sizes"),
        ("few invocations", "many invocations"),
        ("short loops", "long loops"),
    )
    wanted = [pair[it] for pair, it in zip(words, case, strict=True) if it is not None]
    return f"{schedule}; for {' and '.join(wanted)}" if wanted else str(schedule)


@named_pass(_PASS)
def choose_schedules(module: ir.Operation) -> None:
    """Decides how each stage's invocations map to threads, in up to four versions of it.

        if x < w and y < h: body    =>    version 1, if w % 4 == 0: body {schedule = tiles of 4 by 4}
                                          version 2: body {schedule = tiles of 1 by 4}

    A version is in normal form: each workgroup is one invocation, on up to three axes. Those come
    from the program's ids, or from its divisions of a flat id. One cost model then weighs tiles,
    staging and sharing, for round and odd sizes, few and many invocations, and short and long
    loops. It keeps the schedules that make a difference, and the host picks one for each launch.
    The passes that follow carry the schedule out.
    """
    for stage in stages(module):
        if is_launch_fixed(stage) or is_seldom_run(stage) or schedule_of(stage):
            continue
        if not threads_cooperate(stage):
            _schedule(stage)
        elif schedule := cooperative_schedule(stage, _PASS):
            set_schedule(stage, schedule)
            remark(stage, _PASS, str(schedule))
