"""Takes single-assignment code back to a program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.indices import Indices, Threads
from vyre_mlir.autodiff.liveness import used_values
from vyre_mlir.autodiff.ssa import Branch, Loop, Op, Value, constant
from vyre_mlir.ir import Access, AtomicOp, DataType, Expr, Node
from vyre_mlir.program import Program

_HALVES = (DataType.F16, DataType.BF16)


@dataclass(frozen=True)
class Stage:
    """A program, and the numbers that the host puts in its uniform buffer `names.WORDS`.

    Each of those is a buffer's length or a named word.
    """

    program: Program
    words: tuple[ir.BufLen | ir.Var, ...]
    buffers: tuple[str, ...]  # Those that a launch is given, apart from the words.


def write(
    code: Code, ops: Sequence[Op], threads: Threads, title: str, owned: Collection[str] = ()
) -> Stage:
    """An update becomes a load and a store if its buffer is `owned`, or can be proved to be."""
    indices = Indices(code, ops, threads)
    updated = dict.fromkeys(it.buffer for it in ssa.values_in(ops) if type(it.item) is ir.Update)
    shared = [
        it for it in updated if it not in owned and not indices.are_owned(indices.accesses[it])
    ]
    writer = _Writer(code, ops, indices.accesses.keys(), shared)
    body = list(writer.statements(ops))
    buffers: list[ir.BufferDecl] = []
    for name, accesses in indices.accesses.items():
        old = code.buffers[name]
        access = Access.READ_WRITE if any(it.value.writes for it in accesses) else Access.READ_ONLY
        access = old.access if old.access in (Access.UNIFORM, Access.WORKGROUP) else access
        if not ssa.is_local(old):
            new = ir.BufferDecl.storage(name, len(buffers), access, old.element)
            buffers.append(replace(new, count=old.count, bytes_extraction=old.bytes_extraction))
    given = tuple(each.name for each in buffers if each.is_supplied())
    if writer.words:
        words = ir.BufferDecl.uniform(names.WORDS, len(buffers), DataType.U32)
        buffers.append(words.with_count(len(writer.words)))
    remarks = [title, *(f"the updates of `{name}` are atomic" for name in shared)]
    program = Program.wrapped(buffers, threads.workgroup, [*map(ir.Remark, remarks), *body])
    return Stage(program, tuple(writer.words), given)


class _Writer:
    def __init__(
        self, code: Code, ops: Sequence[Op], accessed: Collection[str], shared: Collection[str]
    ) -> None:
        self._buffers, self._accessed, self._shared = code.buffers, accessed, shared
        positions = {each.operands[0] for each in ssa.values_in(ops) if each.in_range}
        self._inlined = positions - used_values(ops, with_checked_positions=False)
        self._names: dict[Value, str] = defaultdict(lambda: f"v{len(self._names)}")
        self.words: dict[ir.BufLen | ir.Var, int] = defaultdict(lambda: len(self.words))

    def _operand(self, value: Expr) -> Expr:
        assert isinstance(value, Value)
        if not value.is_leaf:
            return ir.Var(self._names[value])
        item = value.item
        if isinstance(item, ir.BufLen):
            # The optimiser knows that an index below a buffer's own length is in range.
            for name in item.buffer, names.cotangent(item.buffer):
                if name in self._accessed:
                    return ir.BufLen(name)
        if isinstance(item, ir.BufLen | ir.Var):
            return Expr.load(names.WORDS, self.words[item])
        assert isinstance(item, Expr)
        return item

    def _variable(self, value: Value) -> Expr:
        """A value for a variable, which the validator wants to have one static type."""
        kind = constant(0, value.kind).kind
        is_typed = value.is_leaf or kind not in (kinds.U32, kinds.I32, kinds.BOOL)
        operand = self._operand(value)
        return operand if is_typed else ir.Cast(ssa.TYPES[kind], operand)

    def statements(self, ops: Sequence[Op]) -> Iterator[Node]:
        for op in ops:
            if op in self._inlined:
                continue
            if isinstance(op, Branch):
                nodes = self._branch(op)
            elif isinstance(op, Loop):
                nodes = self._loop(op)
            else:
                assert isinstance(op, Value)
                nodes = self._value(op)
            for node in nodes:
                yield node.with_origin(op.origin) if op.origin else node

    def _value(self, value: Value) -> Iterator[Node]:
        assert value.item is not None
        item, name = ir.map_operands(value.item, self._operand), self._names[value]
        if value.in_range:
            # The check never fails, and the optimiser does more for it than for a padded access.
            position = cast("ir.Index", value.operands[0].item)
            item = replace(
                item, index=replace(ir.map_operands(position, self._operand), checked=True)
            )
        match item:
            case ir.Load(buffer, at):
                yield ir.Let(name, self._load(buffer, at))
            case ir.Store(buffer, at, stored):
                yield self._store(buffer, at, stored)
            case ir.Update(AtomicOp.ADD | AtomicOp.EXCHANGE, buffer, at, _, operand) if (
                buffer not in self._shared and value.kind in ssa.FLOATS
            ):
                yield ir.Let(name, self._load(buffer, at))
                yield self._store(buffer, at, ir.Var(name) + operand if value.adds else operand)
            case ir.Cast(target) | ir.Convert(target) if target in _HALVES:
                yield ir.Let(name, ir.Cast(DataType.F32, item))
            case Expr():
                yield ir.Let(name, item)
            case Node():
                yield item

    def _load(self, buffer: str, at: Expr) -> Expr:
        element = self._buffers[buffer].element
        if element == DataType.F64:
            return ir.wide_load(element, buffer, at)
        load = ir.Load(buffer, at)
        return ir.Cast(DataType.F32, load) if element in _HALVES else load

    def _store(self, buffer: str, at: Expr, value: Expr) -> Node:
        element = self._buffers[buffer].element
        return ir.Store(buffer, at, ir.Cast(element, value) if element in _HALVES else value)

    def _assignments(self, variables: Sequence[Value], values: Sequence[Value]) -> Iterator[Node]:
        for variable, value in zip(variables, values, strict=True):
            yield ir.Assign(self._names[variable], self._variable(value))

    def _branch(self, branch: Branch) -> Iterator[Node]:
        for result in branch.results:
            yield ir.Let(self._names[result], self._variable(constant(0, result.kind)))
        then, otherwise = (
            (*self.statements(arm.ops), *self._assignments(branch.results, arm.yields))
            for arm in branch.arms
        )
        yield ir.If(self._operand(branch.condition), then, otherwise)

    def _loop(self, loop: Loop) -> Iterator[Node]:
        body: list[Node] = []
        for each in loop.carried:
            yield ir.Let(self._names[each.final], self._variable(each.initial))
            body.append(ir.Let(self._names[each.inside], self._operand(each.final)))
        body += self.statements(loop.body.ops)
        body += self._assignments(
            [it.final for it in loop.carried], [it.next for it in loop.carried]
        )
        if loop.running is not None:
            body = [ir.If(self._operand(loop.running.final), tuple(body))]
        bounds = self._operand(loop.start), self._operand(loop.stop)
        yield ir.Loop(self._names[loop.counter], *bounds, tuple(body))
