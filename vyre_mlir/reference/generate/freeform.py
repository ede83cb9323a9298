"""Programs of any shape, kept free of races by giving each buffer one role in each stage.

| Role | What an invocation may do |
|---|---|
| frozen | load any element |
| owned | load and store its own element |
| private | apply any atomic to its own element, and use the result |
| counter | apply the stage's one commutative atomic to any element, ignoring the result |

Workgroup memory is frozen, except between the two barriers of an exchange.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from vyre_mlir import ir
from vyre_mlir.ir import AtomicOp, DataType, Expr, MemoryOrdering, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.terms import (
    APPROXIMATE,
    BOOL,
    F32,
    I32,
    U32,
    U64,
    WORKING_TYPES,
    Local,
    Readable,
    Terms,
)

COMMUTATIVE = (AtomicOp.ADD, AtomicOp.OR, AtomicOp.AND, AtomicOp.XOR, AtomicOp.MIN, AtomicOp.MAX)

_SIZES = (
    *((width, 1, 1) for width in (1, 4, 7, 32, 33, 48, 64, 64, 100, 256)),
    *((8, 8, 1), (3, 5, 1), (1, 4, 1), (2, 2, 2), (4, 3, 5), (1, 1, 40)),
)
_COPIED = (
    *(DataType.F64, DataType.VEC4_U32, DataType.F8E4M3, DataType.I4, DataType.BYTES),
    *(DataType.vec(DataType.U8, 3), DataType.vec(F32, 4), DataType.handle(1)),
)
_VARIABLE_TYPES = (U32, U32, U32, I32, F32, F32, BOOL, U64)
_MAX_DEPTH = 3


@dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    terms: Terms
    depth: int = 0
    uniform: bool = True
    in_loop: bool = False

    def inside(self, *, uniform: bool = True, loop: bool = False) -> "_Place":
        terms, depth = self.terms.nested(), self.depth + 1
        return _Place(terms, depth, self.uniform and uniform, self.in_loop or loop)


def freeform(draft: Draft) -> list[Node]:
    return _Writer(draft).program()


class _Writer:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.head: list[Node] = []
        self._choose_launch()
        self._choose_buffers()
        self.digest = draft.let(self.head, "digest", self.me)
        self.owned: list[Readable] = []
        self.private: list[Readable] = []
        self.counters: list[tuple[Readable, AtomicOp]] = []
        self.budget = 0
        self.may_return = self.has_returned = False

    def program(self) -> list[Node]:
        draft, body = self.draft, self.head
        variables = [Local(self.me, U32, everywhere=True), Local(self.lane, U32, everywhere=True)]
        subgroups = draft.chance(0.35)
        stages = draft.one_of(1, 1, 1, 1, 2, 3)
        for stage in range(stages):
            if stage:
                body.append(ir.Barrier(MemoryOrdering.GRID_SYNC))
            variables = [local for local in variables if local.everywhere]  # These carry over.
            place = _Place(Terms(draft, variables, self._assign_roles(stage == 0), subgroups))
            self.budget = draft.random.randint(6, 20) // stages
            self.may_return, self.has_returned = draft.chance(0.4), False
            for _ in range(2):
                self._let(place, body)
            while self.budget > 0:
                self._statement(place, body)
            self._store(place, body)
            body += [*self._observe(place.terms.variables[-4:]), self._report()]
        return body

    def _choose_launch(self) -> None:
        draft = self.draft
        sx, sy, sz = draft.workgroup_size = draft.one_of(*_SIZES)
        self.width = sx * sy * sz
        if draft.chance(0.5):
            grid = draft.grid = (
                draft.one_of(1, 2, 3, 9),
                draft.one_of(1, 1, 2),
                draft.one_of(1, 1, 3),
            )
        else:  # The grid that will be inferred, since no buffer has more than `total` elements.
            side = draft.random.randint(1, 3)
            grid = (
                side if sx > 1 or self.width == 1 else 1,
                side if sy > 1 else 1,
                side if sz > 1 else 1,
            )
        self.total = self.width * math.prod(grid)
        lane: Expr = Expr.local_x()
        group: Expr = Expr.workgroup_x()
        if sy * sz > 1:
            lane += sx * (Expr.local_y() + sy * Expr.local_z())
        if grid[1] * grid[2] > 1:
            group += grid[0] * (Expr.workgroup_y() + grid[1] * Expr.workgroup_z())
        self.lane = draft.let(self.head, "lane", lane)
        is_line = (sx, grid[0]) == (self.width, math.prod(grid))
        self.me = draft.let(
            self.head, "me", Expr.gid_x() if is_line else group * self.width + self.lane
        )

    def _choose_buffers(self) -> None:
        draft = self.draft

        def element() -> DataType:
            return draft.one_of(
                U32, F32, *[draft.one_of(*WORKING_TYPES)] * 2, draft.one_of(*_COPIED)
            )

        def count(element: DataType, least: int) -> int:
            count = draft.one_of(self.total, draft.random.randint(least, self.total))
            return max(least * 2, count - count % 2) if element == DataType.I4 else count

        self.results = draft.output(U32, self.total - draft.random.randrange(self.width))
        self.approximations = draft.output(F32, self.total) if draft.chance(0.25) else None
        self.outputs: list[Readable] = []
        for each in [U32] * draft.chance(0.6) + [element() for _ in range(draft.one_of(1, 2))]:
            each = DataType.U8 if each == DataType.I4 and self.total < 2 else each
            size = count(each, 1)
            self.outputs.append(Readable(draft.output(each, size, atomic=True), each, size))
        self.inputs: list[Readable] = []
        copied = [each.element for each in self.outputs if each.element not in WORKING_TYPES]
        for each in (U32, draft.one_of(F32, *WORKING_TYPES), *copied):
            size = count(each, 0)
            self.inputs.append(Readable(draft.input(each, draft.contents(each, size)), each, size))
        self.shared: list[Readable] = []
        if draft.chance(0.4):
            each = draft.one_of(U32, draft.one_of(*WORKING_TYPES))
            size = max(1, self.width + draft.one_of(0, 0, -1, 3))
            self.shared.append(Readable(draft.shared(each, size), each, size))

    def _assign_roles(self, is_first: bool) -> list[Readable]:
        """Returns what may be loaded in this stage."""
        frozen = self.inputs + self.shared
        self.owned, self.private, self.counters = [], [], []
        for buffer in self.outputs:
            own = replace(buffer, index=self._own_index(self.me, self.total))
            if buffer.element == U32 and self.draft.chance(0.4):
                self.counters.append((buffer, self.draft.one_of(*COMMUTATIVE)))
            elif buffer.element == U32 and self.draft.chance(0.4):
                self.private.append(own)
            elif is_first or self.draft.chance(0.5):
                self.owned.append(own)
            else:
                frozen.append(buffer)
        return frozen + self.owned

    def _own_index(self, me: Expr, total: int) -> Expr:
        """An index that no other value of `me` shares."""
        return self.draft.one_of(me, me, (total - 1) - me, (me + 5) % total, me - 2, me * 2)

    def _report(self) -> Node:
        return Node.store(self.results, self.me, Expr.load(self.results, self.me) * 3 + self.digest)

    def _observe(self, variables: list[Local]) -> list[Node]:
        """Fold variables into the digest, so that a wrong one shows in the results."""
        words = [_as_word(local) for local in variables]
        return [Node.assign(self.digest.name, self.digest * 31 + word) for word in words]

    def _body(self, place: _Place) -> list[Node]:
        body: list[Node] = []
        outer = len(place.terms.variables)
        for _ in range(self.draft.one_of(1, 2, 2, 3)):
            self._statement(place, body)
        return body + self._observe(place.terms.variables[outer:][-2:])

    def _statement(self, place: _Place, body: list[Node]) -> None:
        self.budget -= 1
        forms: list[Callable[[_Place, list[Node]], None]] = [self._let, self._assign] * 3
        forms += [self._store] * 3 + [self._atomic] * 3 * bool(self.private or self.counters)
        forms += [self._return] * 2 * self.may_return + [self._rarity]
        forms += [self._exchange] * 4 * (place.uniform and bool(self.shared))
        if place.depth < _MAX_DEPTH and self.budget > 0:
            forms += [
                self._if,
                self._if,
                self._if,
                self._loop,
                self._loop,
                self._while,
                self._scope,
            ]
        self.draft.one_of(*forms)(place, body)

    def _bind(self, place: _Place, var: ir.Var, type: DataType, *, mutable: bool) -> None:
        may_be_gone = self.has_returned or (place.in_loop and self.may_return)
        place.terms.variables.append(Local(var, type, place.uniform and not may_be_gone, mutable))

    def _let(self, place: _Place, body: list[Node]) -> None:
        type = self.draft.one_of(*_VARIABLE_TYPES)
        self._bind(place, self.draft.let(body, "v", place.terms.any(type)), type, mutable=True)

    def _assign(self, place: _Place, body: list[Node]) -> None:
        local = self.draft.one_of(*(local for local in place.terms.variables if local.mutable))
        body.append(Node.assign(local.var.name, place.terms.any(local.type)))

    def _store(self, place: _Place, body: list[Node]) -> None:
        if self.approximations and self.draft.chance(0.5):
            value = ir.UnOp(self.draft.one_of(*APPROXIMATE), place.terms.any(F32, 1))
            body.append(Node.store(self.approximations, self.me, value))
        elif self.owned:
            buffer = self.draft.one_of(*self.owned)
            body.append(self._write(place.terms, buffer, place.terms.index(buffer)))

    def _write(self, terms: Terms, buffer: Readable, index: Expr) -> Node:
        element = buffer.element
        if element == DataType.BYTES:
            return Node.store(buffer.name, index * 4, terms.any(U32))
        if element in WORKING_TYPES:
            value = terms.any(WORKING_TYPES[element])
            return Node.store(
                buffer.name,
                index,
                value if element in _VARIABLE_TYPES else Expr.cast(element, value),
            )
        source = next(each for each in self.inputs if each.element == element)
        first, second = (Expr.load(source.name, terms.index(source)) for _ in range(2))
        value = self.draft.one_of(first, Expr.select(terms.condition(), first, second))
        return Node.store(buffer.name, index, value)

    def _atomic(self, place: _Place, body: list[Node]) -> None:
        draft, terms = self.draft, place.terms
        if self.counters and (not self.private or draft.chance(0.5)):
            buffer, op = draft.one_of(*self.counters)
            index = terms.any(U32, 1) % draft.one_of(1, 3, buffer.count + 1)
            draft.let(body, "unused", ir.Atomic(op, buffer.name, index, None, terms.any(U32, 1)))
            return
        buffer, op = draft.one_of(*self.private), draft.one_of(*AtomicOp)
        compares = op in (AtomicOp.COMPARE_EXCHANGE, AtomicOp.COMPARE_EXCHANGE_WEAK)
        expected = draft.one_of(Expr.u32(0), terms.any(U32, 0)) if compares else None
        old: Expr = ir.Atomic(op, buffer.name, terms.index(buffer), expected, terms.any(U32, 1))
        if draft.chance(0.3):  # It happens whichever side is chosen.
            old = Expr.select(terms.condition(), old, terms.any(U32, 0))
        self._bind(place, draft.let(body, "old", old), U32, mutable=True)

    def _return(self, place: _Place, body: list[Node]) -> None:
        condition = Expr.cast(BOOL, place.terms.condition()).and_((self.me % 3).ne(1))
        condition = self.draft.one_of(condition, condition, self._uniform_word().eq(1))
        body.append(Node.if_then(condition, [self._report(), Node.return_()]))
        self.has_returned = True

    def _rarity(self, place: _Place, body: list[Node]) -> None:
        draft = self.draft
        words = [buffer for buffer in self.owned if buffer.element == U32]
        if words and draft.chance(0.7):
            offset, size = place.terms.index(words[0]) * 4, place.terms.any(U32, 0) % 5
            body.append(Node.async_store(self.inputs[0].name, words[0].name, offset, size, "copy"))
            body.append(Node.async_wait("copy"))
        elif place.uniform and draft.chance(0.5):
            body.append(self._barrier())
        else:
            body.append(Node.if_then(self.me.ge(self.total), [Node.trap(self.me, "unreachable")]))

    def _barrier(self) -> Node:
        return ir.Barrier(self.draft.one_of(MemoryOrdering.SEQ_CST, MemoryOrdering.ACQ_REL))

    def _exchange(self, place: _Place, body: list[Node]) -> None:
        (buffer,) = self.shared
        terms = replace(place.terms, buffers=[b for b in place.terms.buffers if b is not buffer])
        write = self._write(terms, buffer, self._own_index(self.lane, self.width))
        write = Node.if_then(terms.condition(), [write]) if self.draft.chance(0.3) else write
        body += [self._barrier(), write, self._barrier()]
        type = WORKING_TYPES[buffer.element]
        neighbour = Expr.load(buffer.name, self._own_index(self.lane + 1, self.width))
        self._bind(place, self.draft.let(body, "v", Expr.cast(type, neighbour)), type, mutable=True)

    def _uniform_word(self) -> Expr:
        length = Expr.buf_len(self.inputs[0].name)
        return self.draft.one_of(Expr.workgroup_x(), length, length + Expr.workgroup_x()) % 3

    def _if(self, place: _Place, body: list[Node]) -> None:
        uniform = self.draft.chance(0.25)
        condition = self._uniform_word().ne(1) if uniform else place.terms.condition()
        arms = [self._body(place.inside(uniform=uniform)) for _ in range(self.draft.one_of(1, 2))]
        body.append(ir.If(condition, *map(tuple, arms)))

    def _loop(self, place: _Place, body: list[Node]) -> None:
        draft, uniform = self.draft, self.draft.chance(0.5)
        if uniform:
            start: Expr = Expr.u32(draft.one_of(0, 0, 0, 2, 0xFFFF_FFFC))
            end = start + draft.one_of(Expr.u32(draft.random.randrange(5)), self._uniform_word())
        else:
            start = draft.one_of(Expr.u32(0), place.terms.any(U32, 1) % 3)
            end = place.terms.any(U32, 1) % 6
        inner, counter = place.inside(uniform=uniform, loop=True), ir.Var(draft.fresh("i"))
        self._bind(inner, counter, U32, mutable=False)
        steps = self._body(inner)
        if {ir.Return, ir.Barrier} <= set(map(type, ir.walk_nodes(steps))):
            steps.append(self._barrier())  # The validator wants one after the last Return.
        body.append(Node.loop_for(counter.name, start, end, steps))

    def _while(self, place: _Place, body: list[Node]) -> None:
        """The shape of loop that ends early, once its flag is false."""
        flag = self.draft.let(body, "going", Expr.cast(BOOL, place.terms.condition()))
        inner, counter = place.inside(uniform=False, loop=True), ir.Var(self.draft.fresh("i"))
        self._bind(inner, counter, U32, mutable=False)
        steps = self._body(inner)
        steps.append(Node.assign(flag.name, counter.lt(inner.terms.any(U32, 1) % 6)))
        bound = self.draft.one_of(3, 1000)
        body.append(Node.loop_for(counter.name, 0, bound, [Node.if_then(flag, steps)]))

    def _scope(self, place: _Place, body: list[Node]) -> None:
        inner = tuple(self._body(place.inside()))
        body.append(self.draft.one_of(ir.Block(inner), ir.Region("scope", None, inner)))


def _as_word(local: Local) -> Expr:
    if local.type == U64:
        low = Expr.cast(U32, Expr.cast(DataType.U16, local.var))
        return low * 65 + Expr.cast(U32, local.var.popcount())
    return Expr.cast(U32, Expr.cast(I32, local.var * 4096.0) if local.type == F32 else local.var)
