"""Evaluates the integers that the host knows before a launch: lengths, shapes and scalars."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.polynomials import Polynomial
from vyre_mlir.autodiff import names
from vyre_mlir.autodiff.code import may_fault
from vyre_mlir.autodiff.indices import value_of
from vyre_mlir.autodiff.ssa import Value
from vyre_mlir.program.bindings import WORDS
from vyre_mlir.reference import operators
from vyre_mlir.reference.values import Value as Array

_DTYPES = {kinds.U32: np.uint32, kinds.I32: np.int32, kinds.BOOL: np.bool_}
_OPERATORS = (ir.BinOp, ir.UnOp, ir.Cast, ir.Select)


def is_known(value: Value, depth: int = 12) -> bool:
    """Whether the host can evaluate a value."""
    item = value.item
    if item is None or value.kind not in _DTYPES or not depth:
        return False
    if isinstance(item, ir.Load):
        return item.buffer == WORDS and value.operands[0].number is not None
    if isinstance(item, _OPERATORS):
        return not may_fault(item) and all(is_known(each, depth - 1) for each in value.operands)
    return isinstance(item, (*ir.LITERALS, ir.BufLen, ir.Var))


def is_known_polynomial(polynomial: Polynomial) -> bool:
    return all(is_known(value_of(each)) for monomial, _ in polynomial.terms for each in monomial)


class Host:
    """The numbers of one run. `scalars` is the contents of a Python kernel's integer scalars."""

    def __init__(
        self, lengths: Mapping[str, int], scalars: bytes, words: Mapping[str, int]
    ) -> None:
        self.lengths, self._scalars, self._words = lengths, scalars, words

    def given(self, words: Mapping[str, int]) -> Host:
        return Host(self.lengths, self._scalars, {**self._words, **words})

    @cached_property
    def threads(self) -> int:
        return math.prod(self._words[names.threads(axis)] for axis in range(3))

    def __call__(self, value: Value) -> int:
        return int(self._evaluate(value)[0])

    def polynomial(self, polynomial: Polynomial) -> int:
        """Its value as an unsigned word."""
        products = (
            scale * math.prod(self(value_of(each)) for each in monomial)
            for monomial, scale in polynomial.terms
        )
        return sum(products) % 2**32

    def word(self, item: ir.BufLen | ir.Var) -> int:
        return self.lengths[item.buffer] if isinstance(item, ir.BufLen) else self._words[item.name]

    def _evaluate(self, value: Value) -> Array:
        operands = [self._evaluate(each) for each in value.operands]
        with np.errstate(all="ignore"):
            match value.item:
                case ir.BinOp(op):
                    return operators.binary(op, *operands)
                case ir.UnOp(op):
                    return operators.unary(op, *operands)
                case ir.Cast(target):
                    return operators.cast(target, *operands)
                case ir.Select():
                    return operators.select(*operands)
                case ir.Load():
                    number = np.frombuffer(self._scalars, "<u4")[operands[0][0]]
                case ir.BufLen() | ir.Var() as item:
                    number = self.word(item)
                case ir.LitU32(number) | ir.LitI32(number) | ir.LitBool(number):
                    pass
        return np.array([number], _DTYPES[value.kind])
