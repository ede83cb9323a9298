"""What the analyses know about each binary and unary operator, in one row for each."""

import enum
from dataclasses import dataclass
from enum import auto

from vyre_mlir.ir import BinaryOp, OpaqueOp, OpIntensity, UnaryOp


class Check(enum.Enum):
    """Which of the validator's rules apply to an operator. `static_types.py` spells them out."""

    NONE = auto()  # Operands of any type pass, and the result counts as a u32.
    ARITHMETIC = auto()  # Two numbers of one type, which is also the type of the result.
    DIVISION = auto()
    REMAINDER = auto()
    SATURATING = auto()
    DISTANCE = auto()
    BITWISE = auto()
    SHIFT = auto()
    COMPARISON = auto()
    LOGICAL = auto()
    MEANINGLESS = auto()
    NEGATION = auto()
    BIT_COUNTING = auto()
    UNPACKING = auto()
    FLOAT = auto()
    CLASSIFYING = auto()


@dataclass(frozen=True, slots=True)
class Operator:
    """The types and the cost of an operator. Kinds are given by their names in `kinds.py`.

    `takes` lists the kinds that the operands may have at run time, and is empty for an operator
    that has no meaning. `gives` is the kind of the result where that is not the operands' kind,
    or "unsigned" for the unsigned kind of their width. `intensity` is what `peak_intensity` counts.
    """

    takes: tuple[str, ...]
    check: Check
    intensity: OpIntensity = OpIntensity.FREE
    gives: str | None = None


_FLOATS = ("f32", "double")
_INTEGERS = ("u32", "i32", "u64", "i64")
_NUMBERS = (*_INTEGERS, *_FLOATS)
_LIGHT, _MEDIUM = OpIntensity.LIGHT, OpIntensity.MEDIUM

_EQUALITY = Operator((*_NUMBERS, "bool"), Check.COMPARISON, _MEDIUM, gives="bool")
_ORDERING = Operator(_NUMBERS, Check.COMPARISON, _MEDIUM, gives="bool")
_MEANINGLESS = Operator((), Check.MEANINGLESS, OpIntensity.HEAVY)
_BIT_COUNTING = Operator(_INTEGERS, Check.BIT_COUNTING)
_UNPACKING = Operator(("u32", "i32"), Check.UNPACKING, gives="u32")
_FLOAT = Operator(_FLOATS, Check.FLOAT)
_CLASSIFYING = Operator(_FLOATS, Check.CLASSIFYING, gives="bool")

OPERATORS: dict[BinaryOp | UnaryOp, Operator] = {
    BinaryOp.ADD: Operator(_NUMBERS, Check.ARITHMETIC, _LIGHT),
    BinaryOp.SUB: Operator(_NUMBERS, Check.ARITHMETIC, _LIGHT),
    BinaryOp.MUL: Operator(_NUMBERS, Check.ARITHMETIC, _MEDIUM),
    BinaryOp.DIV: Operator(_NUMBERS, Check.DIVISION, _MEDIUM),
    BinaryOp.MOD: Operator(_INTEGERS, Check.REMAINDER, _MEDIUM),
    BinaryOp.WRAPPING_ADD: Operator(_INTEGERS, Check.NONE, _LIGHT),
    BinaryOp.WRAPPING_SUB: Operator(_INTEGERS, Check.NONE, _LIGHT),
    BinaryOp.SATURATING_ADD: Operator(_INTEGERS, Check.SATURATING, _LIGHT),
    BinaryOp.SATURATING_SUB: Operator(_INTEGERS, Check.SATURATING, _LIGHT),
    BinaryOp.SATURATING_MUL: Operator(_INTEGERS, Check.SATURATING, _LIGHT),
    BinaryOp.MUL_HIGH: Operator(("u32", "u64"), Check.NONE, _MEDIUM),
    BinaryOp.ABS_DIFF: Operator(_INTEGERS, Check.DISTANCE, _LIGHT, gives="unsigned"),
    BinaryOp.MIN: Operator(_NUMBERS, Check.ARITHMETIC, _MEDIUM),
    BinaryOp.MAX: Operator(_NUMBERS, Check.ARITHMETIC, _MEDIUM),
    BinaryOp.BIT_AND: Operator(_INTEGERS, Check.BITWISE, _LIGHT),
    BinaryOp.BIT_OR: Operator(_INTEGERS, Check.BITWISE, _LIGHT),
    BinaryOp.BIT_XOR: Operator(_INTEGERS, Check.BITWISE, _LIGHT),
    BinaryOp.SHL: Operator(_INTEGERS, Check.SHIFT, _LIGHT),
    BinaryOp.SHR: Operator(_INTEGERS, Check.SHIFT, _LIGHT),
    BinaryOp.ROTATE_LEFT: Operator(("u32",), Check.SHIFT, _LIGHT),
    BinaryOp.ROTATE_RIGHT: Operator(("u32",), Check.SHIFT, _LIGHT),
    BinaryOp.EQ: _EQUALITY,
    BinaryOp.NE: _EQUALITY,
    BinaryOp.LT: _ORDERING,
    BinaryOp.GT: _ORDERING,
    BinaryOp.LE: _ORDERING,
    BinaryOp.GE: _ORDERING,
    BinaryOp.AND: Operator((*_INTEGERS, "bool"), Check.LOGICAL, _MEDIUM, gives="bool"),
    BinaryOp.OR: Operator((*_INTEGERS, "bool"), Check.LOGICAL, _MEDIUM, gives="bool"),
    BinaryOp.SHUFFLE: _MEANINGLESS,
    BinaryOp.BALLOT: _MEANINGLESS,
    BinaryOp.WAVE_REDUCE: _MEANINGLESS,
    BinaryOp.WAVE_BROADCAST: _MEANINGLESS,
    UnaryOp.NEGATE: Operator(_NUMBERS, Check.NEGATION),
    UnaryOp.LOGICAL_NOT: Operator((*_INTEGERS, "bool"), Check.LOGICAL, gives="bool"),
    UnaryOp.BIT_NOT: _BIT_COUNTING,
    UnaryOp.POPCOUNT: _BIT_COUNTING,
    UnaryOp.CLZ: _BIT_COUNTING,
    UnaryOp.CTZ: _BIT_COUNTING,
    UnaryOp.REVERSE_BITS: _BIT_COUNTING,
    UnaryOp.UNPACK4_LOW: _UNPACKING,
    UnaryOp.UNPACK4_HIGH: _UNPACKING,
    UnaryOp.UNPACK8_LOW: _UNPACKING,
    UnaryOp.UNPACK8_HIGH: _UNPACKING,
    UnaryOp.ABS: _FLOAT,
    UnaryOp.SIGN: _FLOAT,
    UnaryOp.FLOOR: _FLOAT,
    UnaryOp.CEIL: _FLOAT,
    UnaryOp.ROUND: _FLOAT,
    UnaryOp.TRUNC: _FLOAT,
    UnaryOp.SQRT: _FLOAT,
    UnaryOp.INVERSE_SQRT: _FLOAT,
    UnaryOp.RECIPROCAL: _FLOAT,
    UnaryOp.EXP: _FLOAT,
    UnaryOp.EXP2: _FLOAT,
    UnaryOp.LOG: _FLOAT,
    UnaryOp.LOG2: _FLOAT,
    UnaryOp.SIN: _FLOAT,
    UnaryOp.COS: _FLOAT,
    UnaryOp.TAN: _FLOAT,
    UnaryOp.ASIN: _FLOAT,
    UnaryOp.ACOS: _FLOAT,
    UnaryOp.ATAN: _FLOAT,
    UnaryOp.SINH: _FLOAT,
    UnaryOp.COSH: _FLOAT,
    UnaryOp.TANH: _FLOAT,
    UnaryOp.IS_NAN: _CLASSIFYING,
    UnaryOp.IS_INF: _CLASSIFYING,
    UnaryOp.IS_FINITE: _CLASSIFYING,
}

_OPAQUE = Operator((), Check.NONE, _MEDIUM)


def operator(op: BinaryOp | UnaryOp | OpaqueOp) -> Operator:
    return _OPAQUE if isinstance(op, OpaqueOp) else OPERATORS[op]
