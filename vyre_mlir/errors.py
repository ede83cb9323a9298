"""The errors that this package raises. Each one holds its cause, its place and its fix."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self


class VyreError(Exception):
    """The base of every failure. Its message reads `place: cause. Fix: fix.`

    `cause` says what is wrong, `place` says where (a file and line, a statement or a kernel), and
    `fix` says what to do about it. The last two are empty where they are not known. `others` holds
    any further errors that were found with this one, each of which adds a line to the message.
    """

    others: tuple["VyreError", ...] = ()

    def __init__(self, cause: str, *, fix: str = "", place: str = "") -> None:
        self.cause, self.fix, self.place = cause, fix, place
        super().__init__(self._message())

    def _message(self) -> str:
        located = f"{self.place}: {self.cause}" if self.place else self.cause
        own = f"{located}. Fix: {self.fix}." if self.fix else located
        return "\n".join([own, *map(str, self.others)])

    def _replace(self, **fields: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(fields)
        changed.args = (changed._message(),)
        return changed

    def within(self, place: str) -> Self:
        """The same error, with a wider place in front of its own, such as a file before a line."""
        return self._replace(place=f"{place}: {self.place}" if self.place else place)

    def followed_by(self, others: Iterable["VyreError"]) -> Self:
        """The same error, with more of `others`."""
        return self._replace(others=(*self.others, *others))

    def __reduce__(self) -> tuple[Any, ...]:
        # Python would rebuild the error by passing its whole message to `__init__` as the cause.
        return type(self).__new__, (type(self), *self.args), vars(self)


class WireError(VyreError):
    """Bytes or text that hold no program, or a program that the wire cannot hold.

    `offset` is the byte at which reading failed, and `kind` is upstream's name for the refusal.
    """

    def __init__(
        self,
        cause: str,
        offset: int | None = None,
        kind: str = "WireFormatValidation",
        **fields: str,
    ) -> None:
        super().__init__(cause, **fields)
        self.offset = offset
        self.kind = kind


class ValidationError(VyreError):
    """A program that breaks the static rules. `issues` holds the validator's findings, if any."""

    def __init__(self, cause: str, issues: Sequence[Any] = (), **fields: str) -> None:
        super().__init__(cause, **fields)
        self.issues = tuple(issues)


class CompileError(VyreError):
    """A program, or MLIR, that cannot be turned into a kernel for the target."""


class InternalError(CompileError):
    """A failure of the compiler itself. Any other `CompileError` means the program is at fault."""


class DeviceError(VyreError):
    """A device that is missing, lost, too small or known to compute wrongly."""


class InputError(VyreError):
    """Data, a file or an argument that does not fit."""


class KernelFault(VyreError):
    """A run that faulted on its data: a Trap, a signed division by zero, a negative index."""


@contextlib.contextmanager
def needing_the_compiler() -> Iterator[None]:
    """Turns the failure to import MLIR or IREE's compiler into a `CompileError`."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("vyre_mlir"):
            raise
        raise CompileError(
            f"the compiler is not installed ({error})",
            fix="install vyre-mlir with all its dependencies, or compile on another machine and "
            "load the saved kernel here",
        ) from None
