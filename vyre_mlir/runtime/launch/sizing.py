"""Works out a launch from its chosen stages, its buffers' sizes and its grid, with no device."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import (
    MAX_INVOCATIONS,
    UNBOUNDED,
    Binding,
    Parameter,
    Plan,
    Quantity,
    Role,
    Stage,
)
from vyre_mlir.errors import InputError
from vyre_mlir.runtime.launch.choosing import Choice, words_at


class PushedWords(NamedTuple):
    """The push constants that come from one uniform buffer. `unpack` reads them from its bytes."""

    buffer: str
    slots: slice
    unpack: Callable[[bytes], tuple[int, ...]]


class SizedStage(NamedTuple):
    """A stage with its numbers worked out."""

    stage: Stage
    # The workgroup counts and the push constants of each dispatch. Those of `pushed` are left 0.
    dispatches: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    pushed: tuple[PushedWords, ...]
    overflow: bytes  # The contents of its PARAMETERS buffer.


class SizedPlan(NamedTuple):
    """A plan for one grid, one size of each buffer and one choice of versions."""

    stages: tuple[SizedStage, ...]
    temporaries: Mapping[tuple[Role, str], int]  # The size of each scratch or spill buffer.
    overwritten: frozenset[str]  # The outputs that need no zeroing.


def check_grid(grid: tuple[int, ...], workgroup_size: Grid) -> None:
    most = MAX_INVOCATIONS // math.prod(workgroup_size)
    if max(grid) > most:
        raise InputError(
            f"the grid {grid} passes the limit of {most:,} workgroups an axis, or "
            f"{MAX_INVOCATIONS:,} invocations",
            fix="use a smaller grid, and loop over the data",
        )


def _check_total(grid: tuple[int, ...], workgroups: int) -> None:
    if workgroups > UNBOUNDED:
        raise InputError(
            f"the grid {grid} needs {workgroups:,} workgroups, past the limit of {UNBOUNDED:,}",
            fix="use a smaller grid",
        )


def _pushed_words(stage: Stage) -> Iterator[PushedWords]:
    """A buffer's words are adjacent among the constants, in the order of their indices."""
    slots = [slot for slot, it in enumerate(stage.constants) if it.source is Quantity.WORD]
    for name, group in itertools.groupby(slots, lambda slot: stage.constants[slot].subject):
        own = list(group)
        unpack = words_at(stage.constants[slot].index for slot in own).unpack_from
        yield PushedWords(str(name), slice(own[0], own[-1] + 1), unpack)


def _size_stage(
    stage: Stage, sizes: Mapping[str, int], grid: tuple[int, ...], limits: Grid
) -> SizedStage:
    check_grid(grid, (1, 1, 1))  # A version's own grid counts invocations.
    launched = [extent.of(count) for extent, count in zip(stage.extents, grid, strict=True)]
    _check_total(grid, math.prod(launched))

    def signed_word(parameter: Parameter, offsets: tuple[int, ...] = (0, 0, 0)) -> int:
        if parameter.source is Quantity.WORD:
            return 0
        if isinstance(parameter.subject, str):
            value = sizes[parameter.subject]
        else:
            values = {Quantity.OFFSET: offsets, Quantity.GRID: grid, Quantity.LAUNCHED: launched}
            value = values[parameter.source][parameter.subject]
        return value - (value >> 31 << 32)

    # A grid past the device's limit runs as several dispatches, each told where it begins.
    starts = [range(0, count, limit) for count, limit in zip(launched, limits, strict=True)]
    dispatches = tuple(
        (
            tuple(min(limits[axis], launched[axis] - offsets[axis]) for axis in range(3)),
            tuple(signed_word(parameter, offsets) for parameter in stage.constants),
        )
        for offsets in itertools.product(*starts)
    )
    overflow = struct.pack(f"<{len(stage.overflow)}i", *map(signed_word, stage.overflow))
    return SizedStage(stage, dispatches, tuple(_pushed_words(stage)), overflow)


def _temporary_size(binding: Binding, grid: Grid) -> int:
    return binding.bytes * (math.prod(grid) if binding.role is Role.SPILL else 1)


def size_plan(
    plan: Plan, choice: Choice, sizes: Mapping[str, int], grid: Grid, limits: Grid
) -> SizedPlan:
    """`limits` are the most workgroups that one dispatch can have on each axis."""
    if 0 in grid:
        return SizedPlan((), {}, frozenset())
    _check_total(grid, math.prod(grid))  # A stage that launches fewer still counts through these.
    temporaries: dict[tuple[Role, str], int] = {}
    for place, _ in choice:
        for binding in plan.stages[place].bindings:
            if binding.role in (Role.SCRATCH, Role.SPILL):
                key = (binding.role, binding.name)
                temporaries[key] = max(temporaries.get(key, 0), _temporary_size(binding, grid))
    return SizedPlan(
        tuple(_size_stage(plan.stages[place], sizes, own, limits) for place, own in choice),
        temporaries,
        frozenset(name for name, least in plan.overwritten if grid[0] >= least),
    )
