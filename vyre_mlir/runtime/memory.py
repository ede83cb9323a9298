"""A device's memory, pooled: allocating costs milliseconds, and fresh pages are slow to touch."""

import collections
import contextlib
import ctypes
import gc
import mmap
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from vyre_mlir.artifact.plan import ALIGNMENT
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import DeviceError
from vyre_mlir.program.arrays import Bytes
from vyre_mlir.runtime.backends.queue import IREE_ERRORS, Queue, device_error, iree

SMALL_BYTES = 1024  # Read-only data up to this size, such as scalars, is written straight in.

_USAGE = int(iree.BufferUsage.DEFAULT)
_MAPPED_USAGE = _USAGE | int(iree.BufferUsage.MAPPING)
_MOST_IDLE_BYTES = 1 << 30
_SMALLEST = 256
_SLAB_BYTES = 64 << 20  # On Vulkan, IREE cuts smaller blocks from slabs that it never frees.
_HUGE_PAGES_FROM = 4 << 20


class Place(IntEnum):
    """Where a block lies. The host can reach the last two, and on the CPU there is only HOST."""

    DEVICE = iree.MemoryType.DEVICE_LOCAL
    HOST = iree.MemoryType.HOST_LOCAL | iree.MemoryType.HOST_CACHED | iree.MemoryType.DEVICE_VISIBLE
    # Device memory that the host can write directly. It is scarce, and slow for the host to read.
    WINDOW = DEVICE | iree.MemoryType.HOST_VISIBLE | iree.MemoryType.HOST_COHERENT


class _Allocation(NamedTuple):
    buffer: Any
    reference: Any
    mapped: Bytes | None
    capacity: int
    place: Place


def padded(size: int) -> int:
    return max(ALIGNMENT, size + -size % ALIGNMENT)


def _prefer_huge_pages(memory: Bytes) -> None:
    """As NumPy does: kernels then miss the TLB less, and MPI has fewer pages to pin."""
    if sys.platform == "linux" and memory.nbytes >= _HUGE_PAGES_FROM:
        pages = memory[-memory.ctypes.data % mmap.PAGESIZE :]
        start, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.nbytes)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)  # A refusal costs only speed.


class Block:
    """`size` bytes, and padding. Its memory goes back to the pool when nothing refers to it."""

    __slots__ = ("_allocation", "_owner", "buffer", "mapped", "pool", "reference", "size")

    def __init__(self, pool: "Pool", allocation: _Allocation, size: int, owner: object = None):
        self.pool, self.size, self._allocation, self._owner = pool, size, allocation, owner
        self.buffer, self.reference, self.mapped, _, _ = allocation

    @property
    def span(self) -> int:
        """The size with its padding."""
        return min(padded(self.size), self._allocation.capacity)

    def view(self) -> memoryview:
        """The contents of a mapped block, with the padding."""
        assert self.mapped is not None
        return self.mapped.data[: self.span]

    def write(self, data: bytes | memoryview) -> None:
        """Fill a small, mapped block with `data` and then zeros."""
        view = self.view()
        view[:] = bytes(data).ljust(len(view), b"\0")

    def overlaps(self, other: "Block") -> bool:
        if self._owner is None and other._owner is None:
            return self is other
        return np.may_share_memory(self.mapped, other.mapped)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Through this, an array that views mapped memory keeps the block from being reused."""
        assert self.mapped is not None
        return self.mapped[: self.size].__array_interface__

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._owner is None and not is_finalizing():  # By then, a module's names may be gone.
            self.pool.give_back(self._allocation)


class Pool:
    """Hands out blocks on the device, and blocks that both the host and the device can reach.

    A queue runs its work in order, so a block on the device can be reused while work that used it
    is still pending. Whoever submits a mapped block must keep it until that work ends.
    """

    def __init__(self, queue: Queue, target: Target) -> None:
        self.queue, self.target, self._largest = queue, target, target.max_binding_bytes
        self._allocator = queue.device.allocator
        # The garbage collector gives blocks back at any moment and in any thread, so a lock could
        # deadlock. Each change is one atomic step instead, and the count of bytes is only a guide.
        self._idle: dict[tuple[int, Place], list[_Allocation]] = collections.defaultdict(list)
        self._idle_bytes = 0
        self._freed_in_slabs = 0

    def take(self, size: int, place: Place = Place.DEVICE) -> Block:
        """A block with any contents."""
        self.check_size(size)
        key = (self._capacity(size), Place.HOST if self.queue.is_cpu else place)
        if place is not Place.DEVICE and not self._idle[key]:
            self.queue.release_finished()
        try:
            allocation = self._idle[key].pop()
            self._idle_bytes -= allocation.capacity
        except IndexError:
            allocation = self._make_room_for(*key)
        return Block(self, allocation, size)

    def borrow(self, data: Bytes) -> Block | None:
        """The caller's own memory as a block, if the device can use it where it lies."""
        size = data.nbytes
        if not self.queue.is_cpu or size == 0 or size % 4:
            return None
        address = data.__array_interface__["data"][0]
        if address % ALIGNMENT:  # Aligned, even a short buffer has that many readable bytes.
            return None
        self.check_size(size)
        # IREE imports only writable memory, though a kernel never writes a read-only buffer.
        alias = (ctypes.c_uint8 * size).from_address(address)
        buffer = self._allocator.import_host_allocation(alias, int(Place.HOST), _MAPPED_USAGE)
        return Block(
            self, _Allocation(buffer, buffer.ref, data, size, Place.HOST), size, owner=data
        )

    def check_size(self, size: int, what: str = "a buffer") -> None:
        if size > self._largest:
            raise DeviceError(
                f"{what} has {size:,} bytes, past the limit of {self._largest:,} bytes for one "
                f"binding on {self.queue.name}",
                fix="split the data, or use a larger device",
            )

    def give_back(self, allocation: _Allocation) -> None:
        if self._idle_bytes + allocation.capacity > _MOST_IDLE_BYTES:
            self._drop_idle()  # Sizes that are still in use will soon be back.
        if allocation.capacity <= _MOST_IDLE_BYTES:
            self._idle[allocation.capacity, allocation.place].append(allocation)
            self._idle_bytes += allocation.capacity

    def _drop_idle(self) -> None:
        dropped, self._idle, self._idle_bytes = self._idle, collections.defaultdict(list), 0
        self._freed_in_slabs += sum(
            size * len(group) for (size, _), group in list(dropped.items()) if size < _SLAB_BYTES
        )

    def _check_address_space(self, capacity: int) -> None:
        """Lavapipe reports success for memory that it failed to map, and crashes on first use."""
        if capacity < min(_SLAB_BYTES, self._freed_in_slabs):
            self._freed_in_slabs -= capacity
            return
        try:
            mmap.mmap(-1, capacity + _SLAB_BYTES).close()
        except OSError as error:
            raise MemoryError(error.strerror) from None

    def _capacity(self, size: int) -> int:
        """Sizes come in steps of an eighth, so that blocks of nearly one size are shared."""
        if size <= _SMALLEST:
            return _SMALLEST
        return min(size + -size % (1 << size.bit_length() - 4), max(self._largest, padded(size)))

    def _allocate(self, capacity: int, place: Place) -> _Allocation:
        if not (self.queue.is_cpu or self.queue.is_gpu):
            self._check_address_space(capacity)
        if place is Place.DEVICE:
            buffer = self._allocator.allocate_buffer(int(place), _USAGE, capacity)
            return _Allocation(buffer, buffer.ref, None, capacity, place)
        try:
            buffer = self._allocator.allocate_buffer(int(place), _MAPPED_USAGE, capacity)
        except IREE_ERRORS:  # Not every device has a window.
            buffer = self._allocator.allocate_buffer(int(Place.HOST), _MAPPED_USAGE, capacity)
        view = buffer.map().asarray([capacity], np.dtype(np.uint8))
        if self.queue.is_cpu:
            _prefer_huge_pages(view)
        return _Allocation(buffer, buffer.ref, view, capacity, place)

    def _make_room_for(self, capacity: int, place: Place) -> _Allocation:
        """A new allocation, if need be after freeing all that is no longer in use."""
        with contextlib.suppress(*IREE_ERRORS):
            return self._allocate(capacity, place)
        self.queue.wait()
        gc.collect()
        self._drop_idle()
        self._allocator.trim()
        try:
            return self._allocate(capacity, place)
        except IREE_ERRORS as error:
            what = f"{self.queue.name} has no room for {capacity:,} more bytes"
            raise device_error(what, error, "drop arrays that you no longer need") from None
