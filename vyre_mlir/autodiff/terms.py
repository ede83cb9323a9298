"""Computes, in a gather, the term that a scatter adds to the thread's element.

A term has no branch. It is computed whether or not it exists, and then selected, so that the terms
of one element share their loads and whatever else they have in common.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.polynomials import Polynomial
from vyre_mlir.autodiff.code import Code, from_bits
from vyre_mlir.autodiff.indices import Place, value_of
from vyre_mlir.autodiff.scatters import Scatter, Scatters, scales_of
from vyre_mlir.autodiff.ssa import TRUE, Branch, Value, constant, word
from vyre_mlir.ir import BinaryOp, Expr, UnaryOp

Copies = dict[Value, Value]


class Terms:
    """`limits` has the word for the least of each tuple of bounds.

    `multiples` has values that are known to be multiples of some power of two.
    """

    def __init__(
        self,
        code: Code,
        scatters: Scatters,
        limits: Mapping[tuple[Value, ...], str],
        multiples: Mapping[Value, int],
    ) -> None:
        self._code, self._scatters, self._limits = code, scatters, limits
        self._saved, self._multiples = set(scatters.saved), multiples
        self._order = {symbol: at for at, symbol in enumerate(scatters.indices.symbols.values())}

    def limit(self, scatter: Scatter, id: Value) -> Value:
        return word(self._limits[scatter.limits[id]])

    def uniform(self, value: Expr) -> Value:
        """A value of the adjoint that is the same throughout the launch."""
        assert isinstance(value, Value)
        if value.is_leaf or value.item is None:
            return value
        return self._code(ir.map_operands(value.item, self.uniform))

    def polynomial(
        self, polynomial: Polynomial, variables: Copies | None = None, start: Value | None = None
    ) -> Value:
        """Adds a polynomial to `start`. The order of its terms is the same in every process."""
        total = constant(0) if start is None else start
        terms = [
            (scale < 0, sorted(map(self._order.__getitem__, it)), scale)
            for it, scale in polynomial.terms
        ]
        symbols = list(self._order)
        for is_negative, numbers, scale in sorted(terms):
            term: Expr = constant(abs(scale))
            for value in (value_of(symbols[each]) for each in numbers):
                factor = (
                    variables[value] if variables and value in variables else self.uniform(value)
                )
                term = (
                    factor if factor.kind == kinds.U32 else ir.Cast(ir.DataType.U32, factor)
                ) * term
            total = self._code(total - term if is_negative else total + term)
        return total

    def term(
        self,
        scatter: Scatter,
        digits: Mapping[Place, Value],
        looped: Copies,
        untested: frozenset[Value],
    ) -> Value:
        """The term for an element and the looped variables. `untested` ids need no test."""
        code, copies = self._code, dict(looped)
        code.origin = scatter.access.value.origin
        tests = list(self._solve(scatter, digits, copies))
        for id in scatter.limits:
            tests += [] if id in untested else [copies[id].lt(self.limit(scatter, id))]
        self._copy_slice(scatter, copies)
        tests += self._conditions(scatter, copies)
        exists = functools.reduce(lambda a, b: code(a.and_(b)), tests, TRUE)
        value = scatter.access.value.operands[-1]
        return code(ir.Select(exists, copies.get(value, value), constant(0, value.kind)))

    def _solve(
        self, scatter: Scatter, digits: Mapping[Place, Value], copies: Copies
    ) -> Iterator[Expr]:
        """Binds the solved variables, and yields the tests that they are whole numbers."""
        for place, variable in scatter.solved.items():
            digit = scatter.access.digits[place]
            scale = (scales_of(digit) or {})[variable]
            own = Polynomial.of(self._scatters.indices.symbol(variable)) * Polynomial.of(scale)
            if scale > 0:
                multiple = self.polynomial(own - digit, copies, digits[place])
            else:
                multiple = self._code(self.polynomial(digit - own, copies) - digits[place])
            copies[variable] = multiple
            if abs(scale) > 1:
                copies[variable] = self._code(multiple / abs(scale))
                yield (multiple % abs(scale)).eq(0)

    def _copy_slice(self, scatter: Scatter, copies: Copies) -> None:
        code, scatters, ids = self._code, self._scatters, []
        for axis, size in enumerate(scatters.threads.workgroup):
            ids.append(copies.setdefault(code(ir.InvocationId(axis)), constant(0)))
            copies[code(ir.LocalId(axis))] = code(ids[-1] % size)
            copies[code(ir.WorkgroupId(axis))] = code(ids[-1] / size)

        def copy(value: Expr) -> Value:
            assert isinstance(value, Value)
            return copies.get(value, value)

        for value in scatter.slice:
            if value in self._saved:
                saved = code(ir.Load(*scatters.saved_position(value, ids)))
                copies[value] = from_bits(code, saved, value.kind)
            elif value.item is None:
                branch, at = scatters.merges[value]
                operands = branch.condition, *(arm.yields[at] for arm in branch.arms)
                copies[value] = code(ir.Select(*map(copy, operands)))
            else:
                copies[value] = code(ir.map_operands(value.item, copy))
            if (multiple := self._multiples.get(value, 1)) > 1:
                copies[value] = code(copies[value] & 2**32 - multiple)

    def _conditions(self, scatter: Scatter, copies: Copies) -> Iterator[Expr]:
        """The tests that the adjoint would have reached the scatter."""
        for op, block in scatter.access.path:
            if isinstance(op, Branch):
                condition, holds = copies.get(op.condition, op.condition), block is op.arms[0]
                if not _is_limit(scatter, op.condition, holds):
                    yield condition if holds else condition.not_()
            elif op.counter in scatter.solved.values():
                counter, start, stop = (
                    copies.get(it, it) for it in (op.counter, op.start, op.stop)
                )
                yield counter.lt(stop)
                if start.number != 0:
                    yield counter.ge(start)


def _is_limit(scatter: Scatter, test: Value, holds: bool) -> bool:
    """Whether a test only compares an id with one of its limits."""
    op = getattr(test.item, "op", None)
    if op is UnaryOp.LOGICAL_NOT:
        return _is_limit(scatter, test.operands[0], not holds)
    is_less = op is (BinaryOp.LT if holds else BinaryOp.GE)
    return is_less and test.operands[1] in scatter.limits.get(test.operands[0], ())
