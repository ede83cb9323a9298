"""Correctly rounded square roots, and their reciprocals, from a GPU's approximate `rsqrt`."""

import math
from typing import NamedTuple

from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.bounds import Bound
from vyre_mlir.lowering.floats.division import refined_reciprocal
from vyre_mlir.lowering.floats.reals import EXPONENT, Real, compare, fma, instruction, where

_SCALE = 64  # No step underflows for an operand of at least 2⁻⁶⁴. A smaller one is scaled by 2⁶⁴.


class Root(NamedTuple):
    """The steps that √x and 1 / √x share. Those that the bound of x makes needless are left out."""

    x: Real
    bound: Bound
    root: Real  # The correctly rounded root of x, after x is scaled.
    estimate: Real  # The device's approximation of 1 / root.

    @staticmethod
    def of(x: Real, bound: Bound) -> "Root":
        scaled = _rescaled(x, x, bound, _SCALE)
        estimate = instruction("math.rsqrt", scaled)
        # One step of Goldschmidt's iteration improves both the root and half of its reciprocal.
        # An exhaustive test shows that a Newton step from there rounds correctly.
        root, half = scaled * estimate, estimate * 0.5
        error = fma(-root, half, 0.5)
        root, half = fma(root, error, root), fma(half, error, half)
        return Root(x, bound, fma(fma(-root, root, scaled), half, root), estimate)

    def value(self) -> Real:
        return self._completed(self.root, -_SCALE // 2, self.x)

    def reciprocal(self) -> Real:
        """Returns 1 / `value`, which rounds a second time."""
        inverse = refined_reciprocal(self.root, self.estimate)
        swapped = Real.from_bits(build.xor(self.x.bits, EXPONENT))  # This exchanges 0 and ∞.
        is_never_zero = self.bound.nonzero
        return self._completed(inverse, _SCALE // 2, 0 if is_never_zero else swapped)

    def _completed(self, result: Real, exponent: int, at_edge: Real | float) -> Real:
        """Undoes the scaling, and gives `at_edge` for 0 and ∞. A NaN passes through every step."""
        x, bound = self.x, self.bound
        is_special = compare("oeq", x, math.inf)
        if not (bound.positive and bound.nonzero):
            is_special = build.or_(is_special, x <= 0)
        if not bound.positive:
            at_edge = where(x < 0, math.nan, at_edge)
        return where(is_special, at_edge, _rescaled(result, x, bound, exponent))


def _rescaled(value: Real, x: Real, bound: Bound, exponent: int) -> Real:
    """Multiplies the value by a power of two if x is one of the operands that are scaled."""
    return value if bound.least >= -_SCALE else value * where(x < 1, 2.0**exponent, 1)
