"""The logarithms log, log2, log10 and log1p.

Each writes x as 2ⁿ·(1 + f), with 1 + f between √½ and √2, and approximates ln(1 + f) by a
polynomial.
"""

import math

from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import LN2, LOG, LOG2_E, LOG10_E
from vyre_mlir.lowering.floats.reals import (
    Pair,
    Real,
    compare,
    decompose,
    exact_fma,
    exact_sum,
    fma,
    polynomial,
    product,
    two_sum,
    where,
)


def reduce(x: Real) -> tuple[Real, Real]:
    """Returns the n and f for which x = 2ⁿ·(1 + f) exactly."""
    format = x.format
    root_of_half = format.one - round((2 - math.sqrt(2)) * 2**format.fraction_bits)
    near_one, n = decompose(x, root_of_half)
    # Few processors can convert a vector of 64-bit integers.
    return Real.from_integer(build.resize(n, 32), format), near_one - 1


def with_special_cases(x: Real, result: Real) -> Real:
    """Returns `result` for a finite x > 0, and otherwise −∞ for 0, ∞ for ∞ and NaN for the rest."""
    outside = where(compare("oeq", x, 0), x.constant(-math.inf), math.nan)
    return where(x > 0, where(x < math.inf, result, x), outside)


def _near_one(f: Real) -> Pair:
    parabola = exact_fma(f * -0.5, f, f)
    return Pair(parabola.high, fma(f * f * f, polynomial(f, LOG[f.width]), parabola.low))


def _natural(n: Real, f: Real) -> Pair:
    part, (high, low) = _near_one(f), LN2[f.width]
    total = fma(n, high, part.high)
    error = fma(n, high, -total) + part.high
    return Pair(total, fma(n, low, error) + part.low)


def log(x: Real) -> Real:
    return with_special_cases(x, _natural(*reduce(x)).rounded())


def log2(x: Real) -> Real:
    n, f = reduce(x)
    part, (high, low) = _near_one(f), LOG2_E[x.width]
    total = exact_fma(part.high, high, n)
    return with_special_cases(x, total.high + fma(part.low, high, fma(part.high, low, total.low)))


def log10(x: Real) -> Real:
    natural = exact_sum(*_natural(*reduce(x)))
    return with_special_cases(x, product(natural, LOG10_E[x.width]).rounded())


def log1p(x: Real) -> Real:
    """Near 0, f is x itself. Elsewhere the slope makes up for what adding 1 has rounded away."""
    total = two_sum(x.constant(1), x)
    n, f = reduce(total.high)
    is_near = compare("oeq", n, 0)
    natural = _natural(n, where(is_near, x, f))
    result = natural.high + (natural.low + where(is_near, 0, total.low) / total.high)
    return where(abs(x) < 2.0**-x.format.digits, x, with_special_cases(total.high, result))
