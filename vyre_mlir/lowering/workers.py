"""Lowering in other processes, since Python passes can use only one core each.

`multiprocessing` would either fork a process that has a driver's threads, or run the user's main
script again. So a worker is a plain interpreter that reads jobs and writes results as pickles.
"""

import contextlib
import os
import pickle
import sys
import traceback

from vyre_mlir.errors import CompileError, VyreError
from vyre_mlir.lowering.processes import Process, Processes
from vyre_mlir.program import Program
from vyre_mlir.runtime.artifact import Source
from vyre_mlir.runtime.plan import Plan
from vyre_mlir.runtime.target import Target


class Worker:
    """One process, started on first use and again after a crash."""

    def __init__(self, processes: Processes) -> None:
        self._processes, self._stack = processes, contextlib.ExitStack()
        self._process: Process | None = None

    def lower(self, source: Source, target: Target) -> tuple[str, Plan]:
        if self._process is None:
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, "-P", "-m", __name__]
            self._process = self._stack.enter_context(self._processes.start(command, environment))
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((source.prepared, target, source.options), process.stdin)
            process.stdin.flush()
            result: tuple[str, Plan] | Exception = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise CompileError(
                f"the process that was lowering the program died, with status {process.returncode}. "
                "Fix: see that there is memory enough, or else report the program."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._process = None
        self._stack.close()


def _serve() -> None:
    from vyre_mlir.lowering.compiler import lower

    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as results:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A stray print must not spoil a result.
        while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
            prepared, target, options = pickle.load(sys.stdin.buffer)
            result: object
            try:
                result = lower(Program.from_lossless(prepared), target, options)
            except VyreError as error:
                result = error
            except Exception:  # A bug of ours, whose own type may not survive pickling.
                result = RuntimeError(traceback.format_exc())
            pickle.dump(result, results)
            results.flush()


if __name__ == "__main__":
    _serve()
