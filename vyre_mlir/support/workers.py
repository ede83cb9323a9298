"""Spreads work over the cores. Python code runs in other processes, because of the GIL.

`multiprocessing` would either fork a process that has a driver's threads, or run the user's main
script again. So a worker is a plain interpreter that reads calls and writes results as pickles.
"""

import contextlib
import os
import pickle
import queue
import sys
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from vyre_mlir.errors import VyreError
from vyre_mlir.support.processes import Cancelled, Process, Processes

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_PER_WORKER = 4  # With fewer, starting a worker costs more than it saves.
_POLL_SECONDS = 0.1


class WorkerDied(Exception):
    """A worker's process ended during a call. The argument is its exit status."""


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
        if self._process is None:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, "-P", "-m", __name__]
            self._process = self._stack.enter_context(self.processes.start(command, environment))
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            outcome: tuple[Result, Exception | None] = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise WorkerDied(process.returncode) from None
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def close(self) -> None:
        self._process = None
        self._stack.close()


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
    processes = Processes()
    remote = min(cores, len(items) // _ITEMS_PER_WORKER) if sys.executable else 0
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
            with contextlib.suppress(Cancelled):
                worker.close()


def _answer(function: Callable[..., Any], arguments: Sequence[object]) -> tuple[object, object]:
    try:
        return function(*arguments), None
    except (VyreError, ImportError) as error:
        return None, error
    except Exception:  # This is a bug, and its exception may not survive pickling.
        return None, RuntimeError(traceback.format_exc())


def _serve() -> None:
    with (
        contextlib.suppress(EOFError, BrokenPipeError),  # The parent has exited.
        os.fdopen(os.dup(sys.stdout.fileno()), "wb") as results,
    ):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A stray print must not spoil a result.
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), results)
            results.flush()


if __name__ == "__main__":
    _serve()
