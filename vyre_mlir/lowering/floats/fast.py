"""The `f32` functions for `fast_math`, which bound the absolute error, not the relative.

They are all built from exp2, log2, sin and cos. Those four are instructions on a GPU, and short
polynomials on the CPU.
"""

import functools
import math
from typing import NamedTuple

from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats import error_function, logarithms, powers
from vyre_mlir.lowering.floats.coefficients import FAST_EXP2, FAST_LOG2, FAST_SIN, HALF_PI
from vyre_mlir.lowering.floats.exponentials import EXP2_RANGE, saturate
from vyre_mlir.lowering.floats.reals import (
    Real,
    Routine,
    flip_sign,
    fma,
    instruction,
    nearest_integer,
    polynomial,
    times_power_of_two,
    where,
)

_LOG2_E = 1 / math.log(2)
_LINEAR = 2.0**-7  # Below this, x itself is closer to sinh x and tanh x than the formulas are.


class Primitives(NamedTuple):
    """One implementation of the four basic functions. The methods derive the others from it."""

    exp2: Routine
    log2: Routine
    sin: Routine
    cos: Routine

    def exp(self, x: Real) -> Real:
        return self.exp2(x * _LOG2_E)

    def log(self, x: Real) -> Real:
        return self.log2(x) * math.log(2)

    def log10(self, x: Real) -> Real:
        return self.log2(x) * math.log10(2)

    def expm1(self, x: Real) -> Real:
        return where(abs(x) < _LINEAR, fma(x * 0.5, x, x), self.exp(x) - 1)

    def log1p(self, x: Real) -> Real:
        return where(abs(x) < _LINEAR, fma(x * -0.5, x, x), self.log(x + 1))

    def powf(self, x: Real, y: Real) -> Real:
        return powers.power(x, y, lambda size, y: self.exp2(y * self.log2(size)))

    def erf(self, x: Real) -> Real:
        return error_function.erf(x, self.exp)

    def erfc(self, x: Real) -> Real:
        return error_function.erfc(x, lambda x, factor: self.exp(x * -x) * factor.rounded())

    def tan(self, x: Real) -> Real:
        return self.sin(x) / self.cos(x)

    def _half_exp(self, x: Real) -> Real:
        return self.exp2(fma(x, _LOG2_E, -1))

    def cosh(self, x: Real) -> Real:
        return self._half_exp(x) + self._half_exp(-x)

    def sinh(self, x: Real) -> Real:
        return where(abs(x) < _LINEAR, x, self._half_exp(x) - self._half_exp(-x))

    def tanh(self, x: Real) -> Real:
        decay = self.exp2(abs(x) * (-2 * _LOG2_E))  # At most 1, so nothing overflows.
        return where(abs(x) >= _LINEAR, flip_sign(fma(1 / (decay + 1), 2, -1), x.bits), x)


def _exp2(x: Real) -> Real:
    n, power = nearest_integer(x, 1)
    return saturate(
        x, EXP2_RANGE, times_power_of_two(polynomial(x - n, (1, *FAST_EXP2[32])), power)
    )


def _log2(x: Real) -> Real:
    n, f = logarithms.reduce(x)
    return logarithms.with_special_cases(x, fma(f, polynomial(f, FAST_LOG2[32]), n))


def _shifted_sine(quadrants: int, x: Real) -> Real:
    """Returns sin(x + quadrants·π/2), which is the sine for 0 and the cosine for 1."""
    half_turns, parity = nearest_integer(x + quadrants * math.pi / 2, 1 / math.pi)
    n = fma(half_turns, -2, quadrants)
    r = fma(n, HALF_PI[32][1], fma(n, HALF_PI[32][0], x))
    r = where(abs(r) > 2, 1, r)  # Keeps the result within ±1 where x is too large to reduce.
    square = r * r
    return flip_sign(fma(square * r, polynomial(square, FAST_SIN[32]), r), build.shl(parity, 31))


HARDWARE = Primitives(*(functools.partial(instruction, f"math.{f}") for f in Primitives._fields))
POLYNOMIALS = Primitives(
    _exp2, _log2, functools.partial(_shifted_sine, 0), functools.partial(_shifted_sine, 1)
)
