"""What every op of a program shares: one declaration gives its IRDL, verifier and Python value."""

from collections.abc import Sequence
from typing import Any

from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect.attributes import REQUIRED, IllFormed, read_settings
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.mlir import ext, ir
from vyre_mlir.dialect.types import BufferType, VarType, data_type_of, held_type, kind_of, spelling

Fields = dict[str, Any]

# A type annotation in an op class declares an operand, result or region.
Value = ext.Operand[Any]
BufferHandle = ext.Operand[BufferType]
VarHandle = ext.Operand[VarType]
Result = ext.Result[Any]

TERMINATOR = "gpu.yield"  # Stock tools that load our IRDL know no terminator of ours.


def kind_through(value: ir.Value) -> Kind:
    """The kind of a value, or of what is read through a handle."""
    type_ = value.type
    if isinstance(type_, BufferType):
        return kinds.load_kind(data_type_of(held_type(type_)))
    return kind_of(held_type(type_) if isinstance(type_, VarType) else type_)


class SourceOp(Vyre.Operation):
    """An op of a Vyre program.

    A subclass sets `models`, the statement or expression that it stands for; `settings`, its
    attributes; and `fixed`, the fields of the model that its name implies. Its operands are the
    model's buffers and then the model's own operands.
    """

    models = object  # type: Any
    settings = ()  # type: Any
    block_arguments = ()  # type: Any
    fixed = {}  # type: Any  # noqa: RUF012

    def __init_subclass__(cls, **keywords: Any) -> None:
        required = [s for s in vars(cls).get("settings", ()) if s.default is REQUIRED]
        # An attribute gets an accessor, and that of `name` would hide the op's own name.
        cls.__annotations__ |= {s.name: s.form.constraint for s in required if s.name != "name"}
        super().__init_subclass__(**keywords)
        operands = [field for field in cls._fields if isinstance(field, ext.OperandDef)]
        cls.handle_count = sum(field.constraint in (BufferType, VarType) for field in operands)

    @staticmethod
    def _generate_segments(fields: object) -> None:
        """No op has two operands of varying number, so none needs `operandSegmentSizes`."""

    def fields(self) -> Fields:
        """The op's attributes, and what its name implies, as Python values."""
        return {**self.fixed, **read_settings(self.settings, self)} if self.settings else self.fixed

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        """Raise `IllFormed` if the op breaks a rule of its own."""

    def check_place(self) -> None:
        parent = self.operation.parent
        if parent is None or not isinstance(parent.opview, SourceOp):
            raise IllFormed("stands outside a program. Fix: move it into a `vyre.program`.")

    def operand_kinds(self) -> list[Kind]:
        return [
            kind_through(value) if position < self.handle_count else kind_of(value.type)
            for position, value in enumerate(self.operands)
        ]

    # Unlike `verify_invariants`, this hook runs after IRDL has counted operands and results.
    def verify_region_invariants(self) -> bool:
        try:
            self.check_place()
            for region in self.regions:
                _check_region(region, self.block_arguments)
            self.check(self.operand_kinds(), self.fields())
        except IllFormed as problem:
            self.location.emit_error(f"'{self.operation.name}' op {problem}")
            return False
        return True


def _check_region(region: ir.Region, arguments: Sequence[str]) -> None:
    if len(region.blocks) > 1:
        raise IllFormed("has a region of several blocks. Fix: use `vyre.if` and `vyre.loop`.")
    for block in region.blocks:
        if [str(argument.type) for argument in block.arguments] != list(arguments):
            wanted = f"one {arguments[0]}" if arguments else "none"
            raise IllFormed(f"has a block with the wrong arguments. Fix: give it {wanted}.")
        *inside, last = block.operations
        if last.operation.name != TERMINATOR or len(last.operands):
            raise IllFormed(
                f"has a block that ends wrongly. Fix: end it with a bare `{TERMINATOR}`."
            )
        for op in inside:
            if not isinstance(op, SourceOp):
                raise IllFormed(
                    f"holds '{op.operation.name}', which no program can. "
                    "Fix: use the dialect's statements and expressions."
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
        """What to give the op when `infer` finds no kind."""
        return "operands of other types"

    def check(self, operands: Sequence[Kind], fields: Fields) -> None:
        kind = self.infer(operands, fields)
        if kind is None:
            given = " and ".join(map(spelling, operands))
            raise IllFormed(f"cannot take {given}. Fix: cast, to give it {self.takes()}.")
        check_result(self, kind)


def check_result(op: SourceOp, kind: Kind) -> None:
    if kind_of(op.result.type) != kind:
        raise IllFormed(f"gives {spelling(kind)}, not {op.result.type}. Fix: change its type.")
