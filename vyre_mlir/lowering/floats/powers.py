"""C's `pow`, as exp(y·ln x) with a logarithm that has some twelve more bits than a float."""

import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats import logarithms
from vyre_mlir.lowering.floats.coefficients import ATANH, LN2, TWO_THIRDS
from vyre_mlir.lowering.floats.exponentials import exp_of_pair
from vyre_mlir.lowering.floats.reals import (
    Pair,
    Real,
    Routine,
    compare,
    exact_fma,
    exact_product,
    exact_sum,
    flip_sign,
    fma,
    instruction,
    pair_sum,
    polynomial,
    product,
    quotient,
    scaled,
    where,
)


def _precise_log(x: Real) -> Pair:
    """Uses ln(1 + f) = 2·s + s³·(2/3 + s²·P(s²)), where s = f / (2 + f)."""
    n, f = logarithms.reduce(x)
    s = exact_sum(*quotient(Pair(f, f.constant(-0.0)), exact_sum(f.constant(2), f)))
    square, (high, low) = product(s, s), TWO_THIRDS[x.width]
    rest = polynomial(square.high, ATANH[x.width])
    series = exact_fma(square.high, rest, high)
    series = Pair(series.high, fma(square.low, rest, series.low + low))
    near_one = pair_sum(Pair(s.high * 2, s.low * 2), product(product(square, s), series))
    whole = exact_product(n, LN2[x.width][0])
    return pair_sum(Pair(whole.high, fma(n, LN2[x.width][1], whole.low)), near_one)


def _of_magnitude(size: Real, y: Real) -> Real:
    logarithm = _precise_log(size)
    high, low = exact_product(logarithms.with_special_cases(size, logarithm.high), y)
    reduced, power = exp_of_pair(Pair(high, fma(logarithm.low, y, low)))
    return scaled(reduced.rounded(), power)


def _is_whole(x: Real) -> ir.Value:
    return compare("oeq", instruction("math.floor", x), x)


def power(x: Real, y: Real, of_magnitude: Routine = _of_magnitude) -> Real:
    size, is_whole = abs(x), _is_whole(y)
    is_one = build.or_(compare("oeq", y, 0), compare("oeq", x, 1))
    stays_one = build.and_(compare("oeq", size, 1), is_whole)  # This includes an infinite y.
    result = where(build.or_(is_one, stays_one), 1, of_magnitude(size, y))
    is_odd = build.and_(is_whole, build.not_(_is_whole(y * 0.5)))
    is_complex = build.and_(build.and_(x < 0, x > -math.inf), build.not_(is_whole))
    return where(is_complex, math.nan, where(is_odd, flip_sign(result, x.bits), result))
