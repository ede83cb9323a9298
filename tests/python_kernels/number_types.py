"""The types of the judge's run-time numbers, and how a result is rounded or wrapped to one."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Circumstances:
    """What holds for the whole of the kernel that is being judged."""

    is_wide: bool = False  # It has a 64-bit number, so Python's own floats have 64 bits too.
    met_wide_constant: bool = False
    met_subnormal_double: bool = False


KERNEL = Circumstances()


class RunTime:
    bits = 32


class Single(RunTime, float):
    def __str__(self):
        return str(np.float32(self))


class Double(RunTime, float):
    bits = 64

    def __init__(self, _):
        KERNEL.met_subnormal_double |= 0 < abs(self) < 2.0**-1022


class Yielding(Double):
    """One of Python's own floats, which gives way to an `f32` beside it."""


class Truth(RunTime, int):
    def __str__(self):
        return str(bool(self))


class Signed(RunTime, int):
    """Certainly an `i32`."""


class Unsigned(RunTime, int):
    """Certainly a `u32`."""


class Natural(RunTime, int):
    """A natural, unless a branch has made it an `i32`."""


class Mixed(RunTime, int):
    """Made from a `u32` and another run-time integer."""


_WIDE = {
    family: type(f"{family.__name__}64", (family,), {"bits": 64})
    for family in (Signed, Unsigned, Natural, Mixed)
}


def at_width(family, bits):
    return _WIDE[family] if bits == 64 else family


def family_of(value, bits=32):
    """The 32-bit type that treats signs as an integer does, in an operation of this width."""
    if value.bits == 64:
        return type(value).__base__
    return Natural if bits == 64 and not isinstance(value, Signed) else type(value)


def _to_odd(integer):
    """A double that rounds to the same f32 as the integer does."""
    size, extra = abs(integer), max(abs(integer).bit_length() - 53, 0)
    return math.copysign((size >> extra | bool(size % 2**extra)) << extra, integer)


def single(value):
    """Rounds to f32, and flushes a subnormal."""
    rounded = float(np.float32(_to_odd(value) if isinstance(value, int) else value))
    return Single(math.copysign(0.0, rounded) if abs(rounded) < 2.0**-126 else rounded)


def own_float(value):
    return Yielding(value) if KERNEL.is_wide else single(value)


def float_type(operands):
    """The conversion to the type in which a function of floats computes on these numbers."""
    types = set(map(type, operands))
    return Double if Double in types else single if Single in types else own_float


def near(value, ulps, convert=single):
    """The floats within `ulps` of a value. A value that is an f32 must come out exactly."""
    middle = convert(value)
    if not ulps or not middle or not math.isfinite(middle):
        return [middle]
    if middle.bits == 64:  # The value is itself a library's, and may be a unit off.
        words = np.float64(middle).view(np.int64) + np.arange(-ulps - 1, ulps + 2)
    elif middle == value:
        return [middle]
    else:
        words = np.float32(middle).view(np.int32) + np.arange(-ulps, ulps + 1, dtype=np.int32)
    return [convert(each) for each in words.view(f"f{words.itemsize}") if not math.isnan(each)]


def range_of(bits, is_signed):
    return range(-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else range(2**bits)


def wrap(value, bits, is_signed):
    bias = 2 ** (bits - 1) if is_signed else 0
    return (value + bias) % 2**bits - bias


def at_run_time(number):
    """What a constant becomes when a branch or a loop makes it a run-time value."""
    if isinstance(number, RunTime):
        return number
    if isinstance(number, float):
        return own_float(number)
    if isinstance(number, bool):
        return Truth(number)
    bits = 32 if -(2**31) <= number < 2**32 else 64
    KERNEL.met_wide_constant |= bits == 64
    family = Signed if number < 0 else Natural if number < 2 ** (bits - 1) else Unsigned
    return at_width(family, bits)(wrap(number, bits, number < 0))


def integer_candidates(exact, operands, keeps_sign, bits):
    """Python's exact result if it fits, and otherwise the readings of its low bits."""
    signed, unsigned = wrap(exact, bits, True), wrap(exact, bits, False)
    typed = [it for it in operands if isinstance(it, RunTime) or not 0 <= it < 2 ** (bits - 1)]
    families = {family_of(at_run_time(each), bits) for each in typed}
    if families == {Unsigned}:
        family, values = Unsigned, [unsigned]
    elif families & {Unsigned, Mixed}:
        has_sign = Signed in families or min(operands) < 0
        fits = exact == unsigned or (has_sign and exact == signed)
        family, values = Mixed, [exact] if fits else [signed, unsigned]
    elif Signed in families and keeps_sign:
        family, values = Signed, [signed]
    else:
        family, values = Natural, [exact] if exact == signed else [signed, unsigned]
    return list(map(at_width(family, bits), values))
