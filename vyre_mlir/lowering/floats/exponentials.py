"""The exponential functions exp, exp2, sinh, cosh and tanh.

Each writes its exponential as 2ⁿ·eʳ, with a whole n and a small r. A short polynomial gives eʳ, and
n is added to the exponent bits.
"""

import math
from collections.abc import Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import EXP, EXP2, LN2, LOG2_E, TANH
from vyre_mlir.lowering.floats.reals import (
    BIAS,
    FRACTION_BITS,
    ONE,
    Pair,
    Real,
    at_most,
    exact_fma,
    exact_sum,
    flip_sign,
    fma,
    nearest_integer,
    polynomial,
    where,
)

# The least and the greatest argument whose result is finite and normal.
EXP_RANGE = (-87.33654, 88.72283)
EXP2_RANGE = (-126.0, 127.99999)
HYPERBOLIC_LIMIT = 89.415985  # Above this, sinh x and cosh x overflow.
TANH_IS_ONE = 9.5  # From here on, tanh x rounds to 1.
LINEAR = 2.0**-12  # Below this, sinh x and tanh x round to x.


def times_power_of_two(x: Real, power: ir.Value) -> Real:
    """Returns x·2ⁿ, where n is in the low bits of `power`. The result must be a normal number."""
    return Real.from_bits(build.add(x.bits, build.shl(power, FRACTION_BITS)))


def _overflow(x: Real, highest: float, result: Real) -> Real:
    return where(x <= highest, result, x * math.inf)  # The product is NaN if x is, else ∞.


def saturate(x: Real, limits: tuple[float, float], result: Real) -> Real:
    """Returns `result` if `x` is within the limits, 0 if it is below them and ∞ if it is above."""
    return where(x < limits[0], 0, _overflow(x, limits[1], result))


def _power(r: Real, slope: float, coefficients: Sequence[float]) -> Pair:
    """Evaluates 1 + slope·r + r²·P(r), where P has the given coefficients."""
    line = exact_fma(r, slope, 1)
    return Pair(line.high, fma(r * r, polynomial(r, coefficients), line.low))


def _reduced_exp(r: Real, excess: Real) -> Pair:
    """Returns exp(r + excess), where `excess` is so small that its square is negligible."""
    power = _power(r, 1, EXP)
    return Pair(power.high, fma(power.rounded(), excess, power.low))


def _reduce(x: Real, offset: int = 0) -> tuple[Pair, ir.Value]:
    """Returns r = x − n·ln 2 for the nearest whole n, and a word that holds n + offset.

    The high part of r is exact.
    """
    n, power = nearest_integer(x, LOG2_E[0], offset)
    return Pair(fma(n, -LN2[0], x), n * -LN2[1]), power


def exp(x: Real) -> Real:
    r, power = _reduce(x)
    return saturate(x, EXP_RANGE, times_power_of_two(_reduced_exp(*r).rounded(), power))


def exp2(x: Real) -> Real:
    n, power = nearest_integer(x, 1)
    return saturate(x, EXP2_RANGE, times_power_of_two(_power(x - n, LN2[0], EXP2).rounded(), power))


def _hyperbolic(size: Real, sign: float) -> Real:
    """Computes (eˣ ± e⁻ˣ) / 2 as 2ⁿ⁻¹·(eʳ ± 4⁻ⁿ·e⁻ʳ), for x = `size` ≥ 0."""
    r, power = _reduce(size)
    rising, falling = _reduced_exp(*r), _reduced_exp(-r.high, -r.low)
    n = build.min_(build.and_(power, 0xFF), 30)  # Beyond this, e⁻ˣ is lost in the rounding.
    weight = Real.from_bits(build.sub(ONE, build.shl(n, FRACTION_BITS + 1))) * sign
    total = exact_sum(rising.high, weight * falling.high)
    reduced = total.high + (fma(weight, falling.low, rising.low) + total.low)
    return _overflow(size, HYPERBOLIC_LIMIT, times_power_of_two(reduced * 0.5, power))


def cosh(x: Real) -> Real:
    return _hyperbolic(abs(x), 1)


def sinh(x: Real) -> Real:
    size = abs(x)
    return where(size >= LINEAR, flip_sign(_hyperbolic(size, -1), x.bits), x)


def tanh(x: Real) -> Real:
    """Computes v / (v + 1), where v = (e²ˣ − 1) / 2. This one formula is accurate for every x."""
    size = abs(x)
    clamped = at_most(size, TANH_IS_ONE)
    n, power = nearest_integer(clamped, 2 * LOG2_E[0], BIAS)
    r = fma(n, -LN2[0] / 2, clamped)  # Leaving out LN2[1] is harmless: tanh is flat at large n.
    scale = Real.from_bits(build.shl(power, FRACTION_BITS))

    # v = (2ⁿ − 1) / 2 + 2ⁿ·(r + r² + r³·P(r)). The terms up to r add up without rounding.
    line = fma(scale, r, fma(scale, 0.5, -0.5))
    square = scale * r * r
    curve = fma(square * r, polynomial(r, TANH), square)

    # A guess g falls short of v / (v + 1) by (v·(1 − g) − g) / (v + 1), which the last step adds.
    # Taking g = 1 − inverse makes 1 − g exact.
    inverse = 1 / (line + 1 + curve)
    guess = 1 - inverse
    rest = 1 - guess
    result = fma(fma(curve, rest, fma(line, rest, -guess)), inverse, guess)
    return where(size >= LINEAR, flip_sign(result, x.bits), x)
