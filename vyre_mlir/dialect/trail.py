"""Keeps what is needed to run a module's passes again, for when one of them fails."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import InternalError
from vyre_mlir.support.reproducers import compile_timeout, reproducible_error
from vyre_mlir.support.serving import tell, time_limit


class Trail:
    """The IR as it was at first, and the steps of pipelines that have started on it since."""

    def __init__(self, op: ir.Operation, flags: Sequence[str], way_round: str) -> None:
        # The pipeline of `vyre-opt` starts at a module, so it must be nested down to `op`.
        self._anchors = [op.name]
        while op.parent is not None:
            op = op.parent.operation
            self._anchors.append(op.name)
        if op.name != "builtin.module":
            self._anchors.append("builtin.module")
        unregistered = ["--allow-unregistered-dialect"] * op.context.allow_unregistered_dialects
        self._flags, self._way_round = [*flags, *unregistered], way_round
        self._text = op.get_asm(enable_debug_info=True, print_generic_op_form=True)
        self.steps: list[str] = []
        self.last_pass = ""

    def announce(self) -> None:
        """Make this the trail that explains a crash of the worker."""
        tell(text=self._text, way_round=self._way_round)
        tell(running=self.last_pass, command=self._command())

    def _command(self) -> list[str]:
        pipeline = ",".join(self.steps)
        for anchor in self._anchors:
            pipeline = f"{anchor}({pipeline})"
        return ["vyre-opt", *self._flags, f"--pass-pipeline={pipeline}"]

    def running(self, name: str) -> contextlib.AbstractContextManager[None]:
        """The context for one pass, which belongs to the last of `steps`."""
        self.last_pass = name
        tell(running=name, command=self._command())
        return time_limit(compile_timeout())

    def error(self, cause: str) -> InternalError:
        return reproducible_error(cause, self._command(), self._text, self._way_round)


current_trail: ContextVar[Trail | None] = ContextVar("current_trail", default=None)


@contextlib.contextmanager
def leaving_a_trail(
    op: ir.Operation, *, flags: Sequence[str] = (), way_round: str = ""
) -> Iterator[Trail]:
    """Follow the pipelines that run on `op` in this block. `vyre-opt` needs `flags` for them."""
    trail = Trail(op, flags, way_round)
    token = current_trail.set(trail)
    trail.announce()
    try:
        yield trail
    finally:
        current_trail.reset(token)
        if outer := current_trail.get():  # A plugin's pass may run a pipeline of its own.
            outer.announce()
        else:
            tell(running=None)
