"""The kinds that values have at run time, and the kind of each operation's result.

These are not the validator's static types: a Bool element loads as a U32, and the BitAnd of two I32
is an I32. Each function gives None if the operation faults on operands of those kinds.
"""

from dataclasses import dataclass

from vyre_mlir.analysis.operators import OPERATORS, operator
from vyre_mlir.ir import BinaryOp, DataType, OpaqueOp, SubgroupReduceOp, UnaryOp
from vyre_mlir.ir.messages import Double


@dataclass(frozen=True, slots=True)
class Kind:
    """The run-time type of a value. `width` is its size in bytes, or None if that varies."""

    name: str
    width: int | None

    @property
    def is_raw(self) -> bool:
        return self.name == "raw"

    @property
    def is_float(self) -> bool:
        """Whether it is Vyre's Float, which a double is not."""
        return self.name in ("f32", "f64")

    def __str__(self) -> str:
        return self.name


def raw(width: int | None) -> Kind:
    """The kind of an uninterpreted string of bytes, which must be cast before any arithmetic."""
    return Kind("raw", width)


U32 = Kind("u32", 4)
I32 = Kind("i32", 4)
U64 = Kind("u64", 8)
BOOL = Kind("bool", 4)
F32 = Kind("f32", 8)  # As upstream, a float that is read as bytes gives the 8 bytes of a binary64.
F64 = Kind("f64", 8)  # A float from an F64 element or literal. Any operator rounds it to F32.
I64 = Kind("i64", 8)
DOUBLE = Kind("double", 8)
NATIVE = (I64, DOUBLE)  # The kinds that Vyre lacks. `ir/native.py` describes them.
INTEGERS = (U32, I32, U64, I64)
BYTES = raw(None)
ANY = Kind("any", None)  # A kind that is not known until the program runs.

# The kinds that a message can show, each with the Python type in which it is shown.
SHOWN: dict[Kind, type[int | float]] = {
    **dict.fromkeys(INTEGERS, int),
    F32: float,
    DOUBLE: Double,
    BOOL: bool,
}

_SCALARS = {kind.name: kind for kind in (*INTEGERS, BOOL, F32, DOUBLE)}
_UNSIGNED = {I32: U32, I64: U64}


@dataclass(frozen=True, slots=True)
class Rule:
    """The kinds that an operator takes, and the kind of its result if that differs from theirs."""

    takes: tuple[Kind, ...]
    gives: Kind | None = None


_RULES: dict[object, Rule] = {
    op: Rule(tuple(_SCALARS[name] for name in row.takes), _SCALARS.get(row.gives or ""))
    for op, row in OPERATORS.items()
    if row.takes
}

_LOADED = {
    DataType.U32: U32,
    DataType.I32: I32,
    DataType.U64: U64,
    DataType.BOOL: U32,
    DataType.F16: F32,
    DataType.BF16: F32,
    DataType.F32: F32,
    DataType.F64: F64,
    DataType.BYTES: BYTES,
}

_CONVERTED = {
    **dict.fromkeys((DataType.U8, DataType.U16, DataType.U32), U32),
    **dict.fromkeys((DataType.I8, DataType.I16, DataType.I32), I32),
    **dict.fromkeys((DataType.U64, DataType.I64), U64),
    **dict.fromkeys((DataType.F16, DataType.BF16, DataType.F32), F32),
    DataType.BOOL: BOOL,
    DataType.VEC2_U32: raw(8),
    DataType.VEC4_U32: raw(16),
}


def _rounded(kind: Kind) -> Kind:
    return F32 if kind == F64 else kind


def _apply(rule: Rule | None, *operands: Kind) -> Kind | None:
    if rule is None:
        return ANY
    known = {_rounded(kind) for kind in operands if kind != ANY}
    if len(known) > 1 or not known.issubset(rule.takes):
        return None
    if ANY in operands and known.intersection(NATIVE):
        return None
    return rule.gives or (ANY if ANY in operands else known.pop())


def operator_rule(op: BinaryOp | UnaryOp | OpaqueOp) -> Rule | None:
    """An operator's rule, or None for one that can be encoded but has no meaning."""
    return _RULES.get(op)


def binary_kind(op: BinaryOp | OpaqueOp, left: Kind, right: Kind) -> Kind | None:
    kind = _apply(operator_rule(op), left, right)
    return _UNSIGNED.get(kind, kind) if kind and operator(op).gives == "unsigned" else kind


def unary_kind(op: UnaryOp | OpaqueOp, operand: Kind) -> Kind | None:
    return _apply(operator_rule(op), operand)


def fma_kind(*operands: Kind) -> Kind | None:
    """The kind of an Fma's result. A U32 operand is accepted, and read as the bits of a float."""
    if set(operands) == {DOUBLE}:
        return DOUBLE
    return F32 if all(kind in (F32, F64, U32, ANY) for kind in operands) else None


def subgroup_kind(operand: Kind, op: SubgroupReduceOp | None = None) -> Kind | None:
    """The kind of a reduction, or of a shuffle if there is no `op`."""
    bitwise = op in (SubgroupReduceOp.AND, SubgroupReduceOp.OR, SubgroupReduceOp.XOR)
    return _apply(Rule((U32, I32) if bitwise else (U32, I32, F32)), operand)


def load_kind(element: DataType) -> Kind:
    return _LOADED.get(element) or raw(element.min_bytes())


def value_kind(declared: DataType | None) -> Kind:
    """The kind of a value, such as an extension's result, that is declared to have this type."""
    if declared is None:
        return ANY
    return _CONVERTED.get(declared) or load_kind(declared)


def native_kind(type: DataType) -> Kind:
    """The kind in which a native node gives a value of this type."""
    return {DataType.I64: I64, DataType.F64: DOUBLE}.get(type) or value_kind(type)


def convert_kind(target: DataType, operand: Kind) -> Kind | None:
    whole = () if target in (DataType.F16, DataType.BF16) else (*INTEGERS, BOOL)
    return native_kind(target) if operand in (*whole, F32, DOUBLE) else None


def bitcast_kind(target: DataType, operand: Kind) -> Kind | None:
    width = 4 if operand == F32 else operand.width
    return native_kind(target) if operand != BOOL and width == target.min_bytes() else None


def math_kind(*operands: Kind) -> Kind | None:
    return operands[0] if set(operands) in ({F32}, {DOUBLE}) else None


def cast_kind(target: DataType, operand: Kind) -> Kind | None:
    converted = _CONVERTED.get(target)
    if operand in NATIVE:
        return None
    if operand == ANY:
        return converted or ANY
    if target in (DataType.F16, DataType.BF16):
        return F32 if operand.is_float or operand == U32 else None
    if operand.is_float:
        if target == DataType.F32:
            return operand
        if target == DataType.BYTES:
            return raw(operand.width)
        whole = (DataType.U32, DataType.I32, DataType.BOOL, DataType.VEC2_U32, DataType.VEC4_U32)
        return converted if target in whole else None
    if operand.is_raw and target in (DataType.U32, DataType.I32, DataType.F32):
        return converted if (operand.width or 0) <= 4 else None
    if operand.is_raw and converted == U64:
        return converted if (operand.width or 0) <= 8 else None
    return converted or raw(operand.width)


def join(first: Kind, second: Kind) -> Kind:
    """The kind of a value that has kind `first` on some paths and `second` on others."""
    if first == second:
        return first
    return F64 if first.is_float and second.is_float else ANY


def holds(variable: Kind, value: Kind) -> bool:
    """Whether a variable of one kind may be given a value of another."""
    return variable == value or (value not in NATIVE and join(variable, value) == variable)


def is_word(kind: Kind) -> bool:
    """Whether every value of this kind can be an index or a bound without a fault."""
    return kind in (U32, BOOL) or (kind.is_raw and kind.width is not None and kind.width <= 4)
