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
from vyre_mlir.autodiff.ssa import TRUE, Value, constant, word
from vyre_mlir.ir import Expr

Copies = dict[Value, Value]


class Terms:
    """`limits` has the word for the least of each tuple of bounds.

    `multiples` has values that are known to be multiples of some power of two. If every term
    `is_certain` to exist, then the loads that were in range in the forward launch are so here too.
    """

    def __init__(
        self,
        code: Code,
        scatters: Scatters,
        limits: Mapping[tuple[Value, ...], str],
        multiples: Mapping[Value, int],
        is_certain: bool,
    ) -> None:
        self._code, self._scatters, self._limits = code, scatters, limits
        self._saved, self._multiples = set(scatters.saved), multiples
        self._is_certain = is_certain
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
        """The term for an element and the looped variables. `untested` ones are in their ranges."""
        code, copies = self._code, dict(looped)
        code.origin = scatter.access.value.origin
        tests = list(self._solve(scatter, digits, copies))
        for id in scatter.limits:
            tests += [] if id in untested else [copies[id].lt(self.limit(scatter, id))]
        self._copy_slice(scatter, copies)
        tests += () if untested.issuperset(scatter.loops) else self._ranges(scatter, copies)
        for condition, holds in scatter.conditions:
            copy = copies.get(condition, condition)
            tests.append(copy if holds else copy.not_())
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
                saved = code.access(ir.Load(*scatters.saved_position(value, ids)), self._is_certain)
                copies[value] = from_bits(code, saved, value.kind)
            elif value.item is None:
                branch, at = scatters.merges[value]
                operands = branch.condition, *(arm.yields[at] for arm in branch.arms)
                copies[value] = code(ir.Select(*map(copy, operands)))
            else:
                in_range = self._is_certain and scatters.is_in_range(value, scatter)
                copies[value] = code.access(ir.map_operands(value.item, copy), in_range)
            if (multiple := self._multiples.get(value, 1)) > 1:
                copies[value] = code(copies[value] & 2**32 - multiple)

    def _ranges(self, scatter: Scatter, copies: Copies) -> Iterator[Expr]:
        """The tests that each solved counter is one that its loop has."""
        for variable in scatter.solved.values():
            if (loop := scatter.loops.get(variable)) is not None:
                counter, start, stop = (
                    copies.get(it, it) for it in (variable, loop.start, loop.stop)
                )
                yield counter.lt(stop)
                if start.number != 0:
                    yield counter.ge(start)
