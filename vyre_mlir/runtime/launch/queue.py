"""The order of a device's submissions, and waiting for them."""

import collections
import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence

from vyre_mlir.errors import DeviceError, VyreError
from vyre_mlir.runtime.backends.commands import Command, Handle
from vyre_mlir.runtime.backends.interface import Backend, StreamBackend
from vyre_mlir.runtime.backends.shutdown import (
    closing_steps,
    fail_at_exit,
    interrupt_at_exit,
    last_steps,
)
from vyre_mlir.runtime.launch.faults import DeferredFaults, FaultSource

_MOST_IN_FLIGHT = 256
_SPIN_SECONDS = 300e-6  # A thread that sleeps on a GPU's semaphore wakes some 30 µs late.
_SLEEP_SECONDS = 0.1  # Python can notice Ctrl-C only between two sleeps.
_EXIT_SECONDS = 2.0  # How long exit waits for work that need not finish.


class _NativeCalls:
    """Knows the threads that wait, allocate or copy for a device without Python's own lock.

    Entering takes the queue's lock for a moment, so no thread can enter once exit holds that.
    """

    def __init__(self, lock: "threading.RLock") -> None:
        self._lock = lock
        self._inside: set[int] = set()

    def has_others(self) -> bool:
        """Whether another thread is inside. Ctrl-C may have left this one's entry behind."""
        return bool(self._inside - {threading.get_ident()})

    def __enter__(self) -> None:
        with self._lock:
            self._inside.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self._inside.discard(threading.get_ident())


class Queue:
    """Numbers each submission with a ticket, and keeps its memory alive until it has finished.

    `lock` is the one that must be held to load, encode or submit on the back end. `finished` is
    the latest ticket that is known to have ended. No method here raises a kernel's fault.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self.lock = backend, threading.RLock()
        self._is_gpu = backend.adapter.is_gpu
        self._submitted = self.finished = 0
        self.native_calls = _NativeCalls(self.lock)
        self._in_flight: collections.deque[tuple[int, object]] = collections.deque()
        self._kept_for_callers: list[object] = []
        self.faults = DeferredFaults(self)
        last_steps.append(self._stop)

    def submit(self, encoded: Handle, keep: object = None, watch: FaultSource | None = None) -> int:
        """Start the commands, keep `keep` alive until they end, and return their ticket.

        A fault that they leave in `watch` is deferred.
        """
        with self.lock:
            ticket = self._submitted + 1
            if keep:
                self._in_flight.append((ticket, keep))
            if watch is not None:
                self.faults.watched[watch] = ticket
            # Ctrl-C takes effect just as a call returns, so the count must already be right.
            self._submitted = ticket
            try:
                self.backend.submit(encoded, ticket)
            except DeviceError:
                self._submitted = ticket - 1
                raise
        if ticket % _MOST_IN_FLIGHT == 0:
            self.limit_backlog(_MOST_IN_FLIGHT)
        return ticket

    def capture(self, commands: Sequence[Command], keep: object, watch: FaultSource | None) -> None:
        """Add the commands to the graph that the caller's stream is capturing."""
        assert isinstance(self.backend, StreamBackend)
        with self.lock:
            self.keep_for_callers(keep, watch)
            self.backend.capture(commands)

    def keep_for_callers(self, keep: object, watch: FaultSource | None) -> None:
        """Keep something for good, and watch for good, as work with no ticket may use it."""
        with self.lock:
            self._kept_for_callers.append(keep)
            if watch is not None:
                self.faults.always_watched[watch] = None

    def wait_for_callers(self) -> None:
        """Wait for the work that has no ticket, if there may be any."""
        if self._kept_for_callers and isinstance(self.backend, StreamBackend):
            with self.native_calls:
                self.backend.wait_for_callers()

    def keep_while_busy(self, keep: object) -> None:
        """Keep something until the submissions so far end. The garbage collector may call this."""
        self._in_flight.append((self._submitted, keep))

    def watch(self, statuses: FaultSource) -> None:
        """Defer the faults of commands that are already submitted."""
        with self.lock:
            self.faults.watched[statuses] = self._submitted

    def limit_backlog(self, most: int) -> None:
        """Wait until no more than that many submissions are unfinished."""
        if self._submitted - most > self.finished:
            self.wait(self._submitted - most)

    def wait(self, ticket: int | None = None, spin: float = _SPIN_SECONDS) -> None:
        """Wait for a submission, by default the latest. On a GPU, first poll for `spin` seconds."""
        if ticket is None:
            ticket = self._submitted
        if self._is_gpu:
            deadline = time.perf_counter() + spin
            while self.backend.finished() < ticket and time.perf_counter() < deadline:
                pass
        while not self._sleep(ticket):
            pass
        self._release(ticket)

    def release_finished(self) -> None:
        """Let go of what finished submissions were keeping alive."""
        if self._in_flight or self.faults.watched:
            self.has_finished(self._submitted)

    def has_finished(self, ticket: int) -> bool:
        if ticket > self.finished:
            self._release(self.backend.finished())
        return ticket <= self.finished

    def abandon(self) -> None:
        """Do not wait at exit. A forked child lacks the threads that would finish the work."""
        last_steps.remove(self._stop)

    def _sleep(self, ticket: int) -> bool:
        with self.native_calls:
            return self.backend.sleep_until(ticket, _SLEEP_SECONDS)

    def _release(self, ticket: int) -> None:
        with self.lock:
            self.finished = max(self.finished, ticket)
            while self._in_flight and self._in_flight[0][0] <= ticket:
                self._in_flight.popleft()

    def _stop(self) -> None:
        """Runs at exit. A device can close only once it is idle, so this waits for its work."""
        is_idle = False
        with contextlib.suppress(KeyboardInterrupt):
            is_idle = self._drain()
        if is_idle:
            closing_steps.append(self.backend.close)
        elif not self.backend.adapter.uses_host_memory:
            interrupt_at_exit()  # The driver's exit handler would crash under a running kernel.

    def _drain(self) -> bool:
        """Wait for the work, report its faults, and say whether all of it ended.

        A daemon thread that Python ends inside native code aborts the process, so this also keeps
        the lock for good, and waits for the threads that are inside to come out.
        """
        deadline = math.inf if self._must_finish() else time.monotonic() + _EXIT_SECONDS

        def wait_until(has_happened: Callable[[], bool]) -> bool:
            while not has_happened():
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.001)
            return True

        if not wait_until(lambda: self.lock.acquire(timeout=_SLEEP_SECONDS)):
            return False
        has_ended, was_lost = True, self.backend.is_lost
        try:
            has_ended = wait_until(lambda: self._sleep(self._submitted))
            if has_ended:
                if self.faults.always_watched and deadline == math.inf:
                    self.wait_for_callers()
                self._release(self._submitted)
                self._report(self.faults.take_errors())
        except DeviceError as error:
            self._report([] if was_lost else [error])
        deadline += _EXIT_SECONDS
        return wait_until(lambda: not self.native_calls.has_others()) and has_ended

    def _must_finish(self) -> bool:
        """Whether exit waits without limit, to close a driver or to learn of a fault."""
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return False
        return not self.backend.adapter.uses_host_memory or bool(self.faults.watched)

    def _report(self, errors: Sequence[VyreError]) -> None:
        if errors:
            heading = (
                f"The process ended before any call raised this fault on {self.backend.adapter}:"
            )
            fail_at_exit("\n".join([heading, *(f"{type(it).__name__}: {it}" for it in errors)]))
