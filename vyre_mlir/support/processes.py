"""Child processes that never outlive the call that needed them."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

Process = subprocess.Popen[bytes]


class Cancelled(Exception):
    """Raised in a thread whose `Processes` context has ended, since its result is not wanted."""


def _kill(process: Process) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            if os.name == "posix":
                os.killpg(process.pid, signal.SIGKILL)  # The compiler may have started a linker.
            else:
                process.kill()


class Processes:
    """The processes of one compilation, from any thread. Leaving the context kills them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[Process] = set()
        self._cancelled = False

    @contextlib.contextmanager
    def start(
        self, command: Sequence[str], environment: Mapping[str, str], stderr: int | None = None
    ) -> Iterator[Process]:
        """A process with pipes to and from it, which is killed at the end of the block."""
        with self._lock:
            if self._cancelled:
                raise Cancelled
            # Its own process group keeps the terminal's Ctrl-C, which looks like a crash, from it.
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                process_group=0,
            )
            self._running.add(process)
        try:
            yield process
        finally:
            with self._lock:
                self._running.discard(process)
                _kill(process)
            with contextlib.suppress(BrokenPipeError), process:  # Closes the pipes, and reaps.
                pass
        if self._cancelled:
            raise Cancelled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._cancelled = True
            for process in self._running:
                _kill(process)
