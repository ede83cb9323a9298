"""Analysis: an `i32` value as a sum of other values with constant weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.walk import known, producer

WORD = 1 << 32
# Indices are short sums. Past these limits a value is data, and is not looked into.
_MOST_TERMS, _DEEPEST = 8, 16

Terms = frozenset[tuple[ir.Value, int]]


def _signed(number: int) -> int:
    return (number + WORD // 2) % WORD - WORD // 2


@dataclass(frozen=True)
class Affine:
    """`offset` plus each value times its weight, as a mathematical integer."""

    weights: Mapping[ir.Value, int] = field(default_factory=dict)
    offset: int = 0

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.weights, self.offset + other)
        weights = dict(self.weights)
        for value, weight in other.weights.items():
            if total := weights.get(value, 0) + weight:
                weights[value] = total
            else:
                del weights[value]
        return Affine(weights, self.offset + other.offset)

    def __mul__(self, factor: int) -> "Affine":
        weights = {value: weight * factor for value, weight in self.weights.items() if factor}
        return Affine(weights, self.offset * factor)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1

    def weight(self, value: ir.Value) -> int:
        return self.weights.get(value, 0)

    @property
    def terms(self) -> Terms:
        """Equal for two forms that differ by a constant."""
        return frozenset(self.weights.items())

    def wrapped(self) -> "Affine":
        """The same modulo 2³², with the numbers nearest to zero."""
        weights = {value: _signed(w) for value, w in self.weights.items() if w % WORD}
        return Affine(weights, _signed(self.offset))

    def split(self, divisor: int) -> tuple["Affine", "Affine"]:
        """(q, r) such that this is `q * divisor + r`, with all that divides evenly in q."""
        whole = {v: w // divisor for v, w in self.weights.items() if w % divisor == 0}
        rest = {v: w for v, w in self.weights.items() if w % divisor}
        return Affine(whole, self.offset // divisor), Affine(rest, self.offset % divisor)

    def emit(self) -> ir.Value:
        """Build the sum, from the largest weight down, so that neighbours share a prefix."""
        total = None
        for value, weight in sorted(self.weights.items(), key=lambda term: -abs(term[1])):
            term = value if weight == 1 else build.mul(value, weight)
            total = term if total is None else build.add(total, term)
        if total is None:
            return build.constant(self.offset)
        return build.add(total, self.offset) if self.offset else total


def atom(value: ir.Value) -> Affine:
    return Affine({value: 1})


def one_step(value: ir.Value, form_of: Callable[[ir.Value], Affine]) -> Affine:
    """`value` modulo 2³², in terms of the forms of its operands."""
    op = producer(value)
    if op is None:
        return atom(value)
    match op.name:
        case "arith.constant":
            return Affine({}, known(value) or 0)
        case "arith.addi":
            return form_of(op.operands[0]) + form_of(op.operands[1])
        case "arith.subi":
            return form_of(op.operands[0]) - form_of(op.operands[1])
        case "arith.muli" if (factor := known(op.operands[1])) is not None:
            return form_of(op.operands[0]) * factor
        case "arith.shli" if (shift := known(op.operands[1])) is not None:
            return form_of(op.operands[0]) * (1 << shift % 32)
    return atom(value)


class Forms:
    """The form of each value, modulo 2³². It must not outlive the erasure of an op."""

    def __init__(self) -> None:
        self._forms: dict[ir.Value, Affine] = {}

    def __call__(self, value: ir.Value, depth: int = _DEEPEST) -> Affine:
        if value not in self._forms:
            if depth == 0:
                return atom(value)
            form = one_step(value, lambda operand: self(operand, depth - 1)).wrapped()
            self._forms[value] = form if len(form.weights) <= _MOST_TERMS else atom(value)
        return self._forms[value]
