"""The enumerations of the IR. The value of each member is its name in lower case."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from enum import auto
from typing import Any

from vyre_mlir.ir.effects import PURE, Behaviour, Effect

OPAQUE_BIT = 0x8000_0000


class Named(enum.Enum):
    """An enumeration whose members print as their lower-case names."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name.lower()

    # Members are the keys of every dispatch table, and Enum's own hash is a slow Python function.
    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class BinaryOp(Named):
    """Operators of two operands.

    Each has its name, then the infix symbol that it prints as, if any, and then `Effect.FAULTS`
    if some signed operands make it fault.
    """

    symbol: str
    behaviour: Behaviour

    def __new__(cls, name: str, symbol: str = "", effects: Effect = Effect.NONE) -> BinaryOp:
        member = object.__new__(cls)
        member._value_, member.symbol = name, symbol
        member.behaviour = Behaviour(effects) if effects else PURE
        return member

    ADD = "add", "+"
    SUB = "sub", "-"
    MUL = "mul", "*"
    DIV = "div", "/", Effect.FAULTS
    MOD = "mod", "%", Effect.FAULTS
    WRAPPING_ADD = "wrapping_add"
    WRAPPING_SUB = "wrapping_sub"
    SATURATING_ADD = "saturating_add"
    SATURATING_SUB = "saturating_sub"
    SATURATING_MUL = "saturating_mul"
    MUL_HIGH = "mul_high"
    ABS_DIFF = "abs_diff"
    MIN = "min"
    MAX = "max"
    BIT_AND = "bit_and", "&"
    BIT_OR = "bit_or", "|"
    BIT_XOR = "bit_xor", "^"
    SHL = "shl", "<<"
    SHR = "shr", ">>"
    ROTATE_LEFT = "rotate_left"
    ROTATE_RIGHT = "rotate_right"
    EQ = "eq", "=="
    NE = "ne", "!="
    LT = "lt", "<"
    GT = "gt", ">"
    LE = "le", "<="
    GE = "ge", ">="
    AND = "and", "&&"
    OR = "or", "||"
    SHUFFLE = "shuffle"
    BALLOT = "ballot"
    WAVE_REDUCE = "wave_reduce"
    WAVE_BROADCAST = "wave_broadcast"


class UnaryOp(Named):
    """Operators of one operand."""

    NEGATE = auto()
    BIT_NOT = auto()
    LOGICAL_NOT = auto()
    POPCOUNT = auto()
    CLZ = auto()
    CTZ = auto()
    REVERSE_BITS = auto()
    UNPACK4_LOW = auto()
    UNPACK4_HIGH = auto()
    UNPACK8_LOW = auto()
    UNPACK8_HIGH = auto()
    ABS = auto()
    SIGN = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()
    TRUNC = auto()
    SQRT = auto()
    INVERSE_SQRT = auto()
    RECIPROCAL = auto()
    EXP = auto()
    EXP2 = auto()
    LOG = auto()
    LOG2 = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    IS_NAN = auto()
    IS_INF = auto()
    IS_FINITE = auto()


class MathOp(Named):
    """The functions of floats that Vyre lacks. Each has its name and its number of operands."""

    arity: int

    def __new__(cls, name: str, arity: int = 1) -> MathOp:
        member = object.__new__(cls)
        member._value_, member.arity = name, arity
        return member

    ATAN2 = "atan2", 2
    HYPOT = "hypot", 2
    COPYSIGN = "copysign", 2
    POW = "pow", 2
    FMOD = "fmod", 2
    ERF = "erf"
    ERFC = "erfc"
    LOG10 = "log10"
    LOG1P = "log1p"
    EXPM1 = "expm1"


class AtomicOp(Named):
    """Read-modify-write operators; each yields the old value."""

    ADD = auto()
    OR = auto()
    AND = auto()
    XOR = auto()
    MIN = auto()
    MAX = auto()
    EXCHANGE = auto()
    COMPARE_EXCHANGE = auto()
    COMPARE_EXCHANGE_WEAK = auto()
    FETCH_NAND = auto()
    LRU_UPDATE = auto()


class SubgroupReduceOp(Named):
    """Reductions over the lanes of a subgroup."""

    ADD = auto()
    MUL = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()


class CollectiveOp(Named):
    """Reductions over ranks."""

    SUM = auto()
    MIN = auto()
    MAX = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()


class MemoryOrdering(Named):
    """The memory ordering of an atomic or a barrier. Only a barrier may have GRID_SYNC."""

    RELAXED = auto()
    ACQUIRE = auto()
    RELEASE = auto()
    ACQ_REL = auto()
    SEQ_CST = auto()
    GRID_SYNC = auto()


class Access(Named):
    """What a program may do to a buffer."""

    READ_ONLY = auto()
    READ_WRITE = auto()
    UNIFORM = auto()
    WRITE_ONLY = auto()
    WORKGROUP = auto()


class MemoryKind(Named):
    """A buffer's memory tier. It never changes a result."""

    GLOBAL = auto()
    SHARED = auto()
    UNIFORM = auto()
    LOCAL = auto()
    READONLY = auto()
    PERSISTENT = auto()
    PUSH = auto()


class CacheLocality(Named):
    """A hint about how a buffer's elements are reused."""

    STREAMING = auto()
    TEMPORAL = auto()
    RANDOM = auto()


class LinearType(Named):
    """How often a program may name a buffer: once, at most once, at least once, or freely."""

    LINEAR = auto()
    AFFINE = auto()
    RELEVANT = auto()
    UNRESTRICTED = auto()


class OpIntensity(enum.IntEnum):
    """A coarse, ordered cost of an operator."""

    FREE = 0
    LIGHT = 1
    MEDIUM = 2
    HEAVY = 3


@dataclass(frozen=True, slots=True)
class OpaqueOp:
    """A binary, unary or atomic operator known only by its id, which has bit 31 set."""

    id: int

    def __str__(self) -> str:
        return f"opaque<{self.id:#010x}>"


def opaque_id(name: str) -> int:
    """The id of an opaque operator or type: the 32-bit FNV-1a hash of `name`, bit 31 set."""
    state = 0x811C_9DC5
    for byte in name.encode():
        state = (state ^ byte) * 0x0100_0193 & 0xFFFF_FFFF
    return state | OPAQUE_BIT
