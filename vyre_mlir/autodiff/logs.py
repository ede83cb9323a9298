"""Logs the loads that may see what the same launch wrote.

The adjoint first runs the program on copies of its arrays, and each thread writes what those loads
give to a log of its own. From there on memory need not be undone: a load reads the log, at a cursor
that is an integer like any other, and can be recomputed as they are.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.code import Code, from_bits, is_wide, to_bits, trips_of
from vyre_mlir.autodiff.copying import Copier
from vyre_mlir.autodiff.indices import Threads
from vyre_mlir.autodiff.ssa import Block, Branch, Custom, Loop, Op, Value, constant
from vyre_mlir.ir import DataType, Expr

_MOST_RESERVED = 1024  # A loop that could need more entries takes only those that it uses.
_MOST_LOCAL = 256


class Log:
    """`depth` is the number of entries that a thread needs, or None if only a run can tell."""

    def __init__(
        self, source: Code, loads: Collection[Value], threads: Threads, *, outlives_stages: bool
    ) -> None:
        self.source, self.loads, self._threads = source, loads, threads
        self._sizes: dict[Op, int | None] = {}
        self.depth = self.size(source.top.ops)
        self.element = DataType.U64 if any(is_wide(it.kind) for it in loads) else DataType.U32
        self.is_local = not outlives_stages and self.depth is not None and self.depth <= _MOST_LOCAL

    def size(self, ops: Sequence[Op]) -> int | None:
        sizes = list(map(self._size, ops))
        return None if None in sizes else sum(filter(None, sizes))

    def _size(self, op: Op) -> int | None:
        if op not in self._sizes:
            inner = [self.size(block.ops) for block in ssa.blocks_of(op)]
            size = (
                None if None in inner else max(filter(None, inner), default=int(op in self.loads))
            )
            if isinstance(op, Loop) and size:
                trips = op.most_trips
                size = (
                    size * trips if trips is not None and size * trips <= _MOST_RESERVED else None
                )
            self._sizes[op] = size
        return self._sizes[op]

    @property
    def declaration(self) -> ir.BufferDecl:
        if self.is_local:
            return ir.Local(names.LOG, self.element, self.depth or 1).declaration
        return ir.BufferDecl.read_write(names.LOG, 0, self.element)

    def position(self, cursor: Value) -> Expr:
        if self.is_local:
            return cursor
        ids = reversed(self._threads.ids)
        shape = [ssa.word(names.threads(axis)) for axis in (2, 1, 0)]
        return ir.Index(names.LOG, (cursor, *ids), (ssa.word(names.DEPTH), *shape), checked=False)


class _WithCursor(Copier):
    """Copies the program, and keeps `cursor` at the position of the next entry."""

    def __init__(self, code: Code, log: Log) -> None:
        super().__init__(code)
        self.log, self.cursor = log, constant(0)
        code.buffers[names.LOG] = log.declaration

    def op(self, op: Op) -> None:
        before, size = self.cursor, self.log.size([op])
        super().op(op)
        if size is not None:
            self.cursor = self.code(before + size)

    def branch(self, branch: Branch) -> None:
        before, arms = self.cursor, []
        for arm in branch.arms:
            self.cursor = before
            with self.code.block() as copy:
                copy.yields = [*self.block(arm), self.cursor]
            arms.append(copy)
        *results, self.cursor = self.code.join(self[branch.condition], *arms)
        self.bind(branch.results, results)

    def trip(self, loop: Loop, copy: Loop, state: Sequence[Value]) -> list[Value]:
        before, size = self.cursor, self.log.size(loop.body.ops)
        if size is None:
            carried = copy.carry(before)
            self.cursor = carried.inside
            after = super().trip(loop, copy, state)
            carried.next, self.cursor = self.cursor, carried.final
            return after
        self.cursor = self.code(before + (copy.counter - copy.start) * size) if size else before
        after = super().trip(loop, copy, state)
        self.cursor = before
        return after

    def loop(self, loop: Loop) -> None:
        super().loop(loop)
        if size := self.log.size(loop.body.ops):
            trips = trips_of(self.code, self[loop.start], self[loop.stop])
            trips = trips if loop.trips is None else self[loop.trips.final]
            self.cursor = self.code(self.cursor + trips * size)


class Rehearsal(_WithCursor):
    """Runs the program on copies of the arrays that it writes, and fills the log."""

    def __init__(self, code: Code, log: Log) -> None:
        super().__init__(code, log)
        self.atomics: list[Value] = []
        if log.is_local:
            code.declare(ir.Local(names.LOG, log.element, log.declaration.count))
        self.block(log.source.top)

    def value(self, value: Value) -> None:
        code, source = self.code, self.log.source
        assert value.item is not None
        item = ir.map_operands(value.item, self.__getitem__)
        if value.buffer and value.buffer not in source.fixed:
            name = names.copy(value.buffer)
            code.buffers[name] = replace(source.buffers[value.buffer], name=name)
            item = replace(item, buffer=name)
        copy = self.copies[value] = code.access(item, value.in_range)
        if isinstance(item, ir.Update | ir.Atomic):
            self.atomics.append(copy)
        if value in self.log.loads:
            entry = to_bits(code, copy, self.log.element)
            code(ir.Store(names.LOG, self.log.position(self.cursor), entry))


class _Recall(_WithCursor):
    def value(self, value: Value) -> None:
        if value not in self.log.loads:
            super().value(value)
            return
        entry = self.code(ir.Load(names.LOG, self.log.position(self.cursor)))
        logged = from_bits(self.code, entry, value.kind)
        super().value(value)
        self.copies[value].logged = logged

    def custom(self, custom: Custom) -> None:
        code = self.code
        with code.block() as pullback:
            cotangents = [Value(each.kind, depth=code.depth) for each in custom.cotangents]
            self.bind(custom.cotangents, cotangents)
            pullback.yields = self.block(custom.pullback)
        results = [Value(each.kind, depth=code.depth) for each in custom.results]
        self.bind(custom.results, results)
        others = [each if isinstance(each, str) else self[each] for each in custom.others]
        arguments, primals = (
            self.block(Block([], it)) for it in (custom.arguments, custom.primals)
        )
        code.append(
            Custom(arguments, primals, results, cotangents, pullback, others, custom.origin)
        )


def with_logged_loads(log: Log) -> Code:
    """The program again, with each logged load told where its value is."""
    code = Code(dict(log.source.buffers), log.source.fixed)
    _Recall(code, log).block(log.source.top)
    return code
