"""The error function erf, and its complement erfc."""

from vyre_mlir.lowering.floats import exponentials
from vyre_mlir.lowering.floats.coefficients import ERF, ERF_TAIL, ERFC, ERFC_PIVOT
from vyre_mlir.lowering.floats.reals import (
    Pair,
    Real,
    Routine,
    exact_product,
    exact_sum,
    flip_sign,
    fma,
    polynomial,
    product,
    quotient,
    scaled,
    two_sum,
    where,
)

_ERF_IS_ONE = {32: 4.0, 64: 6.0}
_ERFC_IS_ZERO = {32: 10.0, 64: 28.0}
_LIFT = 2.0**64  # Where Fma is split, the terms for a tiny x would underflow without this.


def _magnitude_up_to(x: Real, limit: float) -> Real:
    """A NaN stays a NaN."""
    return where(abs(x) > limit, limit, abs(x))


def erf(x: Real, exp: Routine = exponentials.exp) -> Real:
    size = _magnitude_up_to(x, _ERF_IS_ONE[x.width])
    square = size * size
    lifted = size * _LIFT
    small = fma(lifted, polynomial(square, ERF[x.width]), lifted) * (1 / _LIFT)
    large = fma(-exp(-square), polynomial(size - 1, ERF_TAIL[x.width]), 1)
    return flip_sign(where(size < 1, small, large), x.bits)


def _gaussian_times(size: Real, factor: Pair) -> Real:
    reduced, power = exponentials.exp_of_pair(exact_product(size, -size))
    return scaled(product(exact_sum(*reduced), factor).rounded(), power)


def erfc(x: Real, gaussian_times: Routine = _gaussian_times) -> Real:
    """After Shepherd and Laframboise: (1 + 2x)·exp(x²)·erfc x varies little for x ≥ 0."""
    size, one = _magnitude_up_to(x, _ERFC_IS_ZERO[x.width]), x.constant(1)
    t = quotient(Pair(size, x.constant(-0.0)), two_sum(size, x.constant(ERFC_PIVOT))).rounded()
    excess = t * polynomial(t - 0.5, ERFC[x.width])
    tail = gaussian_times(size, quotient(exact_sum(one, excess), two_sum(one, size * 2)))
    return where(x < 0, 2 - tail, tail)
