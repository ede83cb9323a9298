"""Conversions between integers and floats."""

from vyre_mlir.ir import DataType, Expr
from vyre_mlir.linalg.code import let
from vyre_mlir.linalg.scalars import integers, pairs, reals
from vyre_mlir.linalg.scalars.integers import Integer
from vyre_mlir.linalg.scalars.reals import Real

_EXACT_BITS = 25  # f32 holds every signed integer of this many bits.
_WORD = 2.0**32


def _float(word: Expr) -> Expr:
    return Expr.cast(DataType.F32, word)


def to_real(a: Integer, format: str, signed: bool) -> Real:
    if a.bits < 64:
        a, signed = integers.resized(a, 64, signed), True
    is_one_word = a.high is None and (signed or a.least >= 0)
    is_exact = is_one_word and integers.fits(a.bounds, _EXACT_BITS)
    if format == "f64" and not (integers.fits(a.bounds, 53) and (signed or a.least >= 0)):
        reals.require_f64()
    if is_exact or (is_one_word and format != "bf16"):  # f16 overflows before f32 rounds.
        return Real(format, reals.narrowed(format, _float(a.signed())), is_exact or format != "f64")
    size = (integers.absolute(a) if signed else a).pair()
    zeros = pairs.leading_zeros(size)
    low, high = pairs.shift_left(size, zeros)
    # The last bit that is kept stands for all those dropped, so only the final step rounds.
    last = 2**8 if format in reals.NARROW else 1
    is_inexact = (low | high & (last - 1)).ne(0)
    top = _float(high & (2**32 - last) | Expr.select(is_inexact, last, 0))
    scale = _float(1 << (31 - zeros)) * Expr.select(zeros.lt(32), 2.0, 2.0**-31)
    value = let(top * scale)
    if signed:
        value = Expr.select(integers.less(a, integers.constant(64, 0)).truth(), -value, value)
    return Real(format, reals.narrowed(format, value), format != "f64")


def to_integer(a: Real, bits: int, signed: bool) -> Integer:
    """MLIR leaves the result open for a float that the integer cannot hold."""
    value = a.exact()
    if bits < 64:
        word = Expr.cast(DataType.I32 if signed else DataType.U32, value)
        return integers.wrapped(bits, Expr.cast(DataType.U32, word))
    high = let((abs(value) * (1 / _WORD)).floor())
    low = abs(value) - high * _WORD
    size = let(Expr.cast(DataType.U32, low)), let(Expr.cast(DataType.U32, high))
    return integers.of_pair(pairs.select(value.lt(0.0), pairs.subtract(pairs.ZERO, size), size))
