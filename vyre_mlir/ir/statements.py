"""Statements and their builders."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from vyre_mlir.ir.effects import PURE, Behaviour, Effect
from vyre_mlir.ir.enums import CollectiveOp, MemoryOrdering
from vyre_mlir.ir.expressions import Expr, Operand, as_expr
from vyre_mlir.ir.extensions import NodeExtension
from vyre_mlir.ir.integers import U32, U32_MAX, U64
from vyre_mlir.ir.tree import Item, kind

ROOT_REGION_GENERATOR = "vyre.program.root"
WORLD = 0

_STARTS_COPY = Behaviour(
    Effect.ASYNCHRONOUS | Effect.FAULTS | Effect.NEEDS_WORD, reads="source", writes="destination"
)


@dataclass(frozen=True, slots=True)
class Origin:
    """The place in a source file that a statement came from."""

    file: str
    line: U32
    column: U32 = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@kind
class Node(Item):
    """A statement. Its `origin` appears in diagnostics, but equality and hashes ignore it."""

    origin: Origin | None = field(default=None, kw_only=True, compare=False)

    def with_origin(self, origin: Origin | None) -> Self:
        return replace(self, origin=origin)

    @staticmethod
    def let_bind(name: str, value: Operand) -> Let:
        return Let(name, as_expr(value))

    @staticmethod
    def assign(name: str, value: Operand) -> Assign:
        return Assign(name, as_expr(value))

    @staticmethod
    def store(buffer: str, index: Operand, value: Operand) -> Store:
        return Store(buffer, as_expr(index), as_expr(value))

    @staticmethod
    def if_then_else(cond: Operand, then: Iterable[Node], otherwise: Iterable[Node]) -> If:
        return If(as_expr(cond), tuple(then), tuple(otherwise))

    @staticmethod
    def if_then(cond: Operand, then: Iterable[Node]) -> If:
        return If(as_expr(cond), tuple(then))

    @staticmethod
    def loop_for(var: str, from_: Operand, to: Operand, body: Iterable[Node]) -> Loop:
        return Loop(var, as_expr(from_), as_expr(to), tuple(body))

    loop_ = loop_for

    @staticmethod
    def forever(body: Iterable[Node]) -> Loop:
        return Node.loop_for("__forever__", 0, U32_MAX, body)

    @staticmethod
    def return_() -> Return:
        return Return()

    @staticmethod
    def block(body: Iterable[Node]) -> Block:
        return Block(tuple(body))

    @staticmethod
    def call(op_id: str, args: Iterable[Operand]) -> Region:
        """A Region labelled `op_id` that only binds `arg0`, `arg1`, ... A call is `Expr.call`."""
        lets = (Node.let_bind(f"arg{position}", arg) for position, arg in enumerate(args))
        return Region(op_id, None, tuple(lets))

    @staticmethod
    def barrier() -> Barrier:
        return Barrier()

    @staticmethod
    def barrier_with_ordering(ordering: MemoryOrdering) -> Barrier:
        return Barrier(ordering)

    @staticmethod
    def indirect_dispatch(count_buffer: str, count_offset: int) -> IndirectDispatch:
        return IndirectDispatch(count_buffer, count_offset)

    @staticmethod
    def async_load(tag: str) -> AsyncLoad:
        return Node.async_load_ext("__legacy_src__", "__legacy_dst__", 0, 0, tag)

    @staticmethod
    def async_load_ext(
        source: str, destination: str, offset: Operand, size: Operand, tag: str
    ) -> AsyncLoad:
        return AsyncLoad(source, destination, as_expr(offset), as_expr(size), tag)

    @staticmethod
    def async_store(
        source: str, destination: str, offset: Operand, size: Operand, tag: str
    ) -> AsyncStore:
        return AsyncStore(source, destination, as_expr(offset), as_expr(size), tag)

    @staticmethod
    def async_wait(tag: str) -> AsyncWait:
        return AsyncWait(tag)

    @staticmethod
    def trap(address: Operand, tag: str) -> Trap:
        return Trap(as_expr(address), tag)

    @staticmethod
    def resume(tag: str) -> Resume:
        return Resume(tag)

    @staticmethod
    def opaque(extension: NodeExtension) -> OpaqueNode:
        return OpaqueNode(extension)


@kind
class Let(Node):
    """Declares a mutable variable, which is visible until the end of its statement list."""

    name: str
    value: Expr

    behaviour = Behaviour(Effect.ASSIGNS)


@kind
class Assign(Node):
    name: str
    value: Expr

    behaviour = Behaviour(Effect.ASSIGNS)


@kind
class Store(Node):
    """Writes one element, or nothing if the index is out of bounds."""

    buffer: str
    index: Expr
    value: Expr

    behaviour = Behaviour(Effect.NEEDS_WORD, writes="buffer", index="index")


@kind
class If(Node):
    cond: Expr
    then: tuple[Node, ...]
    otherwise: tuple[Node, ...] = ()

    behaviour = PURE


@kind
class Loop(Node):
    """Counts `var` from `from_` up to, but not including, `to`."""

    var: str
    from_: Expr
    to: Expr
    body: tuple[Node, ...]

    behaviour = Behaviour(Effect.ASSIGNS | Effect.NEEDS_WORD)


@kind
class Return(Node):
    """Ends the invocation."""

    behaviour = Behaviour(Effect.RETURNS)


@kind
class Block(Node):
    """A list of statements with a scope of its own."""

    body: tuple[Node, ...]

    behaviour = PURE


@kind
class Region(Node):
    """A scope, labelled with the operation that made it and that operation's parent."""

    generator: str
    source_region: str | None
    body: tuple[Node, ...]

    behaviour = PURE


@kind
class Barrier(Node):
    """Waits for the other invocations of the workgroup, or with GRID_SYNC for the whole grid."""

    ordering: MemoryOrdering = MemoryOrdering.SEQ_CST

    behaviour = Behaviour(Effect.SYNCHRONIZES | Effect.FAULTS)


@kind
class IndirectDispatch(Node):
    """Takes the numbers of workgroups from three words at a byte offset in a buffer."""

    count_buffer: str
    count_offset: U64

    behaviour = Behaviour(Effect.SETS_GRID, reads="count_buffer")


@kind
class AsyncLoad(Node):
    """Starts a copy of `size` bytes from `offset` in `source` to the start of `destination`."""

    source: str
    destination: str
    offset: Expr
    size: Expr
    tag: str

    behaviour = _STARTS_COPY


@kind
class AsyncStore(Node):
    """Starts a copy of `size` bytes from the start of `source` to `offset` in `destination`."""

    source: str
    destination: str
    offset: Expr
    size: Expr
    tag: str

    behaviour = _STARTS_COPY


@kind
class AsyncWait(Node):
    """Completes the copy started under `tag`."""

    tag: str

    behaviour = Behaviour(Effect.ASYNCHRONOUS | Effect.FAULTS)


@kind
class Trap(Node):
    """Fails the run, and reports `address` and `tag`."""

    address: Expr
    tag: str

    behaviour = Behaviour(Effect.FAULTS | Effect.NEEDS_WORD)


@kind
class Resume(Node):
    """A marker that pairs with a Trap. Reaching it fails the run, since no Trap can resume."""

    tag: str

    behaviour = Behaviour(Effect.FAULTS)


@kind
class AllReduce(Node):
    """Reduces `buffer` over the ranks of `group`, in place."""

    buffer: str
    op: CollectiveOp
    group: U32 = WORLD

    behaviour = Behaviour(Effect.SYNCHRONIZES, reads="buffer", writes="buffer")


@kind
class AllGather(Node):
    """Gives each rank the `input` of every rank, concatenated in `output`."""

    input: str
    output: str
    group: U32 = WORLD

    behaviour = Behaviour(Effect.SYNCHRONIZES, reads="input", writes="output")


@kind
class ReduceScatter(Node):
    """Reduces `input` over the ranks, and gives each rank its own part in `output`."""

    input: str
    output: str
    op: CollectiveOp
    group: U32 = WORLD

    behaviour = Behaviour(Effect.SYNCHRONIZES, reads="input", writes="output")


@kind
class Broadcast(Node):
    """Copies the `buffer` of rank `root` to every rank of `group`."""

    buffer: str
    root: U32
    group: U32 = WORLD

    behaviour = Behaviour(Effect.SYNCHRONIZES, reads="buffer", writes="buffer")


@kind
class OpaqueNode(Node):
    """A statement that an extension defines."""

    extension: NodeExtension

    def signature(self) -> tuple[object, ...]:
        return OpaqueNode, self.extension.extension_kind(), self.extension.stable_fingerprint()


COLLECTIVES = (AllReduce, AllGather, ReduceScatter, Broadcast)
