"""Finds the additions to cotangents that a launch of their own can gather instead.

The adjoint of `x[i + k]` adds to an element that other threads add to as well. If the index is
affine, then a thread for each element can solve it for `i`, loop over `k`, and compute each term
itself. What is costly to compute again, the adjoint's main launch saves for it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from vyre_mlir import ir
from vyre_mlir.analysis.operators import OPERATORS, Check
from vyre_mlir.analysis.polynomials import Polynomial
from vyre_mlir.autodiff import host, names, ssa
from vyre_mlir.autodiff.code import element_for, may_fault
from vyre_mlir.autodiff.derivation import Derivation
from vyre_mlir.autodiff.indices import (
    Access,
    Indices,
    Place,
    Threads,
    comparisons,
    implied,
    unclamped,
    value_of,
)
from vyre_mlir.autodiff.liveness import Dependences
from vyre_mlir.autodiff.ssa import Branch, Loop, Op, Value
from vyre_mlir.ir import BinaryOp, Effect, UnaryOp

_MOST_STRIDE = 4  # Of the elements of `x[4 * i + k]`, a quarter have a solution for each `k`.
_MOST_COST = 24  # A value of a thread that takes more float operations is saved.
_FUNCTION_COST = 10
_MOST_THIN, _MANY_USES = 4, 4
_MARGINS = range(64)
_MOST_RANK = 3  # A grid has no more axes.
_CHEAP_FUNCTIONS = (UnaryOp.ABS, UnaryOp.SIGN, UnaryOp.FLOOR)


@dataclass(frozen=True)
class Scatter:
    """An addition, whose *variables* are the thread's ids and the counters of its loops.

    Each digit of `solved` gives one variable, in order. The others are `looped`. `limits` has the
    bounds that each id is below, and `slice` the values that the addition needs, in order.
    """

    access: Access
    solved: dict[Place, Value]
    looped: tuple[Value, ...]
    limits: dict[Value, tuple[Value, ...]]
    loops: dict[Value, Loop]
    trips: dict[Value, Polynomial]  # For each solved counter, the number of its loop's trips.
    slice: tuple[Value, ...]
    padding: dict[Value, Value]  # For a solved id, a number from which on the term is zero anyway.

    @property
    def places(self) -> list[Place]:
        """The places whose digits differ between the elements that it reaches."""
        return [place for place in self.access.digits if place in self.solved]

    @cached_property
    def conditions(self) -> list[tuple[Value, bool]]:
        """The tests around it, apart from those of its limits, each with the outcome it needs."""
        path = self.access.path
        tests = ((op.condition, arm is op.arms[0]) for op, arm in path if isinstance(op, Branch))
        return [each for each in tests if not self._is_limit(*each)]

    def _is_limit(self, test: Value, holds: bool) -> bool:
        op = getattr(test.item, "op", None)
        if op is UnaryOp.LOGICAL_NOT:
            return self._is_limit(test.operands[0], not holds)
        is_less = op is (BinaryOp.LT if holds else BinaryOp.GE)
        return is_less and test.operands[1] in self.limits.get(test.operands[0], ())

    @property
    def looped_ids(self) -> tuple[Value, ...]:
        return tuple(each for each in self.limits if each in self.looped)


class Scatters:
    """`found` are to be gathered. They need the `saved` values, and `clears` must follow them."""

    def __init__(self, derivation: Derivation, threads: Threads) -> None:
        self.code, self.threads, ops = derivation.code, threads, derivation.ops
        self.indices = Indices(self.code, ops, threads)
        self._dependences = Dependences(ops, self.code.buffers)
        self.merges: dict[Value, tuple[Branch, int]] = {}  # The results of branches.
        self._order: dict[Value, int] = {}
        self._stable = set(self.code.fixed)
        clears = {
            name: [it.value for it in self.indices.accesses.get(name, ()) if it.value.writes]
            for name in derivation.seeds
        }
        for name, stores in clears.items():
            needed = self._dependences.closure(stores) - set(stores)
            if all(
                self._is_repeatable(it)
                for it in needed
                if isinstance(it, Value) and it.item is not None
            ):
                self._stable.add(name)
        self._paths = {it.value: it.path for each in self.indices.accesses.values() for it in each}
        self._uses = Counter(it for each in ssa.values_in(ops) for it in each.operands)
        self._costs: dict[Value, int] = {}
        self._thinness: dict[Value, int] = {}
        self._cut: set[Op] = set()
        self._visit(ops, in_loop=False)
        self.found = [
            each
            for name, accesses in self.indices.accesses.items()
            if name in derivation.cotangents
            for each in self._choose(accesses)
        ]
        needed_values = dict.fromkeys(value for each in self.found for value in each.slice)
        self.saved = [each for each in needed_values if each in self._cut]
        read = {each.buffer for each in needed_values if each not in self._cut}
        self.clears = [store for name in sorted(read & clears.keys()) for store in clears[name]]

    def _is_repeatable(self, value: Value) -> bool:
        """Whether another launch can compute an operation, even where the adjoint would not."""
        item = value.item
        return not (
            item is None
            or (value.buffer and not (value.reads and value.buffer in self._stable))
            or Effect.CROSSES_LANES in item.own_behaviour().effects
            or may_fault(item)
            or any(isinstance(each.item, ir.SubgroupLocalId) for each in value.operands)
        )

    def _visit(self, ops: Sequence[Op], in_loop: bool) -> None:
        """Numbers the values, and cuts off those of a whole thread that are not worth repeating."""
        for op in ops:
            for block in ssa.blocks_of(op):
                self._visit(block.ops, in_loop or isinstance(op, Loop))
            for value, operands in self._results(op):
                self._order[value] = len(self._order)
                if not in_loop:
                    self._weigh(value, operands)

    def _results(self, op: Op) -> Iterator[tuple[Value, Sequence[Value]]]:
        if isinstance(op, Value):
            yield op, op.operands
        elif isinstance(op, Loop):
            yield from ((each.final, ()) for each in op.carried)
        elif isinstance(op, Branch):
            for at, result in enumerate(op.results):
                self.merges[result] = op, at
                yield result, [op.condition, *(arm.yields[at] for arm in op.arms)]

    def _weigh(self, value: Value, operands: Sequence[Value]) -> None:
        """A cheap step that would take no more room to save than its operands is *thin*.

        It is recomputed, since saving those may serve many others as well.
        """
        if self.indices.is_uniform(value) or value.adds:
            return
        is_repeatable = value in self.merges or self._is_repeatable(value)
        own = _cost(value) if is_repeatable else _MOST_COST + 1
        operands = list(dict.fromkeys(operands))
        total = own + sum(self._costs.get(each, 0) for each in operands)
        self._costs[value] = min(total, _MOST_COST + 1)
        if total > _MOST_COST:
            costly = [each for each in operands if self._costs.get(each, 0) > _MOST_COST]
            rare = [each for each in costly if self._uses[each] < _MANY_USES]
            thinness = 1 + max((self._thinness.get(each, 0) for each in rare), default=0)
            if (
                own <= 1
                and len(rare) <= 1
                and thinness <= _MOST_THIN
                and self._uses[value] < _MANY_USES
            ):
                self._thinness[value] = thinness
            else:
                self._cut.add(value)

    def _choose(self, accesses: Sequence[Access]) -> list[Scatter]:
        """The additions to one cotangent that are better gathered."""
        if not all(each.value.adds for each in accesses):
            return []
        if not any(ssa.loops_on(it.path) for it in accesses) and self.indices.are_owned(accesses):
            return []
        solved = [each for each in map(self._solve, accesses) if each is not None]
        # A thread may as well add a costly value to its own element as save it.
        cheap = [it for it in solved if it.loops or it.looped or self._cut.isdisjoint(it.slice)]
        gathered = {each.access.value for each in cheap}
        others = [each for each in accesses if each.value not in gathered]
        return cheap if others and self.indices.are_owned(others) else solved

    def _solve(self, access: Access) -> Scatter | None:
        loops = {loop.counter: loop for loop in ssa.loops_on(access.path)}
        limits: dict[Value, tuple[Value, ...]] = {
            ssa.leaf(ir.InvocationId(axis)): (ssa.word(names.threads(axis)),)
            for axis in self.threads.axes
        }
        solved = _solution(access, [*limits, *loops])
        if solved is None or len(solved) > _MOST_RANK:
            return None
        looped = tuple(each for each in (*reversed(limits), *loops) if each not in solved.values())
        bounds = [it for n in looped if n in loops for it in (loops[n].start, loops[n].stop)]
        needed = self._dependences.closure([access.value], self._cut) - {access.value, *loops}
        values = [each for each in needed if isinstance(each, Value) and not each.is_leaf]
        recomputed = (each for each in values if each not in self._cut and each not in self.merges)
        if (
            ssa.leaf(ir.SubgroupLocalId()) in needed
            or not all(map(self.indices.is_uniform, bounds))
            or not all(map(self._is_repeatable, recomputed))
        ):
            return None
        for op, left, right in comparisons(access.path):
            if op is BinaryOp.LT and left in limits and host.is_known(right):
                limits[left] += (right,)
        values.sort(key=self._order.__getitem__)
        padding = self._padding(access.value.operands[-1])
        padding = {it: padding[it] for it in solved.values() if it in limits and it in padding}
        polynomial = self.indices.polynomial
        trips = {
            it: polynomial(unclamped(loop.stop)) - polynomial(loop.start)
            for it, loop in loops.items()
            if it in solved.values()
        }
        scatter = Scatter(access, solved, looped, limits, loops, trips, tuple(values), padding)
        return scatter if not looped or self._is_dense(scatter) else None

    def _is_dense(self, scatter: Scatter) -> bool:
        """Whether the host can tell that a gather does about as much work as the adjoint would.

        It cannot if data decide how long a loop is, or whether a thread runs it. A search of all
        rows of a sparse matrix for each of its entries would take quadratic time.
        """
        path, variables = list(scatter.access.path), {*scatter.limits, *scatter.loops}
        while path and isinstance(path[-1][0], Branch):
            path.pop()
        tests = ((op.condition, arm is op.arms[0]) for op, arm in path if isinstance(op, Branch))
        return all(self._is_broad(*each, scatter) for each in tests) and all(
            (scales := scales_of(each)) is not None
            and variables.issuperset(scales)
            and host.is_known_polynomial(each - each.varying)
            for each in scatter.trips.values()
        )

    def _is_broad(self, test: Value, holds: bool, scatter: Scatter) -> bool:
        """Whether a test only leaves out the threads at the edges."""
        op = getattr(test.item, "op", None)
        if op in (UnaryOp.LOGICAL_NOT, BinaryOp.AND if holds else BinaryOp.OR):
            holds ^= op is UnaryOp.LOGICAL_NOT
            return all(self._is_broad(each, holds, scatter) for each in test.operands)
        return self.indices.is_uniform(test) or any(
            (op is BinaryOp.LT and right in scatter.limits.get(left, ()))
            or (op is not BinaryOp.EQ and right in scatter.limits and left.number in _MARGINS)
            for op, left, right in implied(test, holds)
        )

    def _padding(self, term: Value) -> dict[Value, Value]:
        """If a term is a multiple of a load, the extents from which on its indices make it zero."""
        if term in self._cut:
            return {}
        varying = [each for each in term.operands if not self.indices.is_uniform(each)]
        match term.item:
            case ir.UnOp(UnaryOp.NEGATE) | ir.BinOp(BinaryOp.MUL) if len(varying) == 1:
                return self._padding(varying[0])
            case ir.Load(_, Value(item=ir.Index()) as position):
                return {index: it for index, it in ssa.axes_of(position) if host.is_known(it)}
        return {}

    def is_in_range(self, load: Value, scatter: Scatter) -> bool:
        """Whether a load is in range wherever a scatter is reached."""
        path = self._paths.get(load)
        return load.in_range and path == scatter.access.path[: len(path or ())]

    def saved_position(self, value: Value, ids: Sequence[ir.Expr]) -> tuple[str, ir.Expr]:
        """Where the thread with these ids saves a value."""
        element = element_for(value.kind)
        alike = [each for each in self.saved if element_for(each.kind) == element]
        indices = ssa.constant(alike.index(value)), *reversed(ids)
        shape = ssa.constant(len(alike)), *(ssa.word(names.threads(axis)) for axis in (2, 1, 0))
        name = names.saved(element)
        return name, ir.Index(name, indices, shape, checked=False)


def _solution(access: Access, variables: Sequence[Value]) -> dict[Place, Value] | None:
    """For each digit that varies, the first of the variables that no earlier digit has."""
    solved: dict[Place, Value] = {}
    free = list(variables)
    for place, digit in sorted(access.digits.items(), key=lambda it: len(it[1].varying.terms)):
        if not digit.varying.terms:
            continue
        scales = scales_of(digit) or {}
        sizes = place.extent, place.weight, place.radix or place.extent
        if (
            scales.keys().isdisjoint(free)
            or any(it not in variables or abs(n) > _MOST_STRIDE for it, n in scales.items())
            or not all(map(host.is_known_polynomial, sizes))
        ):
            return None
        solved[place] = next(each for each in free if each in scales)
        free = [each for each in free if each not in scales]
    return solved


def scales_of(digit: Polynomial) -> dict[Value, int] | None:
    """The constant factor of each varying value in a digit, or None if it is not of that form."""
    terms = digit.varying.terms
    if any(len(monomial) > 1 for monomial, _ in terms):
        return None
    return {value_of(monomial[0]): scale for monomial, scale in terms}


def _cost(value: Value) -> int:
    op = getattr(value.item, "op", None)
    is_function = (
        op in OPERATORS and OPERATORS[op].check is Check.FLOAT and op not in _CHEAP_FUNCTIONS
    )
    if is_function or op is BinaryOp.DIV or isinstance(value.item, ir.Math):
        return _FUNCTION_COST
    return int(value.kind in ssa.FLOATS or value.reads)
