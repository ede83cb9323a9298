"""Computes an op on literals, and says where a literal or another value may take an op's place.

A simplified program must still pass upstream's validator, and keep its meaning as wire bytes.
"""

import numpy as np

from vyre_mlir import ir as model
from vyre_mlir.analysis.validation.static_types import binary_result, unary_result
from vyre_mlir.dialect import expression_ops, statement_ops
from vyre_mlir.dialect.buffers import buffer_decl
from vyre_mlir.dialect.constants import typed_bits
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.operator_ops import Binary, Unary
from vyre_mlir.dialect.types import BUILTIN_ELEMENTS, data_type_of, held_type
from vyre_mlir.errors import VyreError
from vyre_mlir.ir import BinaryOp, DataType
from vyre_mlir.reference import operators
from vyre_mlir.reference.values import BOOL, F32, I32, U32, Value, flush

DTYPES = {DataType.U32: U32, DataType.I32: I32, DataType.F32: F32, DataType.BOOL: BOOL}
_BY_SPELLING = {BUILTIN_ELEMENTS[type]: type for type in DTYPES}
_NEGATIVE_ZERO = model.LitF32(0x8000_0000)  # The wire format turns it into +0.0.
# A block stands for the loop whose counter it defines.
_ALWAYS_PLAIN = (expression_ops.Constant, expression_ops.BufLen, expression_ops.Id, ir.Block)


def plain_type(value: ir.Value, known: dict[ir.Value, DataType | None]) -> DataType | None:
    """The value's type, if it is a 32-bit one and the validator surely gives it the same.

    The validator's types are not always those of run time: to it, `bit_and` of two i32 is a u32.
    """
    pending = [value]
    while pending:
        top = pending[-1]
        if missing := [each for each in _typing_operands(top) if each not in known]:
            pending += missing
        else:
            known[pending.pop()] = _agreed_type(top, [known[it] for it in _typing_operands(top)])
    return known[value]


def _typing_operands(value: ir.Value) -> list[ir.Value]:
    op = value.owner
    if isinstance(op, expression_ops.Select):
        return [op.true_value, op.false_value]
    passing = Binary | Unary | expression_ops.Get | statement_ops.Let | statement_ops.Var
    return list(op.operands) if isinstance(op, passing) else []


def _agreed_type(value: ir.Value, operands: list[DataType | None]) -> DataType | None:
    op = value.owner
    held = held_type(value.type) if isinstance(op, statement_ops.Var) else value.type
    actual = _BY_SPELLING.get(str(held))
    static: DataType | None = actual
    if isinstance(op, Binary):
        static = binary_result(op.fields()["op"], *operands)
    elif isinstance(op, Unary):
        static = unary_result(op.fields()["op"], *operands)
    elif isinstance(op, expression_ops.Cast):
        static = op.fields()["target"]
    elif isinstance(op, expression_ops.Load):
        static = data_type_of(held_type(op.buffer.type))
    elif operands:
        static = operands[0] if len(set(operands)) == 1 else None
    elif not isinstance(op, _ALWAYS_PLAIN):
        return None
    return actual if static == actual else None


def literal_of(value: ir.Value) -> Value | None:
    """The number that a value is known to be, as the interpreter holds it."""
    while isinstance(value.owner, statement_ops.Let):
        value = value.owner.value
    if not isinstance(value.owner, expression_ops.Constant):
        return None
    type, bits = typed_bits(value.owner.fields()["value"]) or (None, 0)
    if type not in DTYPES:
        return None
    word = np.array([bits], U32)
    number: Value = word.astype(BOOL) if type == DataType.BOOL else word.view(DTYPES[type])
    return flush(number) if type == DataType.F32 else number


def as_literal(number: Value) -> model.Expr:
    if number.dtype == F32:
        return model.LitF32(number.view(U32).item())
    literal: model.Expr = {U32: model.LitU32, I32: model.LitI32, BOOL: model.LitBool}[number.dtype](
        number.item()
    )
    return literal


def evaluate(op: ir.OpView, operands: list[Value]) -> Value | None:
    """What the interpreter gives for an operator, a cast or an Fma. None if it faults."""
    fields = op.fields()
    try:
        with np.errstate(all="ignore"):
            if isinstance(op, Binary):
                return operators.binary(fields["op"], *operands)
            if isinstance(op, Unary):
                return operators.unary(fields["op"], *operands)
            if isinstance(op, expression_ops.Cast):
                return operators.cast(fields["target"], *operands)
            return operators.fused_multiply_add(*operands)
    except VyreError:
        return None


def may_replace(value: ir.Value, replacement: ir.Value | Value) -> bool:
    """The validator refuses a literal divisor of 0, and a literal index past a store's buffer."""
    while isinstance(replacement, ir.Value) and isinstance(replacement.owner, expression_ops.Cast):
        replacement = replacement.owner.value
    number = replacement if isinstance(replacement, np.ndarray) else literal_of(replacement)
    if number is None:
        return True
    if as_literal(number) == _NEGATIVE_ZERO:
        return False
    for use in value.uses:
        user, is_second = use.owner, use.operand_number == 1
        if isinstance(user, statement_ops.Store) and is_second:
            if (count := buffer_decl(user.buffer.owner).count) and not 0 <= number.item() < count:
                return False
        elif not number.item() and _is_divisor(user, is_second):
            return False
    return True


def _is_divisor(user: ir.OpView, is_second: bool) -> bool:
    if isinstance(user, expression_ops.Cast):
        return any(_is_divisor(it.owner, it.operand_number == 1) for it in user.result.uses)
    return is_second and user.fixed.get("op") in (BinaryOp.DIV, BinaryOp.MOD)
