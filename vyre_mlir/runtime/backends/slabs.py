"""Cuts small allocations from large ones, of which a driver allows only some thousands."""

import bisect
import collections
import threading
from collections.abc import Callable
from typing import NamedTuple

from vyre_mlir.runtime.backends.interface import Allocation

VULKAN_ALIGNMENT = 256  # The most that Vulkan may ask of a binding's offset.


class _Slab:
    def __init__(self, memory: Allocation) -> None:
        self.memory = memory
        self.gaps = [(0, memory.capacity)]  # The start and end of each, in order. No two touch.


class Piece(NamedTuple):
    slab: _Slab
    start: int
    end: int


class Slabs:
    """The slabs of one kind of memory. Any but the first is dropped when it is empty."""

    def __init__(self, allocate: Callable[[int], Allocation], first: int, later: int) -> None:
        """`first` and `later` are the sizes of the slabs."""
        self._allocate, self._first, self._later = allocate, first, later
        self._lock = threading.Lock()
        self._slabs: list[_Slab] = []
        self._returned: collections.deque[Piece] = collections.deque()

    def take(self, size: int) -> Piece:
        """The first gap that is large enough. `size` must fit a new slab."""
        size += -size % VULKAN_ALIGNMENT
        with self._lock:
            self._merge_returned()
            for slab in self._slabs:
                if piece := _cut(slab, size):
                    return piece
            slab = _Slab(self._allocate(self._later if self._slabs else self._first))
            self._slabs.append(slab)
            piece = _cut(slab, size)
            assert piece
            return piece

    def give_back(self, piece: Piece) -> None:
        """The garbage collector may call this, so it waits for no lock."""
        self._returned.append(piece)
        if self._lock.acquire(blocking=False):
            try:
                self._merge_returned()
            finally:
                self._lock.release()

    def _merge_returned(self) -> None:
        while self._returned:
            slab, start, end = self._returned.popleft()
            gaps = slab.gaps
            first = last = bisect.bisect(gaps, (start, end))
            if first > 0 and gaps[first - 1][1] == start:
                first -= 1
                start = gaps[first][0]
            if last < len(gaps) and gaps[last][0] == end:
                end = gaps[last][1]
                last += 1
            gaps[first:last] = [(start, end)]
            if end - start == slab.memory.capacity and slab is not self._slabs[0]:
                self._slabs.remove(slab)


def _cut(slab: _Slab, size: int) -> Piece | None:
    for index, (start, end) in enumerate(slab.gaps):
        if end - start >= size:
            slab.gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
            return Piece(slab, start, start + size)
    return None
