"""The test that tells a thread that all its lanes are away from the edges of the data."""

from dataclasses import dataclass

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.optimize.affine import Affine, Forms, atom
from vyre_mlir.lowering.optimize.editing import HEADER, Renaming, copy, slice_of
from vyre_mlir.lowering.optimize.effects import is_speculatable
from vyre_mlir.lowering.optimize.guards import QUOTIENTS, REMAINDERS, divisor_of
from vyre_mlir.lowering.optimize.ranges import is_word
from vyre_mlir.lowering.optimize.variance import dependents
from vyre_mlir.lowering.walk import body, known, nested, producer, setting

_NEAR_THE_START = 256  # `id < 15` is expected to fail, and `id < 15000` to hold.
_MOST_TESTS = 12
# Whether `id < bound` (rather than `id <= bound`) settles a comparison, with the id on its left.
_IS_STRICT = {"ult": True, "uge": True, "ule": False, "ugt": False}


Steps = tuple[tuple[str, int], ...]  # Divisions and remainders by constants, applied in order.


@dataclass(frozen=True)
class _Limit:
    """`stride * coordinate + rest` stays below `bound`, or at most reaches it."""

    coordinate: Steps
    stride: int
    rest: Affine
    bound: Affine
    strict: bool

    @property
    def tightness(self) -> int:
        return self.rest.offset - self.bound.offset + self.strict


def _is_from_header(value: ir.Value) -> bool:
    return (op := producer(value)) is not None and op.name in HEADER


class Interior:
    """The comparisons of a stage between a coordinate and something that all its threads share.

    A coordinate is the flat id, or a row or column taken from it. It grows across a tile, so a test
    of the first or last lane settles the comparison for them all. The tests only steer: it is
    ranges that then prove which guards are idle.
    """

    def __init__(self, stage: ir.Operation, flat: Affine) -> None:
        self._stage, self._flat, self._forms = stage, flat, Forms()
        self._varying = dependents(flat.weights)
        self._least = 0
        self._limits: dict[object, _Limit] = {}
        for op in nested(stage, "arith.cmpi"):
            if is_word(op.operands[0]) and op.result in self._varying:
                self._add(op)

    def _recipe(self, form: Affine) -> list[ir.Operation] | None:
        """The ops that compute a form at the top of the stage, if that can be done."""
        ops = slice_of(form.weights, _is_from_header)
        top = body(self._stage)
        movable = ops is not None and all(
            is_speculatable(op) or (op.name == "vyre.fetch" and op.block == top) for op in ops
        )
        return ops if movable and self._varying.isdisjoint(form.weights) else None

    def _steps(self, value: ir.Value) -> Steps | None:
        if self._forms(value) == self._flat:
            return ()
        op = producer(value)
        if not op or op.name not in (*QUOTIENTS, *REMAINDERS) or not divisor_of(op):
            return None
        earlier = self._steps(op.operands[0])
        return None if earlier is None else (*earlier, (op.name, known(op.operands[1]) or 0))

    def _add(self, comparison: ir.Operation) -> None:
        predicate = build.INTEGER_PREDICATES[setting(comparison, "predicate")]
        side, bound = map(self._forms, comparison.operands)
        strict = _IS_STRICT.get(predicate)
        if comparison.operands[1] in self._varying:
            side, bound, strict = bound, side, None if strict is None else not strict
        unit = min(self._flat.weights, key=self._flat.weight)
        steps: Steps = ()
        coordinate = self._flat
        for value in side.weights if unit not in side.weights else ():
            if found := self._steps(value):
                steps, coordinate, unit = found, atom(value), value
        stride = side.weight(unit)
        rest = side - coordinate * stride
        if stride <= 0 or self._recipe(rest) is None or self._recipe(bound) is None:
            return
        is_plain = not steps and not rest.weights
        if is_plain:
            self._least = max(self._least, min(-(rest.offset // stride), _NEAR_THE_START))
        if is_plain and not bound.weights and 0 <= bound.offset <= _NEAR_THE_START:
            self._least = max(self._least, min(bound.offset - rest.offset + 1, _NEAR_THE_START))
        elif strict is not None:
            limit = _Limit(steps, stride, rest, bound, strict)
            key = steps, stride, rest.terms, bound.terms
            if key not in self._limits or limit.tightness > self._limits[key].tightness:
                self._limits[key] = limit

    def test(self, first: ir.Value, last: ir.Value) -> ir.Value:
        """Build the test for a thread whose lanes lie between two flat ids."""
        copies: Renaming = {}

        def rebuilt(form: Affine) -> Affine:
            for op in self._recipe(form) or ():
                copy(op, copies)
            return Affine({copies.get(v, v): w for v, w in form.weights.items()}, form.offset)

        inside = build.compare("uge", first, self._least)
        for limit in list(self._limits.values())[:_MOST_TESTS]:
            coordinate = last
            for name, number in limit.coordinate:
                coordinate = build.elementwise(name)(coordinate, number)
            side = (atom(coordinate) * limit.stride + rebuilt(limit.rest)).emit()
            bound = rebuilt(limit.bound).emit()
            inside = build.and_(
                inside, build.compare("ult" if limit.strict else "ule", side, bound)
            )
        return inside
