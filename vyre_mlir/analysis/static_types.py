"""The validator's types, and the rules that operators and casts put on them.

These are upstream's static types, kept for the sake of its error codes. They are not the kinds
that values have at run time: here the `bit_and` of two i32 is a u32. None stands for unknown.
"""

from __future__ import annotations

from collections.abc import Iterator

from vyre_mlir.analysis.statistics import WAVE_OPS
from vyre_mlir.ir import BinaryOp, DataType, OpaqueOp, UnaryOp

Type = DataType | None
Finding = tuple[str, tuple[object, ...]]
"""A rule's code, with the values that its message shows."""

U32, I32, U64, I64 = DataType.U32, DataType.I32, DataType.U64, DataType.I64
F32, BOOL = DataType.F32, DataType.BOOL

_SATURATING = {BinaryOp.SATURATING_ADD, BinaryOp.SATURATING_SUB, BinaryOp.SATURATING_MUL}
_TYPE_PRESERVING = _SATURATING | {
    BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.DIV, BinaryOp.MIN, BinaryOp.MAX,
}  # fmt: skip
_ARITHMETIC = _TYPE_PRESERVING | {BinaryOp.ABS_DIFF}
_BITWISE = {BinaryOp.BIT_AND, BinaryOp.BIT_OR, BinaryOp.BIT_XOR}
_SHIFTS = {BinaryOp.SHL, BinaryOp.SHR, BinaryOp.ROTATE_LEFT, BinaryOp.ROTATE_RIGHT}
_COMPARISONS = {BinaryOp.EQ, BinaryOp.NE, BinaryOp.LT, BinaryOp.GT, BinaryOp.LE, BinaryOp.GE}
_LOGICAL = {BinaryOp.AND, BinaryOp.OR}

# For operators that judge each operand alone: the code, and the types that pass.
_OPERAND_RULES: dict[object, tuple[str, tuple[DataType, ...]]] = {
    BinaryOp.MOD: ("V089", (U32, I32)),
    **dict.fromkeys(_SHIFTS, ("V094", (U32,))),
    **dict.fromkeys(_LOGICAL, ("V095", (U32, BOOL))),
}

_BIT_COUNTING = {UnaryOp.BIT_NOT, UnaryOp.POPCOUNT, UnaryOp.CLZ, UnaryOp.CTZ, UnaryOp.REVERSE_BITS}
_UNPACKING = {UnaryOp.UNPACK4_LOW, UnaryOp.UNPACK4_HIGH, UnaryOp.UNPACK8_LOW, UnaryOp.UNPACK8_HIGH}
_PREDICATES = {UnaryOp.LOGICAL_NOT, UnaryOp.IS_NAN, UnaryOp.IS_INF, UnaryOp.IS_FINITE}
_UNARY_RULES: dict[object, tuple[str, tuple[DataType, ...]]] = {
    **dict.fromkeys(UnaryOp, ("V102", (F32,))),
    **dict.fromkeys(_BIT_COUNTING, ("V101", (U32, I32, U64))),
    **dict.fromkeys(_UNPACKING, ("V103", (U32, I32))),
    UnaryOp.NEGATE: ("V099", (U32, F32)),
    UnaryOp.LOGICAL_NOT: ("V100", (U32, BOOL)),
}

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
    if op in _COMPARISONS or op in _LOGICAL:
        return BOOL
    return left if op in _TYPE_PRESERVING and left is not None and left == right else U32


def binary_findings(op: BinaryOp | OpaqueOp, left: Type, right: Type) -> Iterator[Finding]:
    known = [each for each in (left, right) if each is not None]
    both = len(known) == 2
    differ = both and left != right
    seen = (op, left, right)
    if op in _ARITHMETIC:
        if both and (U64 in known or I64 in known):
            yield "V084", seen
        if both and op in _SATURATING and known != [U32, U32]:
            yield "V085", seen
        if both and op is BinaryOp.ABS_DIFF and I32 in known:
            yield "V086", seen
        yield from (("V087", (op, each)) for each in known if each == BOOL)
        if differ and {left, right} <= {U32, I32, F32}:
            yield "V088", seen
    elif op in _OPERAND_RULES:
        code, legal = _OPERAND_RULES[op]
        yield from ((code, (op, each)) for each in known if each not in legal)
        if op is BinaryOp.MOD and {left, right} == {U32, I32}:
            yield "V090", seen
    elif op in _BITWISE and both:
        sides = (("V091", left), ("V092", right))
        yield from ((code, (op, each)) for code, each in sides if each not in (U32, I32))
        if differ:
            yield "V093", seen
    elif op in _COMPARISONS and differ:
        yield "V096", seen
    elif op in WAVE_OPS:
        yield "V097", seen


def unary_result(op: UnaryOp | OpaqueOp, operand: Type) -> Type:
    if op is UnaryOp.NEGATE or op in _BIT_COUNTING:
        return operand
    if op in _UNPACKING or isinstance(op, OpaqueOp):
        return None
    return BOOL if op in _PREDICATES else F32


def unary_findings(op: UnaryOp | OpaqueOp, operand: Type) -> Iterator[Finding]:
    code, legal = _UNARY_RULES.get(op, ("V104", ()))
    if operand is not None and operand not in legal:
        yield "V098" if op is UnaryOp.NEGATE and operand == I32 else code, (op, operand)


def cast_findings(source: Type, target: DataType) -> Iterator[Finding]:
    if source is None or source == target:
        return
    if target == DataType.BYTES:
        yield "V023", (source,)
    elif (source, target) not in _CASTS:
        yield "V012", (source, target)
    elif {source, target} <= _INTEGERS and target.min_bytes() < source.min_bytes():
        yield "V035", (source, target)
