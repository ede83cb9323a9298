"""The status buffers in which kernels report faults.

A status starts as zeros, and a kernel writes it only to report the first fault. So a recording can
be submitted again and again with no work on the host, and its status is read at a later wait.
"""

from collections.abc import Sequence

from vyre_mlir.artifact.plan import STATUS_WORDS, Fault
from vyre_mlir.artifact.target import CUT_SHORT
from vyre_mlir.errors import KernelFault, VyreError
from vyre_mlir.runtime.backends.interface import Placement
from vyre_mlir.runtime.launch.memory import Pool, Storage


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
