"""Conversions between integers and floats."""

from vyre_mlir.ir import Convert, DataType, Expr
from vyre_mlir.linalg.code import let
from vyre_mlir.linalg.scalars import integers, reals
from vyre_mlir.linalg.scalars.integers import Integer
from vyre_mlir.linalg.scalars.reals import Real

_DIGITS = 24  # Of an f32.


def _rounded_to_odd(a: Integer, signed: bool) -> Expr:
    """An f32 whose last bit stands for all those dropped, so that a second rounding is harmless."""
    size = (integers.absolute(a) if signed else a).widened()
    dropped = let(integers.wide_word(2 ** (64 - _DIGITS) - 1) >> size.clz())
    value = let(Convert(DataType.F32, (size | (size & dropped) + dropped) & ~dropped))
    is_negative = integers.less(a, integers.constant(64, 0), signed)
    return Expr.select(is_negative.truth(), -value, value)


def to_real(a: Integer, format: str, signed: bool) -> Real:
    if a.bits < 64:
        a, signed = integers.resized(a, 64, signed), True
    signed |= a.least >= 0
    is_exact = signed and integers.fits(a.bounds, _DIGITS + 1)
    if format == "f64" and not (signed and integers.fits(a.bounds, 53)):
        reals.require_f64()
    if format == "bf16" and not is_exact:  # An f16 overflows before an f32 has to round.
        value = _rounded_to_odd(a, signed)
    else:
        type = DataType.F64 if format == reals.DOUBLE else DataType.F32
        value = Convert(type, a.signed() if signed else a.widened())
    return Real(format, reals.narrowed(format, value), is_exact or format != "f64")


def to_integer(a: Real, bits: int, signed: bool) -> Integer:
    """MLIR leaves the result open for a float that the integer cannot hold."""
    if bits < 64:
        word = Convert(DataType.I32 if signed else DataType.U32, a.exact())
        return integers.wrapped(bits, Expr.cast(DataType.U32, word))
    wide = Convert(DataType.I64 if signed else DataType.U64, a.exact())
    return integers.of_wide(Convert(DataType.U64, wide))
