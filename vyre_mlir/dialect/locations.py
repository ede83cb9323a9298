"""Where an op came from, and MLIR's diagnostics as text."""

from collections.abc import Callable, Iterable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import ValidationError
from vyre_mlir.ir import Origin


def location_for(origin: Origin | None, path: str) -> ir.Location:
    """A statement's place in a file, or else its path in the program."""
    if origin is None:
        return ir.Location.name(path)
    # A file's name need not be UTF-8, and MLIR's strings must be.
    file = origin.file.encode(errors="replace").decode()
    return ir.Location.file(file, origin.line, origin.column)


def concrete(location: ir.Location) -> ir.Location:
    """The location as its own class, which a diagnostic's or an argument's is not at first."""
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


def one_line(diagnostic: ir.DiagnosticInfo) -> str:
    try:
        return " ".join(diagnostic.message.split("\n"))
    except UnicodeDecodeError:  # The message quotes the input.
        return "the text here is not UTF-8. Fix: save the file in that encoding."


def describe_errors(
    diagnostics: Iterable[ir.DiagnosticInfo], place: Callable[[ir.Location], str] = describe
) -> str:
    """A line for each error, and for each note that does more than print the op again."""
    lines = []
    for error in diagnostics:
        lines.append(f"{place(error.location)}: {one_line(error)}")
        notes = [note for note in error.notes if "see current operation" not in one_line(note)]
        lines += [f"{place(note.location)}: note: {one_line(note)}" for note in notes]
    return "\n".join(lines)


def verify(op: ir.Operation) -> None:
    try:
        op.verify()
    except ir.MLIRError as error:
        raise ValidationError(describe_errors(error.error_diagnostics)) from None
