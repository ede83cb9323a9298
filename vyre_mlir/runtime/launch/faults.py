"""The status buffers in which kernels report faults, and the faults that no call has raised yet.

A status starts as zeros, and a kernel writes it only to report the first fault. So a recording can
be submitted again and again with no work on the host, and its status is read at a later wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vyre_mlir.artifact.plan import STATUS_WORDS, Fault
from vyre_mlir.artifact.target import CUT_SHORT
from vyre_mlir.errors import KernelFault, VyreError
from vyre_mlir.runtime.backends.interface import Placement

if TYPE_CHECKING:
    from vyre_mlir.runtime.launch.memory import Pool, Storage
    from vyre_mlir.runtime.launch.queue import Queue

_EARLIER = "an earlier launch"
_MOST_HELD = 8  # The number of faults that one error reports.
_SWEEP_FROM = 16  # With this many recordings watched, those that have ended are let go.


class Statuses:
    """The status buffers of one recording, in the order of its launches."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._buffers: list[tuple[Sequence[Fault], Storage]] = []
        self._words: list[memoryview] = []

    def buffer_for(self, faults: Sequence[Fault]) -> Storage:
        """The status of the next launch. Launches of one kernel in a row share theirs."""
        if not self._buffers or self._buffers[-1][0] is not faults:
            self._pool.queue.faults.sweep()
            # Each thread that faults makes an atomic access, which is slow across the bus.
            storage = self._pool.take(4 * STATUS_WORDS, Placement.WINDOW)
            storage.write(b"")
            self._buffers.append((faults, storage))
            self._words.append(storage.view().cast("I"))
        return self._buffers[-1][1]

    def has_fault(self) -> bool:
        for words in self._words:  # noqa: SIM110 - A generator would treble the cost.
            if words[0]:
                return True
        return False

    def take_errors(self) -> list[VyreError]:
        """Read the faults and clear them. No submission of the recording may be unfinished."""
        errors = []
        for (faults, storage), words in zip(self._buffers, self._words, strict=True):
            if words[0]:
                errors.append(self._error(faults, *words))
                storage.write(b"")
        return errors

    def _error(self, faults: Sequence[Fault], number: int, *values: int) -> VyreError:
        if number == CUT_SHORT:
            adapter = self._pool.adapter
            limit = f"{adapter.target.max_trips:,} loop iterations"
            return adapter.unsound(f"stops a thread after {limit}, and this run needed more")
        if number > len(faults):
            return KernelFault(f"the kernel has no fault {number}", fix="compile it again")
        return faults[number - 1].error(values)


class DeferredFaults:
    """Watches the launches on one device that nothing waited for, and holds their faults."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        # Each recording's latest ticket, in the order of their first submissions. An entry keeps
        # the status alive when its recording, kernel or arrays are dropped.
        self.watched: dict[Statuses, int] = {}
        self._held: dict[str, VyreError] = {}  # The first fault at each place.

    def sweep(self) -> None:
        """Stop watching the launches that have ended, if there are many. It raises no fault."""
        if len(self.watched) >= _SWEEP_FROM:
            with self._queue.lock:
                self._queue.release_finished()
                self._inspect([it for it in self.watched if self._has_ended(it)])

    def raise_any(self, own: Statuses | None = None) -> None:
        """After a wait, raise the earliest fault, with any later ones as its `others`.

        `own` are the statuses of the launch that the caller has just waited for.
        """
        errors = self.take_errors() if self.watched or self._held else []
        if own is not None and own.has_fault():
            errors += own.take_errors()[:1]  # Separate calls would have stopped at the first.
        if errors:
            raise errors[0].followed_by(errors[1:])

    def take_errors(self) -> list[VyreError]:
        """The faults of the launches that have ended. Each is returned only once."""
        with self._queue.lock:
            self._inspect(list(self.watched))
            held, self._held = self._held, {}
        return [error.within(_EARLIER) for error in held.values()]

    def _has_ended(self, statuses: Statuses) -> bool:
        return self.watched[statuses] <= self._queue.finished

    def _inspect(self, chosen: list[Statuses]) -> None:
        for statuses in chosen:
            if statuses.has_fault():
                self._hold_all()
                return
            if self._has_ended(statuses):
                del self.watched[statuses]

    def _hold_all(self) -> None:
        self._queue.wait()  # A running kernel may have written only part of its fault.
        for statuses in self.watched:
            for error in statuses.take_errors():
                if len(self._held) < _MOST_HELD:
                    self._held.setdefault(error.place, error)
        self.watched.clear()
