"""Converts between MLIR's locations and origins, and from MLIR's diagnostics to our errors."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from vyre_mlir.dialect.attributes import LATEST_ILL_FORMED
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import ValidationError, VyreError
from vyre_mlir.ir import Origin

ErrorT = TypeVar("ErrorT", bound=VyreError)


def location_for(origin: Origin | None, path: str) -> ir.Location:
    """A statement's place in a file, or else its path in the program."""
    if origin is None:
        return ir.Location.name(path)
    # A file's name need not be UTF-8, and MLIR's strings must be.
    file = origin.file.encode(errors="replace").decode()
    return ir.Location.file(file, origin.line, origin.column)


def concrete(location: ir.Location) -> ir.Location:
    """Downcast a location to its own class. Those of diagnostics and arguments come as the base."""
    return ir.Location.from_attr(location.attr) if type(location) is ir.Location else location


def origin_of(location: ir.Location) -> Origin | None:
    """The first place in a file that a location mentions."""
    pending = [location]
    while pending:
        match place := concrete(pending.pop()):
            case ir.FileLineColLoc():
                try:
                    return Origin(place.filename, place.start_line, place.start_col)
                except UnicodeDecodeError:
                    continue
            case ir.NameLoc():
                pending.append(place.child_loc)
            case ir.CallSiteLoc():
                pending += [place.caller, place.callee]
            case ir.FusedLoc():
                pending += reversed(place.locations)
    return None


def describe(location: ir.Location) -> str:
    """`file:line:column`, or the path of a statement that has no origin."""
    if origin := origin_of(location):
        return str(origin)
    if isinstance(location := concrete(location), ir.FusedLoc) and location.locations:
        return describe(location.locations[0])
    return str(location).removeprefix("loc(").removesuffix(")").strip('"')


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
