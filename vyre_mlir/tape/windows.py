"""Where an array lies. Arrays that share memory are *windows* on one *block*.

A tape knows arrays only by their windows, so a slice or a reshape of a recorded array is recorded.
"""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from vyre_mlir import lang as vl
from vyre_mlir.runtime.array import Array, storage_of
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.memory import Storage

Dtype = np.dtype[Any]

HOST = "host"
BYTE, _F32, _F64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)
# The type of the cotangents of each type that has any.
COTANGENTS: dict[Dtype, Dtype] = {_F32: _F32, _F64: _F64, vl.f16.dtype: _F32, vl.bf16.dtype: _F32}


class Block:
    """The bytes from `low` to `high` in an address space, for as long as their owner lives."""

    def __init__(self, space: Hashable, low: int, high: int, *, is_visible: bool = True) -> None:
        self.space, self.low, self.high = space, low, high
        self.is_visible = is_visible  # Whether others can read and write it behind our back.
        self.is_new = False  # Whether NumPy made it between two launches.
        self.owner: Callable[[], Any] = object  # It gives None once the memory is gone.
        self.merged_into: Block | None = None

    @property
    def root(self) -> Block:
        return self.merged_into.root if self.merged_into else self


class Window(NamedTuple):
    """Some elements of a block, in order. If they are contiguous, there is one axis."""

    block: Block
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype in COTANGENTS

    @property
    def is_contiguous(self) -> bool:
        return self.strides == (self.dtype.itemsize,)

    @property
    def is_whole(self) -> bool:
        return self.is_contiguous and self.bounds == (self.block.root.low, self.block.root.high)

    @property
    def bounds(self) -> tuple[int, int]:
        if self.is_contiguous:
            return self.address, self.address + self.shape[0] * self.strides[0]
        return byte_bounds(self.bytes_from(self.address))

    def may_overlap(self, other: Window) -> bool:
        if self.block.root is not other.block.root:
            return False
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        return low < other_high and other_low < high

    def overlaps(self, other: Window) -> bool:
        own, others = (it.bytes_from(it.address + 1) for it in (self, other))  # 0 is no address.
        return self.may_overlap(other) and np.shares_memory(own, others)

    def bytes_from(self, address: int) -> NDArray[np.uint8]:
        """Its bytes, if its first element were at that address. Nothing keeps those alive."""
        form: dict[str, Any] = {"shape": (self.nbytes,)}
        if not self.is_contiguous:
            form = {"shape": (*self.shape, self.dtype.itemsize), "strides": (*self.strides, 1)}
        form |= {"data": (address, False), "typestr": "|u1", "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=form))

    def elements(self) -> list[Window]:
        places = itertools.product(*map(range, self.shape))
        offsets = (sum(map(operator.mul, place, self.strides)) for place in places)
        form = (1,), (self.dtype.itemsize,), self.dtype
        return [Window(self.block, self.address + offset, *form) for offset in offsets]


@functools.cache
def number_type(dtype: Dtype) -> Dtype:
    """The one type of the numbers in an element. A struct that has several is just bytes."""
    if not dtype.names:
        return dtype.base.newbyteorder("=")
    types = {number_type(dtype[name].base) for name in dtype.names}
    return types.pop() if len(types) == 1 else BYTE


def address_of(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


class Blocks:
    """Finds the block of each array.

    Memory of NumPy's or ours is known by its owner, which may die. Any other is known only by its
    address, so that is kept from being used again, and its blocks merge when a window spans them.
    """

    def __init__(self, is_new: Callable[[Any], bool]) -> None:
        self._is_new = is_new
        self._by_owner: dict[int, Block] = {}
        self._by_address: dict[Hashable, list[Block]] = collections.defaultdict(list)
        self._held: list[object] = []
        # An owner can die at any moment, so its block is only noted then, and removed later.
        self._dead: list[int] = []
        self._ended: list[Block] = []

    def hold(self, owner: object) -> None:
        self._held.append(owner)

    def ended(self) -> list[Block]:
        """The blocks that have died or merged since the last call."""
        self._bury()
        ended, self._ended = self._ended, []
        return ended

    def _bury(self) -> None:
        while self._dead:
            block = self._by_owner.pop(self._dead.pop())
            blocks = self._by_address[block.space]
            at = bisect.bisect_left(blocks, block.low, key=operator.attrgetter("low"))
            if blocks[at : at + 1] == [block]:
                del blocks[at]
            self._ended.append(block)

    def window(self, array: Any, dtype: Dtype | None = None) -> Window | None:
        """The array as elements of `dtype`, or None if it is no array, or is empty."""
        if not isinstance(array, Array | np.ndarray | np.generic) or not array.nbytes:
            return None
        self._bury()
        dtype = number_type(array.dtype) if dtype is None else dtype
        shape, strides = (array.nbytes // dtype.itemsize,), (dtype.itemsize,)
        if isinstance(array, Array):
            storage = storage_of(array, array.device)
            block = self._of_storage(storage.whole or storage, array.device)
            return Window(block, _place(storage, array.device)[1], shape, strides, dtype)
        if isinstance(array, np.void):  # A struct is a view of its array.
            array = np.asarray(array)
        if isinstance(array, np.generic):
            return Window(self._of_scalar(array), 0, shape, strides, dtype)
        block = self._of_numpy(array)
        if array.flags.c_contiguous:
            return Window(block, address_of(array), shape, strides, dtype)
        parts = array.itemsize // dtype.itemsize
        return Window(
            block, address_of(array), (*array.shape, parts), (*array.strides, *strides), dtype
        )

    def _known(self, owner: object) -> Block | None:
        block = self._by_owner.get(id(owner))
        return block and block.root

    def _of_scalar(self, scalar: np.generic) -> Block:
        """NumPy's scalars never change, and are known by their identity. They have no space."""
        if id(scalar) not in self._by_owner:
            block = self._by_owner[id(scalar)] = Block(None, 0, scalar.nbytes, is_visible=False)
            block.owner = lambda: scalar
        return self._by_owner[id(scalar)]

    def _of_storage(self, storage: Storage, device: Device | None) -> Block:
        if block := self._known(storage):
            return block
        space, low = _place(storage, device)
        is_visible = storage.is_exposed or storage.is_shared
        block = Block(space, low, low + storage.size, is_visible=is_visible)
        return self._add(block, storage, is_foreign=storage.is_exposed)

    def _of_numpy(self, array: NDArray[Any]) -> Block:
        while isinstance(array.base, np.ndarray):
            array = array.base
        if isinstance(array.base, Storage):
            return self._of_storage(array.base.whole or array.base, None)
        if block := self._known(array):
            return block
        block = Block(HOST, *byte_bounds(array))
        block.is_new = array.flags.owndata and self._is_new(array)
        return self._add(block, array, is_foreign=not array.flags.owndata)

    def _add(self, block: Block, owner: object, *, is_foreign: bool) -> Block:
        blocks, key, dead = self._by_address[block.space], id(owner), self._dead
        first = bisect.bisect_right(blocks, block.low, key=operator.attrgetter("high"))
        end = bisect.bisect_left(blocks, block.high, key=operator.attrgetter("low"))
        if is_foreign or first < end:
            self.hold(owner)
            block.owner = weakref.ref(owner)
        else:
            block.owner = weakref.ref(owner, lambda _: dead.append(key))
        if met := blocks[first:end]:
            block.low, block.high = min(block.low, met[0].low), max(block.high, met[-1].high)
            if (block.low, block.high) == (met[0].low, met[0].high):
                block = met[0]
            else:
                self._ended += met
                for each in met:
                    self.hold(each.owner())
                    each.merged_into = block
        blocks[first:end] = [block]
        self._by_owner[key] = block
        return block


def _place(storage: Storage, device: Device | None) -> tuple[Hashable, int]:
    if storage.mapped is not None and storage.pool.adapter.uses_host_memory:
        return HOST, address_of(storage.mapped)
    allocation, address = storage.place
    return (device, allocation), address
