"""The faults of launches that nothing has waited for, which a later call must raise."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Protocol

from vyre_mlir.errors import VyreError

_EARLIER = "an earlier launch"
_MOST_HELD = 8  # The number of faults that one error reports.
_SWEEP_FROM = 16  # With this many recordings watched, those that have ended are let go.


class FaultSource(Protocol):
    """Where the launches of one recording leave their faults. `statuses.py` implements it."""

    def has_fault(self) -> bool: ...

    def take_errors(self) -> list[VyreError]: ...


class _Submissions(Protocol):
    """The part of a device's queue that tells which launches have ended."""

    finished: int

    @property
    def lock(self) -> AbstractContextManager[object]: ...

    def wait(self) -> None: ...

    def wait_for_callers(self) -> None: ...

    def release_finished(self) -> None: ...


class DeferredFaults:
    """Watches the launches on one device that nothing waited for, and holds their faults."""

    def __init__(self, queue: _Submissions) -> None:
        self._queue = queue
        # Each recording's latest ticket, in the order of their first submissions. An entry keeps
        # the status alive when its recording, kernel or arrays are dropped.
        self.watched: dict[FaultSource, int] = {}
        self.always_watched: dict[FaultSource, None] = {}  # Those of work that has no ticket.
        self._held: dict[str, VyreError] = {}  # The first fault at each place.

    def sweep(self) -> None:
        """Stop watching the launches that have ended, if there are many. It raises no fault."""
        if len(self.watched) >= _SWEEP_FROM:
            with self._queue.lock:
                self._queue.release_finished()
                self._inspect([it for it in self.watched if self._has_ended(it)])

    def raise_any(self, own: FaultSource | None = None) -> None:
        """After a wait, raise the earliest fault, with any later ones as its `others`.

        `own` are the statuses of the launch that the caller has just waited for.
        """
        errors = self.take_errors() if self.watched or self._held or self.always_watched else []
        if own is not None and own.has_fault():
            errors += own.take_errors()[:1]  # Separate calls would have stopped at the first.
        if errors:
            raise errors[0].followed_by(errors[1:])

    def take_errors(self) -> list[VyreError]:
        """The faults of the launches that have ended. Each is returned only once."""
        with self._queue.lock:
            self._inspect(list(self.watched))
            if faulty := [it for it in self.always_watched if it.has_fault()]:
                self._queue.wait_for_callers()
                self._hold(faulty)
            held, self._held = self._held, {}
        return [error.within(_EARLIER) for error in held.values()]

    def _has_ended(self, statuses: FaultSource) -> bool:
        return self.watched[statuses] <= self._queue.finished

    def _inspect(self, chosen: list[FaultSource]) -> None:
        for statuses in chosen:
            if statuses.has_fault():
                self._hold_all()
                return
            if self._has_ended(statuses):
                del self.watched[statuses]

    def _hold_all(self) -> None:
        self._queue.wait()  # A running kernel may have written only part of its fault.
        self._hold(self.watched)
        self.watched.clear()

    def _hold(self, sources: Iterable[FaultSource]) -> None:
        for statuses in sources:
            for error in statuses.take_errors():
                if len(self._held) < _MOST_HELD:
                    self._held.setdefault(error.place, error)
