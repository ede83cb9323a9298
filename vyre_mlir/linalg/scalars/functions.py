"""The functions of the `math` dialect that Vyre lacks, on f32."""

import functools
import math
from collections.abc import Callable

from vyre_mlir.ir import DataType, Expr, LitF32
from vyre_mlir.linalg import code
from vyre_mlir.linalg.code import let
from vyre_mlir.linalg.scalars.reals import copy_sign, is_negative

_LARGEST_MULTIPLIED_POWER = 8
_ERFC_ENDS = 10.0  # From here on, erfc is below every normal f32.
_LN2 = math.log(2)


def log1p(x: Expr) -> Expr:
    """The quotient makes up for what adding 1 has rounded away."""
    total = let(1.0 + x)
    corrected = Expr.select(x.gt(2.0**24), total.log(), total.log() * (x / (total - 1.0)))
    return Expr.select(total.eq(1.0), x, corrected)


def expm1(x: Expr) -> Expr:
    power = let(x.exp())
    corrected = Expr.select(power.eq(1.0), x, (power - 1.0) * (x / power.log()))
    return Expr.select(abs(x).lt(1.0), corrected, power - 1.0)


def log10(x: Expr) -> Expr:
    return x.log2() * math.log10(2)


def asinh(x: Expr) -> Expr:
    size = let(abs(x))
    small = log1p(let(size + size * (size / (1.0 + (size * size + 1.0).sqrt()))))
    return copy_sign(let(Expr.select(size.gt(2.0**12), size.log() + _LN2, small)), x)


def acosh(x: Expr) -> Expr:
    above = let(x - 1.0)
    small = log1p(let(above + above.sqrt() * (x + 1.0).sqrt()))
    return Expr.select(x.gt(2.0**12), x.log() + _LN2, small)


def atanh(x: Expr) -> Expr:
    size = let(abs(x))
    return copy_sign(let(0.5 * log1p(let((size + size) / (1.0 - size)))), x)


def cbrt(x: Expr) -> Expr:
    size = let(abs(x))
    guess = let((size.log2() * (1 / 3)).exp2())
    root = let(guess + (size / (guess * guess) - guess) * (1 / 3))
    return Expr.select(size.eq(0.0).or_(size.is_inf()), x, copy_sign(root, x))


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = let(abs(y)), let(abs(x))
    slope = Expr.select(rise.eq(run), Expr.select(rise.eq(0.0), 0.0, 1.0), rise / run)
    angle = let(slope.atan())
    return copy_sign(let(Expr.select(is_negative(x), math.pi - angle, angle)), y)


def power(x: Expr, y: Expr, is_odd: Expr | None = None) -> Expr:
    """C's `pow`. `is_odd` is for an integer exponent, which `y` may hold only roughly."""
    if isinstance(y, LitF32) and y.value in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        return functools.reduce(lambda product, _: let(product * x), range(int(y.value) - 1), x)
    logarithm = let(abs(x).log2())
    exponent = let(y * logarithm)
    lost = Expr.select(abs(exponent).lt(128.0), Expr.fma(y, logarithm, -exponent), 0.0)
    size = let(exponent.exp2() * (1.0 + lost * _LN2))
    is_whole = let(y.floor().eq(y))
    if is_odd is None:
        is_odd = is_whole.and_((0.5 * y).floor().ne(0.5 * y))
    signed = Expr.select(is_negative(x).and_(is_odd), -size, size)
    is_complex = x.lt(0.0).and_(x.is_finite()).and_(is_whole.not_())
    is_one = y.eq(0.0).or_(x.eq(1.0)).or_(x.eq(-1.0).and_(y.is_inf()))
    return Expr.select(is_one, 1.0, Expr.select(is_complex, math.nan, signed))


def remainder(x: Expr, y: Expr) -> Expr:
    """C's `fmod`, by long division, in which every step is exact."""
    size, unit = let(abs(x)), let(abs(y))
    steps = let(Expr.cast(DataType.U32, (size.log2() - unit.log2() + 2.0).min(256.0)))
    rest, part = code.fresh(size, "s"), code.fresh(unit, "s")
    with code.loop(steps):
        code.assign(part, Expr.select((part + part).le(size), part + part, part))
    with code.loop(steps):
        code.assign(rest, Expr.select(rest.ge(part), rest - part, rest))
        code.assign(part, (part * 0.5).max(unit))
    is_defined = x.is_finite().and_(unit.gt(0.0))
    return Expr.select(is_defined, copy_sign(code.fresh(rest), x), math.nan)


@functools.cache
def _fit(function: Callable[[float], float], start: float, end: float, terms: int) -> list[float]:
    """The polynomial through the function at Chebyshev's points, by powers of their offset from
    the middle of the range, highest first.
    """
    middle, radius = (start + end) / 2, (end - start) / 2
    points = [radius * math.cos(math.pi * (n + 0.5) / terms) for n in range(terms)]
    differences = [function(middle + point) for point in points]
    for order in range(1, terms):
        for n in reversed(range(order, terms)):
            step = differences[n] - differences[n - 1]
            differences[n] = step / (points[n] - points[n - order])
    coefficients: list[float] = []
    for point, difference in zip(reversed(points), reversed(differences), strict=True):
        pairs = zip([*coefficients, difference], [0.0, *coefficients], strict=True)
        coefficients = [own - point * previous for own, previous in pairs]
    return coefficients


def _fitted(
    function: Callable[[float], float], start: float, end: float, terms: int, x: Expr
) -> Expr:
    offset = let(x - (start + end) / 2)
    first, *others = _fit(function, start, end, terms)
    total: Expr = Expr.f32(first)
    for coefficient in others:
        total = let(Expr.fma(total, offset, coefficient))
    return total


def _erf_over_root(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _smoothed_erfc(t: float) -> float:
    x = 1 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def _erfc_of_size(x: Expr) -> Expr:
    """erfc |x| is exp(-x²) t p(t), where t = 1 / (2 + |x|) and p varies slowly."""
    size = let(Expr.select(abs(x).gt(_ERFC_ENDS), _ERFC_ENDS, abs(x)))
    t, square = let(1.0 / (2.0 + size)), let(size * size)
    scaled = let(t * _fitted(_smoothed_erfc, 1 / (2 + _ERFC_ENDS), 0.5, 11, t))
    return let((-square).exp() * Expr.fma(Expr.fma(-size, size, square), scaled, scaled))


def erf(x: Expr) -> Expr:
    small = x * _fitted(_erf_over_root, 0.0, 1.0, 7, let(x * x))
    large = let(1.0 - _erfc_of_size(x))
    return Expr.select(abs(x).lt(1.0), small, Expr.select(x.lt(0.0), -large, large))


def erfc(x: Expr) -> Expr:
    tail = _erfc_of_size(x)
    return Expr.select(x.lt(0.0), 2.0 - tail, tail)
