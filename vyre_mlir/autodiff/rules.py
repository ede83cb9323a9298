"""The derivative of each operation on floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.ssa import Value, constant
from vyre_mlir.ir import BinaryOp, Expr, MathOp, SubgroupReduceOp, UnaryOp

_LANES = 32


@dataclass(frozen=True)
class Cotangent:
    """`value` where one of the `gates` holds, and exactly zero elsewhere.

    Gates are how an infinite derivative in code whose result was not used does no harm. They pass
    through a chain of products for free, and cost a select only where cotangents are added.
    """

    value: Value
    gates: tuple[Value, ...]
    is_settled: bool  # Whether `value` itself is zero where no gate holds.
    is_given: bool = (
        False  # Whether its gates only test the caller's data, which may be taken as is.
    )

    @staticmethod
    def of(code: Code, value: Value, *, is_given: bool = False) -> Cotangent:
        return Cotangent(value, (code(value.ne(constant(0, value.kind))),), True, is_given)

    def gate(self, code: Code) -> Value:
        return functools.reduce(lambda a, b: code(a.or_(b)), self.gates)

    def settled(self, code: Code) -> Value:
        zero = constant(0, self.value.kind)
        return self.value if self.is_settled else code(ir.Select(self.gate(code), self.value, zero))

    def only_if(self, code: Code, condition: Expr) -> Cotangent:
        return Cotangent(self.value, (code(self.gate(code).and_(condition)),), False)

    def plus(self, code: Code, other: Cotangent) -> Cotangent:
        is_given = self.is_given and other.is_given
        if is_given or set(self.gates) == set(other.gates):
            total, is_settled = self.value + other.value, self.is_settled and other.is_settled
        else:
            total, is_settled = self.settled(code) + other.settled(code), True
        longer, shorter = sorted([self.gates, other.gates], key=len, reverse=True)
        return Cotangent(code(total), tuple(dict.fromkeys(longer + shorter)), is_settled, is_given)


@dataclass(frozen=True)
class Point:
    """Where a derivative is taken: operands `a` and `b`, result `y`, and its cotangent `g`."""

    a: Value
    b: Value
    y: Value
    g: Value
    in_loop: bool

    def __call__(self, number: float) -> Value:
        return constant(number, self.y.kind)


def _math(op: MathOp, *operands: Expr) -> Expr:
    return ir.Math(op, operands)


def _bell(p: Point) -> Expr:
    return p(2 / math.sqrt(math.pi)) * (-(p.a * p.a)).exp()


def _arc(p: Point) -> Expr:
    return ((p(1) - p.a) * (p(1) + p.a)).inverse_sqrt()


def _over_square(p: Point, numerator: Expr) -> Expr:
    """`numerator / (a² + b²)`, without the overflow of the squares."""
    length = _math(MathOp.HYPOT, p.a, p.b)
    return numerator / length / length


def _over(numerator: Value, p: Point) -> Expr:
    """`numerator / b`. A divisor that a loop does not change is inverted once, before the loop."""
    return numerator * (p(1) / p.b) if p.b.depth < p.y.depth and p.in_loop else numerator / p.b


def _unless(condition: Expr, p: Point, otherwise: Expr) -> Expr:
    return Expr.select(condition, p(0), otherwise)


Rule = Callable[[Point], Expr]


def _same(p: Point) -> Expr:
    return p.g


def _negated(p: Point) -> Expr:
    return -p.g


# For each operand of an operator, its share of the cotangent. An operator that is left out is
# constant between its jumps, as `floor` is, or is handled in `pull_back`.
_RULES: dict[object, Sequence[Rule]] = {
    BinaryOp.ADD: (_same, _same),
    BinaryOp.SUB: (_same, _negated),
    BinaryOp.MUL: (lambda p: p.g * p.b, lambda p: p.g * p.a),
    BinaryOp.DIV: (lambda p: _over(p.g, p), lambda p: -(_over(p.g, p) * _over(p.a, p))),
    ir.Fma: (lambda p: p.g * p.b, lambda p: p.g * p.a, _same),
    UnaryOp.NEGATE: (_negated,),
    UnaryOp.ABS: (lambda p: p.g * p.a.sign(),),
    UnaryOp.SQRT: (lambda p: p.g * (p(0.5) / p.y),),
    UnaryOp.INVERSE_SQRT: (lambda p: p.g * p.y * p.y * (p.y * p(-0.5)),),
    UnaryOp.RECIPROCAL: (lambda p: -(p.g * p.y * p.y),),
    UnaryOp.EXP: (lambda p: p.g * p.y,),
    UnaryOp.EXP2: (lambda p: p.g * (p.y * p(math.log(2))),),
    UnaryOp.LOG: (lambda p: p.g / p.a,),
    UnaryOp.LOG2: (lambda p: p.g / p.a * p(1 / math.log(2)),),
    UnaryOp.SIN: (lambda p: p.g * p.a.cos(),),
    UnaryOp.COS: (lambda p: -(p.g * p.a.sin()),),
    UnaryOp.TAN: (lambda p: p.g * (p(1) + p.y * p.y),),
    UnaryOp.ASIN: (lambda p: p.g * _arc(p),),
    UnaryOp.ACOS: (lambda p: -(p.g * _arc(p)),),
    UnaryOp.ATAN: (lambda p: p.g / (p(1) + p.a * p.a),),
    UnaryOp.SINH: (lambda p: p.g * p.a.cosh(),),
    UnaryOp.COSH: (lambda p: p.g * p.a.sinh(),),
    UnaryOp.TANH: (lambda p: p.g * ((p(1) - p.y) * (p(1) + p.y)),),
    MathOp.ATAN2: (lambda p: p.g * _over_square(p, p.b), lambda p: -(p.g * _over_square(p, p.a))),
    MathOp.HYPOT: (
        lambda p: _unless(p.y.eq(p(0)), p, p.g * (p.a / p.y)),
        lambda p: _unless(p.y.eq(p(0)), p, p.g * (p.b / p.y)),
    ),
    MathOp.COPYSIGN: (lambda p: p.g * (p.a.sign() * p.y.sign()),),
    MathOp.POW: (
        lambda p: _unless(p.b.eq(p(0)), p, p.g * (p.b * _math(MathOp.POW, p.a, p.b - p(1)))),
        lambda p: _unless(p.a.eq(p(0)).and_(p.b.ge(p(0))), p, p.g * (p.y * p.a.log())),
    ),
    MathOp.FMOD: (_same, lambda p: -(p.g * ((p.a - p.y) / p.b).round())),
    MathOp.ERF: (lambda p: p.g * _bell(p),),
    MathOp.ERFC: (lambda p: -(p.g * _bell(p)),),
    MathOp.LOG10: (lambda p: p.g / p.a * p(1 / math.log(10)),),
    MathOp.LOG1P: (lambda p: p.g / (p(1) + p.a),),
    MathOp.EXPM1: (lambda p: p.g * p.a.exp(),),
}
_STEPS = (UnaryOp.SIGN, UnaryOp.FLOOR, UnaryOp.CEIL, UnaryOp.ROUND, UnaryOp.TRUNC)


def sources(value: Value) -> Sequence[Value]:
    """The operands whose small changes change a value. For an integer, those that give its bits."""
    item, operands = value.item, value.operands
    if value.kind == kinds.BOOL or value.buffer or isinstance(item, ir.Index | ir.SubgroupBallot):
        return []
    match item:
        case ir.Select():
            return operands[1:]
        case ir.SubgroupShuffle() | ir.Math(MathOp.COPYSIGN):
            return operands[:1]
        case ir.UnOp(op) if op in _STEPS:
            return []
        case ir.Cast() | ir.Convert() if operands[0].kind in ssa.FLOATS:
            return operands if value.kind in ssa.FLOATS or value.kind.is_raw else []
    return operands


def pull_back(
    code: Code, item: ir.Item, at: int, operands: Sequence[Value], result: Value, given: Cotangent
) -> Cotangent:
    """The share of a result's cotangent that goes to the operand at position `at`."""
    a, b = operands[0], operands[min(1, len(operands) - 1)]
    match item:
        case ir.Select():
            return given.only_if(code, a if at == 1 else a.not_())
        case ir.BinOp(BinaryOp.MIN | BinaryOp.MAX):
            return given.only_if(code, result.eq(a) if at == 0 else result.ne(a))
        case ir.Cast() | ir.Convert():  # Rounding to a narrower float counts as exact.
            value = code(ir.Convert(ssa.TYPES[a.kind], given.value))
            return Cotangent(value, given.gates, given.is_settled, given.is_given)
        case ir.SubgroupReduce(op):
            total = Cotangent.of(code, code(given.settled(code).subgroup_add()))
            return _share_of_reduction(code, op, a, result, total)
        case ir.SubgroupShuffle():
            return Cotangent.of(code, _unshuffle(code, given.settled(code), b))
    rule = _RULES[getattr(item, "op", type(item))][at]
    if rule is _same:
        return given
    is_finite = rule is _negated
    if not is_finite and getattr(item, "op", BinaryOp.MUL) is BinaryOp.MUL:
        is_finite = _is_safe_factor(code, operands[1 - at], given)
    value = code(rule(Point(a, b, result, given.value, code.in_loop)))
    return Cotangent(value, given.gates, given.is_settled and is_finite, given.is_given)


def _is_safe_factor(code: Code, factor: Value, given: Cotangent) -> bool:
    """Whether a product needs no gate. That keeps the adjoint of a matrix product a plain one."""
    if isinstance(factor.item, ir.LitF32):
        return math.isfinite(factor.item.value)
    return given.is_given and factor.reads and factor.buffer in code.fixed


def _share_of_reduction(
    code: Code, op: SubgroupReduceOp, own: Value, result: Value, total: Cotangent
) -> Cotangent:
    lane = ir.SubgroupLocalId()
    if op is SubgroupReduceOp.ADD:
        return total
    if op is SubgroupReduceOp.MUL:
        # Dividing the product by a lane's own factor would fail where that is zero.
        one, present = constant(1, own.kind), code(ir.SubgroupBallot(ssa.TRUE))
        with code.loop(0, _LANES) as loop:
            others = loop.carry(one)
            counts = ((present >> loop.counter) & 1).ne(0).and_(loop.counter.ne(lane))
            factor = Expr.select(counts, ir.SubgroupShuffle(own, loop.counter), one)
            others.next = code(others.inside * factor)
        return Cotangent(code(total.value * others.final), total.gates, False)
    winner = code(Expr.select(own.eq(result), lane, _LANES)).subgroup_min()
    return total.only_if(code, winner.eq(lane))


def _unshuffle(code: Code, cotangent: Value, source: Value) -> Value:
    """For each lane, the sum of the cotangents of the lanes that read from it."""
    zero = constant(0, cotangent.kind)
    source = code(ir.Cast(ir.DataType.U32, source))
    with code.loop(0, _LANES) as loop:
        total = loop.carry(zero)
        of_reader = functools.partial(ir.SubgroupShuffle, lane=loop.counter)
        is_mine = of_reader(source).eq(ir.SubgroupLocalId())
        total.next = code(total.inside + Expr.select(is_mine, of_reader(cotangent), zero))
    return total.final
