"""A device's memory, pooled: allocating costs milliseconds, and fresh pages are slow to touch."""

import collections
import contextlib
import gc
import sys
from collections.abc import Callable
from typing import Any

from vyre_mlir.artifact.plan import ALIGNMENT
from vyre_mlir.errors import DeviceError
from vyre_mlir.program.arrays import Bytes
from vyre_mlir.runtime.backends.commands import Handle
from vyre_mlir.runtime.backends.interface import Allocation, Backend, Placement, StreamBackend
from vyre_mlir.runtime.launch.queue import Queue

# The host writes read-only data of up to this size into mapped memory, with no copy on the device.
SMALL_BYTES = 1024

_MOST_IDLE_BYTES = 1 << 30
_SMALLEST = 256


def _padded(size: int) -> int:
    return max(ALIGNMENT, size + -size % ALIGNMENT)


class Storage:
    """`size` bytes, and padding. Its memory goes back to the pool when nothing refers to it.

    It may instead be a part of the storage `whole`, from the byte `start`. A part has no padding
    of its own, and has no `handle` if the device cannot bind memory from there.

    For memory that is not mapped, `known_head` holds the first bytes as they will be after the
    submissions so far, or None if the host does not know them. See `transfer.read_head`.

    Memory `is_exposed` if another library may use it, at times that the queue knows nothing of.
    It `is_shared` if NumPy may. `version` counts the submissions that have written it.
    """

    __slots__ = (
        *("_allocation", "_is_borrowed", "handle", "known_head", "mapped", "pool", "size"),
        *("__weakref__", "is_exposed", "is_shared", "start", "version", "whole"),
    )

    def __init__(
        self, pool: "Pool", allocation: Allocation, size: int, is_borrowed: bool = False
    ) -> None:
        self.pool, self.size, self._allocation = pool, size, allocation
        self.handle, self.mapped = allocation.handle, allocation.mapped
        self._is_borrowed = self.is_exposed = is_borrowed
        self.known_head: bytes | None = None
        self.whole: Storage | None = None
        self.start = self.version = 0
        self.is_shared = False

    def part(self, start: int, size: int) -> "Storage":
        """Some of these bytes, which keep all of them alive."""
        if size == self.size:
            return self
        if size == 0:
            return self.pool.take(0)
        part = Storage(self.pool, self._allocation, size, self._is_borrowed)
        part.whole, part.start = self.whole or self, self.start + start
        if self.mapped is not None:
            part.mapped = self.mapped[start : start + size]
        readable = min(_padded(size), self._allocation.capacity - part.start)
        part.handle = self.pool.backend.bind_part(self._allocation, part.start, readable)
        return part

    def expose(self) -> None:
        (self.whole or self).is_exposed = True

    def can_bind(self, *, is_written: bool) -> bool:
        """Whether a kernel can use it where it lies.

        A kernel may load the padding, but ignores it. It changes nothing there, but it does store
        to the whole of a word of which it has only some bytes.
        """
        if self.whole is None:
            return True
        return self.handle is not None and not (is_written and self.size % 4)

    @property
    def allocated(self) -> Handle:
        """The handle of the whole allocation, which a copy needs beside `start`."""
        return self._allocation.handle

    @property
    def place(self) -> tuple[int, int]:
        """Where it starts: 0 and its address, or else its allocation's identity and an offset."""
        if self._allocation.address:
            return 0, self._allocation.address + self.start
        return id(self._allocation), self.start

    @property
    def padded_size(self) -> int:
        return self.size if self.whole else min(_padded(self.size), self._allocation.capacity)

    def view(self) -> memoryview:
        """The contents of mapped memory, with the padding."""
        assert self.mapped is not None
        return self.mapped.data[: self.padded_size]

    def write(self, data: bytes | memoryview) -> None:
        """Fill a small piece of mapped memory with `data` and then zeros."""
        view = self.view()
        view[:] = bytes(data).ljust(len(view), b"\0")

    def overlaps(self, other: "Storage") -> bool:
        if self is other:
            return True
        (space, start), (other_space, other_start) = self.place, other.place
        return space == other_space and -self.size < start - other_start < other.size

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """A NumPy view made through this refers to the storage, so the pool cannot reuse it."""
        assert self.mapped is not None
        return self.mapped[: self.size].__array_interface__

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, a module's names may be gone.
        if self._is_borrowed or self.whole or is_finalizing():
            return
        if self.is_exposed:  # Only freeing waits for the other library's streams.
            self.pool.free([self._allocation])
        else:
            self.pool.give_back(self._allocation)


class _Lease:
    """Holds the owner of adopted memory, and then has the queue hold it while work may use that."""

    def __init__(self, queue: Queue, owner: object) -> None:
        self._queue, self._owner = queue, owner

    def __del__(self) -> None:
        self._queue.keep_while_busy(self._owner)


class Pool:
    """Hands out the memory of an open device, and holds that device's queue.

    A queue runs its work in order, so memory on the device can be reused while work that used it
    is still pending. Mapped memory cannot, so whoever submits it must keep it until the work ends.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self.adapter, self.queue = backend, backend.adapter, Queue(backend)
        self._largest = self.adapter.target.max_binding_bytes
        # The garbage collector gives memory back at any moment and in any thread, so a lock could
        # deadlock. Each change is one atomic step instead, and the count of bytes is only a guide.
        self._idle: dict[tuple[int, Placement], list[Allocation]] = collections.defaultdict(list)
        self._idle_bytes = 0
        # Commands that are kept for when the same memory comes round again. They refer to it, so
        # all are dropped before any is freed.
        self.encodings: dict[object, Any] = {}

    def take(self, size: int, placement: Placement = Placement.DEVICE) -> Storage:
        """Memory with any contents."""
        self.check_size(size)
        key = (self._capacity(size), Placement.HOST if self.adapter.uses_host_memory else placement)
        if placement is not Placement.DEVICE and not self._idle[key]:
            self.queue.release_finished()
        try:
            allocation = self._idle[key].pop()
            self._idle_bytes -= allocation.capacity
        except IndexError:
            allocation = self._allocate(*key)
        return Storage(self, allocation, size)

    def borrow(self, data: Bytes) -> Storage | None:
        """The caller's own memory, if the device can use it where it lies."""
        self.check_size(data.nbytes)
        allocation = self.backend.borrow(data)
        return allocation and Storage(self, allocation, data.nbytes, is_borrowed=True)

    def adopt(
        self, address: int, size: int, owner: object = None, *, is_padded: bool = False
    ) -> Storage:
        """Another library's memory on the device. Unless it `is_padded`, it counts as a part.

        The whole is then the aligned 16-byte pieces that it touches, which can all be read.
        """
        assert isinstance(self.backend, StreamBackend)
        self.check_size(size)
        if size == 0:
            return self.take(0)
        if owner is not None:
            self.queue.release_finished()
            owner = _Lease(self.queue, owner)
        start = address % ALIGNMENT
        allocation = self.backend.adopt(address - start, _padded(start + size), owner)
        if is_padded:
            return Storage(self, allocation, size, is_borrowed=True)
        return Storage(self, allocation, allocation.capacity, is_borrowed=True).part(start, size)

    def check_size(self, size: int, what: str = "a buffer") -> None:
        if size > self._largest:
            raise DeviceError(
                f"{what} has {size:,} bytes, past the limit of {self._largest:,} bytes for one "
                f"binding on {self.adapter}",
                fix="split the data, or use a larger device",
            )

    def give_back(self, allocation: Allocation) -> None:
        if self._idle_bytes + allocation.capacity > _MOST_IDLE_BYTES:
            self._free_idle()  # The pool soon fills again with the sizes that are still in use.
        if allocation.capacity <= _MOST_IDLE_BYTES:
            self._idle[allocation.capacity, allocation.placement].append(allocation)
            self._idle_bytes += allocation.capacity
        else:
            self.free([allocation])

    def free(self, allocations: list[Allocation]) -> None:
        self.encodings.clear()
        self.backend.free(allocations)

    def _free_idle(self) -> None:
        idle, self._idle, self._idle_bytes = self._idle, collections.defaultdict(list), 0
        self.free([allocation for group in list(idle.values()) for allocation in group])

    def _capacity(self, size: int) -> int:
        """Rounds up by at most an eighth, so that requests of nearly one size share memory."""
        if size <= _SMALLEST:
            return _SMALLEST
        return min(size + -size % (1 << size.bit_length() - 4), max(self._largest, _padded(size)))

    def _allocate(self, capacity: int, placement: Placement) -> Allocation:
        """A new allocation, if need be after freeing all that is not in use."""
        with contextlib.suppress(MemoryError), self.queue.native_calls:
            return self.backend.allocate(capacity, placement)
        self.queue.wait()
        gc.collect()
        self._free_idle()
        self.backend.trim()
        try:
            with self.queue.native_calls:
                return self.backend.allocate(capacity, placement)
        except MemoryError as error:
            raise DeviceError(
                f"{self.adapter} has no room for {capacity:,} more bytes: {error}",
                fix=self.backend.room_fix,
            ) from None
