"""Commands that are recorded once and run as one submission, any number of times."""

import functools
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from vyre_mlir.artifact.plan import STATUS_WORDS, Fault
from vyre_mlir.artifact.target import CUT_SHORT
from vyre_mlir.errors import KernelFault
from vyre_mlir.runtime.backends.queue import IREE_ERRORS
from vyre_mlir.runtime.backends.vulkan import unsound
from vyre_mlir.runtime.memory import Block, Place, Pool

P = ParamSpec("P")
T = TypeVar("T")

_ZERO_WORD = bytes(4)


def _reporting(
    method: Callable[Concatenate["Recording", P], T],
) -> Callable[Concatenate["Recording", P], T]:
    """IREE allocates as it records, so any step may fail."""

    @functools.wraps(method)
    def reported(self: "Recording", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(self, *arguments, **keywords)
        except IREE_ERRORS as error:
            raise self._queue.failure(error) from None

    return reported


class Recording:
    """Commands between two barriers may run at once. The first `submit` ends the recording.

    It keeps alive every block that it uses. Only one thread may use it at a time.
    """

    @_reporting
    def __init__(self, pool: Pool) -> None:
        self.pool, self._queue = pool, pool.queue
        self._commands, self._reference = self._queue.begin()
        self._blocks: list[Block] = []
        self._temporaries: dict[Hashable, Block] = {}
        self._statuses: dict[Sequence[Fault], Block] = {}
        self._mapped: list[Block] = []
        self._is_open, self._is_barrier_due = True, False

    @_reporting
    def zero(self, block: Block) -> None:
        self._begin_command(block)
        self._commands.fill(block.buffer, _ZERO_WORD, 0, block.span)

    @_reporting
    def copy(self, source: Block, target: Block, size: int, start: int = 0, to: int = 0) -> None:
        if size:
            self._begin_command(source, target)
            self._commands.copy(source.buffer, target.buffer, start, to, size)

    def slice(self, block: Block, start: int, end: int) -> Block:
        """A new block with a copy of part of another."""
        part = self.pool.take(end - start)
        self.zero(part)
        self.barrier()
        self.copy(block, part, part.size, start)
        self.barrier()
        return part

    @_reporting
    def dispatch(
        self, context: Any, function: Any, code: Any, numbers: Sequence[int], blocks: list[Block]
    ) -> None:
        """Call a kernel's host function that records one dispatch."""
        self._begin_command(*blocks)
        buffers = [block.reference for block in blocks]
        self._queue.call(context, function, (self._reference, code), numbers, buffers)

    def barrier(self) -> None:
        """What follows sees all that came before."""
        self._is_barrier_due = bool(self._blocks)

    def temporary(self, name: Hashable, size: int) -> Block:
        """Working memory for one launch, which later launches in this recording use again."""
        if (name, size) not in self._temporaries:
            self._temporaries[name, size] = self.pool.take(size)
        return self._temporaries[name, size]

    def status(self, faults: Sequence[Fault]) -> Block:
        """The buffer in which a kernel reports one of these faults."""
        if faults not in self._statuses:
            self._statuses[faults] = self.pool.take(4 * STATUS_WORDS, Place.HOST)
        return self._statuses[faults]

    def submit(self, *, wait: bool = False) -> int:
        """Start the commands, and return the queue's ticket for them.

        It also waits if a kernel can fault, so as to raise KernelFault here, and on the CPU,
        where NumPy may be looking at the memory.
        """
        ticket = self._start()
        if wait or self._statuses or self._queue.is_cpu:
            self._queue.wait(ticket)
            self._raise_fault()
        return ticket

    def time(self) -> float:
        """Run the commands, and return the seconds that they took."""
        self._queue.wait()
        start = time.perf_counter()
        ticket = self._start()
        if self._queue.is_gpu:
            # IREE spends microseconds a command inside a submission, while the GPU is still idle.
            start = time.perf_counter()
        self._queue.wait(ticket, spin=1.0)
        seconds = time.perf_counter() - start
        self._raise_fault()
        return seconds

    def _begin_command(self, *blocks: Block) -> None:
        # A barrier waits for the next command, since the last one is of a costlier kind.
        if self._is_barrier_due:
            self._queue.barrier(self._reference)
            self._is_barrier_due = False
        self._blocks += blocks

    @_reporting
    def _start(self) -> int:
        if self._is_open:
            if self._blocks:  # Reading mapped memory records nothing, and only waits.
                self._queue.barrier(self._reference, for_host=True)
            self._commands.end()
            self._is_open = False
            self._mapped = [block for block in self._blocks if block.mapped is not None]
        for block in self._statuses.values():
            block.write(b"")
        return self._queue.submit(self._commands, self._mapped)

    def _raise_fault(self) -> None:
        for faults, block in self._statuses.items():
            number, detail = block.view()[:8].cast("I")
            if number == CUT_SHORT:
                target = self.pool.target
                limit = f"{target.max_trips:,} loop iterations"
                raise unsound(target, f"stops a thread after {limit}, and this run needed more")
            if number > len(faults):
                raise KernelFault(f"the kernel has no fault {number}", fix="compile it again")
            if number:
                raise faults[number - 1].error(detail)
