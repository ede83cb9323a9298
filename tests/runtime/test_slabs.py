"""Cutting allocations from slabs."""

import itertools
import random
import weakref

from vyre_mlir.runtime.backends.interface import Allocation, Placement
from vyre_mlir.runtime.backends.slabs import Slabs

SIZE = 1 << 14


def new_slabs():
    return Slabs(lambda size: Allocation(None, None, size, Placement.DEVICE), SIZE, SIZE)


def test_pieces_in_use_never_overlap_and_empty_slabs_are_dropped():
    slabs, chance, pieces, alive = new_slabs(), random.Random(1), [], weakref.WeakSet()
    for _ in range(2000):
        if len(pieces) > chance.randrange(40):
            slabs.give_back(pieces.pop(chance.randrange(len(pieces))))
            continue
        size = chance.randint(1, SIZE >> chance.randrange(6))
        pieces.append(slabs.take(size))
        alive.add(pieces[-1].slab)
        start, end = pieces[-1][1:]
        assert start % 256 == 0 and start + size <= end <= SIZE
        places = sorted((id(slab), start, end) for slab, start, end in pieces)
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(places))
    assert len(alive) > 2
    while pieces:
        slabs.give_back(pieces.pop())
    assert len(alive) == 1


def test_neighbouring_gaps_serve_one_larger_piece():
    slabs = new_slabs()
    first, second, third, last = (slabs.take(SIZE // 4) for _ in range(4))
    for piece in (first, third, second):
        slabs.give_back(piece)
    assert slabs.take(3 * SIZE // 4) == (last.slab, 0, last.start)
