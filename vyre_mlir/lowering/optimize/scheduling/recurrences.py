"""Finds the values that a loop carries whose iterations may be dealt out in any way."""

import math
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import dependents, implied_by
from vyre_mlir.lowering.analysis.ranges import predicate_of
from vyre_mlir.lowering.floats.reals import known_float
from vyre_mlir.lowering.optimize.reductions import reduction_kind
from vyre_mlir.lowering.walk import (
    before,
    body,
    definition,
    producer,
    setting,
    terminator,
    users,
    yielded,
)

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
    positions: list[int]  # Among the carried values: that of the best, and then of its payloads.


def _extremum(loop: ir.Operation, position: int) -> Extremum | None:
    carried, results = list(body(loop).arguments)[1:], yielded(body(loop))
    waiting, end, best = dependents(carried), terminator(body(loop)), carried[position]
    tests = [op for op in users(best) if setting(op, "predicate") in _ORDERINGS.get(op.name, ())]
    if len(tests) != 1 or len(users(best)) != 2:
        return None
    (test,) = tests
    candidate = test.operands[test.operands[0] == best]

    def replacement(place: int) -> ir.Value | None:
        """What a carried value becomes if the test holds, if it otherwise stays as it is."""
        op = producer(results[place])
        if op is None or users(results[place]) != [end]:
            return None
        if op.name == "arith.select" and list(op.operands)[::2] == [test.result, carried[place]]:
            return op.operands[1] if op.operands[1] not in waiting else None
        # `canonicalize` turns a select between two compared integers into a minimum or a maximum.
        is_alike = place == position and set(op.operands) == set(test.operands)
        return candidate if is_alike and op.name == _as_one_op(test, candidate) else None

    if candidate in waiting or replacement(position) is None or replacement(position) != candidate:
        return None
    payloads = [n for n in range(len(carried)) if n != position and replacement(n) is not None]
    selects = len(payloads) + (definition(results[position]).name == "arith.select")
    has_other_uses = len(users(test.result)) != selects or any(
        len(users(carried[n])) > 1 for n in payloads
    )
    return None if has_other_uses else Extremum(test, [position, *payloads])


def _as_one_op(test: ir.Operation, candidate: ir.Value) -> str | None:
    if test.name != "arith.cmpi":
        return None
    sign, side, _ = predicate_of(test)
    return f"arith.{'min' if (side == 'l') == (test.operands[0] == candidate) else 'max'}{sign}i"


def drop_nan_tests(loop: ir.Operation) -> None:
    """Vyre's Min and Max replace a NaN, but an extremum that starts as a number never is one."""
    for best, start, result in zip(
        list(body(loop).arguments)[1:], list(loop.operands)[3:], yielded(body(loop)), strict=True
    ):
        tests = [op for op in dict.fromkeys(users(best)) if _is_nan_test(op)]
        first = known_float(start)
        if (
            tests
            and first is not None
            and not math.isnan(first)
            and _stays_a_number(result, best, [op.result for op in tests])
        ):
            for op in tests:
                with before(op):
                    op.result.replace_all_uses_with(build.constant(False))


def _is_nan_test(op: ir.Operation) -> bool:
    is_unordered = (
        op.name == "arith.cmpf" and build.FLOAT_PREDICATES[setting(op, "predicate")] == "uno"
    )
    return is_unordered and op.operands[0] == op.operands[1]


def _stays_a_number(value: ir.Value, best: ir.Value, false: list[ir.Value]) -> bool:
    """Whether a value is no NaN, given that `best` is none and so the flags in `false` are false."""
    op = producer(value)
    if op is None or op.name != "arith.select":
        return bool(value == best)
    flag, chosen, other = op.operands
    ways = [producer(it) for it, truth in implied_by(flag, False) if it not in false or truth]
    is_ordered = all(
        way
        and way.name == "arith.cmpf"
        and setting(way, "predicate") in _ORDERINGS[way.name]
        and chosen in way.operands
        for way in ways
    )
    return (
        is_ordered
        and all(not truth for _, truth in implied_by(flag, False))
        and _stays_a_number(other, best, false)
    )


def recurrences(loop: ir.Operation) -> list[Total | Extremum] | None:
    """All that a loop carries, or None if any of it needs its iterations in order."""
    found: list[Total | Extremum] = []
    left = set(range(len(loop.results)))
    for position in range(len(loop.results)):
        if position not in left:
            continue
        if (extremum := _extremum(loop, position)) and left.issuperset(extremum.positions):
            found.append(extremum)
            left -= set(extremum.positions)
        elif kind := reduction_kind(loop, position):
            found.append(Total(position, kind))
            left.remove(position)
    return None if left else found
