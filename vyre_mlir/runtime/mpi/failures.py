"""Combines the failures of several ranks into one error, which every rank then raises."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vyre_mlir.errors import VyreError

_RANKS_NAMED, _FAILURES_SHOWN = 8, 4


class Failure(NamedTuple):
    """What another process needs to raise an error too."""

    kind: type[VyreError]
    cause: str
    place: str = ""
    fix: str = ""
    others: tuple["Failure", ...] = ()

    @staticmethod
    def of(error: Exception) -> "Failure":
        if not isinstance(error, VyreError):
            return Failure(VyreError, repr(error))
        # A subclass from another module may take other arguments, or need MLIR to be imported.
        kind = next(it for it in type(error).__mro__ if it.__module__ == VyreError.__module__)
        others = tuple(map(Failure.of, error.others))
        return Failure(kind, error.cause, error.place, error.fix, others)

    def error(self) -> VyreError:
        first = self.kind(self.cause, fix=self.fix, place=self.place)
        return first.followed_by(other.error() for other in self.others)


def name_ranks(ranks: Sequence[int]) -> str:
    named = ", ".join(f"rank {rank}" for rank in ranks[:_RANKS_NAMED])
    return f"{named} and {len(ranks) - _RANKS_NAMED:,} more" if ranks[_RANKS_NAMED:] else named


def joint_error(failures: Sequence[Failure | None], own: Exception | None = None) -> VyreError:
    """The error of the lowest rank that failed, followed by each failure that differs from it.

    `failures` has an item for each rank, and `own` is what this rank raised, if anything.
    """
    ranks: defaultdict[Failure, list[int]] = defaultdict(list)
    for rank, failure in enumerate(failures):
        if failure:
            ranks[failure].append(rank)
    # This rank's own error has details that the others lack, such as the validator's issues.
    originals = {Failure.of(own): own} if isinstance(own, VyreError) else {}
    first, *others = (
        (originals.get(failure) or failure.error()).within(name_ranks(found))
        for failure, found in list(ranks.items())[:_FAILURES_SHOWN]
    )
    if rest := sorted(rank for found in list(ranks.values())[_FAILURES_SHOWN:] for rank in found):
        others.append(VyreError(f"{name_ranks(rest)} failed too."))
    return first.followed_by(others)
