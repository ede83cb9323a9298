"""Expressions, their builders and their Python operators."""

from __future__ import annotations

import builtins
import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import NoReturn, TypeAlias

from vyre_mlir.errors import InputError
from vyre_mlir.ir.effects import EVERY_EFFECT, PURE, UNDECLARED, Behaviour, Effect
from vyre_mlir.ir.enums import (
    AtomicOp,
    BinaryOp,
    MemoryOrdering,
    OpaqueOp,
    SubgroupReduceOp,
    UnaryOp,
)
from vyre_mlir.ir.extensions import ExprExtension, WideLiteral
from vyre_mlir.ir.integers import I32, U8, U32, plain
from vyre_mlir.ir.tree import Item, kind
from vyre_mlir.ir.types import DataType

Operand: TypeAlias = "Expr | int | float"


def as_expr(value: Operand) -> Expr:
    """Convert a number to a literal: a float to F32, an int to U32, or to I32 if it is negative."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool):
        # `a == b` on two expressions gives a Python bool, which is almost surely a mistake here.
        raise InputError(
            "a Python bool is not an expression",
            fix="compare with `Expr.eq(a, b)`, or write the constant as `Expr.bool(...)`",
        )
    if isinstance(value, Integral):
        return LitU32(int(value)) if value >= 0 else LitI32(int(value))
    if isinstance(value, Real):
        return Expr.f32(value)
    raise InputError(
        f"a {type(value).__name__} is not an expression", fix="pass an Expr or a number"
    )


def _binary(op: BinaryOp) -> Callable[[Operand, Operand], BinOp]:
    return lambda left, right: BinOp(op, as_expr(left), as_expr(right))


def _reflected(op: BinaryOp) -> Callable[[Operand, Operand], BinOp]:
    return lambda right, left: BinOp(op, as_expr(left), as_expr(right))


def _unary(op: UnaryOp) -> Callable[[Operand], UnOp]:
    return lambda operand: UnOp(op, as_expr(operand))


def _reduction(op: SubgroupReduceOp) -> Callable[[Operand], SubgroupReduce]:
    return lambda value: SubgroupReduce(op, as_expr(value))


def _atomic(op: AtomicOp) -> staticmethod[[str, Operand, Operand], Atomic]:
    def build(buffer: str, index: Operand, value: Operand) -> Atomic:
        return Atomic(op, buffer, as_expr(index), None, as_expr(value))

    return staticmethod(build)


class Expr(Item):
    """An expression. Each builder and operator makes exactly one node, and folds no constants.

    The builders are those of Vyre's Rust API. An operator's builder is also a method, so
    `Expr.lt(a, b)` is `a.lt(b)`.
    """

    __slots__ = ()
    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to the reflected operator.

    __add__, __radd__ = _binary(BinaryOp.ADD), _reflected(BinaryOp.ADD)
    __sub__, __rsub__ = _binary(BinaryOp.SUB), _reflected(BinaryOp.SUB)
    __mul__, __rmul__ = _binary(BinaryOp.MUL), _reflected(BinaryOp.MUL)
    __truediv__, __rtruediv__ = _binary(BinaryOp.DIV), _reflected(BinaryOp.DIV)
    __floordiv__, __rfloordiv__ = _binary(BinaryOp.DIV), _reflected(BinaryOp.DIV)
    __mod__, __rmod__ = _binary(BinaryOp.MOD), _reflected(BinaryOp.MOD)
    __lshift__, __rlshift__ = _binary(BinaryOp.SHL), _reflected(BinaryOp.SHL)
    __rshift__, __rrshift__ = _binary(BinaryOp.SHR), _reflected(BinaryOp.SHR)
    __and__, __rand__ = _binary(BinaryOp.BIT_AND), _reflected(BinaryOp.BIT_AND)
    __or__, __ror__ = _binary(BinaryOp.BIT_OR), _reflected(BinaryOp.BIT_OR)
    __xor__, __rxor__ = _binary(BinaryOp.BIT_XOR), _reflected(BinaryOp.BIT_XOR)
    __neg__ = _unary(UnaryOp.NEGATE)
    __invert__ = _unary(UnaryOp.BIT_NOT)
    __abs__ = _unary(UnaryOp.ABS)

    def __bool__(self) -> NoReturn:
        raise InputError(
            "an expression has no truth value until the program runs",
            fix="use `Node.if_then`, `Expr.select`, `Expr.and_` or `Expr.or_`",
        )

    add = _binary(BinaryOp.ADD)
    sub = _binary(BinaryOp.SUB)
    mul = _binary(BinaryOp.MUL)
    div = _binary(BinaryOp.DIV)
    rem = _binary(BinaryOp.MOD)
    mulhi = _binary(BinaryOp.MUL_HIGH)
    min = _binary(BinaryOp.MIN)
    max = _binary(BinaryOp.MAX)
    abs_diff = _binary(BinaryOp.ABS_DIFF)
    wrapping_add = _binary(BinaryOp.WRAPPING_ADD)
    wrapping_sub = _binary(BinaryOp.WRAPPING_SUB)
    saturating_add = _binary(BinaryOp.SATURATING_ADD)
    saturating_sub = _binary(BinaryOp.SATURATING_SUB)
    saturating_mul = _binary(BinaryOp.SATURATING_MUL)
    bitand = _binary(BinaryOp.BIT_AND)
    bitor = _binary(BinaryOp.BIT_OR)
    bitxor = _binary(BinaryOp.BIT_XOR)
    shl = _binary(BinaryOp.SHL)
    shr = _binary(BinaryOp.SHR)
    rotate_left = _binary(BinaryOp.ROTATE_LEFT)
    rotate_right = _binary(BinaryOp.ROTATE_RIGHT)
    eq = _binary(BinaryOp.EQ)
    ne = _binary(BinaryOp.NE)
    lt = _binary(BinaryOp.LT)
    gt = _binary(BinaryOp.GT)
    le = _binary(BinaryOp.LE)
    ge = _binary(BinaryOp.GE)
    and_ = _binary(BinaryOp.AND)
    or_ = _binary(BinaryOp.OR)

    negate = _unary(UnaryOp.NEGATE)
    bitnot = _unary(UnaryOp.BIT_NOT)
    not_ = _unary(UnaryOp.LOGICAL_NOT)
    popcount = _unary(UnaryOp.POPCOUNT)
    clz = _unary(UnaryOp.CLZ)
    ctz = _unary(UnaryOp.CTZ)
    reverse_bits = _unary(UnaryOp.REVERSE_BITS)
    abs = _unary(UnaryOp.ABS)
    sign = _unary(UnaryOp.SIGN)
    floor = _unary(UnaryOp.FLOOR)
    ceil = _unary(UnaryOp.CEIL)
    round = _unary(UnaryOp.ROUND)
    trunc = _unary(UnaryOp.TRUNC)
    sqrt = _unary(UnaryOp.SQRT)
    inverse_sqrt = _unary(UnaryOp.INVERSE_SQRT)
    reciprocal = _unary(UnaryOp.RECIPROCAL)
    exp = _unary(UnaryOp.EXP)
    exp2 = _unary(UnaryOp.EXP2)
    log = _unary(UnaryOp.LOG)
    log2 = _unary(UnaryOp.LOG2)
    sin = _unary(UnaryOp.SIN)
    cos = _unary(UnaryOp.COS)
    tan = _unary(UnaryOp.TAN)
    asin = _unary(UnaryOp.ASIN)
    acos = _unary(UnaryOp.ACOS)
    atan = _unary(UnaryOp.ATAN)
    sinh = _unary(UnaryOp.SINH)
    cosh = _unary(UnaryOp.COSH)
    tanh = _unary(UnaryOp.TANH)
    is_nan = _unary(UnaryOp.IS_NAN)
    is_inf = _unary(UnaryOp.IS_INF)
    is_finite = _unary(UnaryOp.IS_FINITE)

    subgroup_add = _reduction(SubgroupReduceOp.ADD)
    subgroup_mul = _reduction(SubgroupReduceOp.MUL)
    subgroup_min = _reduction(SubgroupReduceOp.MIN)
    subgroup_max = _reduction(SubgroupReduceOp.MAX)
    subgroup_and = _reduction(SubgroupReduceOp.AND)
    subgroup_or = _reduction(SubgroupReduceOp.OR)
    subgroup_xor = _reduction(SubgroupReduceOp.XOR)

    atomic_add = _atomic(AtomicOp.ADD)
    atomic_or = _atomic(AtomicOp.OR)
    atomic_and = _atomic(AtomicOp.AND)
    atomic_xor = _atomic(AtomicOp.XOR)
    atomic_min = _atomic(AtomicOp.MIN)
    atomic_max = _atomic(AtomicOp.MAX)
    atomic_exchange = _atomic(AtomicOp.EXCHANGE)

    gid_x = staticmethod(lambda: InvocationId(0))
    gid_y = staticmethod(lambda: InvocationId(1))
    gid_z = staticmethod(lambda: InvocationId(2))
    workgroup_x = parallel_region_x = staticmethod(lambda: WorkgroupId(0))
    workgroup_y = parallel_region_y = staticmethod(lambda: WorkgroupId(1))
    workgroup_z = parallel_region_z = staticmethod(lambda: WorkgroupId(2))
    local_x = invocation_local_x = staticmethod(lambda: LocalId(0))
    local_y = invocation_local_y = staticmethod(lambda: LocalId(1))
    local_z = invocation_local_z = staticmethod(lambda: LocalId(2))

    @staticmethod
    def u32(value: int) -> LitU32:
        return LitU32(plain(value))

    @staticmethod
    def i32(value: int) -> LitI32:
        return LitI32(plain(value))

    @staticmethod
    def f32(value: float) -> LitF32:
        """The binary32 nearest to `value`."""
        try:
            packed = struct.pack("<f", value)
        except (OverflowError, struct.error):
            if not isinstance(value, Real):
                raise InputError(f"{value!r} is not a number", fix="pass a float") from None
            packed = struct.pack("<f", math.inf if value > 0 else -math.inf)
        return LitF32(int.from_bytes(packed, "little"))

    @staticmethod
    def bool(value: builtins.bool) -> LitBool:
        return LitBool(builtins.bool(value))

    @staticmethod
    def u64(value: int) -> OpaqueExpr:
        return OpaqueExpr(WideLiteral.of(DataType.U64, value))

    @staticmethod
    def i64(value: int) -> OpaqueExpr:
        return OpaqueExpr(WideLiteral.of(DataType.I64, value))

    @staticmethod
    def f64(value: float) -> OpaqueExpr:
        return OpaqueExpr(WideLiteral.of(DataType.F64, value))

    @staticmethod
    def var(name: str) -> Var:
        return Var(name)

    @staticmethod
    def load(buffer: str, index: Operand) -> Load:
        return Load(buffer, as_expr(index))

    @staticmethod
    def buf_len(buffer: str) -> BufLen:
        return BufLen(buffer)

    @staticmethod
    def buffer_ref(buffer: str) -> BufferRef:
        return BufferRef(buffer)

    @staticmethod
    def is_first_workgroup() -> BinOp:
        return BinOp(BinaryOp.EQ, WorkgroupId(0), LitU32(0))

    @staticmethod
    def select(cond: Operand, true_val: Operand, false_val: Operand) -> Select:
        return Select(as_expr(cond), as_expr(true_val), as_expr(false_val))

    @staticmethod
    def fma(a: Operand, b: Operand, c: Operand) -> Fma:
        return Fma(as_expr(a), as_expr(b), as_expr(c))

    @staticmethod
    def call(op_id: str, args: Iterable[Operand]) -> Call:
        return Call(op_id, tuple(map(as_expr, args)))

    @staticmethod
    def cast(target: DataType, value: Operand) -> Cast:
        return Cast(target, as_expr(value))

    @staticmethod
    def atomic_add_ordered(
        buffer: str, index: Operand, value: Operand, ordering: MemoryOrdering
    ) -> Atomic:
        return Atomic(AtomicOp.ADD, buffer, as_expr(index), None, as_expr(value), ordering)

    @staticmethod
    def atomic_compare_exchange(
        buffer: str, index: Operand, expected: Operand, new_value: Operand
    ) -> Atomic:
        return Expr.atomic_compare_exchange_ordered(
            buffer, index, expected, new_value, MemoryOrdering.SEQ_CST
        )

    @staticmethod
    def atomic_compare_exchange_ordered(
        buffer: str, index: Operand, expected: Operand, new_value: Operand, ordering: MemoryOrdering
    ) -> Atomic:
        index, expected, new_value = as_expr(index), as_expr(expected), as_expr(new_value)
        return Atomic(AtomicOp.COMPARE_EXCHANGE, buffer, index, expected, new_value, ordering)

    @staticmethod
    def subgroup_local_id() -> SubgroupLocalId:
        return SubgroupLocalId()

    @staticmethod
    def subgroup_size() -> SubgroupSize:
        return SubgroupSize()

    @staticmethod
    def subgroup_reduce(op: SubgroupReduceOp, value: Operand) -> SubgroupReduce:
        return SubgroupReduce(op, as_expr(value))

    @staticmethod
    def subgroup_shuffle(value: Operand, lane: Operand) -> SubgroupShuffle:
        return SubgroupShuffle(as_expr(value), as_expr(lane))

    @staticmethod
    def subgroup_ballot(cond: Operand) -> SubgroupBallot:
        return SubgroupBallot(as_expr(cond))

    @staticmethod
    def opaque(extension: ExprExtension) -> OpaqueExpr:
        return OpaqueExpr(extension)

    opaque_arc = opaque


@kind
class LitU32(Expr):
    value: U32

    behaviour = PURE


@kind
class LitI32(Expr):
    value: I32

    behaviour = PURE


@kind
class LitF32(Expr):
    """A binary32 constant, held as bits so that signed zeros and NaN payloads survive."""

    bits: U32

    behaviour = PURE

    @property
    def value(self) -> float:
        return float(struct.unpack("<f", self.bits.to_bytes(4, "little"))[0])


@kind
class LitBool(Expr):
    value: bool

    behaviour = PURE


@kind
class Var(Expr):
    name: str

    behaviour = PURE


@kind
class Load(Expr):
    """Reads one element of a buffer, or gives zero if the index is out of bounds."""

    buffer: str
    index: Expr

    behaviour = Behaviour(Effect.NEEDS_WORD, reads="buffer", index="index")


@kind
class BufLen(Expr):
    """The number of elements that the buffer has in this run."""

    buffer: str

    behaviour = Behaviour(mentions="buffer")


@kind
class BufferRef(Expr):
    """A whole buffer, as an argument of a Call."""

    buffer: str

    behaviour = Behaviour(mentions="buffer")


@kind
class InvocationId(Expr):
    """The invocation's position in the whole grid, along one axis."""

    axis: U8

    behaviour = Behaviour(Effect.VARIES)


@kind
class WorkgroupId(Expr):
    """The workgroup's position in the grid, along one axis."""

    axis: U8

    behaviour = PURE


@kind
class LocalId(Expr):
    """The invocation's position in its workgroup, along one axis."""

    axis: U8

    behaviour = Behaviour(Effect.VARIES)


@kind
class BinOp(Expr):
    op: BinaryOp | OpaqueOp
    left: Expr
    right: Expr

    def own_behaviour(self) -> Behaviour:
        return UNDECLARED if isinstance(self.op, OpaqueOp) else self.op.behaviour


@kind
class UnOp(Expr):
    op: UnaryOp | OpaqueOp
    operand: Expr

    def own_behaviour(self) -> Behaviour:
        return UNDECLARED if isinstance(self.op, OpaqueOp) else PURE


@kind
class Call(Expr):
    """A call to an operation that a `Registry` defines."""

    op_id: str
    args: tuple[Expr, ...]


@kind
class Select(Expr):
    """Chooses one of two values by a condition. Both values are always evaluated."""

    cond: Expr
    true_val: Expr
    false_val: Expr

    behaviour = PURE


@kind
class Cast(Expr):
    target: DataType
    value: Expr

    behaviour = Behaviour(Effect.NEEDS_WORD)


@kind
class Fma(Expr):
    """`a * b + c`, rounded once."""

    a: Expr
    b: Expr
    c: Expr

    behaviour = PURE


@kind
class Atomic(Expr):
    """An atomic read-modify-write of one element, which gives the element's old value."""

    op: AtomicOp | OpaqueOp
    buffer: str
    index: Expr
    expected: Expr | None
    value: Expr
    ordering: MemoryOrdering = MemoryOrdering.SEQ_CST

    behaviour = Behaviour(
        Effect.NEEDS_WORD | Effect.COMBINES | Effect.VARIES, updates="buffer", index="index"
    )

    def own_behaviour(self) -> Behaviour:
        if isinstance(self.op, OpaqueOp):
            return replace(self.behaviour, effects=EVERY_EFFECT)
        return self.behaviour


@kind
class SubgroupBallot(Expr):
    """A word in which bit i is set if `cond` is true in lane i of the subgroup."""

    cond: Expr

    behaviour = Behaviour(Effect.CROSSES_LANES | Effect.COMBINES)


@kind
class SubgroupShuffle(Expr):
    """The value that `value` has in another lane of the subgroup."""

    value: Expr
    lane: Expr

    behaviour = Behaviour(Effect.CROSSES_LANES | Effect.VARIES | Effect.NEEDS_WORD)


@kind
class SubgroupReduce(Expr):
    """The reduction of `value` over all the lanes of the subgroup."""

    op: SubgroupReduceOp
    value: Expr

    behaviour = Behaviour(Effect.CROSSES_LANES | Effect.COMBINES)


@kind
class SubgroupLocalId(Expr):
    """The invocation's lane in its subgroup."""

    behaviour = Behaviour(Effect.VARIES)


@kind
class SubgroupSize(Expr):
    """The number of lanes in a subgroup, which is always 32."""

    behaviour = PURE


@kind
class OpaqueExpr(Expr):
    """An expression that an extension defines."""

    extension: ExprExtension

    def own_behaviour(self) -> Behaviour:
        return PURE if isinstance(self.extension, WideLiteral) else UNDECLARED

    def signature(self) -> tuple[object, ...]:
        return OpaqueExpr, self.extension.extension_kind(), self.extension.stable_fingerprint()


LITERALS = (LitU32, LitI32, LitF32, LitBool)
SUBGROUP_EXPRS = (SubgroupBallot, SubgroupShuffle, SubgroupReduce, SubgroupLocalId, SubgroupSize)
