"""Commands that are recorded once and run as one submission, any number of times."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence

from vyre_mlir.artifact.plan import MAX_PUSHED_BYTES, STATUS_WORDS, Fault
from vyre_mlir.artifact.target import CUT_SHORT
from vyre_mlir.errors import KernelFault
from vyre_mlir.runtime.backends.commands import Barrier, Command, Copy, Dispatch, Handle, Zero
from vyre_mlir.runtime.backends.interface import Placement
from vyre_mlir.runtime.launch.memory import Pool, Storage
from vyre_mlir.runtime.launch.sizing import PushedWords, SizedStage

_BARRIER = Barrier()


class Recording:
    """A list of commands, which keeps alive all the memory that they use.

    Commands between two barriers may run at once. No command may be added after the first
    `submit`, and only one thread may use a recording at a time.
    """

    def __init__(self, pool: Pool) -> None:
        self.pool, self._queue = pool, pool.queue
        self._commands: list[Command] = []
        self._encoded: Handle = None
        self._encoder: Callable[[], Handle] | None = None
        self._is_barrier_due = False
        self._used: list[Storage] = []
        self._mapped: list[Storage] = []
        self._temporaries: dict[Hashable, Storage] = {}
        self._statuses: dict[Sequence[Fault], Storage] = {}
        self._heads: dict[Storage, bytes | None] = {}  # Each `known_head` after the commands.
        self._pushed: list[tuple[list[int], PushedWords]] = []

    @property
    def is_empty(self) -> bool:
        return not self._commands

    def zero(self, storage: Storage) -> None:
        self._add(Zero(storage.handle, storage.padded_size), storage)
        self.will_write(storage, bytes(min(storage.size, MAX_PUSHED_BYTES)))

    def copy(
        self, source: Storage, target: Storage, size: int, start: int = 0, to: int = 0
    ) -> None:
        if size:
            self._add(Copy(source.handle, target.handle, start, to, size), source, target)
            self.will_write(target)

    def slice(self, storage: Storage, start: int, end: int) -> Storage:
        """New memory with a copy of part of `storage`."""
        part = self.pool.take(end - start)
        self.zero(part)
        self.barrier()
        self.copy(storage, part, part.size, start)
        self.barrier()
        return part

    def dispatch(
        self,
        code: Handle,
        sized: SizedStage,
        buffers: Sequence[Storage],
        uniforms: Mapping[str, bytes],
    ) -> None:
        """Run a stage. The caller must name the buffers that it may change, with `will_write`."""
        handles = [storage.handle for storage in buffers]
        for workgroups, fixed in sized.dispatches:
            constants = list(fixed)
            for pushed in sized.pushed:
                name, slots, unpack = pushed
                constants[slots] = unpack(uniforms[name])
                self._pushed.append((constants, pushed))
            self._add(Dispatch(code, workgroups, constants, handles), *buffers)

    def replace_uniforms(self, uniforms: Mapping[str, bytes]) -> None:
        """Make later submissions push these contents. Those that have started keep their own."""
        for constants, (name, slots, unpack) in self._pushed:
            constants[slots] = unpack(uniforms[name])
        if self._pushed:
            with self._queue.lock:
                if self._encoder is None:
                    self._encoder = self.pool.backend.encoder(self._commands)
                self._encoded = self._encoder()

    def will_write(self, storage: Storage, head: bytes | None = None) -> None:
        """Note that the commands so far change `storage`, and its new first bytes if known."""
        if storage.mapped is None:
            self._heads[storage] = head

    def barrier(self) -> None:
        """Later commands see what earlier ones wrote."""
        # The end of a submission is a barrier in itself, so this one waits for another command.
        self._is_barrier_due = bool(self._commands)

    def temporary(self, name: Hashable, size: int) -> Storage:
        """Working memory for one launch, which later launches in this recording use again."""
        if (name, size) not in self._temporaries:
            self._temporaries[name, size] = self.pool.take(size)
        return self._temporaries[name, size]

    def status(self, faults: Sequence[Fault]) -> Storage:
        """The buffer in which a kernel reports one of these faults."""
        if faults not in self._statuses:
            self._statuses[faults] = self.pool.take(4 * STATUS_WORDS, Placement.HOST)
        return self._statuses[faults]

    def submit(self, *, wait: bool = False) -> int:
        """Start the commands, and return the queue's ticket for them.

        It also waits if a kernel can fault, so as to raise `KernelFault` here, and on a device
        that uses the host's memory, which NumPy may be looking at.
        """
        ticket = self._start()
        if wait or self._statuses or self.pool.adapter.uses_host_memory:
            self._queue.wait(ticket)
            self._raise_fault()
        return ticket

    def time(self) -> float:
        """Run the commands, and return the seconds that they took."""
        self._queue.wait()
        self._encode()
        start = time.perf_counter()
        ticket = self._start()
        if self.pool.adapter.is_gpu:
            # Submitting takes the host microseconds for each command, while the GPU is still idle.
            start = time.perf_counter()
        self._queue.wait(ticket, spin=1.0)
        seconds = time.perf_counter() - start
        self._raise_fault()
        return seconds

    def _add(self, command: Command, *used: Storage) -> None:
        if self._is_barrier_due:
            self._commands.append(_BARRIER)
            self._is_barrier_due = False
        self._commands.append(command)
        self._used += used
        self._mapped += [storage for storage in used if storage.mapped is not None]

    def _encode(self) -> None:
        if self._encoded is None:
            with self._queue.lock:
                self._encoded = self.pool.backend.encode(self._commands)

    def _start(self) -> int:
        if self._encoded is None:
            self._encode()
        for status in self._statuses.values():
            status.write(b"")
        with self._queue.lock:  # No thread may see the heads and the submissions out of step.
            for storage, head in self._heads.items():
                storage.known_head = head
            return self._queue.submit(self._encoded, self._mapped)

    def _raise_fault(self) -> None:
        for faults, status in self._statuses.items():
            number, *words = status.view()[: 4 * STATUS_WORDS].cast("I")
            if number == CUT_SHORT:
                adapter = self.pool.adapter
                limit = f"{adapter.target.max_trips:,} loop iterations"
                raise adapter.unsound(f"stops a thread after {limit}, and this run needed more")
            if number > len(faults):
                raise KernelFault(f"the kernel has no fault {number}", fix="compile it again")
            if number:
                raise faults[number - 1].error(words)
