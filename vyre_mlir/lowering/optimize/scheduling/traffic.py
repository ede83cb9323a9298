"""What a pattern of accesses asks of a memory system. Addresses and strides are in words."""

import functools
import itertools
import math
from typing import NamedTuple

from vyre_mlir.lowering.optimize.geometry import WARP
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD

SECTOR, LINE = 8, 32  # Memory moves in sectors, and a cache looks up one line at a time.

Box = tuple[tuple[float, int], ...]  # A stride and a count for each dimension.


class Requests(NamedTuple):
    """What it takes each thread of a warp to access its own box of addresses."""

    instructions: int
    words: int  # That each thread holds afterwards.
    lookups: float  # The cycles for which the first cache is busy.
    sectors: int  # That the requests touch, counted anew for each.
    are_whole: bool  # Whether no two threads have parts of one word.


def _addresses(offsets: tuple[float, ...], box: Box) -> set[float]:
    found = set(offsets)
    for stride, count in box:
        found = {address + stride * step for address in found for step in range(count)}
    return found


def in_first_warp(lanes: Box) -> Box:
    """The part of a workgroup's box that one warp has. The first dimension varies fastest."""
    room, part = WARP, []
    for stride, count in lanes:
        part.append((stride, min(count, room)))
        room = max(room // count, 1)
    return tuple(part)


@functools.lru_cache(maxsize=1 << 12)
def requests(offsets: tuple[int, ...], own: Box, lanes: Box, moves: tuple[float, ...]) -> Requests:
    """`moves` are the distances between the boxes of threads and of iterations, for alignment."""
    addresses = _addresses(offsets, own)
    words = set(map(int, addresses))
    quads = {word // QUAD for word in words}
    are_whole = all(move % 1 == 0 for move in moves)
    is_wide = len(quads) < len(words) and all(move % QUAD == 0 for move in moves)
    count, size = (len(quads), QUAD) if is_wide else (len(words if are_whole else addresses), 1)
    starts = set(map(int, _addresses((0,), in_first_warp(lanes))))
    # Each lookup finds one line, and hands one word to each thread.
    lookups = max(len({start // LINE for start in starts}), size)
    sectors = len({start // SECTOR for start in starts})
    return Requests(count, count * size, count * lookups, count * sectors, are_whole)


@functools.lru_cache(maxsize=1 << 12)
def footprint(offsets: tuple[int, ...], box: Box) -> float:
    """The words in all the sectors that a box of accesses touches."""
    gaps = [b - a for a, b in itertools.pairwise(offsets)]
    more_rows = sum(gap > SECTOR for gap in gaps)
    length, rows = 1 + sum(gap for gap in gaps if gap <= SECTOR) / (1 + more_rows), 1.0
    apart = 0.0  # The stride between rows, and then their number at that stride.
    for stride, count in sorted(it for it in box if it[0]):
        if not apart and stride <= SECTOR:
            length += stride * (count - 1)
        elif stride == apart:
            rows += count - 1
        else:
            rows, more_rows, apart = rows * (count + more_rows), 0, stride
    return math.ceil(length / SECTOR) * SECTOR * rows * (1 + more_rows)
