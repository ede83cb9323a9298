"""Converts between MLIR's locations and origins."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.ir import Origin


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
