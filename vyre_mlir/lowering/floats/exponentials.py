"""The exponential functions exp, exp2, expm1, sinh, cosh and tanh.

Each writes its exponential as 2ⁿ·eʳ, with a whole n and a small r. A short polynomial gives eʳ, and
n is added to the exponent bits.
"""

import math
from collections.abc import Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import EXP, EXP2, LN2, LOG2_E, TANH
from vyre_mlir.lowering.floats.reals import (
    Pair,
    Real,
    at_most,
    clamp,
    exact_fma,
    exact_sum,
    flip_sign,
    fma,
    nearest_integer,
    pair_sum,
    polynomial,
    scaled,
    times_power_of_two,
    two_sum,
    where,
)

# The least and the greatest `f32` whose result is finite and normal.
EXP_RANGE = (-87.33654, 88.72283)
EXP2_RANGE = (-126.0, 127.99999)
_HYPERBOLIC_LIMIT = {32: 89.415985, 64: 710.4758600739439}  # Above this, sinh and cosh overflow.
_TANH_IS_ONE = {32: 9.5, 64: 19.5}  # From here on, tanh x rounds to 1.


def _overflow(x: Real, highest: float, result: Real) -> Real:
    return where(x <= highest, result, x * math.inf)  # The product is NaN if x is, else ∞.


def saturate(x: Real, limits: tuple[float, float], result: Real) -> Real:
    """Returns `result` if `x` is within the limits, 0 if it is below them and ∞ if it is above."""
    return where(x < limits[0], 0, _overflow(x, limits[1], result))


def _reach(x: Real) -> float:
    """Beyond ± this, eˣ and 2ˣ are both 0 or ∞. Up to it, `scaled` can take their exponents."""
    return 1.25 * x.format.bias


def _power(r: Real, slope: float, coefficients: Sequence[float]) -> Pair:
    """Evaluates 1 + slope·r + r²·P(r), where P has the given coefficients."""
    line = exact_fma(r, slope, 1)
    return Pair(line.high, fma(r * r, polynomial(r, coefficients), line.low))


def _reduced_exp(r: Real, excess: Real) -> Pair:
    """Returns exp(r + excess), where `excess` is so small that its square is negligible."""
    power = _power(r, 1, EXP[r.width])
    return Pair(power.high, fma(power.rounded(), excess, power.low))


def _reduce(x: Real) -> tuple[Pair, ir.Value]:
    """Returns r = x − n·ln 2 for the nearest whole n, and a word that holds n.

    The high part of r is exact.
    """
    n, power = nearest_integer(x, LOG2_E[x.width][0])
    high, low = LN2[x.width]
    return Pair(fma(n, -high, x), n * -low), power


def exp_of_pair(x: Pair) -> tuple[Pair, ir.Value]:
    """Writes eˣ as m·2ⁿ, and returns m and a word for `scaled`. x may have any size."""
    reach = _reach(x.high)
    r, power = _reduce(clamp(x.high, -reach, reach))
    return _reduced_exp(r.high, r.low + where(abs(x.high) < reach, x.low, 0)), power


def exp(x: Real) -> Real:
    if x.format.keeps_subnormals:
        r, power = _reduce(clamp(x, -_reach(x), _reach(x)))
        return scaled(_reduced_exp(*r).rounded(), power)
    r, power = _reduce(x)
    return saturate(x, EXP_RANGE, times_power_of_two(_reduced_exp(*r).rounded(), power))


def exp2(x: Real) -> Real:
    is_gradual = x.format.keeps_subnormals
    inside = clamp(x, -_reach(x), _reach(x)) if is_gradual else x
    n, power = nearest_integer(inside, 1)
    reduced = _power(inside - n, LN2[x.width][0], EXP2[x.width]).rounded()
    if is_gradual:
        return scaled(reduced, power)
    return saturate(x, EXP2_RANGE, times_power_of_two(reduced, power))


def expm1(x: Real) -> Real:
    """Computes 2ⁿ·((1 − 2⁻ⁿ) + (eʳ − 1)), in which the two terms cannot cancel much."""
    format = x.format
    r, power = _reduce(clamp(x, -format.lost * math.log(2), format.bias * 0.7))
    half = r.high * 0.5
    parabola = exact_fma(r.high, half, r.high)
    cubic = fma(r.high * half * half, polynomial(half, TANH[x.width]), parabola.low)
    rise = Pair(parabola.high, fma(parabola.high + 1 + cubic, r.low, cubic))

    step = where(x < format.lost, times_power_of_two(x.constant(1), build.sub(0, power)), 0)
    result = scaled(pair_sum(two_sum(x.constant(1), -step), rise).rounded(), power)
    return where(abs(x) < 2.0**-format.digits, x, result)


def _hyperbolic(size: Real, sign: float) -> Real:
    """Computes (eˣ ± e⁻ˣ) / 2 as 2ⁿ⁻¹·(eʳ ± 4⁻ⁿ·e⁻ʳ), for x = `size` ≥ 0."""
    format = size.format
    r, power = _reduce(size)
    rising, falling = _reduced_exp(*r), _reduced_exp(-r.high, -r.low)
    n = build.min_(build.and_(power, 2 * format.bias + 1), format.lost)
    weight = Real.from_bits(build.sub(format.one, build.shl(n, format.digits))) * sign
    total = exact_sum(rising.high, weight * falling.high)
    reduced = total.high + (fma(weight, falling.low, rising.low) + total.low)
    return _overflow(size, _HYPERBOLIC_LIMIT[size.width], times_power_of_two(reduced * 0.5, power))


def cosh(x: Real) -> Real:
    return _hyperbolic(abs(x), 1)


def sinh(x: Real) -> Real:
    size = abs(x)
    return where(size >= x.format.linear, flip_sign(_hyperbolic(size, -1), x.bits), x)


def tanh(x: Real) -> Real:
    """Computes v / (v + 1), where v = (e²ˣ − 1) / 2. This one formula is accurate for every x."""
    format, size, ln2 = x.format, abs(x), LN2[x.width]
    clamped = at_most(size, _TANH_IS_ONE[x.width])
    n, power = nearest_integer(clamped, 2 * LOG2_E[x.width][0], format.bias)
    r = fma(n, -ln2[0] / 2, clamped)
    scale = Real.from_bits(build.shl(power, format.fraction_bits))

    # v = (2ⁿ − 1) / 2 + 2ⁿ·(r + r² + r³·P(r)). The terms up to r add up without rounding.
    line = fma(scale, r, fma(scale, 0.5, -0.5))
    square = scale * r * r
    curve = fma(square * r, polynomial(r, TANH[x.width]), square)
    if abs(ln2[1]) > 2.0 ** -(format.digits + 4):  # The nearest `f32` happens to be close enough.
        curve = fma(line + 0.5, n * -ln2[1], curve)

    # A guess g falls short of v / (v + 1) by (v·(1 − g) − g) / (v + 1), which the last step adds.
    # Taking g = 1 − inverse makes 1 − g exact.
    inverse = 1 / (line + 1 + curve)
    guess = 1 - inverse
    rest = 1 - guess
    result = fma(fma(curve, rest, fma(line, rest, -guess)), inverse, guess)
    return where(size >= format.linear, flip_sign(result, x.bits), x)
