"""What a kernel sees under the judge in place of the built-ins, `math`, NumPy, `vl` and `vy`.

The functions of Python and NumPy are the real ones, lifted to the judge's numbers.
"""

import builtins
import math
import operator
from types import SimpleNamespace

import numpy as np

from tests.python_kernels.arithmetic import (
    COMPARISONS,
    Mixed,
    Natural,
    Number,
    RunTime,
    Undecided,
    Unsigned,
    candidates,
    combine,
    lifted,
    near,
    quotient_ulps,
    single,
)
from tests.python_kernels.arrays import ELEMENT_TYPES

MAX_TRIPS = 100
_TRANSCENDENTAL = "exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh"
_ULPS = {
    **dict.fromkeys(f"{_TRANSCENDENTAL} arcsin arccos arctan".split(), 1),
    **dict.fromkeys(("degrees", "radians", "rad2deg", "deg2rad"), 2),
    **dict.fromkeys(("pow", "power", "float_power", "log10"), 4),
    "floor_divide": quotient_ulps,
}


class TooLong(Undecided):
    """The kernel would run for too long to try it."""


class Lifted:
    """A module whose functions take `Number`s. `special` holds those that need more than that."""

    def __init__(self, module, **special):
        vars(self).update(special, _module=module)

    def __getattr__(self, name):
        real = getattr(self._module, name)
        options = {"typed_by": 1} if name in ("left_shift", "right_shift", "power") else {}
        return lifted(real, ulps=_ULPS.get(name, 0), **options) if callable(real) else real


def _range(*bounds):
    trips = range(*bounds)
    if trips[MAX_TRIPS:]:
        raise TooLong("a long loop")
    return trips


def _extreme(function):
    def extreme(first, *rest):
        return lifted(lambda *items: function(items))(*((first, *rest) if rest else first))

    return extreme


def _int(x):
    """`int` takes a `u32` out of the unsigned type."""
    found = lifted(int, keeps_sign=True)(x).candidates
    return Number([Mixed(each) if isinstance(each, Unsigned) else each for each in found])


def _rounding(function):
    return lambda x, *digits: lifted(lambda value: function(value, *digits))(x)


def _where(condition, then, otherwise):
    if not any(isinstance(each, RunTime) for each in candidates(condition)):
        return then if condition else otherwise
    chosen = lifted(lambda holds, a, b: a if holds else b)
    return chosen(lifted(bool)(condition), then, otherwise)


def _either_zero(function):
    """NumPy does not say which of 0.0 and -0.0 is the lesser."""

    def choose(*operands):
        found = lifted(function)(*operands).candidates
        zeros = [type(each)(-each) for each in found if isinstance(each, float) and not each]
        return Number([*found, *zeros])

    return choose


def _clip(x, low, high):
    x = x if low is None else NUMPY.maximum(x, low)
    return x if high is None else NUMPY.minimum(x, high)


def _numpy_division(name):
    """NumPy gives 0 for an integer divided by zero, where a kernel faults."""
    real = getattr(np, name)
    return lifted(
        real, on_integers=lambda a, b: real(a, b) if b else a // b, ulps=_ULPS.get(name, 0)
    )


BUILTINS = vars(builtins) | {
    "range": _range,
    "min": _extreme(min),
    "max": _extreme(max),
    "int": _int,
    "float": lifted(float),
    "bool": lifted(bool),
    "round": _rounding(round),
}
MATH = Lifted(
    math,
    prod=math.prod,
    log=lambda x, *base: lifted(math.log, ulps=4 if base else 1)(x, *base),
)
_NUMPY_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
NUMPY = Lifted(
    np,
    **{each.dtype.name: each for each in ELEMENT_TYPES.values()},
    **dict(zip(_NUMPY_COMPARISONS, COMPARISONS.values(), strict=True)),
    **{name: _either_zero(getattr(np, name)) for name in ("minimum", "maximum", "fmin", "fmax")},
    **{name: _numpy_division(name) for name in ("floor_divide", "mod", "fmod")},
    divmod=lambda a, b: (NUMPY.floor_divide(a, b), NUMPY.mod(a, b)),
    negative=lifted(np.negative, typed_by=0),
    # NumPy's result depends on the width of the float, since it multiplies and then divides.
    round=lambda x, *digits: lifted(
        lambda value: np.round(value, *digits),
        on_floats=lambda value: np.round(np.float32(value), *digits),
    )(x),
    where=_where,
    clip=_clip,
)


def _on_singles(function, ulps=0):
    def rule(*operands):
        return near(float(function(*(float(single(each)) for each in operands))), ulps)

    return lambda *operands: combine(rule, *operands)


def _on_words(function, kind):
    def rule(*operands):
        return [kind(function(*(each % 2**32 for each in operands)) % 2**32)]

    return lambda *operands: combine(rule, *operands)


def _fma(a, b, c):
    """The product is exact. An inexact sum is nudged, so that it cannot pass for a tie."""
    total = a * b + c
    lost = math.fsum((a * b, c, -total)) if math.isfinite(total) else 0
    return math.nextafter(total, lost * math.inf) if lost else total


def _atomic(function):
    def update(array, index, *operands):
        old = array[index]
        array[index] = function(old, *operands)
        return old

    return update


class _Annotation:
    def __class_getitem__(cls, _):
        return cls


_LANG = {
    **ELEMENT_TYPES,
    **{name: _on_singles(getattr(np, name), 1) for name in _TRANSCENDENTAL.split()},
    **{name: _on_singles(getattr(np, name)) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: getattr(NUMPY, name) for name in ("isnan", "isinf", "isfinite")},
    "rsqrt": _on_singles(lambda x: 1 / np.sqrt(x), 2),
    "sign": _either_zero(lambda x: np.sign(float(x))),
    "fma": _on_singles(_fma),
    "select": _where,
    "clamp": lambda x, low, high: NUMPY.fmin(NUMPY.fmax(x, low), high),
    "popcount": _on_words(int.bit_count, Natural),
    "clz": _on_words(lambda word: 32 - word.bit_length(), Natural),
    "ctz": _on_words(lambda word: 32 - len(f"{word:032b}".rstrip("0")), Natural),
    "reverse_bits": _on_words(lambda word: int(f"{word:032b}"[::-1], 2), Unsigned),
    "rotate_left": _on_words(lambda word, by: word * (2**32 + 1) >> (-by % 32), Unsigned),
    "rotate_right": _on_words(lambda word, by: word * (2**32 + 1) >> (by % 32), Unsigned),
    "mul_high": _on_words(lambda a, b: a * b >> 32, Unsigned),
    "atomic_add": _atomic(operator.add),
    "atomic_min": _atomic(BUILTINS["min"]),
    "atomic_max": _atomic(BUILTINS["max"]),
    "atomic_and": _atomic(operator.and_),
    "atomic_or": _atomic(operator.or_),
    "atomic_xor": _atomic(operator.xor),
    "atomic_exchange": _atomic(lambda old, new: new),
    "atomic_compare_exchange": _atomic(lambda old, expected, new: new if old == expected else old),
    "unroll": tuple,
    "Array": _Annotation,
    "Const": _Annotation,
}


class Launch:
    """Stands for the package. `thread` holds the ids of the thread that is running."""

    def __init__(self):
        self.thread, self.workgroup = None, None
        self.lang = SimpleNamespace(
            **_LANG,
            global_id=self._id(lambda thread, size: thread),
            local_id=self._id(operator.mod),
            group_id=self._id(operator.floordiv),
            group_size=lambda axis=0: self.workgroup[axis],
        )

    def kernel(self, workgroup, max_trips):
        self.workgroup = (*workgroup, 1, 1)
        return lambda function: function

    def _id(self, function):
        return lambda axis=0: Number([Natural(function(self.thread[axis], self.workgroup[axis]))])
