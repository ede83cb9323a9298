"""The validator's types, and the rules that operators and casts put on them.

These are upstream's static types, kept so that the error codes match. They are not the kinds that
values have at run time: here the `bit_and` of two i32 is a u32. None stands for an unknown type.
"""

from __future__ import annotations

from collections.abc import Iterator

from vyre_mlir.analysis.operators import Check, operator
from vyre_mlir.ir import BinaryOp, DataType, OpaqueOp, UnaryOp

Type = DataType | None
Finding = tuple[str, tuple[object, ...]]
"""A rule's code, with the values that its message shows."""

U32, I32, U64, I64 = DataType.U32, DataType.I32, DataType.U64, DataType.I64
F32, BOOL = DataType.F32, DataType.BOOL

_TYPE_PRESERVING = (Check.ARITHMETIC, Check.DIVISION, Check.SATURATING)

# For the operators whose operands are judged one by one: the code, and the types that pass.
_BINARY_RULES = {
    Check.REMAINDER: ("V089", (U32, I32)),
    Check.SHIFT: ("V094", (U32,)),
    Check.LOGICAL: ("V095", (U32, BOOL)),
}
_UNARY_RULES = {
    Check.NEGATION: ("V099", (U32, F32)),
    Check.LOGICAL: ("V100", (U32, BOOL)),
    Check.BIT_COUNTING: ("V101", (U32, I32, U64)),
    Check.FLOAT: ("V102", (F32,)),
    Check.CLASSIFYING: ("V102", (F32,)),
    Check.UNPACKING: ("V103", (U32, I32)),
}
_UNARY_RESULTS = {Check.LOGICAL: BOOL, Check.CLASSIFYING: BOOL, Check.FLOAT: F32}

_INTEGERS = {DataType.U8, DataType.U16, U32, U64, DataType.I8, DataType.I16, I32, I64}
_CASTS = {
    (source, target)
    for sources, targets in (
        ({*_INTEGERS, BOOL}, {*_INTEGERS, BOOL}),
        ({U32, I32, BOOL}, {F32, DataType.VEC2_U32, DataType.VEC4_U32}),
        ({U64, DataType.VEC4_U32}, {DataType.VEC2_U32}),
        ({DataType.VEC2_U32, DataType.VEC4_U32}, {U32, I32, U64, BOOL}),
        ({F32}, {U32, I32, BOOL, DataType.F16, DataType.BF16}),
        ({DataType.F16, DataType.BF16}, {F32}),
    )
    for source in sources
    for target in targets
}
_INTERCHANGEABLE = ({U32, I32}, {U64, I64}, {U32, BOOL}, {U32, DataType.BYTES})


def is_storable(value: Type, element: DataType) -> bool:
    return value is None or value == element or {value, element} in _INTERCHANGEABLE


def binary_result(op: BinaryOp | OpaqueOp, left: Type, right: Type) -> DataType:
    check = operator(op).check
    if check in (Check.COMPARISON, Check.LOGICAL):
        return BOOL
    return left if check in _TYPE_PRESERVING and left is not None and left == right else U32


def wide_result(op: BinaryOp | UnaryOp | OpaqueOp, *operands: Type) -> Type:
    """The type of an operator on 64-bit operands, in a program with native nodes."""
    gives = operator(op).gives
    return BOOL if gives == "bool" else U64 if gives == "unsigned" else operands[0]


def binary_findings(op: BinaryOp | OpaqueOp, left: Type, right: Type) -> Iterator[Finding]:
    known = [each for each in (left, right) if each is not None]
    both = len(known) == 2
    differ = both and left != right
    check, seen = operator(op).check, (op, left, right)
    if check in (*_TYPE_PRESERVING, Check.DISTANCE):
        if both and (U64 in known or I64 in known):
            yield "V084", seen
        if both and check is Check.SATURATING and known != [U32, U32]:
            yield "V085", seen
        if both and check is Check.DISTANCE and I32 in known:
            yield "V086", seen
        yield from (("V087", (op, each)) for each in known if each == BOOL)
        if differ and {left, right} <= {U32, I32, F32}:
            yield "V088", seen
    elif check in _BINARY_RULES:
        code, legal = _BINARY_RULES[check]
        yield from ((code, (op, each)) for each in known if each not in legal)
        if check is Check.REMAINDER and {left, right} == {U32, I32}:
            yield "V090", seen
    elif check is Check.BITWISE and both:
        sides = (("V091", left), ("V092", right))
        yield from ((code, (op, each)) for code, each in sides if each not in (U32, I32))
        if differ:
            yield "V093", seen
    elif check is Check.COMPARISON and differ:
        yield "V096", seen
    elif check is Check.MEANINGLESS:
        yield "V097", seen


def unary_result(op: UnaryOp | OpaqueOp, operand: Type) -> Type:
    check = operator(op).check
    return operand if check in (Check.NEGATION, Check.BIT_COUNTING) else _UNARY_RESULTS.get(check)


def unary_findings(op: UnaryOp | OpaqueOp, operand: Type) -> Iterator[Finding]:
    code, legal = _UNARY_RULES.get(operator(op).check, ("V104", ()))
    if operand is not None and operand not in legal:
        yield "V098" if code == "V099" and operand == I32 else code, (op, operand)


def cast_findings(source: Type, target: DataType) -> Iterator[Finding]:
    if source is None or source == target:
        return
    if target == DataType.BYTES:
        yield "V023", (source,)
    elif (source, target) not in _CASTS:
        yield "V012", (source, target)
    elif {source, target} <= _INTEGERS and target.min_bytes() < source.min_bytes():
        yield "V035", (source, target)
