"""Indices as polynomials, which `y * width + x` is when the width is known only at run time."""

from collections import Counter

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.affine import WORD, Affine, atom, divisor_of, one_step
from vyre_mlir.lowering.walk import body, known, producer

_MOST_TERMS, _DEEPEST = 24, 24

# A product of values, each with its power. An `Affine` takes it as one term.
Product = frozenset[tuple[ir.Value, int]]

CHOICES = ("arith.minui", "arith.maxui", "arith.minsi", "arith.maxsi", "arith.select")


def factors(term: ir.Value | Product) -> list[ir.Value]:
    """The values whose product is a term of a polynomial."""
    return list(Counter(dict(term)).elements()) if isinstance(term, frozenset) else [term]


def _times(a: Affine, b: Affine) -> Affine:
    product = a * b.offset + Affine(b.weights) * a.offset
    for left, weight in a.weights.items():
        for right, other in b.weights.items():
            term = frozenset(Counter(factors(left) + factors(right)).items())
            product += Affine({term: weight * other})
    return product


def _lowest_bit(number: int) -> int:
    return number & -number or WORD


class Polynomials:
    """Gives a value's polynomial modulo 2³². It caches, so discard it once any op is erased."""

    def __init__(self) -> None:
        self._forms: dict[ir.Value, Affine] = {}
        self._alignments: dict[ir.Value, int] = {}

    def __call__(self, value: ir.Value, depth: int = _DEEPEST) -> Affine:
        if value not in self._forms:
            if depth == 0:
                return atom(value)
            op = producer(value)
            if op and op.name == "arith.muli":
                form = _times(*(self(operand, depth - 1) for operand in op.operands))
            else:
                form = one_step(value, lambda operand: self(operand, depth - 1))
            self._forms[value] = form.wrapped() if len(form.weights) <= _MOST_TERMS else atom(value)
        return self._forms[value]

    def alignment(self, form: Affine, depth: int = _DEEPEST) -> int:
        """A power of two that always divides the polynomial."""
        least = _lowest_bit(form.offset)
        for term, weight in form.weights.items():
            for factor in factors(term):
                weight *= self._of_factor(factor, depth)  # noqa: PLW2901
            least = min(least, _lowest_bit(weight))
        return least

    def _of_factor(self, value: ir.Value, depth: int) -> int:
        if value not in self._alignments:
            self._alignments[value] = self._from_operands(value, depth - 1) if depth else 1
        return self._alignments[value]

    def _from_operands(self, value: ir.Value, depth: int) -> int:
        def of(operand: ir.Value) -> int:
            return self.alignment(self(operand), depth)

        if (op := producer(value)) is None:
            loop = value.owner.owner.operation
            is_counter = loop.name == "scf.for" and value == body(loop).arguments[0]
            return min(of(loop.operands[0]), of(loop.operands[2])) if is_counter else 1
        if op.name in CHOICES:
            return min(map(of, op.operands[-2:]))
        if op.name == "arith.andi":
            return max(map(of, op.operands))
        if op.name in ("arith.shrui", "arith.divui") and known(op.operands[1]) is not None:
            divisor = divisor_of(op) or WORD
            return max(of(op.operands[0]) // divisor, 1) if divisor.bit_count() == 1 else 1
        return 1

    def trips_alignment(self, loop: ir.Operation) -> int:
        """A power of two that always divides the trip count of a loop that counts by one."""
        return self.alignment(self(loop.operands[1]) - self(loop.operands[0]))
