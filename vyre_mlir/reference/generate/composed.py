"""Free-form programs built around the things that make the optimiser's passes fire.

A stage is a nest of random depth. At its centre stands a long loop, and each level around the loop
is a branch that few invocations take, a branch on data, a short loop or a block:

    if group < 3:                      # Bounds the workgroups, so the stage can be split.
        v = ... if ... else ...        # A branch's result, which lives across the long loop.
        tile[...] = ...; barrier       # Workgroup memory, different in each workgroup.
        if id == 0:                    # Few invocations.
            for j in range(300): ...   # See long_loops.py.
        out[id] = digest of v, ...

Random statements stand before and after each level. They are the free-form pieces and the pieces
of this file, so any of them can also nest inside any other.
"""

from dataclasses import replace
from functools import partial

from vyre_mlir import ir
from vyre_mlir.ir import Expr, MemoryOrdering, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.freeform import VARIABLE_TYPES, BodyScope, Piece, Writer
from vyre_mlir.reference.generate.long_loops import LongLoop, LoopInputs, Written
from vyre_mlir.reference.generate.terms import (
    F32,
    I32,
    U32,
    WORKING_TYPES,
    Local,
    Readable,
    TermMaker,
)

_SIZES = (
    *((width, 1, 1) for width in (1, 4, 7, 32, 32, 48, 64, 64, 64, 64, 100, 128, 256)),
    *((8, 8, 1), (4, 3, 2)),
)
# The optimiser leaves alone a loop of fewer than about 2,000 instructions in all.
_TRIPS = (70, 200, 300, 320, 400, 400, 512, 530)
_MOST_LONG_LOOPS, _MOST_TILES = 2, 2


def composed(draft: Draft) -> list[Node]:
    return _Composer(draft).program()


class _Composer(Writer):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self.written: list[Written] = []
        self.long_loops = self.tiles = 0

    def program(self) -> list[Node]:
        draft, body = self.draft, self.head
        # Subgroup operations and ids on other axes keep a stage from being split, so they are rare.
        subgroups, axes = draft.chance(0.05), (0, 1, 2) if draft.chance(0.03) else (0,)
        finished: list[Readable] = []
        for stage in range(draft.one_of(*[1] * 9, 2)):
            if stage:
                body.append(ir.Barrier(MemoryOrdering.GRID_SYNC))
                finished += filter(None, (each.after_grid_barrier for each in self.written))
                self.written = []
            ids = [Local(each, U32, everywhere=True) for each in (self.global_id, self.local_id)]
            buffers = self._assign_roles(stage == 0) + finished
            self.budget, self.may_return, self.has_returned = 3, draft.chance(0.15), False
            self._stage(self._outermost(TermMaker(draft, ids, buffers, subgroups, 1, axes)), body)
        return body

    def _choose_launch(self) -> None:
        draft = self.draft
        draft.workgroup_size = draft.one_of(*_SIZES)
        groups = draft.one_of(1, 2, 2, 2, 3, 3, 5, 12)
        draft.grid = (groups, 1, 1) if draft.chance(0.95) else (min(groups, 3), 2, 1)
        self._bind_ids(draft.grid)

    def _choose_buffers(self) -> None:
        draft, trips = self.draft, self.draft.one_of(*_TRIPS)
        self.results, self.approximations, self.shared = draft.output(U32, self.total), None, []
        element = draft.one_of(U32, U32, I32, I32, F32, F32, draft.one_of(*WORKING_TYPES))
        self.outputs = [
            Readable(draft.output(element, self.total, atomic=True), element, self.total)
        ]
        keys = Readable(draft.input(U32, draft.words(trips, self.total + 1)), U32, trips)
        count = trips + self.total
        reals = Readable(draft.input(F32, draft.reals(count)), F32, count)
        self.inputs = [keys, reals]
        self.common = LoopInputs(self.global_id, self.local_id, self.group, trips, keys, reals)

    def _stage(self, scope: BodyScope, body: list[Node]) -> None:
        """Usually bound the workgroups at work, since only then can their values be spilled."""
        draft, count = self.draft, len(scope.groups)
        count -= count > 2 and draft.chance(0.3)
        nest = partial(self._nest, levels=draft.one_of(0, 0, 1, 1, 1, 1, 2, 2, 3))
        if draft.chance(0.3):
            self._tile(scope, body)
        bounded = replace(scope, groups=range(count))
        body += self._observe(scope, [each for each in scope.terms.variables if each.mutable])
        style = draft.one_of(*["branch"] * 8, "return", "none")
        if style == "branch":
            body.append(Node.if_then(self.group.lt(count), self._sealed(bounded, nest)))
        elif style == "return":
            body.append(Node.if_then(self.group.ge(count), [Node.return_()]))
            body += self._sealed(bounded, nest)
        else:
            body += self._sealed(scope, nest)

    def _nest(self, scope: BodyScope, body: list[Node], levels: int) -> None:
        draft = self.draft
        if scope.uniform and draft.chance(0.15):
            self._tile(scope, body)
        if draft.chance(0.6 if levels else 0.2):
            self._choice(scope, body)
        if draft.chance(0.45):
            draft.one_of(self._let, self._statement)(scope, body)
        if levels:
            inner = partial(self._nest, levels=levels - 1)
            rarer = draft.one_of(self._loop, self._loop, self._while, self._block)
            draft.one_of(*[self._few] * 6, self._on_data, self._on_data, rarer)(scope, body, inner)
        else:
            self._long_loop(scope, body)
        if scope.uniform and draft.chance(0.3):
            self._publish(scope, body)
        if draft.chance(0.4):
            self._statement(scope, body)

    def _pieces(self, scope: BodyScope) -> list[Piece]:
        pieces = [*super()._pieces(scope), self._choice, self._store_unchanged]
        pieces += [self._tile, self._publish] * scope.uniform
        if self.long_loops < _MOST_LONG_LOOPS and self.budget > 0:
            pieces += [
                self._long_loop,
                self._long_loop,
                partial(self._few, contents=self._long_loop),
            ]
        return pieces

    def _body(self, scope: BodyScope, contents: Piece | None = None) -> list[Node]:
        if contents and self.draft.chance(0.6):
            return self._sealed(scope, contents)
        return super()._body(scope, contents)

    def _statements(self, scope: BodyScope, body: list[Node]) -> None:
        self._statement(scope, body)

    def _sealed(self, scope: BodyScope, contents: Piece) -> list[Node]:
        """A body that assigns to no outer variable, so that a branch around it has no results."""
        body: list[Node] = []
        terms = scope.terms.nested()
        terms.variables = [replace(local, mutable=False) for local in terms.variables]
        outer = len(terms.variables)
        scope = replace(scope, terms=terms, digest=self.draft.let(body, "digest", scope.digest))
        contents(scope, body)
        return [*body, *self._observe(scope, terms.variables[outer:]), self._report(scope)]

    def _choice(self, scope: BodyScope, body: list[Node]) -> None:
        """A variable that is the result of a branch."""
        draft, terms, type = self.draft, scope.terms, self.draft.one_of(*VARIABLE_TYPES)
        variable = draft.let(body, "v", terms.any(type, 0))
        loaded = Expr.cast(U32, Expr.load(terms.words().name, self.global_id))
        # Without a load in it, the branch would be canonicalised to a select.
        value = Expr.cast(type, loaded) if draft.chance(0.8) else terms.any(type)
        condition = draft.one_of(terms.condition(), (self.global_id % 3).ne(1))
        body.append(Node.if_then(condition, [Node.assign(variable.name, value)]))
        self._bind(scope, variable, type, mutable=True)

    def _branch(
        self, condition: Expr, taken: BodyScope, scope: BodyScope, body: list[Node], contents: Piece
    ) -> None:
        """Put `contents` in either arm of a branch, and sometimes a statement in the other arm."""
        draft, arms = self.draft, [self._body(taken, contents), list[Node]()]
        if draft.chance(0.2):
            arms[1] = self._body(scope.inside(uniform=taken.uniform))
        if draft.chance(0.15):
            condition, arms = Expr.cast(U32, condition).eq(0), arms[::-1]
        body.append(Node.if_then_else(condition, *arms))

    def _few(self, scope: BodyScope, body: list[Node], contents: Piece) -> None:
        """A branch that only some invocations or some workgroups take."""
        draft, local_ids, groups = self.draft, scope.local_ids, scope.groups
        local, group = (
            draft.one_of(ids[0], ids[0], ids[0], ids[-1]) for ids in (local_ids, groups)
        )
        one_local, one_group = range(local, local + 1), range(group, group + 1)
        first_locals = local_ids[: draft.one_of(2, 4, 40)]
        first_groups = groups[: draft.one_of(2, 3)]
        below_global = groups[0] * self.width + first_locals.stop
        condition, local_ids, groups, uniform = draft.one_of(
            *[(self.global_id.eq(group * self.width + local), one_local, one_group, False)] * 2,
            (self.global_id.lt(below_global), first_locals, groups[:1], False),
            (self.global_id.lt(first_groups.stop * self.width), local_ids, first_groups, False),
            (self.local_id.eq(local), one_local, groups, False),
            (self.local_id.lt(first_locals.stop), first_locals, groups, False),
            (self.group.eq(group), local_ids, one_group, True),
            (self.group.lt(first_groups.stop), local_ids, first_groups, True),
        )
        taken = replace(scope.inside(uniform=uniform), local_ids=local_ids, groups=groups)
        self._branch(condition, taken, scope, body, contents)

    def _on_data(self, scope: BodyScope, body: list[Node], contents: Piece) -> None:
        """A branch on each invocation's data, on the workgroup's id, or on one word of memory."""
        word = Expr.load(scope.terms.words().name, self.draft.one_of(0, 1))
        condition, uniform = self.draft.one_of(
            (scope.terms.condition(), False),
            ((Expr.load(self.common.keys.name, self.local_id) % 5).ne(0), False),
            (self._uniform_word().ne(1), True),
            ((word % 4).ne(0), False),
        )
        self._branch(condition, scope.inside(uniform=uniform), scope, body, contents)

    def _long_loop(self, scope: BodyScope, body: list[Node]) -> None:
        draft, inner = self.draft, scope.inside(uniform=False, loop=True)
        self.long_loops += 1
        counter = ir.Var(draft.fresh("j"))
        self._bind(inner, counter, U32, mutable=False)
        loop = LongLoop(draft, self.common, scope, counter, inner.terms)
        for _ in range(draft.one_of(1, 1, 1, 2)):
            loop.add_step()
        if draft.chance(0.12):
            self.budget = 0  # A loop inside this one would take too long to interpret.
            loop.steps += super()._body(inner)
        body += loop.finish()
        scope.terms.variables += loop.results
        self.written += loop.written

    def _publish(self, scope: BodyScope, body: list[Node]) -> None:
        """A barrier, after which a workgroup may load what its long loops have written."""
        body.append(self._barrier())
        if scope.in_loop:  # The next iteration's stores would race with the loads.
            return
        visible = [each.after_barrier for each in self.written if each.after_barrier]
        for buffer in visible[-1:]:
            scope.terms.buffers.append(buffer)
            type, index = WORKING_TYPES[buffer.element], scope.terms.index(buffer)
            loaded = Expr.cast(type, Expr.load(buffer.name, index))
            self._bind(scope, self.draft.let(body, "v", loaded), type, mutable=True)

    def _tile(self, scope: BodyScope, body: list[Node]) -> None:
        """Fill new workgroup memory with keys that differ between workgroups, then freeze it."""
        if self.tiles == _MOST_TILES:
            return
        self.tiles += 1
        draft, local_id, width = self.draft, self.local_id, self.width
        rounds = draft.one_of(1, 1, 2, -(-self.common.trips // width))
        tile = Readable(draft.shared(U32, rounds * width), U32, rounds * width, is_tile=True)
        if scope.in_loop:
            body.append(self._barrier())
        elif draft.chance(0.4):
            self._load_initial_zeros(scope, body, tile)
        turn = ir.Var(draft.fresh("i"))
        index = local_id if rounds == 1 else turn * width + local_id
        key = Expr.load(self.common.keys.name, (index + self.group * 37) % self.common.trips)
        fill: Node = Node.store(tile.name, index, key)
        if draft.chance(0.2):  # The elements that are skipped keep their zeros.
            fill = Node.if_then(scope.terms.condition(), [fill])
        body += [fill if rounds == 1 else Node.loop_for(turn.name, 0, rounds, [fill])]
        body.append(self._barrier())
        scope.terms.buffers.append(tile)
        neighbour = Expr.load(tile.name, (tile.count - 1) - local_id)
        self._bind(scope, draft.let(body, "v", neighbour), U32, mutable=True)

    def _load_initial_zeros(self, scope: BodyScope, body: list[Node], tile: Readable) -> None:
        """Load a neighbour's element. Storing a zero first changes nothing, and so is no race."""
        if self.draft.chance(0.7):
            body.append(Node.store(tile.name, self.local_id, 0))
        neighbour = Expr.load(tile.name, (self.local_id + 1) % self.width)
        self._bind(scope, self.draft.let(body, "v", neighbour), U32, mutable=True)
        body.append(self._barrier())

    def _store_unchanged(self, scope: BodyScope, body: list[Node]) -> None:
        """Store into frozen workgroup memory the value that is there, which is no race."""
        for tile in [each for each in scope.terms.buffers if each.is_tile][-1:]:
            index = self.draft.let(body, "index", scope.terms.index(tile))
            body.append(Node.store(tile.name, index, Expr.load(tile.name, index)))
