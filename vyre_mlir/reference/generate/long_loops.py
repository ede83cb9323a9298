"""Loops that are long enough for the optimiser to distribute, tabulate, stage or unroll.

A loop's body is one or two *steps*: a map, a sum, a search, a histogram or a recurrence. Any steps
can share a loop, and any invocations can run it, because each step writes only to variables, to the
invocation's own row of a new buffer, or to a new buffer through one commutative atomic.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from vyre_mlir import ir
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.freeform import COMMUTATIVE, BodyScope
from vyre_mlir.reference.generate.terms import (
    BOOL,
    F32,
    I32,
    U32,
    U64,
    WORKING_TYPES,
    Local,
    Readable,
    TermMaker,
)

_MOST_SHARED_WORDS = 1100
_REDUCTIONS = (Expr.add, Expr.add, Expr.add, Expr.min, Expr.max)
_BITWISE_REDUCTIONS = (Expr.bitxor, Expr.bitor, Expr.bitand)


@dataclass(frozen=True)
class LoopInputs:
    """The ids and the inputs that all long loops of a program use.

    `keys` has `trips` elements, most of which are ids of invocations.
    """

    global_id: Expr
    local_id: Expr
    group: Expr
    trips: int
    keys: Readable
    reals: Readable


@dataclass(frozen=True)
class Written:
    """A buffer that a loop wrote, as it may be loaded after a barrier and after a grid barrier."""

    after_barrier: Readable | None
    after_grid_barrier: Readable | None


@dataclass
class LongLoop:
    """One loop under construction. Steps append to `before`, `steps` and `after`."""

    draft: Draft
    common: LoopInputs
    scope: BodyScope
    counter: ir.Var
    terms: TermMaker
    before: list[Node] = field(default_factory=list)
    steps: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    results: list[Local] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)

    def add_step(self) -> None:
        # A search is distributed only if the invocations of whole workgroups share it.
        is_crowded = len(self.scope.groups) > 1 and len(self.scope.local_ids) > 4
        has_tile = any(buffer.is_tile for buffer in self.terms.buffers)
        self.draft.one_of(
            *[self._search] * ((30 if has_tile else 4) if is_crowded else 1),
            *[self._map, self._integer_sum] * 4,
            *[self._float_sum, self._recurrence] * 2,
            self._histogram,
        )()

    def finish(self) -> list[Node]:
        """The loop's statements. Its counter always stays below `trips`."""
        draft, trips = self.draft, self.common.trips
        end = draft.length(self.common.keys.name, trips) if draft.chance(0.7) else Expr.u32(trips)
        if draft.chance(0.1):  # The end differs between workgroups, or between invocations.
            loaded = Expr.load(self.terms.words().name, 0)
            word = draft.one_of(loaded, self.common.group, self.common.local_id)
            end = trips - word % 5
        loop = Node.loop_for(self.counter.name, draft.one_of(0, 0, 0, 3), end, self.steps)
        return [*self.before, loop, *self.after]

    @property
    def _invocations(self) -> int:
        return len(self.scope.groups) * len(self.scope.local_ids)

    def _position(self, value: Expr, among: range) -> Expr:
        return Expr.u32(0) if len(among) == 1 else value - among.start if among.start else value

    def _row(self, *, in_workgroup: bool = False) -> Expr:
        """Numbers from 0 the invocations that can reach the loop, or those of one workgroup."""
        local = self._position(self.common.local_id, self.scope.local_ids)
        group = self._position(self.common.group, self.scope.groups)
        return local if in_workgroup else group * len(self.scope.local_ids) + local

    def _load(self, buffer: Readable, *, is_common: bool = False) -> Expr:
        """An element for this iteration. If `is_common`, its index depends on no id."""
        index: Expr = self.counter
        if not is_common and self.draft.chance(0.5):
            index = self.draft.one_of(
                index + self.common.global_id,
                index + self.common.group * 7,
                index * len(self.scope.local_ids) + self._row(in_workgroup=True),
                (self.common.trips - 1) - index,
            )
        if buffer.count < self.common.trips and self.draft.chance(0.7):
            index %= buffer.count
        return Expr.load(buffer.name, index)

    def _term(self, type: DataType) -> Expr:
        """A value for this iteration, which may be costly enough to be computed ahead."""
        draft = self.draft
        value = self._load(self.common.reals if type == F32 else self.terms.words())
        if draft.chance(0.15):
            return self._dot_product(type)
        if type == F32:
            other = self.terms.any(F32, 0)
            return draft.one_of(value, value * other, value.abs().sqrt(), other / value)
        value = value if type == U32 else Expr.cast(type, value)
        return draft.one_of(value, value + self.terms.any(type, 0), value * self.terms.any(type))

    def _dot_product(self, type: DataType) -> Expr:
        source, inner = (
            self.common.reals if type == F32 else self.terms.words(),
            self.draft.fresh("k"),
        )
        total = self.draft.let(self.steps, "dot", Expr.cast(type, 0))
        factors = (Expr.load(source.name, ir.Var(inner) + offset) for offset in (0, self.counter))
        left, right = (Expr.cast(type, factor) for factor in factors)
        self.steps.append(
            Node.loop_for(inner, 0, 3, [Node.assign(total.name, total + left * right)])
        )
        return total

    def _accumulator(self, type: DataType) -> ir.Var:
        """A variable for the loop to carry. An outer one makes it a result of the branches too."""
        outer = [each for each in self.scope.terms.variables if each.mutable and each.type == type]
        if outer and self.draft.chance(0.5):
            return self.draft.one_of(*outer).var
        start = self.draft.one_of(Expr.cast(type, 0), self.scope.terms.any(type, 0))
        variable = self.draft.let(self.before, "total", start)
        self.results.append(Local(variable, type, mutable=True))
        return variable

    def _append(self, statement: Node) -> None:
        """Add a statement to the loop's body, sometimes under a condition."""
        if self.draft.chance(0.2):
            condition = self.draft.one_of(
                self.terms.condition(), self._load(self.terms.words()) & 1
            )
            statement = Node.if_then(condition, [statement])
        self.steps.append(statement)

    def _own_row(self, element: DataType) -> tuple[str, Callable[[Expr], Expr]]:
        """A new buffer, and the index in it of each of the invocation's `trips + 1` elements."""
        draft, length, local_ids = self.draft, self.common.trips + 1, self.scope.local_ids
        per_workgroup = len(local_ids) * length
        is_shared = per_workgroup <= _MOST_SHARED_WORDS and draft.chance(0.3)
        local, any_column = self._row(in_workgroup=True), self.common.global_id * 5
        first: Expr = Expr.u32(0)
        if is_shared:
            name = draft.shared(element, per_workgroup)
            self.written.append(Written(Readable(name, element, per_workgroup), None))
        else:
            name = draft.output(element, self._invocations * length)
            first = self._position(self.common.group, self.scope.groups) * per_workgroup
            whole = Readable(name, element, self._invocations * length)
            # A workgroup outside the scope's range must not load from the rows of one inside it.
            own_first = (self.common.group - self.scope.groups.start) * per_workgroup
            part = Readable(name, element, whole.count, own_first + any_column % per_workgroup)
            self.written.append(Written(part, whole))
        is_interleaved = draft.chance(0.5)

        def index(column: Expr) -> Expr:
            return first + (
                column * len(local_ids) + local if is_interleaved else local * length + column
            )

        if is_shared or draft.chance(0.3):
            type, loaded = WORKING_TYPES[element], Expr.load(name, index(any_column % length))
            self.results.append(Local(draft.let(self.after, "v", Expr.cast(type, loaded)), type))
        return name, index

    def _map(self) -> None:
        element = self.draft.one_of(U32, U32, U32, U32, I32, F32, DataType.U8)
        name, index = self._own_row(element)
        value = self._term(WORKING_TYPES[element])
        value = Expr.cast(element, value) if element == DataType.U8 else value
        self._append(Node.store(name, index(self.counter), value))

    def _integer_sum(self) -> None:
        type = self.draft.one_of(U32, U32, U32, I32)
        total = self._accumulator(type)
        combine = self.draft.one_of(*_REDUCTIONS, *_BITWISE_REDUCTIONS * (type == U32))
        self._append(Node.assign(total.name, combine(total, self._term(type))))

    def _float_sum(self) -> None:
        total = self._accumulator(F32)
        self._append(Node.assign(total.name, total + self._term(F32)))
        # The digest drops a float's low bits, which are what a change of order would disturb.
        exact = self.draft.output(F32, self._invocations)
        self.after.append(Node.store(exact, self._row(), total))

    def _search(self) -> None:
        """A histogram written as a search: each invocation counts the keys that equal its id."""
        draft, total = self.draft, self._accumulator(U32)
        own = draft.one_of(*[self.common.global_id] * 6, self.common.local_id)
        key = self._load(self.terms.words(), is_common=draft.chance(0.9))
        matches = draft.one_of(*[key.eq(own), own.eq(key)] * 4, key.le(own))
        weight = draft.one_of(Expr.u32(1), self.counter)
        self.steps.append(
            draft.one_of(
                Node.if_then(matches, [Node.assign(total.name, total + weight)]),
                Node.assign(total.name, total + Expr.select(matches, weight, 0)),
            )
        )

    def _histogram(self) -> None:
        draft, bins = self.draft, self.draft.one_of(1, 5, 64)
        name, op = draft.output(U32, bins, atomic=True), draft.one_of(*COMMUTATIVE)
        index = self._load(self.terms.words()) % (bins + 1) if bins > 1 else Expr.u32(0)
        update = ir.Atomic(op, name, index, None, self._term(U32))
        self._append(Node.let_bind(draft.fresh("unused"), update))
        self.written.append(Written(None, Readable(name, U32, bins)))

    def _recurrence(self) -> None:
        """Each iteration needs the result of the last, through memory or through a variable."""
        draft = self.draft
        if draft.chance(0.25):
            name, index = self._own_row(U32)
            value = Expr.load(name, index(self.counter)) * 3 + self._term(U32)
            self._append(Node.store(name, index(self.counter + 1), value))
            return
        type = draft.one_of(U32, U32, U32, U32, BOOL, U64)
        state, term = self._accumulator(type), self._term(U32)
        if type == BOOL:
            following: Expr = state.ne((term & 1).eq(0))
        elif type == U64:
            following = Expr.cast(U64, state.wrapping_add(Expr.cast(U64, term)))
        else:
            following = draft.one_of(state * 31 + term, state.rotate_left(5) ^ term)
        self._append(Node.assign(state.name, following))
