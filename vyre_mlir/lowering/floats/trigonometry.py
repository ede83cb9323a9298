"""The trigonometric functions sin, cos and tan.

Argument reduction writes |x| as n·π/2 + r with |r| ≤ π/4, and finds r to about 30 bits for every
float. Polynomials give sin r and cos r, and the quadrant n chooses between them and sets the sign.
"""

import itertools
import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.coefficients import COS, HALF_PI, SIN, TWO_OVER_PI
from vyre_mlir.lowering.floats.reals import (
    BIAS,
    FRACTION,
    FRACTION_BITS,
    Pair,
    Real,
    exact_fma,
    exact_sum,
    flip_sign,
    fma,
    nearest_integer,
    polynomial,
    quotient,
    where,
)

_HUGE_EXPONENT = 16  # Arguments of 2¹⁶ and more take the slower reduction.
_WORD = 32


def _reduce_moderate(x: Real) -> tuple[Pair, ir.Value]:
    """Cody and Waite's reduction, which subtracts n·π/2 in three parts of decreasing size."""
    n, quadrant = nearest_integer(x, 2 / math.pi)
    second = n * -HALF_PI[1]
    r = exact_sum(fma(n, -HALF_PI[0], x), second)
    low = fma(n, -HALF_PI[2], fma(n, -HALF_PI[1], -second))
    return Pair(r.high, r.low + low), quadrant


def _window(excess: ir.Value) -> list[ir.Value]:
    """Returns the 96 bits of 2/π that matter for an argument whose exponent is 16 + excess.

    The most significant word comes first. Earlier bits of 2/π contribute only whole turns, and
    later ones contribute less than 2⁻⁷⁰ of a quadrant.
    """
    table = TWO_OVER_PI << 7  # Its first three words are the window for an excess of 0.
    words = [build.constant(table >> (_WORD * place) & 0xFFFFFFFF) for place in range(6, -1, -1)]
    for skip in (2, 1):
        skips = build.compare("ne", build.and_(excess, skip * _WORD), 0)
        words = [build.select(skips, b, a) for a, b in zip(words, words[skip:], strict=False)]
    left = build.and_(excess, _WORD - 1)
    # A shift by 32 is undefined, so the shift by 32 − left is done as one by 1 and one by `right`.
    right = build.xor(left, _WORD - 1)
    return [
        build.or_(build.shl(a, left), build.shr(build.shr(b, 1), right))
        for a, b in itertools.pairwise(words)
    ]


def _wide_product(a: ir.Value, b: ir.Value) -> list[ir.Value]:
    """Returns the low and the high word of an unsigned product."""
    return list(build.create("arith.mului_extended", [a, b], [a.type, a.type]).results)


def _reduce_huge(x: Real) -> tuple[Pair, ir.Value]:
    """Payne and Hanek's reduction: x·2/π modulo 4, in fixed point with 62 bits of fraction."""
    bits = x.bits
    significand = build.or_(build.and_(bits, FRACTION), 1 << FRACTION_BITS)
    first, second, third = _window(build.sub(build.shr(bits, FRACTION_BITS), BIAS + _HUGE_EXPONENT))
    middle, upper = _wide_product(significand, second)
    low = build.add(middle, _wide_product(significand, third)[1])
    carry = build.select(build.less(low, middle), 1, 0)
    high = build.add(build.add(build.mul(significand, first), upper), carry)

    # Read the fraction as signed, which makes n the nearest quadrant, and split it into three
    # parts that each fit exactly in a float.
    coarse = build.shr_signed(build.shl(high, 2), 10)
    fine = build.or_(build.shl(build.and_(high, 0xFF), 16), build.shr(low, 16))
    turn = exact_sum(Real.from_integer(coarse) * 2.0**-22, Real.from_integer(fine) * 2.0**-46)
    finest = fma(Real.from_integer(build.and_(low, 0xFFFF)), 2.0**-62, turn.low)

    r = fma(turn.high, HALF_PI[0], x * 0)  # NaN if x is infinite.
    error = fma(turn.high, HALF_PI[1], fma(turn.high, HALF_PI[0], -r))
    return Pair(r, fma(finest, HALF_PI[0], error)), build.shr(build.add(high, 1 << 29), 30)


def _reduce(x: Real) -> tuple[Pair, ir.Value]:
    """Returns the remainder r of |x|, and a word whose low bits hold the quadrant n."""
    size = abs(x)

    def values(r: Pair, quadrant: ir.Value) -> list[ir.Value]:
        return [r.high.value, r.low.value, quadrant]

    moderate = values(*_reduce_moderate(size))
    high, low, quadrant = build.branch(
        size >= 2.0**_HUGE_EXPONENT,
        lambda: values(*_reduce_huge(size)),
        lambda: moderate,
        [value.type for value in moderate],
    )
    return Pair(Real(high), Real(low)), quadrant


def _sine_and_cosine(r: Pair) -> tuple[Pair, Pair]:
    square = r.high * r.high
    parabola = exact_fma(r.high * -0.5, r.high, 1)
    sine = fma(square * r.high, polynomial(square, SIN), r.low * parabola.high)
    cosine = fma(square * square, polynomial(square, COS), fma(-r.high, r.low, parabola.low))
    return Pair(r.high, sine), Pair(parabola.high, cosine)


def _is_odd(quadrant: ir.Value) -> ir.Value:
    return build.compare("ne", build.and_(quadrant, 1), 0)


def _sine_in(quadrant: ir.Value, r: Pair) -> Real:
    """Returns sin(quadrant·π/2 + r)."""
    sine, cosine = _sine_and_cosine(r)
    result = where(_is_odd(quadrant), cosine.rounded(), sine.rounded())
    return flip_sign(result, build.shl(quadrant, 30))


def sin(x: Real) -> Real:
    r, quadrant = _reduce(x)
    return flip_sign(_sine_in(quadrant, r), x.bits)


def cos(x: Real) -> Real:
    r, quadrant = _reduce(x)
    return _sine_in(build.add(quadrant, 1), r)


def tan(x: Real) -> Real:
    r, quadrant = _reduce(x)
    sine, cosine = (exact_sum(*pair) for pair in _sine_and_cosine(r))
    odd = _is_odd(quadrant)
    top = Pair(*(where(odd, -c, s) for s, c in zip(sine, cosine, strict=True)))
    bottom = Pair(*(where(odd, s, c) for s, c in zip(sine, cosine, strict=True)))
    return where(abs(x) < 2.0**-13, x, flip_sign(quotient(top, bottom).rounded(), x.bits))
