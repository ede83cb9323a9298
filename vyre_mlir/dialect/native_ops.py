"""The ops of the native nodes, which say what Vyre's wire format cannot."""

from collections.abc import Sequence
from typing import Any

from vyre_mlir import ir as model
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import IllFormed, Setting
from vyre_mlir.dialect.base import Allocates, Fields, MayFault, Pure, Updates, Writes
from vyre_mlir.dialect.buffers import LOCAL_SETTINGS, buffer_decl
from vyre_mlir.dialect.expression_ops import Atomic, Id, passed_values, with_expected
from vyre_mlir.dialect.mlir import ext
from vyre_mlir.dialect.source_op import BufferHandle, Expression, Result, Statement, Value
from vyre_mlir.dialect.statement_ops import check_access
from vyre_mlir.dialect.types import ELEMENT, BufferType, data_type_of, held_type, kind_of, spelling
from vyre_mlir.errors import InputError
from vyre_mlir.ir import Access, AtomicOp, DataType, MathOp
from vyre_mlir.ir.messages import check_template
from vyre_mlir.ir.native import MAX_AXES, UPDATE_OPS, check_form, update_type

_MESSAGE = Setting("message", forms.TEXT)


def _check_form(item: model.Item) -> None:
    try:
        check_form(item)
    except InputError as error:
        raise IllFormed(f"is ill-formed: {error.cause}", fix=error.fix) from None


class _Conversion(Expression, traits=[Pure]):
    settings, native_from = (Setting("to", ELEMENT, field="target"),), 0
    value: Value
    out: Result

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_form(self.models(fields["target"], model.LitU32(0)))
        super().check(operands, fields)


class Convert(_Conversion, name="convert"):
    """The same number as a `to`. Integers wrap, and floats saturate, with a NaN giving 0.

    A float result is rounded once. `to = f64` gives a double, and f16 and bf16 give an f32.
    """

    models = model.Convert

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.convert_kind(fields["target"], operands[0])

    @classmethod
    def takes(cls) -> str:
        return "an f32 or a double, or an integer or an i1 unless `to` is f16 or bf16"


class Bitcast(_Conversion, name="bitcast"):
    """The same bits as a `to`. `to = f64` gives a double. An f32 is flushed, on either side."""

    models = model.Bitcast

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.bitcast_kind(fields["target"], operands[0])

    @classmethod
    def takes(cls) -> str:
        return "a value as wide as `to`"


class Math(Expression, traits=[Pure]):
    """The family of the functions that Vyre lacks, which has an op for each `MathOp`."""

    models, native_from = model.Math, 0

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        return kinds.math_kind(*operands)

    @classmethod
    def takes(cls) -> str:
        return "only f32 or only doubles"

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [tuple(operands)]


def _declare(op: MathOp) -> Any:
    operands = ("operand",) if op.arity == 1 else ("lhs", "rhs")
    members = {
        "__doc__": "As in C, on f32 or on doubles.",
        "__module__": __name__,
        "__annotations__": dict.fromkeys(operands, Value) | {"out": Result},
        "fixed": {"op": op},
    }
    return type(op.name.title(), (Math,), members, name=str(op))


MATH_OPS: dict[MathOp, Any] = {op: _declare(op) for op in MathOp}


class GridSize(Id, name="grid_size"):
    """The number of workgroups that run."""

    models = model.GridSize


class Local(Statement, name="local", traits=[Allocates]):
    """Declares an array of `count` zeros, of which each invocation has its own copy.

    Only `vyre.load`, `vyre.store` and `vyre.buf_len` take its handle.
    """

    models, settings, behaviour = model.Local, LOCAL_SETTINGS, model.PURE
    handle: ext.Result[BufferType]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        _check_form(model.Local(element=buffer_decl(self).element, **fields))
        for use in self.handle.uses:
            if getattr(use.owner, "models", None) not in (model.Load, model.Store, model.BufLen):
                raise IllFormed(
                    f"is used by '{use.owner.operation.name}'", fix="only load from it and store"
                )


class Index(Expression, name="index", traits=[MayFault]):
    """The row-major position of an element, from an index on each axis and then each axis's extent.

    An index is any integer, and is compared with its ui32 extent by value. If one is out of
    range, the position is 2³² - 1, at which no access touches memory. A `checked` index then also
    fails the run, with an error that names `array`.
    """

    models, is_variadic, native_from = model.Index, True, 0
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
        if not (set(indices) <= set(kinds.INTEGERS) and set(shape) == {kinds.U32}):
            raise IllFormed(
                f"cannot take {' and '.join(map(spelling, operands))}",
                fix="cast each index to an integer, and each extent to ui32",
            )


class TypedAtomic(Expression, name="typed_atomic", traits=[Updates]):
    """Updates one float or integer element atomically, and gives its old value.

    The values and the result have the element's type, widened to 32 bits, or a double for an
    f64. Only a compare-exchange has the operand `expected`. There a NaN equals a NaN, and 0.0
    differs from -0.0. "min" and "max" keep the old value unless `value` is strictly beyond it.
    """

    models, settings = model.Update, (Setting("op", forms.choice(UPDATE_OPS)),)
    native_from = 2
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
                fix="use integers, or floats unless it is bitwise",
            )
        if len(values) != 1 + (fields["op"] is AtomicOp.COMPARE_EXCHANGE):
            raise IllFormed(
                f"has {len(values)} values after its index",
                fix="give one, or for a compare-exchange the expected and the new",
            )
        if set(values) != {kind := kinds.native_kind(widened)}:
            raise IllFormed(
                f"cannot update elements of {element} with {' and '.join(map(spelling, values))}",
                fix=f"cast to {spelling(kind)}",
            )
        super().check(operands, fields)


class _Message(Statement, traits=[Updates]):
    is_variadic, native_from = True, 0
    values: Sequence[Value]

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [tuple(operands)]

    def operand_kinds(self) -> list[Kind]:
        return [kind_of(value.type) for value in self.values]

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        for kind in operands:
            if kind not in kinds.SHOWN:
                raise IllFormed(
                    f"cannot show {spelling(kind)}", fix="cast it to an integer, f32 or i1"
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
