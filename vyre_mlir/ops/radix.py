"""A stable radix sort of each row of unsigned keys, from the lowest digit to the highest.

For each digit, the keys of every tile are counted by that digit. The running sum of the counts, by
row, then digit, then tile, says where each tile's keys go. So no workgroup waits for another.
"""

from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.scans import scan

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS  # A GPU's workgroup has a thread for each.
_SUBGROUPS = _DIGITS // vl.SUBGROUP_SIZE
# Eight keys for each thread are as fast as more, and fit in the workgroup memory of any GPU.
_GPU_TILE, _CPU_TILE = 8 * _DIGITS, 1 << 16


def _digit(key: Any, shift: Any) -> Any:
    return vl.u32(key >> shift) & _DIGITS - 1


def _count(
    keys: vl.Array[Any, 2], table: vl.Array[vl.u32, 3], shift: vl.u32, tile_length: vl.Const
) -> None:
    counts = vl.shared(_DIGITS, vl.u32)
    row, tile = divmod(vl.group_id(), table.shape[2])
    first, threads = tile * tile_length + vl.local_id(), vl.group_size()
    if threads == 1:
        for at in range(first, min(first + tile_length, keys.shape[1])):
            counts[_digit(keys[row, at], shift)] += 1
    else:
        own = [first + k for k in range(0, tile_length, threads)]
        for at, key in zip(own, [keys.get((row, at), 0) for at in own], strict=True):
            if at < keys.shape[1]:
                counts[_digit(key, shift)] += 1
    vl.barrier()
    for digit in range(vl.local_id(), _DIGITS, threads):
        table[row, digit, tile] = counts[digit]


_count_by_thread = vy.kernel(workgroup=1)(_count)
_count_by_workgroup = vy.kernel(workgroup=_DIGITS)(_count)


def _start(ends: Any, row: Any, digit: Any, tile: Any, tiles: Any) -> Any:
    """Where a tile's first key with this digit goes."""
    return ends.get((row * _DIGITS + digit) * tiles + tile - 1, 0)


@vy.kernel(workgroup=1)
def _scatter_by_thread(
    keys: vl.Array[Any, 2],
    items: vl.Array[Any, 2],
    ends: vl.Array[vl.u32],
    out_keys: vl.Array,
    out_items: vl.Array[vl.u32],
    tiles: vl.u32,
    shift: vl.u32,
    tile_length: vl.Const,
    has_items: vl.Const,
) -> None:
    places = vl.shared(_DIGITS, vl.u32)
    row, tile = divmod(vl.group_id(), tiles)
    for digit in range(_DIGITS):
        places[digit] = _start(ends, row, digit, tile, tiles)
    for at in range(tile * tile_length, min((tile + 1) * tile_length, keys.shape[1])):
        key = keys[row, at]
        place = vl.atomic_add(places, _digit(key, shift), 1)
        out_keys[place] = key
        if has_items:
            out_items[place] = items[row, at]


def _rank_in_subgroup(counts: Any, subgroup: Any, digit: Any) -> Any:
    """Counts each lane's digit, and gives how often the subgroup has met it before that lane."""
    alike = vl.u32(2**32 - 1)
    for bit in vl.unroll(range(_DIGIT_BITS)):
        is_set = digit & 1 << bit != 0
        alike &= vl.subgroup_ballot(is_set) ^ vl.select(is_set, 0, 2**32 - 1)
    ahead, earlier = vl.popcount(alike & (vl.u32(1) << vl.lane_id()) - 1), vl.u32(0)
    if ahead == 0:
        earlier = vl.atomic_add(counts, (subgroup, digit), vl.popcount(alike))
    return vl.subgroup_shuffle(earlier, vl.ctz(alike)) + ahead


def _sum_of_earlier_threads(value: Any) -> Any:
    totals = vl.shared(_SUBGROUPS, vl.u32)
    lane, subgroup, running = vl.lane_id(), vl.local_id() // vl.SUBGROUP_SIZE, value
    for distance in (1, 2, 4, 8, 16):
        other = vl.subgroup_shuffle(running, (lane - distance) % vl.SUBGROUP_SIZE)
        running += vl.select(lane >= distance, other, 0)
    if lane == vl.SUBGROUP_SIZE - 1:
        totals[subgroup] = running
    vl.barrier()
    return running - value + sum(vl.select(k < subgroup, totals[k], 0) for k in range(_SUBGROUPS))


def _reordered(staged: Any, values: Any, places: Any) -> Any:
    """Puts each value at its place in the tile, and gives each thread a column of the result."""
    for value, place in zip(values, places, strict=True):
        staged[place % len(staged)] = value
    vl.barrier()
    return [staged[k + vl.local_id()] for k in range(0, len(staged), _DIGITS)]


@vy.kernel(workgroup=_DIGITS)
def _scatter_by_workgroup(
    keys: vl.Array[Any, 2],
    items: vl.Array[Any, 2],
    ends: vl.Array[vl.u32],
    out_keys: vl.Array,
    out_items: vl.Array[vl.u32],
    tiles: vl.u32,
    shift: vl.u32,
    tile_length: vl.Const,
    has_items: vl.Const,
) -> None:
    """Sorts a tile in workgroup memory first, so that neighbouring threads store side by side."""
    counts = vl.shared((_SUBGROUPS, _DIGITS), vl.u32)
    offsets, staged = vl.shared(_DIGITS, vl.u32), vl.shared(tile_length, keys.dtype)
    thread, (row, tile) = vl.local_id(), divmod(vl.group_id(), tiles)
    subgroup, share = thread // vl.SUBGROUP_SIZE, tile_length // _SUBGROUPS
    first = tile * tile_length + subgroup * share + vl.lane_id()
    sources = [(row, first + k) for k in range(0, share, vl.SUBGROUP_SIZE)]
    # The greatest key pads the last tile, so the padding stays at its end.
    own = [keys.get(at, (1 << 8 * keys.dtype.itemsize) - 1) for at in sources]
    target = _start(ends, row, thread, tile, tiles)
    ranks = [_rank_in_subgroup(counts, subgroup, _digit(key, shift)) for key in own]
    vl.barrier()

    # Each thread turns the counts of one digit into places in the tile.
    sizes = [counts[k, thread] for k in range(_SUBGROUPS)]
    place = _sum_of_earlier_threads(sum(sizes))
    offsets[thread] = target - place
    for k, size in enumerate(sizes):
        counts[k, thread] = place
        place += size
    vl.barrier()

    places = [counts[subgroup, _digit(key, shift)] + ranks[k] for k, key in enumerate(own)]
    moved = [items.get(at, 0) for at in sources] if has_items else own
    own = _reordered(staged, own, places)
    if has_items:
        vl.barrier()
        moved = _reordered(staged, moved, places)
    for k, key in enumerate(own):
        at = k * _DIGITS + thread
        place = offsets[_digit(key, shift)] + at
        if tile * tile_length + at < keys.shape[1]:
            out_keys[place] = key
            if has_items:
                out_items[place] = moved[k]


def radix_sorted(
    plan: Plan, keys: Operand, bits: int, items: Operand | None = None
) -> tuple[Operand, Operand]:
    """Rows of keys in the order of their lowest bits, and `u32` items that have moved with them."""
    rows, length = keys.shape
    count, scatter, tile_length = (
        (_count_by_workgroup, _scatter_by_workgroup, _GPU_TILE)
        if plan.is_simt
        else (_count_by_thread, _scatter_by_thread, _CPU_TILE)
    )
    tiles, has_items = -(-length // tile_length), items is not None
    table, ends = (plan.empty((rows, _DIGITS, tiles), np.uint32) for _ in range(2))
    shapes = keys.shape, keys.shape if has_items else (1, 1)
    items = items or plan.empty(shapes[1], np.uint32)
    # The passes write these in turn. The first pass reads the arguments, which it must not change.
    targets: list[tuple[Operand, Operand]] = []
    for number, shift in enumerate(range(0, bits, _DIGIT_BITS)):
        if number < 2:
            targets.append((plan.empty(shapes[0], keys.dtype), plan.empty(shapes[1], np.uint32)))
        plan.launch(count, keys, table, shift, tile_length, grid=rows * tiles)
        scan(plan, table.ravel().around(0), ends)
        arrays = keys, items, ends, *targets[number % 2]
        plan.launch(scatter, *arrays, tiles, shift, tile_length, has_items, grid=rows * tiles)
        keys, items = targets[number % 2]
    return keys, items
