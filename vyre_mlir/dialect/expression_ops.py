"""The ops of expressions, apart from the operators, which are in `operator_ops.py`."""

import contextlib
from collections.abc import Sequence
from typing import Any

from vyre_mlir import ir as model
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import AXIS, IllFormed, Setting
from vyre_mlir.dialect.base import (
    Fields,
    MayFault,
    Pure,
    Reads,
    ReadsOrFaults,
    Updates,
    UpdatesUnlessPure,
)
from vyre_mlir.dialect.constants import LITERAL, literal_kind
from vyre_mlir.dialect.mlir import ext, ir
from vyre_mlir.dialect.source_op import (
    BufferHandle,
    Expression,
    Result,
    Value,
    VarHandle,
    kind_through,
)
from vyre_mlir.dialect.statement_ops import EXTENSION_SETTINGS, check_access, ordering_but
from vyre_mlir.dialect.types import ELEMENT, AnyType, BufferType, held_type, kind_of
from vyre_mlir.ir import (
    Access,
    AtomicOp,
    DataType,
    MemoryOrdering,
    OpaqueOp,
    SubgroupReduceOp,
)


class Constant(Expression, name="constant", traits=[Pure]):
    """A literal, with its exact bits. An si64 literal gives a ui64 value."""

    behaviour, settings = model.PURE, (Setting("value", LITERAL),)
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return literal_kind(fields["value"])


class Get(Expression, name="get", traits=[Reads]):
    """Reads the current value of a variable."""

    models, native_from = model.Var, 0
    variable: VarHandle
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return operands[0]


class Load(Expression, name="load", traits=[ReadsOrFaults]):
    """Reads one element, or gives zero out of bounds. An index that does not fit a ui32 faults."""

    models = model.Load
    buffer: BufferHandle
    index: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return operands[0]

    def may_fault(self) -> bool:
        return not kinds.is_word(kind_of(self.index.type))


class BufLen(Expression, name="buf_len", traits=[Pure]):
    """The number of elements that a buffer has in this run."""

    models = model.BufLen
    buffer: BufferHandle
    out: Result


class Id(Expression, traits=[Pure]):
    settings = (AXIS,)
    out: Result


class InvocationId(Id, name="invocation_id"):
    """The invocation's position in the grid."""

    models = model.InvocationId


class WorkgroupId(Id, name="workgroup_id"):
    """The workgroup's position in the grid."""

    models = model.WorkgroupId


class LocalId(Id, name="local_id"):
    """The invocation's position in its workgroup."""

    models = model.LocalId


class SubgroupLocalId(Expression, name="subgroup_local_id", traits=[Pure]):
    """The invocation's lane in its subgroup."""

    models = model.SubgroupLocalId
    out: Result


class SubgroupSize(Expression, name="subgroup_size", traits=[Pure]):
    """The number of lanes in a subgroup, which is 32 on every device."""

    models = model.SubgroupSize
    out: Result


class Select(Expression, name="select", traits=[Pure]):
    """`true_value` if `cond` is not zero, and else `false_value`."""

    models, native_from = model.Select, 1
    cond: Value
    true_value: Value
    false_value: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        joined = kinds.join(*operands[1:])
        return joined if all(kinds.holds(joined, each) for each in operands[1:]) else None


class Cast(Expression, name="cast", traits=[MayFault]):
    """Converts to the element type `to`. The result is a value type, so `to = ui8` gives a ui32."""

    models, settings = model.Cast, (Setting("to", ELEMENT, field="target"),)
    value: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.cast_kind(fields["target"], operands[0])

    @classmethod
    def takes(cls) -> str:
        return "a value that converts to its target, by way of ui32 or f32"

    def may_fault(self) -> bool:
        source, target = kind_of(self.value.type), self.fields()["target"]
        if source == kinds.U64:
            return target in (DataType.U32, DataType.I32)
        return source.width is None


class Fma(Expression, name="fma", traits=[Pure]):
    """`a * b + c`, rounded once. A ui32 operand is read as the bits of an f32."""

    models, native_from = model.Fma, 0
    a: Value
    b: Value
    c: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.fma_kind(*operands)

    @classmethod
    def takes(cls) -> str:
        return "floats"


def with_expected(operands: Sequence[Any]) -> Sequence[Any]:
    """An atomic's index, its expected value or None, and its value."""
    return operands if len(operands) == 3 else [operands[0], None, operands[1]]


class Atomic(Expression, name="atomic", traits=[Updates]):
    """Updates one ui32 element atomically, and gives its old value.

    Only a compare-exchange has the operand `expected`, which is optional for the weak one.
    """

    models = model.Atomic
    settings = (
        Setting("op", forms.either(forms.choice(AtomicOp), forms.OPAQUE_OP, OpaqueOp)),
        ordering_but(MemoryOrdering.GRID_SYNC),
    )
    buffer: BufferHandle
    index: Value
    expected: Value | None
    value: Value
    out: Result

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        return with_expected(operands)

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        super().check(operands, fields)
        check_access(self.buffer, Access.READ_WRITE)
        if str(element := held_type(self.buffer.type)) != "ui32":
            raise IllFormed(f"cannot update elements of {element}", fix="use a buffer of ui32")
        counts = {AtomicOp.COMPARE_EXCHANGE: (2,), AtomicOp.COMPARE_EXCHANGE_WEAK: (1, 2)}
        if (given := len(operands) - 2) not in counts.get(fields["op"], (1,)):
            raise IllFormed(
                f"has {given} values after its index",
                fix="give one, or for a compare-exchange the expected and the new",
            )


class AcrossLanes(Expression, traits=[Updates]):
    """A subgroup op. It is not marked pure, or `cse` would merge two that different lanes reach."""

    @classmethod
    def takes(cls) -> str:
        return "ui32 or si32, or f32 unless it is bitwise"


class SubgroupBallot(AcrossLanes, name="subgroup_ballot"):
    """A word with bit i set if `cond` is true in lane i.

    Like the operand of the other subgroup ops, `cond` is evaluated again in every lane, even in one
    that took another branch. That evaluation starts from the lets and variables that `cond` uses.
    """

    models = model.SubgroupBallot
    cond: Value
    out: Result


class SubgroupShuffle(AcrossLanes, name="subgroup_shuffle"):
    """The value that `value` has in the given lane, or zero if there is no such lane."""

    models = model.SubgroupShuffle
    value: Value
    lane: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.subgroup_kind(operands[0])


class SubgroupReduce(AcrossLanes, name="subgroup_reduce"):
    """The reduction of `value` over every lane of the subgroup, in lane order."""

    models, settings = model.SubgroupReduce, (Setting("op", forms.choice(SubgroupReduceOp)),)
    value: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.subgroup_kind(operands[0], fields["op"])


class _Foreign(Expression):
    """An op whose meaning is defined outside the dialect, so that its result may have any kind."""

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.ANY

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        kind_of(self.result.type)


class Argument(Expression, name="argument", traits=[Pure]):
    """Passes a value or a whole buffer to an op that takes any number of operands.

    IRDL gives all such operands one type. A call takes only arguments, and `vyre.index`,
    `vyre.fail` and `vyre.print` need them only for values whose types differ.
    """

    behaviour, native_from = model.PURE, 0
    value: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.ANY

    def operand_kinds(self) -> list[Kind]:
        is_buffer = isinstance(self.value.type, BufferType)
        return [kind_through(self.value) if is_buffer else kind_of(self.value.type)]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        super().check(operands, fields)
        if not all(getattr(use.owner, "is_variadic", False) for use in self.result.uses):
            raise IllFormed("is used by an op that takes no arguments", fix="use its operand there")


def passed_values(op: ir.Operation) -> list[ir.Value]:
    """An op's operands, with each `vyre.argument` replaced by the value that it passes."""
    if not op.opview.is_variadic:
        return list(op.operands)
    return [it.owner.value if isinstance(it.owner, Argument) else it for it in op.operands]


class Call(_Foreign, name="call", traits=[Updates]):
    """The result of the program `callee`. Each operand is a `vyre.argument`."""

    models, settings = model.Call, (Setting("callee", forms.TEXT, field="op_id"),)
    is_variadic = True
    arguments: Sequence[ext.Operand[AnyType]]
    out: Result

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [tuple(operands)]


class Opaque(_Foreign, name="opaque", traits=[UpdatesUnlessPure]):
    """An expression defined by the extension that is registered for `kind`."""

    models, settings = model.OpaqueExpr, EXTENSION_SETTINGS
    # In a kernel it is what the extension's `lower` method builds, which is given only the ids.
    behaviour = model.Behaviour(model.Effect.VARIES)
    out: Result

    def is_pure(self) -> bool:
        # MLIR calls this, so it must not raise. Export reports a missing decoder or a bad payload.
        with contextlib.suppress(Exception):
            kind, payload = self.fields().values()
            return bool(model.EXPR_DECODERS[kind](payload).cse_safe())
        return False


# The bindings' accessors for optional and variadic operands need `operandSegmentSizes`, which these
# ops do not have.
Call.arguments = property(lambda op: op.operands)  # type: ignore[assignment]
Atomic.expected = property(lambda op: op.operands[2] if len(op.operands) == 4 else None)
Atomic.value = property(lambda op: op.operands[len(op.operands) - 1])
