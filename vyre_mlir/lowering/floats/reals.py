"""Wraps `f32` values in a class with Python operators, so that a routine reads like its formula.

Each operator builds one instruction, which rounds once. Division and roots may be less accurate
than that, because a GPU approximates them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.walk import producer

SIGN, EXPONENT, FRACTION = 0x80000000, 0x7F800000, 0x007FFFFF
FRACTION_BITS, BIAS = 23, 127
ONE = BIAS << FRACTION_BITS
LEAST_NORMAL = 2.0**-126


@dataclass(frozen=True)
class Real:
    """An `f32` value. Comparisons build an `i1`, which is false for a NaN."""

    value: ir.Value

    @staticmethod
    def from_bits(bits: ir.Value) -> "Real":
        return Real(build.as_float(bits))

    @staticmethod
    def from_integer(signed: ir.Value) -> "Real":
        return Real(build.convert("sitofp", signed, build.float_type()))

    @property
    def bits(self) -> ir.Value:
        return build.as_bits(self.value)

    def __add__(self, other: "Operand") -> "Real":
        return instruction("arith.addf", self, other)

    def __sub__(self, other: "Operand") -> "Real":
        return instruction("arith.subf", self, other)

    def __rsub__(self, other: float) -> "Real":
        return instruction("arith.subf", other, self)

    def __mul__(self, other: "Operand") -> "Real":
        return instruction("arith.mulf", self, other)

    def __truediv__(self, other: "Operand") -> "Real":
        return instruction("arith.divf", self, other)

    def __rtruediv__(self, other: float) -> "Real":
        return instruction("arith.divf", other, self)

    def __neg__(self) -> "Real":
        return instruction("arith.negf", self)

    def __abs__(self) -> "Real":
        return instruction("math.absf", self)

    def __lt__(self, other: "Operand") -> ir.Value:
        return compare("olt", self, other)

    def __le__(self, other: "Operand") -> ir.Value:
        return compare("ole", self, other)

    def __gt__(self, other: "Operand") -> ir.Value:
        return compare("ogt", self, other)

    def __ge__(self, other: "Operand") -> ir.Value:
        return compare("oge", self, other)


Operand = Real | float


def _value(operand: Operand) -> ir.Value:
    return operand.value if isinstance(operand, Real) else build.constant(float(operand))


def is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.F32Type)


def known_float(value: ir.Value) -> float | None:
    """The value of an `f32` constant, or None if the value is not one."""
    op = producer(value)
    if op is None or op.name != "arith.constant" or not is_float(value):
        return None
    return float(op.attributes["value"].value)


def applied(routine: Callable[..., Real], op: ir.Operation) -> ir.Value:
    """What a routine makes of an op's operands."""
    return routine(*map(Real, op.operands)).value


def instruction(name: str, *operands: Operand) -> Real:
    return Real(build.emit(name, build.float_type(), *map(_value, operands)))


def compare(predicate: str, left: Operand, right: Operand) -> ir.Value:
    return build.compare_floats(predicate, _value(left), _value(right))


def fma(a: Operand, b: Operand, c: Operand) -> Real:
    return instruction("math.fma", a, b, c)


def where(condition: ir.Value, chosen: Operand, other: Operand) -> Real:
    return Real(build.select(condition, _value(chosen), _value(other)))


def at_most(x: Real, limit: float) -> Real:
    """Returns the minimum of `x` and `limit`, which is `limit` if `x` is NaN."""
    return where(x < limit, x, limit)


def exponent_field(x: Real) -> ir.Value:
    return build.shr(build.and_(x.bits, EXPONENT), FRACTION_BITS)


def flip_sign(x: Real, bits: ir.Value) -> Real:
    """Negates `x` if the top bit of `bits` is set."""
    return Real.from_bits(build.xor(x.bits, build.and_(bits, SIGN)))


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Evaluates a polynomial by Horner's rule. It has two or more coefficients, constant first."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def nearest_integer(x: Real, factor: float, offset: int = 0) -> tuple[Real, ir.Value]:
    """Returns n = round(x·factor) as a float, and a word whose low 22 bits hold n + offset.

    The magnitude of n must be below 2²².
    """
    shifter = math.ldexp(1.5, FRACTION_BITS) + offset  # Adding this rounds the fraction away.
    shifted = fma(x, factor, shifter)
    return shifted - shifter, shifted.bits


class Pair(NamedTuple):
    """A double-float: the exact sum of `high` and a smaller `low`, which has more than 24 bits."""

    high: Real
    low: Real

    def rounded(self) -> Real:
        return self.high + self.low


def exact_sum(large: Real, small: Real) -> Pair:
    """Returns the rounded sum and its rounding error, by the Fast2Sum algorithm.

    The error is exact if `large` is a multiple of the unit in the last place (ULP) of `small`.
    """
    total = large + small
    return Pair(total, large - total + small)


def exact_fma(a: Operand, b: Operand, large: Operand) -> Pair:
    """Returns a·b + large and its rounding error.

    `large` must be 0, or within a factor of 2 of the result.
    """
    total = fma(a, b, large)
    return Pair(total, fma(a, b, large - total))


def quotient(top: Pair, bottom: Pair) -> Pair:
    """Divides two pairs. Each low part must be no more than a few ULP of its high part."""
    inverse = 1 / bottom.high
    guess = top.high * inverse
    negated = -guess
    remainder = fma(negated, bottom.low, fma(negated, bottom.high, top.high) + top.low)
    return Pair(guess, remainder * inverse)
