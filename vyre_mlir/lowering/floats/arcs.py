"""The inverse trigonometric functions asin, acos, atan and atan2, and with the last, hypot.

Each uses an identity to reduce its argument to at most ½ in magnitude, evaluates a polynomial
there, and adds a multiple of π/4.
"""

import math
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import ASIN, ATAN, HALF_PI
from vyre_mlir.lowering.floats.reals import (
    Pair,
    Real,
    at_most,
    compare,
    exact_product,
    exact_sum,
    flip_sign,
    fma,
    instruction,
    pair_sum,
    polynomial,
    quotient,
    where,
)


def _add_quadrants(quadrants: Real, angle: Pair) -> Real:
    """Returns quadrants·π/2 + angle. `quadrants` is 0 or a power of two, so it scales exactly."""
    high, low, _ = HALF_PI[quadrants.width]
    total = exact_sum(quadrants * high, angle.high)
    return total.high + (fma(quadrants, low, total.low) + angle.low)


def _reduced_asin(size: Real, near_one: ir.Value, factor: Real) -> Pair:
    """Returns factor·asin t, where t is √((1 − size) / 2) if `near_one`, and `size` otherwise."""
    square = where(near_one, fma(size, -0.5, 0.5), size * size)
    root = instruction("math.sqrt", square)
    # One Newton step gives the error of the root. The tiny term avoids 0 / 0 when size is 1.
    root_error = fma(-root, root, square) / fma(root, 2, 2.0**-60)
    t = where(near_one, root, size)
    low = where(near_one, root_error, 0)
    rest = fma(square * polynomial(square, ASIN[size.width]), t + low, low)
    return Pair(t * factor, rest * factor)


def asin(x: Real) -> Real:
    """Above ½ in magnitude, this uses asin x = π/2 − 2·asin √((1 − x) / 2)."""
    size, one = abs(x), x.constant(1)
    near_one = size > 0.5
    result = _add_quadrants(
        where(near_one, one, 0), _reduced_asin(size, near_one, where(near_one, -2, one))
    )
    return where(size <= 1, flip_sign(result, x.bits), math.nan)


def acos(x: Real) -> Real:
    """Uses acos x = π/2 − asin x, with the same reduction as `asin`."""
    size, two = abs(x), x.constant(2)
    near_one = size > 0.5
    angle = _reduced_asin(size, near_one, flip_sign(where(near_one, two, -1), x.bits))
    quadrants = where(near_one, where(x < 0, two, 0), 1)
    return where(size <= 1, _add_quadrants(quadrants, angle), math.nan)


def _reduced_atan(top: Real, bottom: Pair) -> Pair:
    """Returns atan(top / bottom), for a quotient within ±½."""
    t = exact_sum(*quotient(Pair(top, top.constant(-0.0)), bottom))
    square = t.high * t.high
    series = polynomial(square, ATAN[top.width])
    return Pair(t.high, fma(square * t.high, series, fma(-square, t.low, t.low)))


def atan(x: Real) -> Real:
    """Uses atan x = π/4 + atan((x − 1) / (x + 1)) between ½ and 2, and π/2 + atan(−1 / x) above."""
    size = at_most(abs(x), 2.0**x.format.lost)
    small, large = size <= 0.5, size >= 2
    above = size + 1
    top = where(large, -1, where(small, size, size - 1))
    bottom = where(large, size, where(small, 1, above))
    bottom_error = where(build.or_(small, large), 0, size - (above - 1))
    angle = _reduced_atan(top, Pair(bottom, bottom_error))
    result = _add_quadrants(where(large, 1, where(small, 0, x.constant(0.5))), angle)
    return where(abs(x) >= x.format.linear, flip_sign(result, x.bits), x)


class _Sides(NamedTuple):
    """The magnitudes of two coordinates, in order, with a power of two that is near the longer."""

    is_steep: ir.Value  # Whether y is the longer.
    short: Real
    long: Real
    unit: Real
    inverse: Real  # 1 / unit. Both are normal numbers.

    @staticmethod
    def of(x: Real, y: Real) -> "_Sides":
        format, is_steep = x.format, abs(y) > abs(x)
        short, long = (abs(where(is_steep, *pair)) for pair in ((x, y), (y, x)))
        least = 1 << format.fraction_bits
        field = build.and_(long.bits, format.exponent)
        unit = build.min_(build.max_(field, least), 2 * format.one - least)
        inverse = build.sub(2 * format.one, unit)
        return _Sides(is_steep, short, long, Real.from_bits(unit), Real.from_bits(inverse))


def atan2(y: Real, x: Real) -> Real:
    """Finds the angle from the nearest axis or diagonal, and then reflects it."""
    sides, one, digits = _Sides.of(x, y), x.constant(1), x.format.digits
    is_left = build.compare("slt", x.bits, 0)
    is_extreme = build.or_(compare("oeq", sides.long, math.inf), compare("oeq", sides.long, 0))
    long = where(is_extreme, 1, sides.long * sides.inverse)
    # An angle that is close to underflowing is computed larger, where it is still linear.
    is_flat = sides.short * sides.inverse < 2.0 ** (-3 * digits)
    is_lifted = build.and_(is_flat, build.not_(build.or_(sides.is_steep, is_left)))
    short = sides.short * where(is_lifted, 2.0 ** (2 * digits), one) * sides.inverse
    short = where(is_extreme, where(compare("oeq", sides.short, math.inf), one, 0), short)

    is_diagonal = short * 2 > long
    top = where(is_diagonal, short - long, short)
    angle = _reduced_atan(top, exact_sum(long, where(is_diagonal, short, 0)))
    direction = where(build.xor(sides.is_steep, is_left), -1, one)
    axis = where(sides.is_steep, 1, where(is_left, x.constant(2), 0))
    quadrants = where(is_diagonal, fma(direction, 0.5, axis), axis)
    high, low, _ = HALF_PI[x.width]
    start = exact_product(quadrants, high)
    start = Pair(start.high, fma(quadrants, low, start.low))
    total = pair_sum(start, Pair(angle.high * direction, angle.low * direction)).rounded()
    result = flip_sign(total * where(is_lifted, 2.0 ** (-2 * digits), one), y.bits)
    return where(compare("uno", x, y), math.nan, result)


def hypot(x: Real, y: Real) -> Real:
    """The root of the scaled squares' sum, corrected by one Newton step. ∞ wins over NaN."""
    sides = _Sides.of(x, y)
    long, short = sides.long * sides.inverse, sides.short * sides.inverse
    square = pair_sum(exact_product(long, long), exact_product(short, short))
    root = instruction("math.sqrt", square.high)
    length = fma((fma(-root, root, square.high) + square.low) / root, 0.5, root) * sides.unit
    is_infinite = build.or_(*(compare("oeq", abs(each), math.inf) for each in (x, y)))
    return where(is_infinite, math.inf, where(compare("oeq", square.high, 0), 0, length))
