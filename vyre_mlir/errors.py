"""The errors that this package raises. Each message names the cause, the place and the fix."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any


class VyreError(Exception):
    """The base of every failure."""


class WireError(VyreError):
    """Bytes or text that hold no program, or a program that the wire cannot hold.

    `offset` is the byte at which reading failed, and `kind` is upstream's name for the refusal.
    """

    def __init__(
        self, message: str, offset: int | None = None, kind: str = "WireFormatValidation"
    ) -> None:
        super().__init__(message)
        self.offset = offset
        self.kind = kind


class ValidationError(VyreError):
    """A program that breaks the static rules. `issues` holds the validator's findings, if any."""

    def __init__(self, message: str, issues: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.issues = tuple(issues)


class CompileError(VyreError):
    """A program, or MLIR, that cannot be turned into a kernel for the target."""


class DeviceError(VyreError):
    """A device that is missing, lost, too small or known to compute wrongly."""


class InputError(VyreError):
    """Data, a file or an argument that does not fit."""


class KernelFault(VyreError):
    """A run that faulted on its data: a Trap, a signed division by zero, a negative index."""


@contextlib.contextmanager
def needing_the_compiler() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("vyre_mlir"):
            raise
        raise CompileError(
            f"the compiler is not installed ({error}). Fix: install vyre-mlir with all its "
            "dependencies, or compile on another machine and load the saved kernel here."
        ) from None
