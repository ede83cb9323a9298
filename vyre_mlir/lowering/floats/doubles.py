"""Correctly rounded division and square root of `f64`, on a device that may approximate them.

Vulkan promises these only the precision of an `f32`, though most drivers round them correctly. So
the device's own result is used if its remainder proves it right, and a routine runs only if not.
"""

import math
from collections.abc import Callable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.reals import (
    DOUBLE,
    Pair,
    Real,
    compare,
    decompose,
    flip_sign,
    fma,
    instruction,
    is_regular,
    rounded_and_scaled,
    times_power_of_two,
    where,
)

_NEWTON_STEPS = 2  # Each gains as many digits as the device's estimate has.
_LEAST_LIMIT = 2.0**-940  # The terms of a smaller remainder could underflow.


def _half_step(x: Real) -> Real:
    """Half the distance from x to the nearer of its neighbours, or 0 if that is subnormal."""
    below = x * math.ldexp(1 - 2.0**-DOUBLE.fraction_bits, -DOUBLE.digits)
    return Real.from_bits(build.and_(below.bits, DOUBLE.exponent))


def _checked(result: Real, remainder: Real, slope: Real, routine: Callable[[], Real]) -> Real:
    """`slope` is the rate at which the remainder changes with the result."""
    limit = _half_step(result) * slope
    is_right = build.and_(abs(remainder) < limit, limit > _LEAST_LIMIT)
    arms = (lambda: [routine().value], lambda: [result.value])
    return Real(*build.branch(build.not_(is_right), *arms, [result.value.type]))


def _solved(guess: Real, gain: Real, remainder: Callable[[Real], Real]) -> Pair:
    """The positive float with the least remainder, and that remainder, for its sign.

    `gain` is roughly the change in the result that takes 1 off the remainder.
    """
    for _ in range(_NEWTON_STEPS):
        guess += remainder(guess) * gain
    miss = remainder(guess)
    step = build.select(miss < 0, build.constant(-1, guess.bits.type), 1)
    neighbour = Real.from_bits(build.add(guess.bits, step))
    other_miss = remainder(neighbour)
    is_nearer = abs(other_miss) < abs(miss)
    return Pair(where(is_nearer, neighbour, guess), where(is_nearer, other_miss, miss))


def _significand(x: Real) -> tuple[Real, ir.Value]:
    return decompose(abs(x), DOUBLE.one)


def _slow_quotient(a: Real, b: Real) -> Real:
    (top, high), (bottom, low) = map(_significand, (a, b))
    inverse = 1 / bottom
    exact = _solved(top * inverse, inverse, lambda guess: fma(-guess, bottom, top))
    usual = flip_sign(rounded_and_scaled(exact, build.sub(high, low)), a.bits)
    # Dividing by 0 is multiplying by ∞, and the reverse. Any other divisor leaves 0 and ∞ alone.
    factor = where(compare("oeq", b, 0), math.inf, where(abs(b) < math.inf, a.constant(1), 0))
    special = where(compare("uno", b, b), b, a * factor)
    return flip_sign(where(build.and_(is_regular(a), is_regular(b)), usual, special), b.bits)


def quotient(a: Real, b: Real) -> Real:
    result = a / b
    return _checked(result, fma(-result, b, a), abs(b), lambda: _slow_quotient(a, b))


def slow_root(x: Real) -> Real:
    """Needs only the device's `rsqrt` of an `f32`."""
    significand, exponent = _significand(x)
    square = times_power_of_two(significand, build.and_(exponent, 1))
    rough = instruction(
        "math.rsqrt", Real(build.convert("truncf", square.value, build.float_type()))
    )
    inverse = Real(build.convert("extf", rough.value, DOUBLE.type))
    exact = _solved(square * inverse, inverse * 0.5, lambda guess: fma(-guess, guess, square))
    usual = times_power_of_two(exact.high, build.shr(exponent, 1))
    return where(x < 0, math.nan, where(is_regular(x), usual, x))


def root(x: Real) -> Real:
    result = instruction("math.sqrt", x)
    return _checked(result, fma(-result, result, x), result + result, lambda: slow_root(x))
