"""What the race checker reports: the races of a run, and its accesses out of bounds."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vyre_mlir import ir
from vyre_mlir.errors import VyreError


@dataclass(frozen=True)
class RacingAccess:
    """One side of a race. `action` is "load", "store" or "atomic", and `lane` is the local id."""

    action: str
    statement: ir.Node
    workgroup: tuple[int, ...]
    lane: tuple[int, ...]

    def __str__(self) -> str:
        place = ir.describe(self.statement)
        return f"{self.action} in {place}, by lane {self.lane} of workgroup {self.workgroup}"


@dataclass(frozen=True)
class Race:
    """Two unordered accesses to one element of a buffer."""

    buffer: str
    element: int
    first: RacingAccess
    second: RacingAccess

    def __str__(self) -> str:
        together = self.first.workgroup == self.second.workgroup
        sides = f"  {self.first}\n  {self.second}"
        cause = f"Race on element {self.element} of buffer {self.buffer!r}:\n{sides}"
        fix = (
            "give each invocation its own element, make both accesses atomic, or separate them "
            f"with a {'barrier' if together else 'grid barrier'}"
        )
        return str(VyreError(cause, fix=fix))


@dataclass(frozen=True)
class StrayAccess:
    """The accesses of one statement that missed one array, `count` in all.

    `action` is "load", "store" or "atomic", or "index" for a checked index, which is an error.
    `cause` describes the first of them.
    """

    action: str
    buffer: str
    statement: ir.Node
    cause: str
    count: int

    @property
    def origin(self) -> ir.Origin | None:
        return self.statement.origin

    def __str__(self) -> str:
        others = f", and {self.count - 1:,} more" if self.count > 1 else ""
        return f"{ir.place_of(self.statement)}: {self.cause}{others}"


class OutOfBounds(NamedTuple):
    """The numbers of accesses that were out of bounds."""

    loads: int
    stores: int
    atomics: int


@dataclass(frozen=True)
class MemoryReport:
    """The races and the accesses out of bounds of one run.

    `is_complete` is false if the run could not go on to its end after a checked index had failed.
    """

    races: list[Race]
    out_of_bounds: OutOfBounds
    strays: list[StrayAccess] = field(default_factory=list)
    is_complete: bool = True

    @property
    def failed_indices(self) -> list[StrayAccess]:
        """The strays that would have made a run raise `KernelFault`."""
        return [stray for stray in self.strays if stray.action == "index"]

    def __str__(self) -> str:
        counts = ", ".join(f"{kind} {n}" for kind, n in self.out_of_bounds._asdict().items())
        summary = f"Races: {len(self.races)}. Accesses out of bounds: {counts}."
        if not self.is_complete:
            summary += " The run was cut short after an index had failed."
        return "\n".join([*map(str, self.races), *map(str, self.strays), summary])

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values that `json.dumps` accepts."""

        def side(access: RacingAccess | StrayAccess) -> dict[str, Any]:
            return vars(access) | {"statement": ir.describe(access.statement)}

        races = [vars(r) | {"first": side(r.first), "second": side(r.second)} for r in self.races]
        return {
            "races": races,
            "out_of_bounds": self.out_of_bounds._asdict(),
            "strays": list(map(side, self.strays)),
            "is_complete": self.is_complete,
        }
