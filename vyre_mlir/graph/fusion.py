"""Decides which of a graph's adjacent element-wise launches to fuse into one program.

Between two launches, every invocation of the first ends before any of the second starts. Fusion
keeps that order only within an invocation. So it is sound when no invocation sees another's
writes: an array that one launch writes and another uses must be accessed only at the invocation's
own index, or its own vector or struct.
"""

from collections.abc import Sequence

from vyre_mlir import ir
from vyre_mlir.graph.launches import Launch
from vyre_mlir.graph.merging import Merger, accesses_of, as_region, declarations
from vyre_mlir.program import duplicate_self_exclusive_regions, validate

MAX_LAUNCHES = 16
MAX_ARRAYS = 24


def _obstacle(group: Sequence[Launch], launch: Launch) -> str | None:
    """Why `launch` cannot join the group just before it, or None if it can."""
    last = group[-1]
    for each in last, launch:
        if each.accesses is None:
            prints = any(isinstance(it, ir.Print) for it in ir.walk_nodes(each.program.entry()))
            return f"{each.label} {'prints' if prints else 'is not element-wise'}"
    if (last.grid, last.program.workgroup_size()) != (launch.grid, launch.program.workgroup_size()):
        return "their grids or workgroup sizes differ"
    if last.fast_math != launch.fast_math:
        return "only one has fast_math"
    launches = [*group, launch]
    arrays = {array for each in launches for array in each.arrays.values()}
    if len(launches) > MAX_LAUNCHES or len(arrays) > MAX_ARRAYS:
        return f"a kernel takes at most {MAX_LAUNCHES} launches and {MAX_ARRAYS} arrays"
    later = accesses_of(launch)
    for earlier in map(accesses_of, group):
        shared = later.written & (earlier.read | earlier.written) | later.read & earlier.written
        rows = {array: later.rows[array] | earlier.rows[array] for array in shared}
        if crossed := [array for array, it in rows.items() if None in it or len(it) > 1]:
            return f"{min(crossed, key=lambda array: array.number)} passes between threads"
    if any(launch.clears & set(each.arrays.values()) for each in group):
        return "an output must be zeroed between them"
    if len({(array, buffer.element) for array, buffer in declarations(launches)}) > len(arrays):
        return "they give one array different element types"
    if twice := duplicate_self_exclusive_regions([node for s in launches for node in as_region(s)]):
        return f"{twice[0]!r} may not be composed with itself"
    return None


def fuse(launches: Sequence[Launch]) -> tuple[list[Launch], list[str]]:
    """Fewer launches with the same results, and remarks on each decision."""
    groups: list[list[Launch]] = []
    remarks = []
    for launch in launches:
        obstacle = _obstacle(groups[-1], launch) if groups else None
        if obstacle:
            remarks.append(f"{groups[-1][-1].label} and {launch.label} stay apart: {obstacle}")
        if obstacle or not groups:
            groups.append([])
        groups[-1].append(launch)

    last_use = {
        array: at
        for at, group in enumerate(groups)
        for launch in group
        for array in (*launch.arrays.values(), *(source for source, _ in launch.copies))
    }
    result: list[Launch] = []
    for at, group in enumerate(groups):
        if len(group) > 1:
            merged = Merger(group, {array for array, last in last_use.items() if last > at}).merge()
            if errors := validate(merged.program).errors:
                remarks.append(f"{merged.label} stay apart: {errors[0].message}")
            else:
                remarks.append(f"fused {merged.label}")
                group = [merged]
        result += group
    return result, list(dict.fromkeys(remarks))
