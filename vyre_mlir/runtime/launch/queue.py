"""The order of a device's submissions, and waiting for them."""

import collections
import contextlib
import sys
import threading
import time

from vyre_mlir.errors import DeviceError
from vyre_mlir.runtime.backends.commands import Handle
from vyre_mlir.runtime.backends.interface import Backend
from vyre_mlir.runtime.backends.shutdown import fail_at_exit, last_steps
from vyre_mlir.runtime.launch.faults import DeferredFaults, FaultSource

_MOST_IN_FLIGHT = 256
_SPIN_SECONDS = 300e-6  # A thread that sleeps on a GPU's semaphore wakes some 30 µs late.
_SLEEP_SECONDS = 0.1  # Python can notice Ctrl-C only between two sleeps.
_EXIT_SECONDS = 2.0  # How long exit waits for work that is still running.


class Queue:
    """Numbers each submission with a ticket, and keeps its memory alive until it has finished.

    `lock` is the one that must be held to load, encode or submit on the back end. `finished` is
    the latest ticket that is known to have ended. No method here raises a kernel's fault.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self.lock = backend, threading.RLock()
        self._is_gpu = backend.adapter.is_gpu
        self._submitted = self.finished = self._sleepers = 0
        self._in_flight: collections.deque[tuple[int, object]] = collections.deque()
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
        with self.lock:
            self._sleepers += 1
        try:
            return self.backend.sleep_until(ticket, _SLEEP_SECONDS)
        finally:
            self._sleepers -= 1

    def _release(self, ticket: int) -> None:
        with self.lock:
            self.finished = max(self.finished, ticket)
            while self._in_flight and self._in_flight[0][0] <= ticket:
                self._in_flight.popleft()

    def _stop(self) -> None:
        """Runs at exit. A daemon thread that Python ends inside native code aborts the process,
        so this keeps the lock for good, and waits for the threads that are inside to come out.
        """
        self.lock.acquire(timeout=_EXIT_SECONDS)
        with contextlib.suppress(DeviceError, KeyboardInterrupt):
            if self.backend.sleep_until(self._submitted, _EXIT_SECONDS) or self._owes_a_verdict():
                self._report_faults()
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._sleepers and time.monotonic() < deadline:
            time.sleep(0.001)
        self.backend.prepare_for_exit()

    def _owes_a_verdict(self) -> bool:
        """Whether a process that would otherwise end well has launches that may yet fault."""
        return bool(self.faults.watched) and not hasattr(sys, "last_value")

    def _report_faults(self) -> None:
        self.wait()
        if errors := self.faults.take_errors():
            heading = (
                f"The process ended before any call raised this fault on {self.backend.adapter}:"
            )
            fail_at_exit("\n".join([heading, *(f"{type(it).__name__}: {it}" for it in errors)]))
