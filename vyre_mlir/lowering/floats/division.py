"""Correctly rounded division, built from a GPU's approximate reciprocal and `fma`.

The operands are scaled by powers of two first, so that no intermediate value overflows or becomes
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
    Real,
    compare,
    fma,
    known_float,
    where,
)

_TWO = ONE + (1 << FRACTION_BITS)
# Dividing by a power of two can give the exact quotient 2⁻¹²⁶·(1 − 2⁻²⁴). That is a tie, which must
# round up to the least normal number, but hardware that flushes subnormal results would give zero.
# So such a dividend is moved to the next float.
_BELOW_ONE, _ABOVE_ONE = 1 - 2.0**-24, 1 + 2.0**-23


def _with_exponent(x: Real, exponent: int) -> Real:
    return Real.from_bits(build.or_(build.and_(x.bits, FRACTION), exponent))


def refined_reciprocal(m: Real, estimate: Real) -> Real:
    """Returns 1 / m, correctly rounded, from an estimate that is within a few ULP.

    An exhaustive test shows that two Newton steps are enough. Without the small bias, they would
    stall on a tie where the significand of m is all ones.
    """
    closer = fma(fma(-m, estimate, 1) + 2.0**-36, estimate, estimate)
    return fma(fma(-m, closer, 1), closer, closer)


def reciprocal(x: Real) -> Real:
    """Returns the correctly rounded 1 / x, in which a subnormal is already flushed."""
    significand = _with_exponent(x, _TWO)
    # This is significand / x, which makes it ∞ for 0, and 0 for ∞.
    scale = Real.from_bits(build.and_(build.xor(x.bits, EXPONENT), SIGN | EXPONENT))
    inverse = where(abs(x) > 1 / LEAST_NORMAL, 0, refined_reciprocal(significand, 1 / significand))
    return where(compare("uno", x, x), math.nan, inverse * scale)


def has_exact_reciprocal(number: float) -> bool:
    """Whether the number is a power of two, and both it and its reciprocal are normal."""
    return abs(math.frexp(number)[0]) == 0.5 and LEAST_NORMAL <= abs(number) <= 1 / LEAST_NORMAL


def by_power_of_two(dividend: Real, divisor: float) -> Real:
    """Divides by multiplying with the reciprocal, for which `has_exact_reciprocal` must hold."""
    if abs(divisor) >= 2:
        is_tie = compare("oeq", abs(dividend), abs(divisor) * LEAST_NORMAL * _BELOW_ONE)
        dividend = where(is_tie, dividend * _ABOVE_ONE, dividend)
    return dividend * (1 / divisor)


def _reciprocal_of_reduced(divisor: Real, reduced: Real) -> Real:
    if (number := known_float(divisor.value)) and math.isfinite(number):
        return Real(build.constant(1 / min(abs(number), 4 * abs(math.frexp(number)[0]))))
    return refined_reciprocal(reduced, 1 / reduced)


class Divisor(NamedTuple):
    """The part of a division that depends only on the divisor.

    Several divisions can share it, and it folds away if the divisor is a constant.
    """

    reduced: Real  # The magnitude, scaled down into [2, 4) if it is larger. It is never zero.
    reciprocal: Real  # 1 / reduced, correctly rounded.
    scale: Real  # reduced / divisor. It is a power of two, or else ±∞, ±0 or NaN.
    underflow: Real  # A dividend of smaller magnitude gives a subnormal quotient.
    tie: Real  # The one such magnitude whose quotient may round up to 2⁻¹²⁶.
    at_tie: Real  # What takes the place of `reciprocal` for that dividend. It is 0 if it cannot.
    zero: Real

    @staticmethod
    def of(value: Real, zero: Real) -> "Divisor":
        """`zero` is a 0.0 whose products the driver does not simplify wrongly."""
        significand, bits, size = _with_exponent(value, _TWO), value.bits, abs(value)
        nonzero = build.max_(size.bits, 1 << FRACTION_BITS)
        reduced = Real.from_bits(build.min_(nonzero, significand.bits))
        power = build.min_(build.and_(build.not_(bits), EXPONENT), ONE)
        scale = build.select(
            size > 0, build.or_(power, build.and_(bits, SIGN)), build.or_(bits, EXPONENT)
        )
        # This must not be 0, since a driver may take |x| ≥ 0 to be true of a NaN as well.
        underflow = Real.from_bits(build.max_(size.bits, ONE)) * LEAST_NORMAL
        return Divisor(
            reduced,
            _reciprocal_of_reduced(value, reduced),
            Real.from_bits(scale),
            underflow,
            tie=underflow * _BELOW_ONE,
            at_tie=where(significand <= 2, _ABOVE_ONE / 2, zero),
            zero=zero,
        )

    def divide(self, dividend: Real) -> Real:
        """Returns the correctly rounded quotient, in which a subnormal is already flushed."""
        significand, size = _with_exponent(dividend, ONE), abs(dividend)
        # With a correctly rounded reciprocal, one correction gives the correctly rounded quotient.
        guess = significand * self.reciprocal
        ratio = fma(fma(-self.reduced, guess, significand), self.reciprocal, guess)
        usual = ratio * Real.from_bits(build.and_(dividend.bits, SIGN | EXPONENT))
        # A NaN comes this way too, and the product keeps it.
        tiny = dividend * where(compare("oeq", size, self.tie), self.at_tie, self.zero)
        return where(size >= self.underflow, usual, tiny) * self.scale
