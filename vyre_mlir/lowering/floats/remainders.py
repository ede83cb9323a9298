"""C's `fmod`, by a long division in which every step is exact."""

import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.reals import (
    Real,
    decompose,
    flip_sign,
    fma,
    instruction,
    scaled,
    times_power_of_two,
    where,
)

_SPARE_DIGITS = 6  # With these, an approximate reciprocal still finds the nearest whole quotient.


def fmod(x: Real, y: Real) -> Real:
    """It divides the significands, and brings down the difference of the exponents in steps."""
    format, size, unit = x.format, abs(x), abs(y)
    (top, high), (bottom, low) = (decompose(each, format.one) for each in (size, unit))
    is_defined = build.and_(size < math.inf, unit > 0)
    excess, step = build.resize(build.sub(high, low), 32), format.digits - _SPARE_DIGITS
    inverse = 1 / bottom

    def reduce(done: ir.Value, rest: ir.Value) -> list[ir.Value]:
        count = build.resize(build.min_(build.sub(excess, done), step), format.width)
        dividend = Real(rest) * times_power_of_two(x.constant(1), count)
        times = instruction("math.floor", fma(dividend, inverse, 0.5))
        return [fma(-times, bottom, dividend).value]

    stop = build.select(build.and_(is_defined, size >= unit), build.add(excess, 1), 0)
    rest = Real(*build.loop(0, stop, reduce, [top.value], step))
    result = flip_sign(scaled(where(rest < 0, rest + bottom, abs(rest)), low), x.bits)
    return where(is_defined, where(size < unit, x, result), math.nan)
