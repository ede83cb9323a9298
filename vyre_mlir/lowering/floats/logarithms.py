"""The logarithms log and log2.

Both write x as 2ⁿ·(1 + f), with 1 + f between √½ and √2, and approximate ln(1 + f) by a polynomial.
"""

import math

from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import LN2, LOG, LOG2_E
from vyre_mlir.lowering.floats.reals import (
    FRACTION,
    FRACTION_BITS,
    ONE,
    Pair,
    Real,
    compare,
    exact_fma,
    fma,
    polynomial,
    where,
)

_ROOT_OF_HALF = ONE - round((2 - math.sqrt(2)) * 2**FRACTION_BITS)  # The bits of √½.


def reduce(x: Real) -> tuple[Real, Real]:
    """Returns the n and f for which x = 2ⁿ·(1 + f) exactly."""
    distance = build.sub(x.bits, _ROOT_OF_HALF)
    near_one = Real.from_bits(build.add(build.and_(distance, FRACTION), _ROOT_OF_HALF))
    return Real.from_integer(build.shr_signed(distance, FRACTION_BITS)), near_one - 1


def with_special_cases(x: Real, result: Real) -> Real:
    """Returns `result` for a finite x > 0, and otherwise −∞ for 0, ∞ for ∞ and NaN for the rest."""
    outside = where(compare("oeq", x, 0), -math.inf, math.nan)
    return where(x > 0, where(x < math.inf, result, x), outside)


def _log1p(f: Real) -> Pair:
    parabola = exact_fma(f * -0.5, f, f)
    return Pair(parabola.high, fma(f * f * f, polynomial(f, LOG), parabola.low))


def log(x: Real) -> Real:
    n, f = reduce(x)
    part = _log1p(f)
    total = fma(n, LN2[0], part.high)
    error = fma(n, LN2[0], -total) + part.high
    return with_special_cases(x, total + (fma(n, LN2[1], error) + part.low))


def log2(x: Real) -> Real:
    n, f = reduce(x)
    part = _log1p(f)
    total = exact_fma(part.high, LOG2_E[0], n)
    low = fma(part.low, LOG2_E[0], fma(part.high, LOG2_E[1], total.low))
    return with_special_cases(x, total.high + low)
