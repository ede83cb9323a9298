"""The ops of the native nodes, which say what Vyre's wire format cannot."""

from collections.abc import Sequence
from typing import Any

from vyre_mlir import ir as model
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import IllFormed, Setting
from vyre_mlir.dialect.base import Fields, MayFault, Updates, Writes
from vyre_mlir.dialect.buffers import buffer_decl
from vyre_mlir.dialect.expression_ops import Atomic, passed_values, with_expected
from vyre_mlir.dialect.source_op import BufferHandle, Expression, Result, Statement, Value
from vyre_mlir.dialect.statement_ops import check_access
from vyre_mlir.dialect.types import data_type_of, held_type, kind_of, spelling
from vyre_mlir.errors import InputError
from vyre_mlir.ir import Access, AtomicOp, DataType
from vyre_mlir.ir.messages import check_template
from vyre_mlir.ir.native import MAX_AXES, UPDATE_OPS, update_type

_MESSAGE = Setting("message", forms.TEXT)


class Index(Expression, name="index", traits=[MayFault]):
    """The row-major position of an element, from an index on each axis and then each axis's extent.

    An index is a ui32 or an si32, and is compared with its ui32 extent by value. If one is out of
    range, the position is 2³² - 1, at which no access touches memory. A `checked` index then also
    fails the run, with an error that names `array`.
    """

    models, is_variadic = model.Index, True
    settings = (Setting("array", forms.TEXT), Setting("checked", forms.FLAG, False))
    values: Sequence[Value]
    out: Result

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        axes = len(operands) // 2
        return tuple(operands[:axes]), tuple(operands[axes:])

    def may_fault(self) -> bool:
        return bool(self.fields()["checked"])

    def operand_kinds(self) -> list[Kind]:
        return [kind_of(value.type) for value in self.values]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        super().check(operands, fields)
        if len(operands) % 2 or not 1 <= len(operands) // 2 <= MAX_AXES:
            raise IllFormed(
                f"has {len(operands)} operands",
                fix=f"give from 1 to {MAX_AXES} indices, and then as many extents",
            )
        indices, shape = self.arrange(operands)
        if not (set(indices) <= {kinds.U32, kinds.I32} and set(shape) == {kinds.U32}):
            raise IllFormed(
                f"cannot take {' and '.join(map(spelling, operands))}",
                fix="cast each index to ui32 or si32, and each extent to ui32",
            )


class TypedAtomic(Expression, name="typed_atomic", traits=[Updates]):
    """Updates one float or integer element of up to 32 bits atomically, and gives its old value.

    The element is widened to an f32, an si32 or a ui32, which is the type of the values and of the
    result. Only a compare-exchange has the operand `expected`. There a NaN equals a NaN, and 0.0
    differs from -0.0. "min" and "max" keep the old value unless `value` is strictly beyond it.
    """

    models, settings = model.Update, (Setting("op", forms.choice(UPDATE_OPS)),)
    buffer: BufferHandle
    index: Value
    expected: Value | None
    value: Value
    out: Result

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return operands[-1]

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        return with_expected(operands)

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        check_access(self.buffer, Access.READ_WRITE, Access.WRITE_ONLY, Access.WORKGROUP)
        element, values = held_type(self.buffer.type), operands[2:]
        widened = update_type(fields["op"], data_type_of(element))
        if widened is None:
            raise IllFormed(
                f"cannot {fields['op']} elements of {element}",
                fix="use integers of up to 32 bits, or such floats unless it is bitwise",
            )
        if len(values) != 1 + (fields["op"] is AtomicOp.COMPARE_EXCHANGE):
            raise IllFormed(
                f"has {len(values)} values after its index",
                fix="give one, or for a compare-exchange the expected and the new",
            )
        if set(values) != {kind := kinds.value_kind(widened)}:
            raise IllFormed(
                f"cannot update elements of {element} with {' and '.join(map(spelling, values))}",
                fix=f"cast to {spelling(kind)}",
            )
        super().check(operands, fields)


class _Message(Statement, traits=[Updates]):
    is_variadic = True
    values: Sequence[Value]

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [tuple(operands)]

    def operand_kinds(self) -> list[Kind]:
        return [kind_of(value.type) for value in self.values]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        for kind in operands:
            if kind not in kinds.SHOWN:
                raise IllFormed(
                    f"cannot show {spelling(kind)}", fix="cast it to ui32, si32, f32 or i1"
                )
        try:
            check_template(fields["message"], [kinds.SHOWN[kind] for kind in operands])
        except InputError as error:
            raise IllFormed(f"cannot be shown: {error.cause}", fix=error.fix) from None


class Fail(_Message, name="fail"):
    """Fails the run with `message`, which has a field such as `{}` or `{:.2f}` for each value.

    A launch waits to learn whether it has failed, unless that is `deferred` to the next wait.
    """

    models = model.Fail
    settings = (_MESSAGE, Setting("fix", forms.TEXT, ""), Setting("deferred", forms.FLAG, False))


class Print(_Message, name="print"):
    """Writes `message` to standard output. It has a field such as `{:.2f}` for each value."""

    models, settings = model.Print, (_MESSAGE,)


class Threads(Statement, name="threads", traits=[Writes]):
    """With no grid given, covers the three thread counts from element `index` of `buffer` on."""

    models, settings = model.Threads, (Setting("index", forms.U32),)
    buffer: BufferHandle

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        buffer = buffer_decl(self.buffer.owner)
        if buffer.access is not Access.UNIFORM or buffer.element != DataType.U32:
            raise IllFormed(
                f"cannot take its counts from {buffer.name!r}", fix='use a "uniform" buffer of ui32'
            )


class Remark(Statement, name="remark", traits=[Writes]):
    """Does nothing at run time. The compiler adds `text` to the kernel's remarks."""

    models, settings = model.Remark, (Setting("text", forms.TEXT),)


# As for `vyre.call` and `vyre.atomic`, the bindings' own accessors do not work. These ones also
# look through each `vyre.argument`.
Index.values = Fail.values = Print.values = property(passed_values)  # type: ignore[assignment]
Index.indices = property(lambda op: op.arrange(op.values)[0])
Index.shape = property(lambda op: op.arrange(op.values)[1])
TypedAtomic.expected, TypedAtomic.value = Atomic.expected, Atomic.value
