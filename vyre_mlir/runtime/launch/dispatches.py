"""Works out a launch from a plan, the sizes of the buffers and the grid. No device takes part."""

import itertools
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import (
    MAX_LANES,
    PLACEHOLDER,
    UNBOUNDED,
    Binding,
    Parameter,
    Plan,
    Quantity,
    Role,
    Stage,
)
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import InputError
from vyre_mlir.runtime.backends.vulkan import unsound


@dataclass(frozen=True)
class Step:
    """A stage, ready to record."""

    stage: Stage
    # Each dispatch is three counts and then the push constants, as signed words.
    dispatches: tuple[tuple[int, ...], ...]
    overflow: bytes


@dataclass(frozen=True)
class Schedule:
    grid: Grid
    steps: tuple[Step, ...]
    temporaries: Mapping[tuple[Role, str], int]  # The size of each.
    overwritten: frozenset[str]


def check_soundness(plan: Plan, device: Target) -> None:
    """Refuse a kernel that the driver's known faults could make wrong."""
    if not device.fused_fma and any(stage.needs_fused_fma for stage in plan.stages):
        raise unsound(device, "does not fuse Fma, which this kernel needs")


def check_grid(grid: Grid, workgroup_size: Grid) -> None:
    most = MAX_LANES // math.prod(workgroup_size)
    if max(grid) > most:
        raise InputError(
            f"the grid {grid} passes the limit of {most:,} workgroups an axis, or {MAX_LANES:,} "
            "lanes",
            fix="use a smaller grid, and loop over the data",
        )


def _step(stage: Stage, sizes: Mapping[str, int], grid: Grid, limits: Grid) -> Step:
    launched = [extent.of(count) for extent, count in zip(stage.extents, grid, strict=True)]
    if math.prod(launched) > UNBOUNDED:
        raise InputError(
            f"the grid {grid} needs {math.prod(launched):,} workgroups, past the limit of "
            f"{UNBOUNDED:,}",
            fix="use a smaller grid",
        )

    def word(parameter: Parameter, offsets: tuple[int, ...] = (0, 0, 0)) -> int:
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
            *(min(limits[axis], launched[axis] - offsets[axis]) for axis in range(3)),
            *(word(parameter, offsets) for parameter in stage.constants),
        )
        for offsets in itertools.product(*starts)
    )
    overflow = struct.pack(f"<{len(stage.overflow)}i", *map(word, stage.overflow))
    return Step(stage, dispatches, overflow)


def _temporary_size(binding: Binding, grid: Grid) -> int:
    return binding.bytes * (math.prod(grid) if binding.role is Role.SPILL else 1)


def schedule(plan: Plan, sizes: Mapping[str, int], grid: Grid, limits: Grid) -> Schedule:
    """`limits` are the most workgroups on each axis of one dispatch."""
    if 0 in grid:
        return Schedule(grid, (), {}, frozenset())
    temporaries: dict[tuple[Role, str], int] = {}
    stages = [it for it in plan.stages if it.bindings != (PLACEHOLDER,)]  # The rest do nothing.
    for stage in stages:
        for binding in stage.bindings:
            if binding.role in (Role.SCRATCH, Role.SPILL):
                key = (binding.role, binding.name)
                temporaries[key] = max(temporaries.get(key, 0), _temporary_size(binding, grid))
    return Schedule(
        grid,
        tuple(_step(stage, sizes, grid, limits) for stage in stages),
        temporaries,
        frozenset(name for name, least in plan.overwritten if grid[0] >= least),
    )
