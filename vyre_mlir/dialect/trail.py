"""Keeps what is needed to run a module's passes again, for when one of them fails."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.pipeline_syntax import Pass
from vyre_mlir.errors import InternalError
from vyre_mlir.support.reproducers import Reproducing, compile_timeout
from vyre_mlir.support.serving import tell, time_limit


def reproducible_text(module: ir.Operation) -> str:
    """The generic form can be printed even of IR that does not verify."""
    return str(module.get_asm(enable_debug_info=True, print_generic_op_form=True))


class Trail:
    """The IR as it once was, and the steps of pipelines that have started on it since."""

    def __init__(self, op: ir.Operation, how: Reproducing, seconds: float | None) -> None:
        self.how, self.last_pass, self._seconds = how, "", seconds
        self._home, self._is_in_a_pass = "", False
        self.start_at(op)

    def start_at(self, op: ir.Operation) -> None:
        """Forget the steps so far, and take the IR around `op` as it is now."""
        # The pipeline of `vyre-opt` starts at a module, so it must be nested down to `op`.
        self._anchors = [op.name]
        while op.parent is not None:
            op = op.parent.operation
            self._anchors.append(op.name)
        if op.name != "builtin.module":
            self._anchors.append("builtin.module")
        flags = ("--allow-unregistered-dialect",) * op.context.allow_unregistered_dialects
        self.how = self.how._replace(flags=tuple(dict.fromkeys(self.how.flags + flags)))
        self._text, self._steps = reproducible_text(op), list[str]()
        self.announce()

    def announce(self) -> None:
        """Make this the trail that explains a crash of the worker."""
        tell(text=self._text, reproducing=self.how, seconds=self._seconds)
        self._tell_progress()

    def _tell_progress(self) -> None:
        tell(running=self.last_pass, home=self._home, pipeline=self._pipeline())

    def _pipeline(self) -> str:
        pipeline = ",".join(self._steps)
        for anchor in self._anchors:
            pipeline = f"{anchor}({pipeline})"
        return pipeline

    def add_step(self, step: str) -> None:
        if not self._is_in_a_pass:  # Running a pass again also runs those that it calls.
            self._steps.append(step)

    @contextlib.contextmanager
    def running(self, step: Pass, op: ir.Operation, home: str) -> Iterator[None]:
        """The context for one pass of the last step. `home` is where a user has defined it."""
        if self._is_in_a_pass:
            yield
            return
        if self.how.is_local:
            self.start_at(op)
            self.add_step(str(step))
        self.last_pass, self._home, self._is_in_a_pass = step.name, home, True
        self._tell_progress()
        try:
            with time_limit(self._seconds or compile_timeout()):
                yield
        finally:
            self._is_in_a_pass = False

    def error(self, cause: str) -> InternalError:
        return self.how.error(cause, self._text, self._pipeline())

    def save(self) -> str:
        """Write the reproducer, and return its path."""
        return self.how.save(self._text, self._pipeline())


current_trail: ContextVar[Trail | None] = ContextVar("current_trail", default=None)


@contextlib.contextmanager
def leaving_a_trail(
    op: ir.Operation,
    how: Reproducing | None = None,
    *,
    way_round: str = "",
    seconds: float | None = None,
) -> Iterator[Trail]:
    """Follow the pipelines that run on `op` in this block. Each pass may take `seconds`."""
    trail = Trail(op, how or Reproducing(way_round=way_round), seconds)
    token = current_trail.set(trail)
    try:
        yield trail
    finally:
        current_trail.reset(token)
        if outer := current_trail.get():  # A plugin's pass may run a pipeline of its own.
            outer.announce()
        else:
            tell(running=None)
