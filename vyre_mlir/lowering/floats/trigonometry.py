"""The trigonometric functions sin, cos and tan.

Argument reduction writes |x| as n·π/2 + r with |r| ≤ π/4, and finds r to several more bits than a
float has. Polynomials give sin r and cos r. The quadrant n chooses between them and sets the sign.
"""

import itertools
import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.integers import high_product
from vyre_mlir.lowering.floats.coefficients import COS, HALF_PI, SIN, TWO_OVER_PI
from vyre_mlir.lowering.floats.reals import (
    Format,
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

_HUGE_EXPONENT = {32: 16, 64: 30}  # Arguments from 2 to this power on take the slower reduction.
_WINDOW = 3  # Words.


def _reduce_moderate(x: Real) -> tuple[Pair, ir.Value]:
    """Cody and Waite's reduction, which subtracts n·π/2 in three parts of decreasing size."""
    n, quadrant = nearest_integer(x, 2 / math.pi)
    parts = HALF_PI[x.width]
    second = n * -parts[1]
    r = exact_sum(fma(n, -parts[0], x), second)
    low = fma(n, -parts[2], fma(n, -parts[1], -second))
    return Pair(r.high, r.low + low), quadrant


def _window(excess: ir.Value, format: Format) -> list[ir.Value]:
    """Returns the three words of 2/π that matter for an exponent this far above the least huge one.

    The most significant word comes first. Earlier bits of 2/π contribute only whole turns, and
    later ones contribute less than 2⁻⁷⁰ of a quadrant, or 2⁻¹³⁷ for an `f64`.
    """
    width, positions = format.width, (format.bias + 1) // format.width
    count = positions + _WINDOW
    # The table's first three words are the window for an excess of 0.
    places = _HUGE_EXPONENT[width] - format.fraction_bits + count * width - 2
    table = TWO_OVER_PI >> TWO_OVER_PI.bit_length() - places
    words = [build.constant(table >> width * at, excess.type) for at in reversed(range(count))]
    skip = positions
    while skip := skip // 2:
        skips = build.compare("ne", build.and_(excess, skip * width), 0)
        words = [build.select(skips, b, a) for a, b in zip(words, words[skip:], strict=False)]
    left = build.and_(excess, width - 1)
    # A shift by the width is undefined, so the shift by `width - left` is done in two.
    right = build.xor(left, width - 1)
    return [
        build.or_(build.shl(a, left), build.shr(build.shr(b, 1), right))
        for a, b in itertools.pairwise(words)
    ]


def _reduce_huge(x: Real) -> tuple[Pair, ir.Value]:
    """Payne and Hanek's reduction: x·2/π modulo 4, in a fixed point of two words."""
    bits, format = x.bits, x.format
    width, digits = format.width, format.digits
    significand = build.or_(build.and_(bits, format.fraction), 1 << format.fraction_bits)
    excess = build.sub(build.shr(bits, format.fraction_bits), format.bias + _HUGE_EXPONENT[width])
    first, second, third = _window(excess, format)
    middle = build.mul(significand, second)
    low = build.add(middle, high_product(significand, third))
    carry = build.resize(build.less(low, middle), width)
    upper = build.add(build.mul(significand, first), high_product(significand, second))
    high = build.add(upper, carry)

    # Read the fraction as signed, which makes n the nearest quadrant, and split it into three
    # parts that each fit exactly in a float.
    spare = width - digits  # The first part leaves this many bits of `high`.
    last = 2 * spare  # The second leaves this many of `low`.
    coarse = build.shr_signed(build.shl(high, 2), spare + 2)
    fine = build.or_(build.shl(build.and_(high, 2**spare - 1), width - last), build.shr(low, last))
    parts = [Real.from_integer(it, format) for it in (coarse, fine, build.and_(low, 2**last - 1))]
    turn = exact_sum(parts[0] * 2.0 ** (2 - digits), parts[1] * 2.0 ** (2 - 2 * digits))
    finest = fma(parts[2], 2.0 ** (2 - 2 * width), turn.low)

    half_pi = HALF_PI[width]
    r = where(x < math.inf, turn.high * half_pi[0], math.nan)
    error = fma(turn.high, half_pi[1], fma(turn.high, half_pi[0], -r))
    quadrant = build.shr(build.add(high, 1 << width - 3), width - 2)
    return Pair(r, fma(finest, half_pi[0], error)), quadrant


def _reduce(x: Real) -> tuple[Pair, ir.Value]:
    """Returns the remainder r of |x|, and a word whose low bits hold the quadrant n."""
    size = abs(x)

    def values(r: Pair, quadrant: ir.Value) -> list[ir.Value]:
        return [r.high.value, r.low.value, quadrant]

    moderate = values(*_reduce_moderate(size))
    high, low, quadrant = build.branch(
        size >= 2.0 ** _HUGE_EXPONENT[x.width],
        lambda: values(*_reduce_huge(size)),
        lambda: moderate,
        [value.type for value in moderate],
    )
    return Pair(Real(high), Real(low)), quadrant


def _sine_and_cosine(r: Pair) -> tuple[Pair, Pair]:
    square, width = r.high * r.high, r.high.width
    parabola = exact_fma(r.high * -0.5, r.high, 1)
    sine = fma(square * r.high, polynomial(square, SIN[width]), r.low * parabola.high)
    cosine = fma(square * square, polynomial(square, COS[width]), fma(-r.high, r.low, parabola.low))
    return Pair(r.high, sine), Pair(parabola.high, cosine)


def _is_odd(quadrant: ir.Value) -> ir.Value:
    return build.compare("ne", build.and_(quadrant, 1), 0)


def _sine_in(quadrant: ir.Value, r: Pair) -> Real:
    """Returns sin(quadrant·π/2 + r)."""
    sine, cosine = _sine_and_cosine(r)
    result = where(_is_odd(quadrant), cosine.rounded(), sine.rounded())
    return flip_sign(result, build.shl(quadrant, result.width - 2))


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
    result = flip_sign(quotient(top, bottom).rounded(), x.bits)
    return where(abs(x) < x.format.linear / 2, x, result)
