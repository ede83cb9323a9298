"""The ops of a program, its buffers and its statements."""

from collections.abc import Sequence

from vyre_mlir import ir as model
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import IllFormed, Setting
from vyre_mlir.dialect.base import Allocates, Fields, Pure, Updates, Writes
from vyre_mlir.dialect.buffers import BUFFER_SETTINGS, buffer_decl
from vyre_mlir.dialect.mlir import ext, ir
from vyre_mlir.dialect.source_op import (
    BufferHandle,
    Result,
    SourceOp,
    Statement,
    Value,
    VarHandle,
    check_result,
    kind_through,
)
from vyre_mlir.dialect.types import BufferType, VarType, held_type, spelling
from vyre_mlir.ir import Access, CollectiveOp, MemoryOrdering

# Increase this when an op's form or meaning changes. Text without a version is in version 1.
FORMAT_VERSION = 1

# The wire format allows 64 levels of nesting. The exporter stays below that, to leave room for the
# root Region and for a cast's type.
WIRE_LEVELS = 60

_NAME = Setting("name", forms.TEXT, None)
_TAG = Setting("tag", forms.TEXT)
_GROUP = Setting("group", forms.U32)
_COLLECTIVE = Setting("op", forms.choice(CollectiveOp))
_ELEMENTS_THAT_HOLD = {kinds.I64: ("si64", "ui64"), kinds.DOUBLE: ("f64",)}
EXTENSION_SETTINGS = (Setting("kind", forms.TEXT), Setting("payload", forms.HEX))


def ordering_but(illegal: MemoryOrdering) -> Setting:
    legal = forms.choice(each for each in MemoryOrdering if each is not illegal)
    return Setting("ordering", legal, MemoryOrdering.SEQ_CST)


def check_access(buffer: ir.Value, *legal: Access) -> None:
    # The buffer's op dominates this use, so it has been verified already and has an `access`.
    if isinstance(buffer.owner, Buffer):
        access = str(buffer.owner.attributes["access"]).strip('"')
        if access not in map(str, legal):
            names = " or ".join(f'"{each}"' for each in legal)
            raise IllFormed(f'cannot change a "{access}" buffer', fix=f"make its access {names}")


def _check_body(op: SourceOp) -> None:
    if not op.regions[0].blocks:
        raise IllFormed("has no body", fix="give its first region a block")


class Program(SourceOp, name="program", traits=[ir.IsIsolatedFromAboveTrait]):
    """One kernel: its buffers, then the statements that every invocation runs.

    A `vyre.call` finds it by `sym_name`, or by `op_id` if it has no `sym_name`. On export,
    statements that stand in no `vyre.region` get one around them, and expressions too deep for the
    wire are split by lets, unless the program is marked `verbatim`.
    """

    settings = (
        Setting("workgroup_size", forms.SIZES),
        Setting("sym_name", forms.TEXT, None),
        Setting("op_id", forms.TEXT, None),
        Setting("non_composable", forms.FLAG, False),
        Setting("verbatim", forms.FLAG, False),
        Setting("version", forms.U32, 1),
    )
    behaviour = model.PURE
    body: ext.Region

    def check_place(self) -> None:
        parent = self.operation.parent
        if parent is not None and parent.name != "builtin.module":
            raise IllFormed(f"stands in '{parent.name}'", fix="move it into a module")

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        if fields["version"] > FORMAT_VERSION:
            raise IllFormed(
                f"is in version {fields['version']} of the dialect, and this release reads up "
                f"to {FORMAT_VERSION}",
                fix="upgrade vyre-mlir",
            )
        _check_body(self)
        names = set()
        for op in self.body.blocks[0].operations:
            if isinstance(op, Buffer):
                if (name := op.attributes["name"]) in names:
                    raise IllFormed(f"has two buffers named {name}", fix="rename one")
                names.add(name)


class Buffer(SourceOp, name="buffer"):
    """Declares a buffer, directly in a program. With a `count` of 0, the data gives the size.

    `memory` defaults to what `access` implies. An unused buffer is still part of the program's
    interface, so no pass may remove one.
    """

    behaviour, settings = model.PURE, BUFFER_SETTINGS
    handle: ext.Result[BufferType]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        buffer_decl(self)
        if self.operation.parent.name != Program.OPERATION_NAME:
            raise IllFormed("is nested in a statement", fix="move it to the top of the program")


class Let(Statement, name="let", traits=[Pure]):
    """Gives a value a name. It stands for a variable that is never assigned."""

    models, settings, native_from = model.Let, (_NAME,), 0
    value: Value
    named: Result

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        check_result(self, operands[0])


def _check_holds(variable: Kind, value: Kind) -> None:
    if not kinds.holds(variable, value):
        raise IllFormed(
            f"puts {spelling(value)} in a variable of {spelling(variable)}", fix="cast the value"
        )


class Var(Statement, name="var", traits=[Allocates]):
    """Declares a variable of one invocation, and gives it its first value."""

    models, settings, native_from = model.Let, (_NAME,), 0
    notes = ("running",)  # `vyre-remove-return` marks the variable that stands for a Return.
    value: Value
    variable: ext.Result[VarType]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_holds(kind_through(self.variable), operands[0])


class Assign(Statement, name="assign", traits=[Writes]):
    """Gives a variable a new value."""

    models, native_from = model.Assign, 0
    variable: VarHandle
    value: Value

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_holds(*operands)


class Store(Statement, name="store", traits=[Writes]):
    """Writes one element, or nothing if the index is out of bounds."""

    models, native_from = model.Store, 2
    buffer: BufferHandle
    index: Value
    value: Value

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        check_access(self.buffer, Access.READ_WRITE, Access.WRITE_ONLY, Access.WORKGROUP)
        legal = _ELEMENTS_THAT_HOLD.get(operands[2])
        if legal and (element := str(held_type(self.buffer.type))) not in legal:
            raise IllFormed(
                f"cannot put {spelling(operands[2])} in elements of {element}",
                fix="use a `vyre.convert` first",
            )


class If(Statement, name="if"):
    """Runs `then` if `cond` is not zero, and else `otherwise`, which may have no block."""

    models = model.If
    cond: Value
    then: ext.Region
    otherwise: ext.Region

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_body(self)


class Loop(Statement, name="loop"):
    """Runs `body` with its ui32 argument going from `start` up to, but not including, `end`."""

    models, settings = model.Loop, (Setting("name", forms.TEXT, None, "var"),)
    start: Value
    end: Value
    body: ext.Region
    block_arguments = ("ui32",)

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_body(self)


class _Scope(Statement):
    body: ext.Region

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_body(self)


class Block(_Scope, name="block"):
    """A list of statements with a scope of its own."""

    models = model.Block


class Region(_Scope, name="region"):
    """A scope, labelled with the operation that made it and with that operation's parent."""

    models = model.Region
    settings = (
        Setting("generator", forms.TEXT),
        Setting("source", forms.TEXT, None, "source_region"),
    )


class Return(Statement, name="return", traits=[Updates]):
    """Ends the invocation. It is not a terminator, as the canonical form may put ops after it."""

    models = model.Return


class Barrier(Statement, name="barrier", traits=[Updates]):
    """Waits for the rest of the workgroup, or with "grid_sync" for the whole grid."""

    models, settings = model.Barrier, (ordering_but(MemoryOrdering.RELAXED),)


class IndirectDispatch(Statement, name="indirect_dispatch", traits=[Updates]):
    """Takes the numbers of workgroups from the three words at the byte `offset` in `buffer`."""

    models = model.IndirectDispatch
    settings = (Setting("offset", forms.U64, field="count_offset"),)
    buffer: BufferHandle


class _AsyncCopy(Statement, traits=[Updates]):
    settings = (_TAG,)
    source: BufferHandle
    destination: BufferHandle
    offset: Value
    size: Value


class AsyncLoad(_AsyncCopy, name="async_load"):
    """Starts a copy of `size` bytes from `offset` in `source` to the start of `destination`."""

    models = model.AsyncLoad


class AsyncStore(_AsyncCopy, name="async_store"):
    """Starts a copy of `size` bytes from the start of `source` to `offset` in `destination`."""

    models = model.AsyncStore


class AsyncWait(Statement, name="async_wait", traits=[Updates]):
    """Completes the copy that was started under `tag`."""

    models, settings = model.AsyncWait, (_TAG,)


class Trap(Statement, name="trap", traits=[Updates]):
    """Fails the run, reporting `address` and `tag`."""

    models, settings = model.Trap, (_TAG,)
    address: Value


class Resume(Statement, name="resume", traits=[Updates]):
    """A marker that pairs with a trap. Reaching it fails the run."""

    models, settings = model.Resume, (_TAG,)


class AllReduce(Statement, name="all_reduce", traits=[Updates]):
    """Combines `buffer` over the ranks of `group`, in place."""

    models, settings = model.AllReduce, (_COLLECTIVE, _GROUP)
    buffer: BufferHandle


class AllGather(Statement, name="all_gather", traits=[Updates]):
    """Gives each rank, in `output`, the `input` of every rank."""

    models, settings = model.AllGather, (_GROUP,)
    input: BufferHandle
    output: BufferHandle


class ReduceScatter(Statement, name="reduce_scatter", traits=[Updates]):
    """Combines `input` over the ranks, and gives each its own part in `output`."""

    models, settings = model.ReduceScatter, (_COLLECTIVE, _GROUP)
    input: BufferHandle
    output: BufferHandle


class Broadcast(Statement, name="broadcast", traits=[Updates]):
    """Copies the `buffer` of rank `root` to every rank."""

    models, settings = model.Broadcast, (Setting("root", forms.U32), _GROUP)
    buffer: BufferHandle


class OpaqueStatement(Statement, name="opaque_statement", traits=[Updates]):
    """A statement defined by the extension that is registered for `kind`."""

    models, settings = model.OpaqueNode, EXTENSION_SETTINGS
    # In a kernel it is what the extension's `lower` method builds, which is given every buffer.
    behaviour = model.Behaviour(model.Effect.UNKNOWN)
