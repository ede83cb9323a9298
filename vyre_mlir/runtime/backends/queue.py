"""An open device: the only module that calls IREE's runtime to run things."""

import collections
import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vyre_mlir.errors import DeviceError
from vyre_mlir.runtime.backends.shutdown import keep_forever, last_steps, skip_native_exit_handlers

try:
    # The native module alone: `iree.runtime` would also load ml_dtypes, which takes a second.
    from iree._runtime.libs import _runtime as iree
except ImportError as missing:
    raise DeviceError(
        f"IREE's runtime cannot be loaded: {missing}", fix="install iree-base-runtime"
    ) from None

__all__ = ["IREE_ERRORS", "Queue", "device_error", "iree"]

IREE_ERRORS = (RuntimeError, ValueError, IndexError, MemoryError, NotImplementedError)

_REUSABLE, _TRANSFER_AND_DISPATCH, _ANY_QUEUE = 0, 3, -1
_ALL_BEFORE, _ALL_AFTER = 28, 13  # Stage masks: every kind of command, on each side of a barrier.
_HOST_STAGE = 32
_MOST_IN_FLIGHT = 256
_SPIN_SECONDS = 300e-6  # A thread that sleeps on a GPU's semaphore wakes some 30 µs late.
_NAP_NANOSECONDS = 100_000_000  # Between naps, Python can notice Ctrl-C.
_EXIT_SECONDS = 2.0  # How long exit waits for work that is still running.
_SIGNS_OF_MPI = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MPIEXEC_HOSTNAME")
# LLVM's spills in a large kernel can pass the default of 128 KiB.
_CPU_FLAGS = ("--task_worker_stack_size=16777216",)
# IREE takes this for the Vulkan loader, if it was built. See native/barriers.c.
_LOADER_SHIM = Path(__file__).parents[1] / "native" / "barriers.abi3.so"


def device_error(what: str, error: Exception, fix: str) -> DeviceError:
    """IREE's message begins with a place in its own source, which means nothing to a user."""
    reason = re.sub(r"^.*?:\d+: [A-Z_]+; ", "", str(error).partition("\n")[0])
    return DeviceError(f"{what}: {reason}", fix=f"{fix}")


@functools.cache
def _instance() -> Any:
    iree.disable_leak_checker()
    iree.parse_flags(*_CPU_FLAGS, f"--vulkan_libvulkan_search_path={_LOADER_SHIM}")
    instance = iree.VmInstance()
    keep_forever(instance)
    return instance


@contextlib.contextmanager
def _hiding_mpi() -> Iterator[None]:
    """Under mpiexec, IREE would start an MPI of its own, and fail where it finds no library."""
    hidden = {name: os.environ.pop(name) for name in _SIGNS_OF_MPI if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@_hiding_mpi()
def _open(uuid: str | None) -> tuple[Any, Any]:
    # A driver of our own, not IREE's cached one: its threads would be missing after a fork.
    driver = iree.create_hal_driver("local-task" if uuid is None else "vulkan")
    if uuid is None:
        return driver, driver.create_default_device()
    for listed in driver.query_available_devices():
        if listed["path"].replace("-", "").endswith(uuid):
            return driver, driver.create_device(listed["device_id"])
    raise RuntimeError("IREE does not list it")


class Queue:
    """Runs command buffers in the order of their submission. Each must end with a barrier."""

    def __init__(self, name: str, uuid: str | None, *, is_gpu: bool) -> None:
        """`uuid` names a Vulkan device, and None the CPU."""
        self.name, self.is_cpu, self.is_gpu = name, uuid is None, is_gpu
        self.lock = threading.RLock()
        try:
            instance = _instance()
            self._driver, self.device = _open(uuid)
            self._hal = iree.create_hal_module(instance, self.device)
            self._context = iree.VmContext(instance, [self._hal])
            self._semaphore = self.device.create_semaphore(0)
        except IREE_ERRORS as error:
            fix = 'update the driver, or use another device, such as "cpu"'
            raise device_error(f"{name} cannot be opened", error, fix) from None
        keep_forever(self)
        function = self._hal.lookup_function
        self._create = function("command_buffer.create")
        self._barrier = function("command_buffer.execution_barrier")
        self._reference = self.call(self._context, function("devices.get"), (), (0,)).get_as_ref(0)
        self._submitted = self._finished = self._sleepers = 0
        self._in_flight: collections.deque[tuple[int, object]] = collections.deque()
        last_steps.append(self._stop)

    def call(
        self,
        context: Any,
        function: Any,
        first: Sequence[Any],
        numbers: Sequence[int] = (),
        last: Sequence[Any] = (),
    ) -> Any:
        """Call a host function with some references, some numbers and more references."""
        arguments, results = iree.VmVariantList(8), iree.VmVariantList(0)
        for reference in first:
            arguments.push_ref(reference)
        for number in numbers:
            arguments.push_int(number)
        for reference in last:
            arguments.push_ref(reference)
        with self.lock:
            context.invoke(function, arguments, results)
        return results

    def load(self, module: bytes) -> tuple[Any, Any]:
        """A compiled module, and the context in which to call it."""
        with self.lock:
            loaded = iree.VmModule.copy_buffer(_instance(), module)
            return loaded, iree.VmContext(_instance(), [self._hal, loaded])

    def begin(self) -> tuple[Any, Any]:
        """A command buffer that can be submitted many times, and a reference to it."""
        options = (_REUSABLE, _TRANSFER_AND_DISPATCH, _ANY_QUEUE, 0)
        results = self.call(self._context, self._create, (self._reference,), options)
        reference = results.get_as_ref(0)
        return reference.deref(iree.HalCommandBuffer), reference

    def barrier(self, reference: Any, *, for_host: bool = False) -> None:
        """Later commands see what earlier ones wrote, and with `for_host` so does the host."""
        after = _ALL_AFTER | _HOST_STAGE if for_host else _ALL_AFTER
        self.call(self._context, self._barrier, (reference,), (_ALL_BEFORE, after, 0))

    def submit(self, commands: Any, keep: object = None) -> int:
        """Start the commands, keep `keep` alive until they end, and return a ticket to wait on."""
        with self.lock:
            ticket = self._submitted + 1
            # A Vulkan queue keeps the order by itself. Waiting on the last submission would send
            # each one through IREE's completion thread, at four times the cost.
            after = [(self._semaphore, ticket - 1)] if self.is_cpu else []
            if keep:
                self._in_flight.append((ticket, keep))
            self._submitted = ticket  # First, since Ctrl-C takes effect just as a call returns.
            try:
                self.device.queue_execute(commands, after, [(self._semaphore, ticket)])
            except IREE_ERRORS:
                self._submitted = ticket - 1
                raise
        if ticket % _MOST_IN_FLIGHT == 0:
            self.limit_backlog(_MOST_IN_FLIGHT)
        return ticket

    def limit_backlog(self, most: int) -> None:
        """Wait until no more than that many submissions are unfinished."""
        if self._submitted - most > self._finished:
            self.wait(self._submitted - most)

    def wait(self, ticket: int | None = None, spin: float = _SPIN_SECONDS) -> None:
        """Until that submission has ended; by default, the latest."""
        if ticket is None:
            ticket = self._submitted
        try:
            if self.is_gpu:
                deadline = time.perf_counter() + spin
                while self._semaphore.query() < ticket and time.perf_counter() < deadline:
                    pass
            while not self._nap(ticket):
                pass
        except IREE_ERRORS as error:
            raise self.failure(error) from None
        self._release(ticket)

    def release_finished(self) -> None:
        """Let go of what finished submissions were keeping alive."""
        if self._in_flight:
            self.has_finished(self._submitted)

    def has_finished(self, ticket: int) -> bool:
        if ticket > self._finished:
            try:
                self._release(self._semaphore.query())
            except IREE_ERRORS as error:
                raise self.failure(error) from None
        return ticket <= self._finished

    def abandon(self) -> None:
        """In a forked child, where the threads that would finish the work do not exist."""
        last_steps.remove(self._stop)

    def failure(self, error: Exception) -> DeviceError:
        fix = "see that there is memory enough, and start a new process to use it again"
        return device_error(f"{self.name} failed", error, fix)

    def _nap(self, ticket: int) -> bool:
        with self.lock:
            self._sleepers += 1
        try:
            return bool(self._semaphore.wait(ticket, _NAP_NANOSECONDS))
        finally:
            self._sleepers -= 1

    def _release(self, ticket: int) -> None:
        with self.lock:
            self._finished = max(self._finished, ticket)
            while self._in_flight and self._in_flight[0][0] <= ticket:
                self._in_flight.popleft()

    def _stop(self) -> None:
        """At exit. The lock stays held, since a daemon thread that ends inside IREE aborts."""
        self.lock.acquire(timeout=_EXIT_SECONDS)
        with contextlib.suppress(*IREE_ERRORS):
            self._semaphore.wait(self._submitted, int(1e9 * _EXIT_SECONDS))
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._sleepers and time.monotonic() < deadline:
            time.sleep(0.001)
        if self.is_gpu:
            skip_native_exit_handlers()
