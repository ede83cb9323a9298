"""Correctly rounded division and square root, built from a GPU's approximations and `fma`.

Both scale their operands by powers of two first, so that no intermediate value overflows or becomes
subnormal.
"""

import math
from typing import NamedTuple

from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.reals import (
    EXPONENT,
    FRACTION,
    FRACTION_BITS,
    LEAST_NORMAL,
    ONE,
    SIGN,
    Operand,
    Real,
    compare,
    fma,
    instruction,
    known_float,
    where,
)

_TWO = ONE + (1 << FRACTION_BITS)
_BELOW_ONE = 1 - 2.0**-24


def _with_exponent(x: Real, exponent: int) -> Real:
    return Real.from_bits(build.or_(build.and_(x.bits, FRACTION), exponent))


def _reciprocal(divisor: Real, m: Real) -> Real:
    """Returns 1 / m, correctly rounded, where m is the divisor's significand scaled into [2, 4)."""
    if (number := known_float(divisor.value)) and math.isfinite(number):
        return Real(build.constant(0.25 / abs(math.frexp(number)[0])))
    inverse = 1 / m
    for _ in range(2):
        inverse = fma(fma(-m, inverse, 1), inverse, inverse)
    # An exhaustive test shows that Newton's method rounds correctly for every m but the largest,
    # where it stalls on a tie. That one reciprocal is given as a constant.
    return where(m < 4 - 2.0**-22, inverse, 0.25 + 2.0**-25)


def _step_past_tie(dividend: Real, tie: Operand) -> Real:
    """Moves the dividend one float away from zero if its magnitude is exactly `tie`.

    Dividing by a power of two can give the exact quotient 2⁻¹²⁶ − 2⁻¹⁵⁰, which must round up to the
    least normal number. Hardware that flushes subnormal results would give zero instead.
    """
    return where(compare("oeq", abs(dividend), tie), dividend * (1 + 2.0**-23), dividend)


def has_exact_reciprocal(number: float) -> bool:
    """Whether the number is a power of two, and both it and its reciprocal are normal."""
    return abs(math.frexp(number)[0]) == 0.5 and LEAST_NORMAL <= abs(number) <= 1 / LEAST_NORMAL


def by_power_of_two(dividend: Real, divisor: float) -> Real:
    """Divides by multiplying with the reciprocal, for which `has_exact_reciprocal` must hold."""
    if abs(divisor) >= 2:
        dividend = _step_past_tie(dividend, abs(divisor) * LEAST_NORMAL * _BELOW_ONE)
    return dividend * (1 / divisor)


class Divisor(NamedTuple):
    """The part of a division that depends only on the divisor.

    Several divisions can share it, and it folds away if the divisor is a constant.
    """

    value: Real
    significand: Real  # Scaled into [2, 4), so that a quotient of significands is below 1.
    reciprocal: Real  # 1 / significand, correctly rounded.
    # Two powers of two, with up ≥ 1 ≥ |down|, whose product is significand / value. That product
    # is ∞ for a divisor of 0, and 0 for a divisor of ∞.
    up: Real
    down: Real
    underflow: Real  # A dividend of smaller magnitude gives a subnormal quotient.
    tie: Real  # The magnitude of dividend whose quotient rounds up to 2⁻¹²⁶, or −1 if none does.

    @staticmethod
    def of(value: Real) -> "Divisor":
        significand, bits, size = _with_exponent(value, _TWO), value.bits, abs(value)
        scale = build.and_(build.not_(bits), EXPONENT)
        underflow = size * LEAST_NORMAL
        has_tie = build.and_(significand <= 2, size >= 2)
        return Divisor(
            value,
            significand,
            _reciprocal(value, significand),
            up=Real.from_bits(build.max_(scale, ONE)),
            down=Real.from_bits(build.or_(build.min_(scale, ONE), build.and_(bits, SIGN))),
            underflow=underflow,
            tie=where(has_tie, underflow * _BELOW_ONE, -1),
        )

    def divide(self, dividend: Real) -> Real:
        """Returns the correctly rounded quotient, in which a subnormal is already flushed."""
        dividend = _step_past_tie(dividend, self.tie)
        significand = _with_exponent(dividend, ONE)
        # With a correctly rounded reciprocal, one correction gives the correctly rounded quotient.
        guess = significand * self.reciprocal
        ratio = fma(fma(-self.significand, guess, significand), self.reciprocal, guess)
        kept = build.select(abs(dividend) < self.underflow, SIGN, SIGN | EXPONENT)
        result = ratio * self.up * Real.from_bits(build.and_(dividend.bits, kept)) * self.down
        return where(compare("uno", dividend, self.value), math.nan, result)


def sqrt(x: Real) -> Real:
    """The correctly rounded square root, refined from the device's approximate `rsqrt`."""
    small = x < 1
    scaled = x * where(small, 2.0**64, 1)
    inverse = instruction("math.rsqrt", scaled)
    guess = scaled * inverse
    # This Newton step is biased downward, so it gives the correct root or the float just below it.
    # Tuckerman's test, `lower * upper < scaled`, tells which.
    lower = fma(fma(scaled, -(2.0**-30), fma(-guess, guess, scaled)), inverse * 0.5, guess)
    upper = Real.from_bits(build.add(lower.bits, 1))
    root = where(fma(-lower, upper, scaled) > 0, upper, lower) * where(small, 2.0**-32, 1)
    ordinary = build.and_(x > 0, x < math.inf)
    return where(ordinary, root, where(x < 0, math.nan, x))
