"""Finds the values that a loop carries whose iterations may be dealt out in any way."""

from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import dependents
from vyre_mlir.lowering.optimize.reductions import reduction_kind
from vyre_mlir.lowering.walk import body, is_inside, producer, setting, terminator, users, yielded

# The comparisons that order their operands. None of them holds for a NaN.
_ORDERINGS = {
    "arith.cmpi": {
        build.INTEGER_PREDICATES.index(s + it) for s in "su" for it in ("lt", "le", "gt", "ge")
    },
    "arith.cmpf": {build.FLOAT_PREDICATES.index(it) for it in ("olt", "ole", "ogt", "oge")},
}


class Total(NamedTuple):
    """An integer reduction, by one of `build.REDUCTIONS`."""

    position: int
    kind: str


class Extremum(NamedTuple):
    """`if value < best: best = value; payload = ...`, with any ordering for `<`."""

    comparison: ir.Operation
    best: int  # Its position among the carried values.
    positions: list[int]  # Those of the best value and of its payloads.


def _extremum(loop: ir.Operation, position: int) -> Extremum | None:
    carried, results = list(body(loop).arguments)[1:], yielded(body(loop))
    waiting, end = dependents(carried), terminator(body(loop))

    def condition(place: int) -> ir.Value | None:
        """The flag on which a carried value is replaced, by one that needs no earlier iteration."""
        op = producer(results[place])
        if op is None or op.name != "arith.select" or op.operands[2] != carried[place]:
            return None
        is_fresh = op.operands[1] not in waiting or not is_inside(op.operands[1], loop)
        return op.operands[0] if is_fresh and users(op.result) == [end] else None

    flag = condition(position)
    test = producer(flag) if flag else None
    if test is None or setting(test, "predicate") not in _ORDERINGS.get(test.name, ()):
        return None
    if set(test.operands) != {carried[position], results[position].owner.operands[1]}:
        return None
    positions = [place for place in range(len(carried)) if condition(place) == flag]
    has_other_uses = len(users(test.result)) != len(positions) or any(
        len(users(carried[place])) != 1 + (place == position) for place in positions
    )
    return None if has_other_uses else Extremum(test, position, positions)


def recurrences(loop: ir.Operation) -> list[Total | Extremum] | None:
    """All that a loop carries, or None if any of it needs its iterations in order."""
    found: list[Total | Extremum] = []
    left = set(range(len(loop.results)))
    for position in range(len(loop.results)):
        if extremum := _extremum(loop, position):
            found.append(extremum)
            left -= set(extremum.positions)
        elif kind := reduction_kind(loop, position):
            found.append(Total(position, kind))
            left.remove(position)
    return None if left else found
