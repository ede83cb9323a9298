"""Turns MLIR's diagnostics into our errors."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from vyre_mlir.dialect.attributes import LATEST_ILL_FORMED
from vyre_mlir.dialect.locations import describe
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import ValidationError, VyreError

ErrorT = TypeVar("ErrorT", bound=VyreError)


def _cause_and_fix(diagnostic: ir.DiagnosticInfo) -> tuple[str, str]:
    """What a diagnostic says, on one line. Only our own verifiers give a fix."""
    try:
        message, fix = diagnostic.message, ""
    except UnicodeDecodeError:  # The message quotes the input.
        return "the text here is not UTF-8", "save the file in that encoding"
    if (latest := LATEST_ILL_FORMED.get()) and message.endswith(latest[0]):
        text, cause, fix = latest
        message = message.removesuffix(text) + cause
    return message.replace("\n", " "), fix


def one_line(diagnostic: ir.DiagnosticInfo) -> str:
    """The message of a diagnostic, without line breaks."""
    cause, fix = _cause_and_fix(diagnostic)
    return str(VyreError(cause, fix=fix))


def _notes(error: ir.DiagnosticInfo) -> list[ir.DiagnosticInfo]:
    """The notes on an error, except the one with which MLIR prints the op again."""
    return [note for note in error.notes if "see current operation" not in one_line(note)]


def error_from(
    kind: type[ErrorT],
    diagnostics: Iterable[ir.DiagnosticInfo],
    place: Callable[[ir.Location], str] = describe,
) -> ErrorT:
    """An error at the place of the first diagnostic. Notes and later errors are further lines."""
    errors = list(diagnostics)
    if not errors:
        return kind("MLIR failed without a diagnostic")
    first, *later = errors
    further = [f"{place(note.location)}: note: {one_line(note)}" for note in _notes(first)]
    if later:
        further.append(describe_errors(later, place))
    if further:
        return kind("\n".join([one_line(first), *further]), place=place(first.location))
    cause, fix = _cause_and_fix(first)
    return kind(cause, fix=fix, place=place(first.location))


def describe_errors(
    diagnostics: Iterable[ir.DiagnosticInfo], place: Callable[[ir.Location], str] = describe
) -> str:
    """A line for each error and for each of its notes."""
    return "\n".join(str(error_from(VyreError, [error], place)) for error in diagnostics)


def verify(op: ir.Operation) -> None:
    """Run MLIR's verifier, and raise `ValidationError` if it fails."""
    try:
        op.verify()
    except ir.MLIRError as error:
        raise error_from(ValidationError, error.error_diagnostics) from None
