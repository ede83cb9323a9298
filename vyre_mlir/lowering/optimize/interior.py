"""The run-time test that tells a thread whether its whole tile is clear of the data's edges."""

from dataclasses import dataclass

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.affine import (
    QUOTIENTS,
    REMAINDERS,
    Affine,
    Forms,
    atom,
    divisor_of,
)
from vyre_mlir.lowering.analysis.dataflow import backward_slice, dependents
from vyre_mlir.lowering.analysis.effects import is_speculatable
from vyre_mlir.lowering.analysis.ranges import is_word, predicate_of
from vyre_mlir.lowering.editing import HEADER, Renaming, copy
from vyre_mlir.lowering.walk import body, known, nested, producer

# A comparison with a smaller constant guards the start of the data, and otherwise its end: in the
# interior, `id < 15` is taken to be false and `id < 15000` to be true.
_NEAR_THE_START = 256
_MOST_TESTS = 12
# For a comparison with the id on its left: whether `id < bound` decides it, or else `id <= bound`.
_IS_STRICT = {"ult": True, "uge": True, "ule": False, "ugt": False}

# The divisions and remainders by constants that lead from the global id to a coordinate, in order.
Derivation = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class _Limit:
    """The condition `stride * coordinate + rest < bound`, or with `<=` if it is not `strict`."""

    coordinate: Derivation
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
    """Collects a stage's comparisons of a coordinate with a value that does not depend on the id.

    A coordinate is the global id, or a row or column derived from it. It grows across a tile, so
    testing the first or the last invocation decides the comparison for all of them. A poor test
    can cost only speed: it selects a version, and `vyre-fold-guards` proves which guards can go.
    """

    def __init__(self, stage: ir.Operation, flat: Affine) -> None:
        self._stage, self._flat, self._forms = stage, flat, Forms()
        self._from_id = dependents(flat.weights)
        self._least = 0  # The first global id that lies in the interior.
        self._limits: dict[object, _Limit] = {}
        for op in nested(stage, "arith.cmpi"):
            if is_word(op.operands[0]) and op.result in self._from_id:
                self._add(op)

    def _hoistable_ops(self, form: Affine) -> list[ir.Operation] | None:
        """The ops that compute a form, if they can run once for the tile, ahead of all its code."""
        ops = backward_slice(form.weights, _is_from_header)
        top = body(self._stage)
        are_movable = ops is not None and all(
            is_speculatable(op) or (op.name == "vyre.fetch" and op.block == top) for op in ops
        )
        return ops if are_movable and self._from_id.isdisjoint(form.weights) else None

    def _derivation(self, value: ir.Value) -> Derivation | None:
        if self._forms(value) == self._flat:
            return ()
        op = producer(value)
        if not op or op.name not in (*QUOTIENTS, *REMAINDERS) or not divisor_of(op):
            return None
        earlier = self._derivation(op.operands[0])
        return None if earlier is None else (*earlier, (op.name, known(op.operands[1]) or 0))

    def _add(self, comparison: ir.Operation) -> None:
        side, bound = map(self._forms, comparison.operands)
        strict = _IS_STRICT.get(predicate_of(comparison))
        if comparison.operands[1] in self._from_id:
            side, bound, strict = bound, side, None if strict is None else not strict
        unit = min(self._flat.weights, key=self._flat.weight)
        derivation: Derivation = ()
        coordinate = self._flat
        for value in side.weights if unit not in side.weights else ():
            if found := self._derivation(value):
                derivation, coordinate, unit = found, atom(value), value
        stride = side.weight(unit)
        rest = side - coordinate * stride
        if stride <= 0 or self._hoistable_ops(rest) is None or self._hoistable_ops(bound) is None:
            return
        is_id_plus_constant = not derivation and not rest.weights
        if is_id_plus_constant:  # The first few ids would wrap in a sum such as `id - 3`.
            self._least = max(self._least, min(-(rest.offset // stride), _NEAR_THE_START))
        if is_id_plus_constant and not bound.weights and 0 <= bound.offset <= _NEAR_THE_START:
            self._least = max(self._least, min(bound.offset - rest.offset + 1, _NEAR_THE_START))
        elif strict is not None:
            limit = _Limit(derivation, stride, rest, bound, strict)
            key = derivation, stride, rest.terms, bound.terms
            if key not in self._limits or limit.tightness > self._limits[key].tightness:
                self._limits[key] = limit

    def test(self, first: ir.Value, last: ir.Value) -> ir.Value:
        """Build the test for a tile, given the global ids of its first and last invocation."""
        copies: Renaming = {}

        def rebuilt(form: Affine) -> Affine:
            for op in self._hoistable_ops(form) or ():
                copy(op, copies)
            return Affine({copies.get(v, v): w for v, w in form.weights.items()}, form.offset)

        inside = build.compare("uge", first, self._least)
        for limit in list(self._limits.values())[:_MOST_TESTS]:
            coordinate = last
            for name, number in limit.coordinate:
                coordinate = build.elementwise(name)(coordinate, number)
            side = (atom(coordinate) * limit.stride + rebuilt(limit.rest)).emit()
            holds = build.compare(
                "ult" if limit.strict else "ule", side, rebuilt(limit.bound).emit()
            )
            inside = build.and_(inside, holds)
        return inside
