"""The base classes of the ops that make up a program, with the checks that they all share."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect.attributes import IllFormed
from vyre_mlir.dialect.base import Fields, Op
from vyre_mlir.dialect.mlir import ext, ir
from vyre_mlir.dialect.types import BufferType, VarType, data_type_of, held_type, kind_of, spelling
from vyre_mlir.ir.effects import UNDECLARED

Value: TypeAlias = ext.Operand[Any]
BufferHandle: TypeAlias = ext.Operand[BufferType]
VarHandle: TypeAlias = ext.Operand[VarType]
Result: TypeAlias = ext.Result[Any]

# IRDL cannot declare a terminator, so blocks end in one that stock tools already know.
TERMINATOR = "gpu.yield"


def kind_through(value: ir.Value) -> Kind:
    """The kind of a value, or of what is read through a handle."""
    type_ = value.type
    if isinstance(type_, BufferType):
        return kinds.load_kind(data_type_of(held_type(type_)))
    return kind_of(held_type(type_) if isinstance(type_, VarType) else type_)


class SourceOp(Op):
    """An op of a Vyre program, as opposed to an op of kernel IR.

    `models` is the class of the statement or expression that the op stands for. The op's operands
    are that class's buffers, followed by its operands. The op has that class's `behaviour`, unless
    it declares another. An op with `is_variadic` takes any number of values. The operands
    from position `native_from` on may have the kinds that Vyre lacks.
    """

    models = object  # type: Any
    is_variadic = False
    native_from = math.inf
    behaviour = UNDECLARED
    block_arguments = ()  # type: Any

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "behaviour" not in vars(cls):
            cls.behaviour = getattr(cls.models, "behaviour", UNDECLARED)
        operands = [field for field in cls._fields if isinstance(field, ext.OperandDef)]
        cls.handle_count = sum(field.constraint in (BufferType, VarType) for field in operands)

    @staticmethod
    def _generate_segments(fields: object) -> None:
        """Omit `operandSegmentSizes`, since no op has two optional or variadic operands."""

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        """Raise `IllFormed` if the op breaks a rule of its own."""

    def arrange(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Arrange the operands that follow the handles as the operand fields of `models`."""
        return operands

    def check_place(self) -> None:
        parent = self.operation.parent
        if parent is None or not isinstance(parent.opview, SourceOp):
            raise IllFormed("stands outside a program", fix="move it into a `vyre.program`")

    def operand_kinds(self) -> list[Kind]:
        return [
            kind_through(value) if position < self.handle_count else kind_of(value.type)
            for position, value in enumerate(self.operands)
        ]

    def check_rules(self) -> None:
        self.check_place()
        for region in self.regions:
            _check_region(region, self.block_arguments)
        operands = self.operand_kinds()
        for position, kind in enumerate(operands):
            if position < self.native_from and kind in kinds.NATIVE:
                raise IllFormed(f"cannot take {spelling(kind)}", fix="use a `vyre.convert` first")
        self.check(operands, self.fields())


def _check_region(region: ir.Region, arguments: Sequence[str]) -> None:
    if len(region.blocks) > 1:
        raise IllFormed("has a region of several blocks", fix="use `vyre.if` and `vyre.loop`")
    for block in region.blocks:
        if [str(argument.type) for argument in block.arguments] != list(arguments):
            wanted = f"one {arguments[0]}" if arguments else "none"
            raise IllFormed("has a block with the wrong arguments", fix=f"give it {wanted}")
        *inside, last = block.operations
        if last.operation.name != TERMINATOR or len(last.operands):
            raise IllFormed(
                "has a block that ends wrongly", fix=f"end it with a bare `{TERMINATOR}`"
            )
        for op in inside:
            if not isinstance(op, SourceOp):
                raise IllFormed(
                    f"holds '{op.operation.name}', which no program can",
                    fix="use the dialect's statements and expressions",
                )


class Statement(SourceOp):
    """An op that becomes a statement."""


class Expression(SourceOp):
    """An op that becomes an expression."""

    @classmethod
    def infer(cls, operands: Sequence[Kind], fields: Fields) -> Kind | None:
        """The kind of the result, or None if the op cannot take these operands."""
        return kinds.U32

    @classmethod
    def takes(cls) -> str:
        """The operands that the op accepts, in words, for the fix of a type error."""
        return "operands of other types"

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        kind = self.infer(operands, fields)
        if kind is None:
            given = " and ".join(map(spelling, operands))
            raise IllFormed(f"cannot take {given}", fix=f"cast, to give it {self.takes()}")
        check_result(self, kind)


def check_result(op: SourceOp, kind: Kind) -> None:
    if kind_of(op.result.type) != kind:
        raise IllFormed(f"gives {spelling(kind)}, not {op.result.type}", fix="change its type")
