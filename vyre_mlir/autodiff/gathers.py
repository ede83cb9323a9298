"""Builds the launches that gather scatters: a thread for each element, which adds up its terms.

Where the elements are too few to fill the device, the threads of the forward launch are divided
into *parts*. Each element then has a partial sum for each, which later launches add up in order.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.analysis.polynomials import Polynomial
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.host import is_known
from vyre_mlir.autodiff.indices import Place, Threads
from vyre_mlir.autodiff.liveness import prune, writes_to
from vyre_mlir.autodiff.scatters import Scatter, Scatters
from vyre_mlir.autodiff.ssa import TRUE, Value, constant, word
from vyre_mlir.autodiff.terms import Terms
from vyre_mlir.autodiff.writing import Stage, write
from vyre_mlir.ir import AtomicOp, DataType, Expr

_WORKGROUPS: list[Grid] = [(1, 1, 1), (256, 1, 1), (32, 8, 1), (32, 8, 1)]  # By the number of axes.
_MOST_SLOTS = 64
_LEAST_SLOTS_IN_BLOCKS, _MOST_BLOCK_SIZE = 4, 2000

# An element that each thread adds to: its buffer, and the digits that are the same for all threads.
Slot = tuple[str, tuple[tuple[Place, Polynomial | None], ...]]
Sums = dict[Slot, Value]


@dataclass(frozen=True)
class Variant:
    has_offsets: bool  # Whether the threads start at `names.first`, and not at the digit 0.
    has_margin: bool = False  # Whether they start at 0, and do nothing below `names.first`.
    is_inner: bool = False  # Whether the solved variables are in their ranges in every term.
    is_padded: bool = False  # Whether the scatters' `padding` may stand for their limits.
    # For each part axis, the neighbouring ids that a step takes. There are no parts if it is empty.
    block: tuple[int, ...] = ()
    in_rows: bool = False  # Whether an element's partial sums lie side by side, as a fold needs.
    is_even: bool = False  # Whether the parts end just where the ids do.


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
        groups[form, extents, each.looped_ids, each.access.value.kind].append(each)
    return [Gather(scatters, some) for members in groups.values() for some in _batches(members)]


def _batches(members: Sequence[Scatter]) -> Iterable[list[Scatter]]:
    """Divides scatters evenly among launches whose sums all fit in a thread's registers."""
    numbers = {slot: at for at, slot in enumerate(dict.fromkeys(map(_slot, members)))}
    launches = -(-len(numbers) // _MOST_SLOTS)
    batches: dict[int, list[Scatter]] = defaultdict(list)
    for each in members:
        batches[numbers[_slot(each)] * launches // len(numbers)].append(each)
    return batches.values()


class Gather:
    """The grid's first `rank` axes are the element's digits, from the last to the first.

    Any others count the parts, one for each of `part_ids` of the forward launch. A part makes
    `names.STEPS` steps along the last of those, and one along any other.
    """

    def __init__(self, scatters: Scatters, members: Sequence[Scatter]) -> None:
        self.scatters, self.members = scatters, members
        self.rank, self.kind = len(members[0].solved), members[0].access.value.kind
        self.element = ssa.TYPES[self.kind]
        ids = members[0].looped_ids
        self.part_ids = ids if self.rank == 0 else ids[-1:] if self.rank < 3 else ()
        self.slots = {_slot(each): each for each in members}
        limits = dict.fromkeys(it for each in members for it in each.limits.values())
        self.limits = {each: f"limit {at}" for at, each in enumerate(limits)}
        self.summing = functools.cache(lambda variant: _Builder(self, variant).summing())
        self.finishing = functools.cache(lambda variant: _Builder(self, variant).finishing())

    @functools.cached_property
    def pitches(self) -> list[Value]:
        """The lengths of the rows that its terms load from, as far as the host knows them."""
        is_uniform = self.scatters.indices.is_uniform
        values = (it for each in self.members for it in each.slice if not is_uniform(it))
        lengths = (it.operands[-1] for it in values if isinstance(it.item, ir.Index))
        return [each for each in dict.fromkeys(lengths) if each.reads and is_known(each)]

    def block(self, side: int, is_aligned: bool) -> tuple[int, ...]:
        """The ids that a step takes. Those of a filter's weights share most of their loads."""
        block = [1] * len(self.part_ids)
        size = len({value for each in self.members for value in each.slice})
        if self.rank == 0 and len(self.slots) >= _LEAST_SLOTS_IN_BLOCKS:
            for axis in range(not is_aligned, min(len(block), 2)):
                if (size := size * side) <= _MOST_BLOCK_SIZE:
                    block[axis] = side
        return tuple(block)


def _slot(scatter: Scatter) -> Slot:
    digits = scatter.access.digits.items()
    fixed = tuple((place, None if place in scatter.solved else digit) for place, digit in digits)
    return scatter.access.value.buffer, fixed


@functools.cache
def folding(element: DataType) -> Stage:
    """Adds up each run of `names.PITCH` partial sums."""
    used = names.PARTIALS, names.FOLDED
    code = Code({it: ir.BufferDecl.read_write(it, 0, element) for it in used}, {names.PARTIALS})
    row, shape = ir.InvocationId(0), (word(names.count(0)), word(names.PITCH))
    with code.when(row.lt(shape[0])):
        [total] = _sums(code, lambda part: [ir.Index(names.PARTIALS, (row, part), shape, False)])
        position = ir.Index(names.FOLDED, (row,), shape[:1], checked=False)
        code.access(ir.Store(names.FOLDED, position, total), in_range=True)
    return write(code, code.top.ops, Threads(_WORKGROUPS[1], (0,)), "adds up partial sums")


def _sums(code: Code, positions: Callable[[Expr], Sequence[Expr]]) -> list[Value]:
    """Adds up the partial sums at some positions, over `names.PITCH` parts."""
    with code.loop(0, word(names.PITCH)) as loop:
        for position in positions(loop.counter):
            term = code.access(ir.Load(names.PARTIALS, position), in_range=True)
            total = loop.carry(constant(0, term.kind))
            total.next = code(total.inside + term)
    return [each.final for each in loop.carried]


class _Builder:
    def __init__(self, gather: Gather, variant: Variant) -> None:
        self._gather, self._variant = gather, variant
        buffers = dict(gather.scatters.code.buffers)
        buffers[names.PARTIALS] = ir.BufferDecl.read_write(names.PARTIALS, 0, gather.element)
        self._targets = list(dict.fromkeys(name for name, _ in gather.slots))
        self._code = Code(buffers, buffers.keys() - self._targets)
        # A block along the first axis needs wide loads, so the optimiser must see that rows align.
        multiples = dict.fromkeys(gather.pitches if variant.block else (), (*variant.block, 1)[0])
        is_certain = variant.is_inner and (variant.is_even or not variant.block)
        self._terms = Terms(self._code, gather.scatters, gather.limits, multiples, is_certain)

    def _partials(self, part: Expr) -> list[Expr]:
        """Where each of this thread's slots has its partial sum for a part."""
        axes, slots = range(self._gather.rank)[::-1], len(self._gather.slots)
        pairs: list[tuple[Expr, Expr]] = [
            (ir.InvocationId(it), word(names.count(it))) for it in axes
        ]
        pairs.insert(len(pairs) if self._variant.in_rows else 0, (part, word(names.PITCH)))
        indices, shape = zip(*pairs, strict=True)
        return [
            ir.Index(names.PARTIALS, (constant(at), *indices), (constant(slots), *shape), False)
            for at in range(slots)
        ]

    def summing(self) -> Stage:
        code, rank = self._code, self._gather.rank
        axes = rank + len(self._variant.block)
        with self._in_grid(axes):
            totals = self._totals()
            part: Expr = constant(0)
            for axis in reversed(range(rank, axes)):
                part = part * word(names.count(axis)) + ir.InvocationId(axis)
            if axes == rank:
                self._add(totals)
            else:
                for position, total in zip(self._partials(part), totals, strict=True):
                    code.access(ir.Store(names.PARTIALS, position, total), in_range=True)
        return self._stage(axes, "gathers")

    def finishing(self) -> Stage:
        with self._in_grid(self._gather.rank):
            self._add(_sums(self._code, self._partials))
        return self._stage(self._gather.rank, "adds up the partial sums of")

    @contextlib.contextmanager
    def _in_grid(self, axes: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for axis in range(axes):
                is_needed = ir.InvocationId(axis).lt(word(names.count(axis)))
                if self._variant.has_margin and axis < self._gather.rank:
                    is_needed = is_needed.and_(ir.InvocationId(axis).ge(word(names.first(axis))))
                stack.enter_context(self._code.when(is_needed))
            yield

    def _stage(self, axes: int, verb: str) -> Stage:
        code, threads = self._code, Threads(_WORKGROUPS[axes], tuple(range(axes)))
        ops = prune(code.top.ops, writes_to(code.top.ops, code.buffers), code.buffers)
        title = f"{verb} {', '.join(f'`{name}`' for name in self._targets)}"
        return write(code, ops, threads, title, owned=self._targets)

    def _digits(self, scatter: Scatter) -> dict[Place, Value]:
        """The digits of this thread's element, where they vary."""
        digits = {}
        for axis, place in enumerate(reversed(scatter.places)):
            start = word(names.first(axis)) if self._variant.has_offsets else 0
            digits[place] = self._code(ir.InvocationId(axis) + start)
        return digits

    def _add(self, totals: Sequence[Value]) -> None:
        code, polynomial = self._code, self._terms.polynomial
        for scatter, total in zip(self._gather.slots.values(), totals, strict=True):
            code.origin, own = scatter.access.value.origin, self._digits(scatter)
            indices: dict[int, Expr] = defaultdict(lambda: constant(0))
            shape, exists = {}, TRUE
            for place, digit in scatter.access.digits.items():
                value = own[place] if place in own else polynomial(digit)
                indices[place.axis] += value * polynomial(place.weight)
                shape[place.axis] = polynomial(place.extent)
                if place in own and place.radix is not None:
                    exists = code(exists.and_(value.lt(polynomial(place.radix))))
            name = scatter.access.value.buffer
            at = ir.Index(name, tuple(indices.values()), tuple(shape.values()), checked=False)
            with contextlib.nullcontext() if exists is TRUE else code.when(exists):
                code.access(ir.Update(AtomicOp.ADD, name, at, None, total), self._variant.is_inner)

    def _totals(self) -> list[Value]:
        """The sum for each slot. Scatters that loop over the same variables share their loops."""
        nests: dict[object, list[Scatter]] = defaultdict(list)
        for each in self._gather.members:
            nests[tuple((it, each.limits.get(it)) for it in each.looped)].append(each)
        sums: Sums = {}
        for members in nests.values():
            sums = self._nest(members, {}, sums)
        return [sums[slot] for slot in self._gather.slots]

    def _nest(
        self, members: Sequence[Scatter], bound: dict[Value, list[Value]], sums: Sums
    ) -> Sums:
        """Adds the terms to `sums`, in a loop for each looped variable that is not yet `bound`."""
        code, first = self._code, members[0]
        if len(bound) == len(first.looped):
            return self._with_terms(members, bound, dict(sums))
        variable = first.looped[len(bound)]
        part_ids = self._gather.part_ids[: len(self._variant.block)]
        if variable in part_ids[:-1]:
            return self._nest(members, bound | {variable: self._block(variable, None)}, sums)
        if (source := first.loops.get(variable)) is not None:
            bounds = self._terms.uniform(source.start), self._terms.uniform(source.stop)
        elif variable in part_ids:
            bounds = constant(0), word(names.STEPS)
        else:
            bounds = constant(0), self._terms.limit(first, variable)
        zero = constant(0, self._gather.kind)
        with code.loop(*bounds) as loop:
            values = self._block(variable, loop.counter) if variable in part_ids else [loop.counter]
            slots = dict.fromkeys(map(_slot, members))
            carried = {slot: loop.carry(sums.get(slot, zero)) for slot in slots}
            insides = {slot: each.inside for slot, each in carried.items()}
            for slot, total in self._nest(members, bound | {variable: values}, insides).items():
                carried[slot].next = total
        return sums | {slot: each.final for slot, each in carried.items()}

    def _block(self, id: Value, step: Value | None) -> list[Value]:
        """The values of an id that this part takes in one step."""
        at = self._gather.part_ids.index(id)
        axis, side = self._gather.rank + at, self._variant.block[at]
        block: Expr = ir.InvocationId(axis)
        if step is not None and axis == 0:  # Neighbours take turns, and so read side by side.
            block = step * word(names.count(axis)) + block
        elif step is not None:
            block = block * word(names.STEPS) + step
        return [self._code(block * side + offset) for offset in range(side)]

    def _with_terms(
        self, members: Sequence[Scatter], bound: dict[Value, list[Value]], sums: Sums
    ) -> Sums:
        variant = self._variant
        uneven = self._gather.part_ids if variant.block and not variant.is_even else ()
        for values, each in itertools.product(itertools.product(*bound.values()), members):
            safe = (
                each.solved.values()
                if variant.is_inner
                else each.padding
                if variant.is_padded
                else ()
            )
            untested = frozenset((*bound, *safe)).difference(uneven)
            looped = dict(zip(bound, values, strict=True))
            term, slot = self._terms.term(each, self._digits(each), looped, untested), _slot(each)
            sums[slot] = self._code(sums[slot] + term) if slot in sums else term
        return sums
