"""The form in which programs are differentiated: single assignment, with structured control flow.

A `Value` is one node of `ir` whose operands are other values. A `Branch` and a `Loop` hand on
their results as `scf.if` and `scf.for` do. There are no variables and no Return.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.errors import CompileError
from vyre_mlir.ir.tree import FieldGroups

NOTHING = Kind("nothing", 0)  # The kind of a statement.
FLOATS = (kinds.F32, kinds.DOUBLE)
TYPES = {
    kinds.U32: ir.DataType.U32,
    kinds.I32: ir.DataType.I32,
    kinds.U64: ir.DataType.U64,
    kinds.I64: ir.DataType.I64,
    kinds.F32: ir.DataType.F32,
    kinds.DOUBLE: ir.DataType.F64,
    kinds.BOOL: ir.DataType.BOOL,
}
# The kind in which each float element is loaded, stored and differentiated.
FLOAT_ELEMENTS = {
    **dict.fromkeys((ir.DataType.F16, ir.DataType.BF16, ir.DataType.F32), kinds.F32),
    ir.DataType.F64: kinds.DOUBLE,
}


class GradientError(CompileError):
    """A program whose gradient cannot be computed."""


def refusal(origin: ir.Origin | None, cause: str, fix: str) -> GradientError:
    return GradientError(f"cannot differentiate {cause}", fix=fix, place=str(origin or ""))


class Value(ir.Expr):
    """One operation and its result. It is an expression too, so `a * b` builds a node on values.

    `item` is None for the result of a branch, and for what a loop counts or carries.
    """

    field_groups = FieldGroups((), (), ())
    buffer_fields = ()
    behaviour = ir.PURE

    def __init__(
        self,
        kind: Kind,
        item: ir.Item | None = None,
        depth: int = 0,
        origin: ir.Origin | None = None,
    ) -> None:
        self.kind, self.item, self.origin = kind, item, origin
        self.depth = depth  # The number of blocks around its definition.
        self.operands = cast("list[Value]", [] if item is None else item.children())
        self.buffer: str = getattr(item, "buffer", "") if type(item) is not ir.BufLen else ""
        self.is_leaf = False  # A leaf, such as a literal or an id, belongs to no block.
        self.below: Value | None = None  # For a counter, the bound of its loop.
        self.in_range = False  # Whether it is an access whose `Index` is never out of range.
        self.logged: Value | None = None  # For a load, its value as the log has it.

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self.kind} {type(self.item).__name__} at {id(self):#x}>"

    @property
    def reads(self) -> bool:
        return isinstance(self.item, ir.Load)

    @property
    def writes(self) -> bool:
        return isinstance(self.item, ir.Store | ir.Update | ir.Atomic)

    @property
    def adds(self) -> bool:
        return isinstance(self.item, ir.Update) and self.item.op is ir.AtomicOp.ADD

    @property
    def number(self) -> int | None:
        """Its value, if it is a U32 literal."""
        return self.item.value if isinstance(self.item, ir.LitU32) else None


@dataclass(eq=False)
class Block:
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Branch:
    condition: Value
    arms: tuple[Block, Block]
    results: list[Value]
    origin: ir.Origin | None


@dataclass(eq=False)
class Carried:
    """A variable of a loop: its value before the loop, in a trip, after the trip and at the end."""

    initial: Value
    inside: Value
    next: Value
    final: Value


@dataclass(eq=False)
class Loop:
    """Counts from `start` to `stop`. If there is a `running` variable, it ends once that is false.

    `trips` is then the variable that counts the trips that were made.
    """

    counter: Value
    start: Value
    stop: Value
    body: Block
    origin: ir.Origin | None
    carried: list[Carried] = field(default_factory=list)
    running: Carried | None = None
    trips: Carried | None = None

    def carry(self, initial: Value) -> Carried:
        """Adds a variable, whose `next` the caller sets."""
        inside = Value(initial.kind, depth=self.counter.depth)
        final = Value(initial.kind, depth=self.counter.depth - 1)
        self.carried.append(Carried(initial, inside, inside, final))
        return self.carried[-1]

    @property
    def most_trips(self) -> int | None:
        """The greatest number of trips, if the bounds are literals."""
        start, stop = self.start.number, self.stop.number
        return None if start is None or stop is None else max(stop - start, 0)


@dataclass(eq=False)
class Custom:
    """`results` equal `primals`, but are differentiated by `pullback`.

    That block is given `cotangents`, one for each result, and yields one for each of `arguments`.
    `others` are the floats and buffers that went into the primals without being arguments.
    """

    arguments: list[Value]
    primals: list[Value]
    results: list[Value]
    cotangents: list[Value]
    pullback: Block
    others: list[Value | str]
    origin: ir.Origin | None


Op: TypeAlias = Value | Branch | Loop | Custom
# The branches and loops around an operation from the outside in, each with the block that it is in.
Path: TypeAlias = tuple[tuple[Branch | Loop, Block], ...]


def blocks_of(op: Op) -> Sequence[Block]:
    """The blocks that run as part of an operation."""
    return op.arms if isinstance(op, Branch) else [op.body] if isinstance(op, Loop) else []


def walk(ops: Sequence[Op], path: Path = ()) -> Iterator[tuple[Op, Path]]:
    """Every operation in program order, each before those that are nested in it."""
    for op in ops:
        yield op, path
        if isinstance(op, Branch | Loop):
            for block in blocks_of(op):
                yield from walk(block.ops, (*path, (op, block)))


def values_in(ops: Sequence[Op]) -> Iterator[Value]:
    return (op for op, _ in walk(ops) if isinstance(op, Value))


def axes_of(position: Value) -> Iterator[tuple[Value, Value]]:
    """Each index of an `Index`, with its extent."""
    rank = len(position.operands) // 2
    return zip(position.operands[:rank], position.operands[rank:], strict=True)


def loops_on(path: Path) -> list[Loop]:
    return [op for op, _ in path if isinstance(op, Loop)]


def has_barrier(ops: Sequence[Op]) -> bool:
    return any(isinstance(value.item, ir.Barrier) for value in values_in(ops))


def ends_stage(op: Op) -> bool:
    item = op.item if isinstance(op, Value) else None
    return isinstance(item, ir.Barrier) and item.ordering is ir.MemoryOrdering.GRID_SYNC


_LEAVES: weakref.WeakValueDictionary[ir.Expr, Value] = weakref.WeakValueDictionary()


def leaf(expr: ir.Expr, kind: Kind = kinds.U32) -> Value:
    """The one value for an expression that means the same everywhere in an invocation."""
    value = Value(kind, expr)
    value.operands, value.is_leaf = [], True
    return _LEAVES.setdefault(expr, value)


def word(name: str) -> Value:
    """A number that the host works out for each run."""
    return leaf(ir.Var(name))


def constant(number: float, kind: Kind = kinds.U32) -> Value:
    if kind == kinds.F32:
        return leaf(ir.Expr.f32(number), kind)
    if kind == kinds.BOOL:
        return leaf(ir.LitBool(bool(number)), kind)
    if kind.is_raw:
        return constant(number, kinds.U64 if kind.width == 8 else kinds.U32)
    if kind.width == 8:
        return leaf(ir.wide_literal(TYPES[kind], number), kind)
    return leaf((ir.LitI32 if kind == kinds.I32 else ir.LitU32)(int(number)), kind)


TRUE, FALSE = constant(True, kinds.BOOL), constant(False, kinds.BOOL)


def is_local(buffer: ir.BufferDecl) -> bool:
    return buffer.kind is ir.MemoryKind.LOCAL


def is_global(buffer: ir.BufferDecl) -> bool:
    """Whether a buffer outlives the launch, unlike a local array and workgroup memory."""
    return buffer.access is not ir.Access.WORKGROUP and not is_local(buffer)
