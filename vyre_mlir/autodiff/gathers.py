"""Builds the launches that gather scatters: a thread for each element, which adds up its terms.

Where the elements are too few to fill the device, the threads of the forward launch are divided
into *parts*. Each part then has its own partial sums, which later launches add up in a fixed order.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.analysis.polynomials import ZERO, Polynomial
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.code import Code, element_for, from_bits
from vyre_mlir.autodiff.indices import Place, Threads, value_of
from vyre_mlir.autodiff.liveness import prune
from vyre_mlir.autodiff.scatters import Scatter, Scatters, scales_of
from vyre_mlir.autodiff.ssa import TRUE, Branch, Value, constant, word
from vyre_mlir.autodiff.writing import Stage, write
from vyre_mlir.ir import AtomicOp, DataType, Expr

_WORKGROUPS: list[Grid] = [(1, 1, 1), (256, 1, 1), (32, 8, 1), (32, 8, 1)]  # By the number of axes.

# An element that each thread adds to: its buffer, and the digits that are the same for all threads.
Slot = tuple[str, tuple[tuple[Place, Polynomial | None], ...]]


def saved_position(scatters: Scatters, value: Value, ids: Sequence[Expr]) -> tuple[str, Expr]:
    """Where the thread with these ids saves a value."""
    element, axes = element_for(value.kind), (2, 1, 0)
    alike = [each for each in scatters.saved if element_for(each.kind) == element]
    indices = constant(alike.index(value)), *(ids[axis] for axis in axes)
    shape = constant(len(alike)), *(word(names.threads(axis)) for axis in axes)
    name = names.saved(element)
    return name, ir.Index(name, indices, shape, checked=False)


def group(scatters: Scatters) -> list[Gather]:
    """Puts the scatters that need the same threads in one launch."""
    forms: dict[str, dict[object, int]] = defaultdict(dict)
    groups: dict[object, list[Scatter]] = defaultdict(list)
    for each in scatters.found:
        # Two ways to split one buffer's index would give an element to two threads.
        known = forms[each.access.value.buffer]
        form = known.setdefault((*each.access.digits, None, *each.places), len(known))
        variables = (each.solved[place] for place in each.places)
        extents = tuple(each.loops[it].stop if it in each.loops else it for it in variables)
        groups[form, extents, each.looped_axes, each.access.value.kind].append(each)
    return [Gather(scatters, members) for members in groups.values()]


@dataclass(frozen=True)
class Variant:
    has_parts: bool
    has_offsets: bool  # Whether the threads start at `first`, and not at the digit 0.


class Gather:
    """The grid's first `rank` axes are the element's digits, from the last to the first.

    The others are those of the parts, and stand for `part_axes` of the forward launch. A thread
    takes a run of the last of those, and one id on any other.
    """

    def __init__(self, scatters: Scatters, members: Sequence[Scatter]) -> None:
        self.scatters, self.members = scatters, members
        self.rank, self.kind = len(members[0].solved), members[0].access.value.kind
        self.element = ssa.TYPES[self.kind]
        axes = sorted(members[0].looped_axes)
        self.part_axes = axes if self.rank == 0 else axes[-1:] if self.rank < 3 else []
        self.slots = {_slot(each): each for each in members}
        limits = dict.fromkeys(it for each in members for it in each.limits.values())
        self.limits = {each: f"limit {at}" for at, each in enumerate(limits)}
        self.summing, self.finishing = map(functools.cache, (self._summing, self._finishing))

    def _summing(self, variant: Variant) -> Stage:
        axes = self.rank + len(self.part_axes) * variant.has_parts
        builder = _Builder(self, variant)
        with builder.launch(axes) as code:
            totals = builder.totals()
            if variant.has_parts:
                ids = [ir.InvocationId(axis) for axis in reversed(range(axes))]
                shape = constant(len(totals)), *(word(names.count(it.axis)) for it in ids)
                for at, total in enumerate(totals):
                    position = ir.Index(names.PARTIALS, (constant(at), *ids), shape, checked=False)
                    code(ir.Store(names.PARTIALS, position, total))
            else:
                builder.add(totals)
        return builder.stage(axes, "gathers")

    def _finishing(self, variant: Variant) -> Stage:
        builder = _Builder(self, variant)
        with builder.launch(self.rank) as code:
            ids = [ir.InvocationId(axis) for axis in reversed(range(self.rank))]
            shape = (
                constant(len(self.slots)),
                word(names.PARTS),
                *(word(names.count(it.axis)) for it in ids),
            )
            with code.loop(0, word(names.PARTS)) as loop:
                for at in range(len(self.slots)):
                    indices = constant(at), loop.counter, *ids
                    term = ir.Load(names.PARTIALS, ir.Index(names.PARTIALS, indices, shape, False))
                    total = loop.carry(constant(0, self.kind))
                    total.next = code(total.inside + term)
            builder.add([each.final for each in loop.carried])
        return builder.stage(self.rank, "adds up the partial sums of")


def _slot(scatter: Scatter) -> Slot:
    digits = scatter.access.digits.items()
    fixed = tuple((place, None if place in scatter.solved else digit) for place, digit in digits)
    return scatter.access.value.buffer, fixed


@functools.cache
def folding(element: DataType) -> Stage:
    """Adds up the partial sums of each slot, which are `WIDTH` long, into `count(0)` of them."""
    buffers = {
        it: ir.BufferDecl.read_write(it, 0, element) for it in (names.PARTIALS, names.FOLDED)
    }
    code = Code(buffers, {names.PARTIALS})
    at, slot = ir.InvocationId(0), ir.InvocationId(1)
    width, slots = word(names.count(0)), word(names.count(1))
    with code.when(at.lt(width)):
        with code.loop(0, word(names.STEPS)) as loop:
            indices = slot, loop.counter * width + at
            position = ir.Index(names.PARTIALS, indices, (slots, word(names.WIDTH)), checked=False)
            total = loop.carry(constant(0, ssa.FLOAT_ELEMENTS[element]))
            total.next = code(total.inside + ir.Load(names.PARTIALS, position))
        position = ir.Index(names.FOLDED, (slot, at), (slots, width), checked=False)
        code(ir.Store(names.FOLDED, position, total.final))
    return write(code, code.top.ops, Threads(_WORKGROUPS[1], (0, 1)), "adds up partial sums")


class _Builder:
    def __init__(self, gather: Gather, variant: Variant) -> None:
        self._gather, self._variant, self._scatters = gather, variant, gather.scatters
        buffers = dict(self._scatters.code.buffers)
        buffers[names.PARTIALS] = ir.BufferDecl.read_write(names.PARTIALS, 0, gather.element)
        self._targets = list(dict.fromkeys(name for name, _ in gather.slots))
        self._code = Code(buffers, buffers.keys() - self._targets)
        self._saved = set(self._scatters.saved)
        self._order = {
            symbol: at for at, symbol in enumerate(self._scatters.indices.symbols.values())
        }

    @contextlib.contextmanager
    def launch(self, axes: int) -> Iterator[Code]:
        with contextlib.ExitStack() as stack:
            for axis in range(axes):
                stack.enter_context(
                    self._code.when(ir.InvocationId(axis).lt(word(names.count(axis))))
                )
            yield self._code

    def stage(self, axes: int, verb: str) -> Stage:
        code = self._code
        ops = prune(
            code.top.ops, [it for it in ssa.values_in(code.top.ops) if it.writes], code.buffers
        )
        title = f"{verb} {', '.join(f'`{name}`' for name in self._targets)}"
        return write(
            code, ops, Threads(_WORKGROUPS[axes], tuple(range(axes))), title, self._targets
        )

    def _digits(self, scatter: Scatter) -> dict[Place, Value]:
        """The digits of this thread's element, where they vary."""
        digits = {}
        for axis, place in enumerate(reversed(scatter.places)):
            start = word(names.first(axis)) if self._variant.has_offsets else 0
            digits[place] = self._code(ir.InvocationId(axis) + start)
        return digits

    def add(self, totals: Sequence[Value]) -> None:
        code = self._code
        for scatter, total in zip(self._gather.slots.values(), totals, strict=True):
            code.origin, own = scatter.access.value.origin, self._digits(scatter)
            indices: dict[int, Expr] = defaultdict(lambda: constant(0))
            shape, exists = {}, TRUE
            for place, digit in scatter.access.digits.items():
                value = own[place] if place in own else self._polynomial(digit, {})
                indices[place.axis] += value * self._polynomial(place.weight, {})
                shape[place.axis] = self._polynomial(place.extent, {})
                if place in own and place.radix is not None:
                    exists = code(exists.and_(value.lt(self._polynomial(place.radix, {}))))
            name = scatter.access.value.buffer
            at = ir.Index(name, tuple(indices.values()), tuple(shape.values()), checked=False)
            with contextlib.nullcontext() if exists is TRUE else code.when(exists):
                code(ir.Update(AtomicOp.ADD, name, at, None, total))

    def _uniform(self, value: Expr) -> Value:
        assert isinstance(value, Value)
        if value.is_leaf or value.item is None:
            return value
        return self._code(ir.map_operands(value.item, self._uniform))

    def _polynomial(self, polynomial: Polynomial, variables: dict[Value, Value]) -> Value:
        total: Expr = constant(0)
        # Negative terms come last, so that a difference looks like one to the optimiser.
        terms = [
            (scale < 0, sorted(map(self._order.__getitem__, m)), m, scale)
            for m, scale in polynomial.terms
        ]
        for is_negative, _, monomial, scale in sorted(terms, key=lambda it: it[:2]):
            term: Expr = constant(abs(scale))
            for value in map(value_of, sorted(monomial, key=self._order.__getitem__)):
                factor = variables[value] if value in variables else self._uniform(value)
                is_unsigned = factor.kind == constant(0).kind
                term = (factor if is_unsigned else ir.Cast(DataType.U32, factor)) * term
            total = self._code(total - term if is_negative else total + term)
        return self._code(total)

    def totals(self) -> list[Value]:
        """The sum for each slot. Scatters that loop over the same variables share their loops."""
        nests: dict[object, list[Scatter]] = defaultdict(list)
        for each in self._gather.members:
            nests[tuple((it, each.limits.get(it)) for it in each.looped)].append(each)
        totals: dict[Slot, Value] = {}
        for members in nests.values():
            slots = list(dict.fromkeys(map(_slot, members)))
            sums = self._nest_if_reached(members, slots)
            for slot, total in zip(slots, sums, strict=True):
                totals[slot] = self._code(totals[slot] + total) if slot in totals else total
        return [totals[slot] for slot in self._gather.slots]

    def _nest_if_reached(self, members: Sequence[Scatter], slots: Sequence[Slot]) -> list[Value]:
        return self._nest(members, slots, members[0].looped, {}, TRUE, None)

    def _nest(
        self,
        members: Sequence[Scatter],
        slots: Sequence[Slot],
        looped: Sequence[Value],
        variables: dict[Value, Value],
        counts: Value,
        before: Sequence[Value] | None,
    ) -> list[Value]:
        """Adds the terms for which `counts` holds to `before`, in a loop for each of `looped`."""
        code, gather = self._code, self._gather
        if not looped:
            sums = dict(zip(slots, before, strict=True)) if before else {}
            for each in members:
                term, slot = self._term(each, dict(variables), counts), _slot(each)
                sums[slot] = code(sums[slot] + term) if slot in sums else term
            return [sums[slot] for slot in slots]
        variable, *inner = looped
        part = None
        if variable in members[0].loops:
            source = members[0].loops[variable]
            bounds = self._uniform(source.start), self._uniform(source.stop)
        else:
            assert isinstance(variable.item, ir.InvocationId)
            axis, limit = variable.item.axis, word(gather.limits[members[0].limits[variable]])
            bounds = constant(0), limit
            if self._variant.has_parts and axis in gather.part_axes:
                part = ir.InvocationId(gather.rank + gather.part_axes.index(axis))
                bounds = constant(0), word(names.STEPS)
                if axis != gather.part_axes[-1]:
                    counts = code(counts.and_(part.lt(limit)))
                    return self._nest(
                        members, slots, inner, variables | {variable: code(part)}, counts, before
                    )
        with code.loop(*bounds) as loop:
            value = loop.counter
            if part is not None:
                # Neighbours on the first axis read neighbouring elements, so they take turns.
                parts = word(names.count(part.axis))
                value = code(
                    value * parts + part
                    if axis == 0 == gather.rank
                    else part * word(names.STEPS) + value
                )
                counts = code(counts.and_(value.lt(limit)))
            carried = [
                loop.carry(each) for each in before or [constant(0, gather.kind)] * len(slots)
            ]
            insides = [each.inside for each in carried]
            after = self._nest(
                members, slots, inner, variables | {variable: value}, counts, insides
            )
            for each, total in zip(carried, after, strict=True):
                each.next = total
        return [each.final for each in carried]

    def _term(self, scatter: Scatter, copies: dict[Value, Value], counts: Value) -> Value:
        """What a scatter adds to this thread's element, given its looped variables.

        It is computed without a branch, so that the terms share what they have in common.
        """
        code, scatters = self._code, self._scatters
        code.origin = scatter.access.value.origin
        tests: list[Expr] = [counts]
        for place, digit in self._digits_in_order(scatter):
            variable, polynomial = scatter.solved[place], scatter.access.digits[place]
            scale = (scales_of(polynomial) or {})[variable]
            own = Polynomial.of(scatters.indices.symbol(variable)) * Polynomial.of(scale)
            rest = polynomial - own
            multiple = (
                self._offset(digit, ZERO - rest, copies)
                if scale > 0
                else self._polynomial(rest, copies) - digit
            )
            copies[variable] = code(multiple if abs(scale) == 1 else multiple / abs(scale))
            tests += [] if abs(scale) == 1 else [(multiple % abs(scale)).eq(0)]
            if variable in scatter.limits:
                tests.append(
                    copies[variable].lt(word(self._gather.limits[scatter.limits[variable]]))
                )
        self._copy_slice(scatter, copies)

        def copy(value: Value) -> Value:
            return copies.get(value, value)

        for variable in scatter.solved.values():
            if (loop := scatter.loops.get(variable)) is not None:
                tests += [] if loop.start.number == 0 else [copy(variable).ge(copy(loop.start))]
                tests.append(copy(variable).lt(copy(loop.stop)))
        for op, arm in scatter.access.path:
            if isinstance(op, Branch) and not _is_limit(scatter, op, arm is op.arms[0]):
                tests.append(copy(op.condition) if arm is op.arms[0] else copy(op.condition).not_())
        holds = functools.reduce(lambda a, b: code(a.and_(b)), tests)
        term = copy(scatter.access.value.operands[-1])
        return code(ir.Select(holds, term, constant(0, term.kind)))

    def _offset(self, digit: Value, offset: Polynomial, copies: dict[Value, Value]) -> Expr:
        negative = Polynomial(frozenset((m, -scale) for m, scale in offset.terms if scale < 0))
        return (
            digit + self._polynomial(offset + negative, copies) - self._polynomial(negative, copies)
        )

    def _digits_in_order(self, scatter: Scatter) -> list[tuple[Place, Value]]:
        digits = self._digits(scatter)
        return [(place, digits[place]) for place in scatter.solved]

    def _copy_slice(self, scatter: Scatter, copies: dict[Value, Value]) -> None:
        code, scatters = self._code, self._scatters
        ids = []
        for axis, size in enumerate(scatters.threads.workgroup):
            ids.append(copies.setdefault(code(ir.InvocationId(axis)), constant(0)))
            copies[code(ir.LocalId(axis))] = code(ids[-1] % size)
            copies[code(ir.WorkgroupId(axis))] = code(ids[-1] / size)

        def copy(value: Expr) -> Value:
            assert isinstance(value, Value)
            return copies.get(value, value)

        for value in scatter.slice:
            if value in self._saved:
                saved = code(ir.Load(*saved_position(scatters, value, ids)))
                copies[value] = from_bits(code, saved, value.kind)
            elif value.item is None:
                branch, at = scatters.merges[value]
                operands = branch.condition, *(arm.yields[at] for arm in branch.arms)
                copies[value] = code(ir.Select(*map(copy, operands)))
            else:
                copies[value] = code(ir.map_operands(value.item, copy))


def _is_limit(scatter: Scatter, branch: Branch, holds: bool) -> bool:
    """Whether a branch only tests an id against one of its limits."""
    test = branch.condition
    while isinstance(test.item, ir.UnOp) and test.item.op is ir.UnaryOp.LOGICAL_NOT:
        test, holds = test.operands[0], not holds
    is_less = getattr(test.item, "op", None) is (ir.BinaryOp.LT if holds else ir.BinaryOp.GE)
    return is_less and test.operands[1] in scatter.limits.get(test.operands[0], ())
