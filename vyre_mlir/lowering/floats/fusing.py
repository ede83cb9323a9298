"""An exact Fma from sums and products, for a driver whose own rounds twice.

The product and the sum are each split into a float and its error. Rounding the errors' sum to odd
then lets one last addition round correctly, as Boldo and Melquiond showed.
"""

import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.integers import nonzero
from vyre_mlir.lowering.floats.reals import (
    BIAS,
    DOUBLE,
    EXPONENT,
    FRACTION,
    FRACTION_BITS,
    ONE,
    SIGN,
    Pair,
    Real,
    compare,
    decompose,
    exact_sum,
    exponent_field,
    flip_sign,
    is_regular,
    rounded_and_scaled,
    times_power_of_two,
    two_sum,
    where,
)

_SPECIAL = 255  # The exponent field of ∞ and NaN.
# An addend that is this many binades above the product is the result. One that is this far below
# only breaks a tie, so it need not be any smaller.
_ABOVE, _BELOW = {32: 27, 64: 56}, {32: 50, 64: 108}


def _with_exponent(x: Real, exponent: build.Term) -> Real:
    return Real.from_bits(build.or_(build.and_(x.bits, SIGN | FRACTION), exponent))


def _halves(x: Real) -> Pair:
    """Two parts of half as many digits each, whose products are therefore exact.

    An `f64` has an odd number, so its high part is rounded, and the low part's sign stands for one.
    """
    cut, is_odd = divmod(x.format.digits, 2)
    bits = build.add(x.bits, 1 << cut) if is_odd else x.bits
    high = Real.from_bits(build.and_(bits, -1 << cut + is_odd))
    return Pair(high, x - high)


def _to_odd(exact: Pair) -> Real:
    """If the number is not a float, this is the neighbour whose last bit is set."""
    bits, last = exact.high.bits, exact.high.width - 1
    truncated = build.add(bits, build.shr_signed(build.xor(bits, exact.low.bits), last))
    return where(compare("oeq", exact.low, 0), exact.high, Real.from_bits(build.or_(truncated, 1)))


def _unrounded(a: Real, b: Real, c: Real) -> Pair:
    """Two floats whose sum rounds as a·b + c does, provided that no step leaves the range."""
    x, y, product = _halves(a), _halves(b), a * b
    error = x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low
    total = two_sum(c, product)
    return Pair(total.high, _to_odd(two_sum(total.low, error)))


def fused_in_range(a: Real, b: Real, c: Real) -> Real:
    """Returns a·b + c, which must be finite. Any bits of the product that underflow may be lost.

    That serves the routines of this package, in half the instructions that `fused` takes.
    """
    if a.format.keeps_subnormals:
        return _unrounded(a, b, c).rounded()
    # The low half of a tiny factor would be flushed, so one factor takes both exponents.
    scale = Real.from_bits(build.and_(b.bits, EXPONENT))
    return _unrounded(a * scale, _with_exponent(b, ONE), c).rounded()


def _scaled_back(exact: Pair, binades: ir.Value) -> Real:
    """Rounds and flushes a number that stands for itself times 2 to the power `binades`."""
    result, error = exact_sum(*exact)
    field = build.add(exponent_field(result), binades)
    normal = _with_exponent(result, build.shl(field, FRACTION_BITS))
    # Of the subnormals, only one with 24 leading ones rounds up to the least normal number.
    is_next = build.equal(build.and_(normal.bits, SIGN - 1), FRACTION)
    reaches = build.and_(build.and_(is_next, build.equal(field, 0)), result * error >= 0)
    is_large = build.compare("sgt", field, 0)
    edge = build.select(is_large, EXPONENT, build.select(reaches, 1 << FRACTION_BITS, 0))
    signed_edge = Real.from_bits(build.or_(edge, build.and_(result.bits, SIGN)))
    scaled = where(build.less(build.sub(field, 1), _SPECIAL - 1), normal, signed_edge)
    return where(compare("oeq", result, 0), 0, scaled)


def fused(a: Real, b: Real, c: Real) -> Real:
    """Returns a·b + c, rounded once and then flushed, for any operands that are not subnormal."""
    x, y, z = map(exponent_field, (a, b, c))
    binades = build.sub(build.add(x, y), 2 * BIAS)
    least, most = BIAS - _BELOW[32], BIAS + _ABOVE[32]
    field = build.min_signed(build.max_signed(build.sub(z, binades), least), most)
    addend = where(nonzero(z), _with_exponent(c, build.shl(field, FRACTION_BITS)), 0)
    usual = _scaled_back(
        _unrounded(_with_exponent(a, ONE), _with_exponent(b, ONE), addend), binades
    )
    dwarfs = build.and_(nonzero(z), build.equal(field, most))
    finite = where(build.or_(dwarfs, build.equal(z, _SPECIAL)), c, usual)
    # A product with a factor of 0, ∞ or NaN is exact, so the device's own result is right.
    is_exact = build.or_(build.equal(build.min_(x, y), 0), build.equal(build.max_(x, y), _SPECIAL))
    return where(is_exact, a * b + c, finite)


def fused_double(a: Real, b: Real, c: Real) -> Real:
    """Returns a·b + c, rounded once, for any operands of type `f64`."""
    (x, i), (y, j), (z, k) = (decompose(abs(each), DOUBLE.one) for each in (a, b, c))
    binades = build.add(i, j)
    gap = build.min_signed(build.max_signed(build.sub(k, binades), -_BELOW[64]), _ABOVE[64])
    addend = where(is_regular(c), flip_sign(times_power_of_two(z, gap), c.bits), 0)
    exact = exact_sum(*_unrounded(flip_sign(x, a.bits), flip_sign(y, b.bits), addend))
    dwarfs = build.and_(is_regular(c), build.equal(gap, _ABOVE[64]))
    is_affected = build.and_(abs(c) < math.inf, build.not_(dwarfs))
    finite = where(is_affected, rounded_and_scaled(exact, binades), c)
    return where(build.and_(is_regular(a), is_regular(b)), finite, a * b + c)
