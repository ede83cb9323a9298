"""Programs of any shape, kept free of races by giving each buffer one role in each stage.

| Role | What an invocation may do |
|---|---|
| frozen | load any element |
| owned | load and store its own element |
| private | apply any atomic to its own element, and use the result |
| counter | apply the stage's one commutative atomic to any element, ignoring the result |

Workgroup memory is frozen, except between the two barriers that `Writer._exchange` writes. Each
invocation folds its variables into a digest and stores that, so a wrong value shows in the output.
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
    TermMaker,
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
VARIABLE_TYPES = (U32, U32, U32, I32, F32, F32, BOOL, U64)
_MAX_DEPTH = 3


@dataclass(frozen=True)
class BodyScope:
    """What a statement may use and assume where it stands.

    Only the invocations whose flat ids lie in `local_ids` and `groups` can reach it. If the scope
    is `uniform`, a workgroup reaches it as a whole, so it may hold a barrier.
    """

    terms: TermMaker
    digest: ir.Var
    local_ids: range
    groups: range
    depth: int = 0
    uniform: bool = True
    in_loop: bool = False

    def inside(self, *, uniform: bool = True, loop: bool = False) -> "BodyScope":
        return replace(
            self,
            terms=self.terms.nested(),
            depth=self.depth + 1,
            uniform=self.uniform and uniform,
            in_loop=self.in_loop or loop,
        )


# Appends one or more statements to a body.
Piece = Callable[[BodyScope, list[Node]], None]


def freeform(draft: Draft) -> list[Node]:
    return Writer(draft).program()


class Writer:
    """Writes one program, from pieces chosen at random until a budget of statements is spent."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.head: list[Node] = []
        self._choose_launch()
        self._choose_buffers()
        self.digest = draft.let(self.head, "digest", self.global_id)
        self.owned: list[Readable] = []
        self.private: list[Readable] = []
        self.counters: list[tuple[Readable, AtomicOp]] = []
        self.budget = 0
        self.may_return = self.has_returned = False

    def program(self) -> list[Node]:
        draft, body = self.draft, self.head
        variables = [Local(each, U32, everywhere=True) for each in (self.global_id, self.local_id)]
        subgroups = draft.chance(0.35)
        stages = draft.one_of(1, 1, 1, 1, 2, 3)
        for stage in range(stages):
            if stage:
                body.append(ir.Barrier(MemoryOrdering.GRID_SYNC))
            variables = [local for local in variables if local.everywhere]
            scope = self._outermost(
                TermMaker(draft, variables, self._assign_roles(stage == 0), subgroups)
            )
            self.budget = draft.random.randint(6, 20) // stages
            self.may_return, self.has_returned = draft.chance(0.4), False
            for _ in range(2):
                self._let(scope, body)
            while self.budget > 0:
                self._statement(scope, body)
            self._store(scope, body)
            body += [*self._observe(scope, scope.terms.variables[-4:]), self._report(scope)]
        return body

    def _outermost(self, terms: TermMaker) -> BodyScope:
        return BodyScope(terms, self.digest, range(self.width), range(self.total // self.width))

    def _choose_launch(self) -> None:
        draft = self.draft
        sx, sy, sz = draft.workgroup_size = draft.one_of(*_SIZES)
        if draft.chance(0.5):
            grid = draft.grid = (
                draft.one_of(1, 2, 3, 9),
                draft.one_of(1, 1, 2),
                draft.one_of(1, 1, 3),
            )
        else:  # The grid that will be inferred, since no buffer has more than `total` elements.
            side = draft.random.randint(1, 3)
            grid = (
                side if sx > 1 or sx * sy * sz == 1 else 1,
                side if sy > 1 else 1,
                side if sz > 1 else 1,
            )
        self._bind_ids(grid)

    def _bind_ids(self, grid: tuple[int, int, int]) -> None:
        """Number the workgroups and the invocations, flat across all axes."""
        draft, (sx, sy, sz) = self.draft, self.draft.workgroup_size
        self.width = sx * sy * sz
        self.total = self.width * math.prod(grid)
        local_id: Expr = Expr.local_x()
        group: Expr = Expr.workgroup_x()
        if sy * sz > 1:
            local_id += sx * (Expr.local_y() + sy * Expr.local_z())
        if grid[1] * grid[2] > 1:
            group += grid[0] * (Expr.workgroup_y() + grid[1] * Expr.workgroup_z())
        self.group, self.local_id = group, draft.let(self.head, "local", local_id)
        is_line = (sx, grid[0]) == (self.width, math.prod(grid))
        self.global_id = draft.let(
            self.head, "id", Expr.gid_x() if is_line else group * self.width + self.local_id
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
        """Give each output its role for a new stage, and return the buffers that may be loaded."""
        frozen = self.inputs + self.shared
        self.owned, self.private, self.counters = [], [], []
        for buffer in self.outputs:
            own = replace(buffer, index=self._own_index(self.global_id, self.total))
            if buffer.element == U32 and self.draft.chance(0.4):
                self.counters.append((buffer, self.draft.one_of(*COMMUTATIVE)))
            elif buffer.element == U32 and self.draft.chance(0.4):
                self.private.append(own)
            elif is_first or self.draft.chance(0.5):
                self.owned.append(own)
            else:
                frozen.append(buffer)
        return frozen + self.owned

    def _own_index(self, own: Expr, total: int) -> Expr:
        """An index that is different for each value of `own` below `total`."""
        return self.draft.one_of(own, own, (total - 1) - own, (own + 5) % total, own - 2, own * 2)

    def _report(self, scope: BodyScope) -> Node:
        """Fold the digest into the invocation's own element of the results."""
        earlier = Expr.load(self.results, self.global_id)
        return Node.store(self.results, self.global_id, earlier * 3 + scope.digest)

    def _observe(self, scope: BodyScope, variables: list[Local]) -> list[Node]:
        """Fold variables into the digest."""
        words = [_as_word(local) for local in variables]
        return [Node.assign(scope.digest.name, scope.digest * 31 + word) for word in words]

    def _body(self, scope: BodyScope, contents: Piece | None = None) -> list[Node]:
        """The body of a branch or a loop: `contents`, or by default a few random statements."""
        body: list[Node] = []
        outer = len(scope.terms.variables)
        (contents or self._statements)(scope, body)
        return body + self._observe(scope, scope.terms.variables[outer:][-2:])

    def _statements(self, scope: BodyScope, body: list[Node]) -> None:
        for _ in range(self.draft.one_of(1, 2, 2, 3)):
            self._statement(scope, body)

    def _statement(self, scope: BodyScope, body: list[Node]) -> None:
        self.budget -= 1
        self.draft.one_of(*self._pieces(scope))(scope, body)

    def _pieces(self, scope: BodyScope) -> list[Piece]:
        """The pieces that may stand in a scope, each repeated in proportion to its likelihood."""
        pieces: list[Piece] = [self._let, self._assign] * 3
        pieces += [self._store] * 3 + [self._atomic] * 3 * bool(self.private or self.counters)
        pieces += [self._return] * 2 * self.may_return + [self._rarity]
        pieces += [self._exchange] * 4 * (scope.uniform and bool(self.shared))
        if scope.depth < _MAX_DEPTH and self.budget > 0:
            pieces += [*[self._if] * 3, self._loop, self._loop, self._while, self._block]
        return pieces

    def _bind(self, scope: BodyScope, var: ir.Var, type: DataType, *, mutable: bool) -> None:
        may_be_gone = self.has_returned or (scope.in_loop and self.may_return)
        scope.terms.variables.append(Local(var, type, scope.uniform and not may_be_gone, mutable))

    def _let(self, scope: BodyScope, body: list[Node]) -> None:
        type = self.draft.one_of(*VARIABLE_TYPES)
        self._bind(scope, self.draft.let(body, "v", scope.terms.any(type)), type, mutable=True)

    def _assign(self, scope: BodyScope, body: list[Node]) -> None:
        if mutable := [local for local in scope.terms.variables if local.mutable]:
            local = self.draft.one_of(*mutable)
            body.append(Node.assign(local.var.name, scope.terms.any(local.type)))

    def _store(self, scope: BodyScope, body: list[Node]) -> None:
        if self.approximations and self.draft.chance(0.5):
            value = ir.UnOp(self.draft.one_of(*APPROXIMATE), scope.terms.any(F32, 1))
            body.append(Node.store(self.approximations, self.global_id, value))
        elif self.owned:
            buffer = self.draft.one_of(*self.owned)
            body.append(self._write(scope.terms, buffer, scope.terms.index(buffer)))

    def _write(self, terms: TermMaker, buffer: Readable, index: Expr) -> Node:
        element = buffer.element
        if element == DataType.BYTES:
            return Node.store(buffer.name, index * 4, terms.any(U32))
        if element in WORKING_TYPES:
            value = terms.any(WORKING_TYPES[element])
            return Node.store(
                buffer.name,
                index,
                value if element in VARIABLE_TYPES else Expr.cast(element, value),
            )
        source = next(each for each in self.inputs if each.element == element)
        first, second = (Expr.load(source.name, terms.index(source)) for _ in range(2))
        value = self.draft.one_of(first, Expr.select(terms.condition(), first, second))
        return Node.store(buffer.name, index, value)

    def _atomic(self, scope: BodyScope, body: list[Node]) -> None:
        draft, terms = self.draft, scope.terms
        if self.counters and (not self.private or draft.chance(0.5)):
            buffer, op = draft.one_of(*self.counters)
            index = terms.any(U32, 1) % draft.one_of(1, 3, buffer.count + 1)
            draft.let(body, "unused", ir.Atomic(op, buffer.name, index, None, terms.any(U32, 1)))
            return
        buffer, op = draft.one_of(*self.private), draft.one_of(*AtomicOp)
        compares = op in (AtomicOp.COMPARE_EXCHANGE, AtomicOp.COMPARE_EXCHANGE_WEAK)
        expected = draft.one_of(Expr.u32(0), terms.any(U32, 0)) if compares else None
        old: Expr = ir.Atomic(op, buffer.name, terms.index(buffer), expected, terms.any(U32, 1))
        if draft.chance(0.3):  # A Select evaluates both operands, so the atomic always happens.
            old = Expr.select(terms.condition(), old, terms.any(U32, 0))
        self._bind(scope, draft.let(body, "old", old), U32, mutable=True)

    def _return(self, scope: BodyScope, body: list[Node]) -> None:
        condition = Expr.cast(BOOL, scope.terms.condition()).and_((self.global_id % 3).ne(1))
        condition = self.draft.one_of(condition, condition, self._uniform_word().eq(1))
        body.append(Node.if_then(condition, [self._report(scope), Node.return_()]))
        self.has_returned = True

    def _rarity(self, scope: BodyScope, body: list[Node]) -> None:
        """An asynchronous copy, a lone barrier, or a Trap that no invocation reaches."""
        draft = self.draft
        words = [buffer for buffer in self.owned if buffer.element == U32]
        if words and draft.chance(0.7):
            offset, size = scope.terms.index(words[0]) * 4, scope.terms.any(U32, 0) % 5
            body.append(Node.async_store(self.inputs[0].name, words[0].name, offset, size, "copy"))
            body.append(Node.async_wait("copy"))
        elif scope.uniform and draft.chance(0.5):
            body.append(self._barrier())
        else:
            body.append(
                Node.if_then(
                    self.global_id.ge(self.total), [Node.trap(self.global_id, "unreachable")]
                )
            )

    def _barrier(self) -> Node:
        return ir.Barrier(self.draft.one_of(MemoryOrdering.SEQ_CST, MemoryOrdering.ACQ_REL))

    def _exchange(self, scope: BodyScope, body: list[Node]) -> None:
        """Each invocation stores to workgroup memory, and then loads what a neighbour stored."""
        (buffer,) = self.shared
        terms = replace(scope.terms, buffers=[b for b in scope.terms.buffers if b is not buffer])
        write = self._write(terms, buffer, self._own_index(self.local_id, self.width))
        write = Node.if_then(terms.condition(), [write]) if self.draft.chance(0.3) else write
        body += [self._barrier(), write, self._barrier()]
        type = WORKING_TYPES[buffer.element]
        neighbour = Expr.load(buffer.name, self._own_index(self.local_id + 1, self.width))
        self._bind(scope, self.draft.let(body, "v", Expr.cast(type, neighbour)), type, mutable=True)

    def _uniform_word(self) -> Expr:
        length = Expr.buf_len(self.inputs[0].name)
        return self.draft.one_of(Expr.workgroup_x(), length, length + Expr.workgroup_x()) % 3

    def _if(self, scope: BodyScope, body: list[Node]) -> None:
        uniform = self.draft.chance(0.25)
        condition = self._uniform_word().ne(1) if uniform else scope.terms.condition()
        arms = [self._body(scope.inside(uniform=uniform)) for _ in range(self.draft.one_of(1, 2))]
        body.append(ir.If(condition, *map(tuple, arms)))

    def _loop(self, scope: BodyScope, body: list[Node], contents: Piece | None = None) -> None:
        draft, uniform = self.draft, self.draft.chance(0.5)
        if uniform:
            start: Expr = Expr.u32(draft.one_of(0, 0, 0, 2, 0xFFFF_FFFC))
            end = start + draft.one_of(Expr.u32(draft.random.randrange(5)), self._uniform_word())
        else:
            start = draft.one_of(Expr.u32(0), scope.terms.any(U32, 1) % 3)
            end = scope.terms.any(U32, 1) % 6
        inner, counter = scope.inside(uniform=uniform, loop=True), ir.Var(draft.fresh("i"))
        self._bind(inner, counter, U32, mutable=False)
        steps = self._body(inner, contents)
        if {ir.Return, ir.Barrier} <= set(map(type, ir.walk_nodes(steps))):
            steps.append(self._barrier())  # The validator requires one after the last Return.
        body.append(Node.loop_for(counter.name, start, end, steps))

    def _while(self, scope: BodyScope, body: list[Node], contents: Piece | None = None) -> None:
        """A `while` loop as Vyre spells one: a counted loop whose whole body is under a flag."""
        flag = self.draft.let(body, "going", Expr.cast(BOOL, scope.terms.condition()))
        inner, counter = scope.inside(uniform=False, loop=True), ir.Var(self.draft.fresh("i"))
        self._bind(inner, counter, U32, mutable=False)
        steps = self._body(inner, contents)
        steps.append(Node.assign(flag.name, counter.lt(inner.terms.any(U32, 1) % 6)))
        bound = self.draft.one_of(3, 1000)
        body.append(Node.loop_for(counter.name, 0, bound, [Node.if_then(flag, steps)]))

    def _block(self, scope: BodyScope, body: list[Node], contents: Piece | None = None) -> None:
        inner = tuple(self._body(scope.inside(), contents))
        body.append(self.draft.one_of(ir.Block(inner), ir.Region("scope", None, inner)))


def _as_word(local: Local) -> Expr:
    if local.type == U64:
        low = Expr.cast(U32, Expr.cast(DataType.U16, local.var))
        return low * 65 + Expr.cast(U32, local.var.popcount())
    return Expr.cast(U32, Expr.cast(I32, local.var * 4096.0) if local.type == F32 else local.var)
