"""Indices as sums of terms, so that splitting a flat index and joining it again costs nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vyre_mlir.ir import U32_MAX, BinaryOp, BinOp, Expr
from vyre_mlir.linalg.code import let, refuse


@dataclass(frozen=True)
class _Part:
    """The quotient or the remainder of a position that is never negative."""

    op: BinaryOp
    whole: Position
    divisor: int


@dataclass(frozen=True)
class _Term:
    """A number from 0 to `most`."""

    source: Expr | _Part
    most: int

    def expr(self) -> Expr:
        if isinstance(part := self.source, _Part):
            return let(BinOp(part.op, part.whole.expr(), Expr.u32(part.divisor)))
        return part


@dataclass(frozen=True)
class Position:
    """A constant, plus terms that each have a factor."""

    constant: int = 0
    terms: tuple[tuple[_Term, int], ...] = ()

    @staticmethod
    def below(extent: int, word: Expr) -> Position:
        return Position(0, ((_Term(word, extent - 1), 1),) if extent > 1 else ())

    @property
    def least(self) -> int:
        return self.constant + sum(min(term.most * factor, 0) for term, factor in self.terms)

    @property
    def most(self) -> int:
        return self.constant + sum(max(term.most * factor, 0) for term, factor in self.terms)

    def __add__(self, other: Position) -> Position:
        return total([self, other])

    def __mul__(self, by: int) -> Position:
        terms = tuple((term, factor * by) for term, factor in self.terms if by)
        return Position(self.constant * by, terms)

    def __divmod__(self, divisor: int) -> tuple[Position, Position]:
        whole = tuple((term, by // divisor) for term, by in self.terms if by % divisor == 0)
        rest = Position(self.constant, tuple(it for it in self.terms if it[1] % divisor))
        shift = rest.least // divisor
        quotient, rest = Position(shift, whole), rest + Position(-shift * divisor)
        if rest.most < divisor:
            return quotient, rest
        if rest.most > U32_MAX:
            refuse("an index passes 2**32 before it is divided", fix="simplify the indexing map")
        high = _Term(_Part(BinaryOp.DIV, rest, divisor), rest.most // divisor)
        low = _Term(_Part(BinaryOp.MOD, rest, divisor), divisor - 1)
        return quotient + Position(0, ((high, 1),)), Position(0, ((low, 1),))

    def expr(self) -> Expr:
        """Its low 32 bits."""
        result: Expr | None = Expr.u32(self.constant & U32_MAX) if self.constant else None
        for term, factor in sorted(self.terms, key=lambda each: (each[1] < 0, -each[1])):
            size = abs(factor) & U32_MAX
            product = term.expr() if size == 1 else let(term.expr() * size)
            if factor < 0:
                result = let((Expr.u32(0) if result is None else result) - product)
            else:
                result = product if result is None else let(result + product)
        return Expr.u32(0) if result is None else result


def total(positions: Iterable[Position]) -> Position:
    """The sum, in which `n * (x // n) + x % n` has become `x`."""
    constant, factors = 0, dict[_Term, int]()
    for position in positions:
        constant += position.constant
        for term, factor in position.terms:
            factors[term] = factors.get(term, 0) + factor
    for low, factor in factors.items():
        if isinstance(part := low.source, _Part) and part.op is BinaryOp.MOD and factor:
            quotient = _Part(BinaryOp.DIV, part.whole, part.divisor)
            high = _Term(quotient, part.whole.most // part.divisor)
            if factors.get(high) == factor * part.divisor:
                others = tuple(it for it in factors.items() if it[0] not in (low, high))
                return total([Position(constant, others), part.whole * factor])
    return Position(constant, tuple(each for each in factors.items() if each[1]))


def flatten(indices: Sequence[Position], shape: Sequence[int]) -> Position:
    return total(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices))


def unflatten(flat: Position, shape: Sequence[int]) -> tuple[Position, ...]:
    indices = []
    for extent in reversed(shape):
        flat, index = divmod(flat, max(extent, 1))
        indices.append(index)
    return tuple(reversed(indices))
