"""Calls functions in other processes, to survive their crashes and to use every core.

`multiprocessing` would either run the user's main script again or fork, and a fork hangs for ever
if another thread is inside NumPy's matrix product. So a worker is a plain, new interpreter.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from vyre_mlir.support import serving
from vyre_mlir.support.processes import Process, Processes, child

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_WORKER = 4  # With fewer, starting a worker costs more than it saves.
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 2


class WorkerDied(Exception):
    """A worker's process ended during a call. `facts` holds what it had told of that call."""

    def __init__(self, status: int, facts: dict[str, Any] | None = None) -> None:
        super().__init__(status)
        self.status, self.facts = status, facts or {}


def can_start_workers() -> bool:
    """An application that embeds Python, or was frozen with it, may have no interpreter to run."""
    return bool(sys.executable) and not getattr(sys, "frozen", False)


class Worker:
    """Calls functions in a process that starts on first use, and again after a crash.

    A worker that is not `remote` calls them in this process instead.
    """

    def __init__(self, processes: Processes, *, remote: bool = False) -> None:
        self.processes, self.remote = processes, remote
        self._stack = contextlib.ExitStack()
        self._process: Process | None = None

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        if not self.remote:
            return function(*arguments)
        call, process = pickle.dumps((function, arguments)), self._started()
        facts: dict[str, Any] = {}
        try:
            with self.processes.including(process):
                outcome = _converse(process, call, facts)
        except BaseException:  # After a Ctrl-C, the process is still at work.
            self.close()
            raise
        if outcome is None:
            self.close()
            raise WorkerDied(process.returncode, facts)
        result: Result = serving.result_of(outcome)
        return result

    def _started(self) -> Process:
        if self._process is None or self._process.poll() is not None:
            self.close()
            path = os.pathsep.join(str(entry) or os.curdir for entry in sys.path)
            # No worker multiplies large matrices, and OpenBLAS's threads take time to start.
            environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
            command = [sys.executable, "-P", "-c", f"from {serving.__name__} import serve; serve()"]
            self._process = self._stack.enter_context(child(command, environment))
        return self._process

    def finish(self) -> None:
        """Let the process exit in its own time, which `close` does not."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.wait()
        self.close()

    def close(self) -> None:
        self._process = None
        self._stack.close()


def _converse(process: Process, call: bytes, facts: dict[str, Any]) -> serving.Outcome | None:
    """Send a call, and serve the worker until it gives the outcome. None means that it died."""
    assert process.stdin and process.stdout
    with contextlib.suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
        serving.send(process.stdin, call)
        while True:
            kind, content = pickle.load(process.stdout)
            if kind == serving.OUTCOME:
                outcome: serving.Outcome = content
                return outcome
            if kind == serving.FACTS:
                facts.update(content)
            else:
                serving.send(process.stdin, serving.outcome_of(*content))
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)  # Its own status says more than that of our killing it.
    return None


def _take(arriving: queue.SimpleQueue[Item]) -> Item:
    """The next item. It polls, since a Ctrl-C delivered to another thread does not wake it."""
    while True:
        with contextlib.suppress(queue.Empty):
            return arriving.get(timeout=_POLL_SECONDS)


def spread(
    work: Callable[[Item, Worker], Result], items: Sequence[Item], cores: int
) -> Generator[tuple[int, Result], None, None]:
    """Yields each item's number and result as it ends. Closing the generator stops all the work.

    `work` runs in a thread, and should hand any slow Python code to the worker that it is given.
    """
    from concurrent.futures import Future, ThreadPoolExecutor  # One compilation needs no threads.

    processes = Processes()
    remote = min(cores, len(items) // _ITEMS_PER_WORKER) if can_start_workers() else 0
    count = remote if remote > 1 else max(1, min(cores, len(items)))
    workers = [Worker(processes, remote=remote > 1) for _ in range(count)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(number: int) -> tuple[int, Result]:
        worker = idle.get()
        try:
            return number, work(items[number], worker)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count, "vyre-worker")
    finished: queue.SimpleQueue[Future[tuple[int, Result]]] = queue.SimpleQueue()
    try:
        with processes:
            for number in range(len(items)):
                threads.submit(run, number).add_done_callback(finished.put)
            for _ in items:
                yield _take(finished).result()
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()
