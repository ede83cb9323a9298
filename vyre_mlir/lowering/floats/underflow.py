"""Mends the results just below the least normal number, which a GPU may flush too soon.

An exact value within half a subnormal step of 2⁻¹²⁶ must round up to it. Hardware that flushes
decides before it rounds to that step, and gives zero.
"""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.integers import high_product, nonzero
from vyre_mlir.lowering.floats.bounds import NORMAL, Bounds
from vyre_mlir.lowering.floats.fusing import fused
from vyre_mlir.lowering.floats.reals import (
    BIAS,
    FRACTION_BITS,
    LEAST_NORMAL,
    SIGN,
    Real,
    compare,
    exponent_field,
    fma,
)

# The high word of the least product of significands that rounds up: 24 ones, below a zero.
_ROUNDS_UP = 0xFFFFFF << 7


def may_underflow(op: ir.Operation, bounds: Bounds) -> bool:
    """Whether a product or an Fma can lie just below 2⁻¹²⁶. Subnormal operands cannot matter."""
    a, b, *addend = (bounds[operand] for operand in op.operands)
    if a.grain + b.grain >= NORMAL - FRACTION_BITS:  # It is then a whole number of steps.
        return False
    return bool(addend) or max(a.least, NORMAL) + max(b.least, NORMAL) < NORMAL


def _significand(x: Real) -> ir.Value:
    """Its leading one is the word's top bit. It is 0 for a subnormal."""
    bits = build.or_(build.shl(x.bits, 31 - FRACTION_BITS), SIGN)
    return build.select(nonzero(exponent_field(x)), bits, 0)


def mended_product(a: Real, b: Real) -> Real:
    is_near = build.equal(build.add(exponent_field(a), exponent_field(b)), BIAS)
    leading = high_product(_significand(a), _significand(b))
    reaches = build.and_(is_near, build.compare("uge", leading, _ROUNDS_UP))
    # Any other product with these exponents has this bit already.
    return Real.from_bits(build.or_((a * b).bits, build.select(reaches, 1 << FRACTION_BITS, 0)))


def mended_fma(a: Real, b: Real, c: Real) -> Real:
    """Only a zero can be wrong, and few factors give one, so those alone take the long way."""
    quick = fma(a, b, c)
    has_factors = build.and_(abs(a) >= LEAST_NORMAL, abs(b) >= LEAST_NORMAL)
    is_suspect = build.and_(compare("oeq", quick, 0), has_factors)
    arms = (lambda: [fused(a, b, c).value], lambda: [quick.value])
    return Real(build.branch(is_suspect, *arms, [build.float_type()])[0])
