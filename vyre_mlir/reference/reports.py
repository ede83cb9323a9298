"""What the race checker reports: the races of a run, and its accesses out of bounds."""

from dataclasses import dataclass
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


class OutOfBounds(NamedTuple):
    """The numbers of accesses that were out of bounds. Vyre defines these, so they are no error."""

    loads: int
    stores: int
    atomics: int


@dataclass(frozen=True)
class MemoryReport:
    """The races and the accesses out of bounds of one run."""

    races: list[Race]
    out_of_bounds: OutOfBounds

    def __str__(self) -> str:
        counts = ", ".join(f"{kind} {n}" for kind, n in self.out_of_bounds._asdict().items())
        summary = f"Races: {len(self.races)}. Accesses out of bounds: {counts}."
        return "\n".join([*map(str, self.races), summary])

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values that `json.dumps` accepts."""

        def side(access: RacingAccess) -> dict[str, Any]:
            return vars(access) | {"statement": ir.describe(access.statement)}

        races = [vars(r) | {"first": side(r.first), "second": side(r.second)} for r in self.races]
        return {"races": races, "out_of_bounds": self.out_of_bounds._asdict()}
