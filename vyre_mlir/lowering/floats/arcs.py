"""The inverse trigonometric functions asin, acos and atan.

Each uses an identity to reduce its argument to at most ½ in magnitude, evaluates a polynomial
there, and adds a multiple of π/4.
"""

import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import ASIN, ATAN, HALF_PI
from vyre_mlir.lowering.floats.reals import (
    Pair,
    Real,
    at_most,
    exact_sum,
    flip_sign,
    fma,
    instruction,
    polynomial,
    quotient,
    where,
)


def _add_quadrants(quadrants: Real, angle: Pair) -> Real:
    """Returns quadrants·π/2 + angle. `quadrants` is 0 or a power of two, so it scales exactly."""
    total = exact_sum(quadrants * HALF_PI[0], angle.high)
    return total.high + (fma(quadrants, HALF_PI[1], total.low) + angle.low)


def _reduced_asin(size: Real, near_one: ir.Value, factor: Real) -> Pair:
    """Returns factor·asin t, where t is √((1 − size) / 2) if `near_one`, and `size` otherwise."""
    square = where(near_one, fma(size, -0.5, 0.5), size * size)
    root = instruction("math.sqrt", square)
    # One Newton step gives the error of the root. The tiny term avoids 0 / 0 when size is 1.
    root_error = fma(-root, root, square) / fma(root, 2, 2.0**-60)
    t = where(near_one, root, size)
    low = where(near_one, root_error, 0)
    rest = fma(square * polynomial(square, ASIN), t + low, low)
    return Pair(t * factor, rest * factor)


def asin(x: Real) -> Real:
    """Above ½ in magnitude, this uses asin x = π/2 − 2·asin √((1 − x) / 2)."""
    size = abs(x)
    near_one = size > 0.5
    result = _add_quadrants(
        where(near_one, 1, 0), _reduced_asin(size, near_one, where(near_one, -2, 1))
    )
    return where(size <= 1, flip_sign(result, x.bits), math.nan)


def acos(x: Real) -> Real:
    """Uses acos x = π/2 − asin x, with the same reduction as `asin`."""
    size = abs(x)
    near_one = size > 0.5
    angle = _reduced_asin(size, near_one, flip_sign(where(near_one, 2, -1), x.bits))
    return where(size <= 1, _add_quadrants(where(near_one, where(x < 0, 2, 0), 1), angle), math.nan)


def atan(x: Real) -> Real:
    """Uses atan x = π/4 + atan((x − 1) / (x + 1)) between ½ and 2, and π/2 + atan(−1 / x) above."""
    size = at_most(abs(x), 2.0**30)
    small, large = size <= 0.5, size >= 2
    above = size + 1
    top = where(large, -1, where(small, size, size - 1))
    bottom = where(large, size, where(small, 1, above))
    bottom_error = where(build.or_(small, large), 0, size - (above - 1))
    t = exact_sum(*quotient(Pair(top, Real(build.constant(-0.0))), Pair(bottom, bottom_error)))

    square = t.high * t.high
    rest = fma(square * t.high, polynomial(square, ATAN), fma(-square, t.low, t.low))
    result = _add_quadrants(where(large, 1, where(small, 0, 0.5)), Pair(t.high, rest))
    return where(abs(x) >= 2.0**-12, flip_sign(result, x.bits), x)
