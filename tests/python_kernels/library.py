"""What a kernel sees under the judge in place of the built-ins, `math`, NumPy, `vl` and `vy`.

The functions of Python and NumPy are the real ones, lifted to the judge's numbers.
"""

import builtins
import functools
import math
import operator
import sys
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

from tests.python_kernels.arithmetic import (
    COMPARISONS,
    Number,
    Undecided,
    candidates,
    combine,
    lifted,
    quotient_ulps,
)
from tests.python_kernels.arrays import zeros
from tests.python_kernels.elements import ELEMENT_TYPES, element_of
from tests.python_kernels.number_types import (
    Mixed,
    Natural,
    RunTime,
    Unsigned,
    at_run_time,
    at_width,
    float_type,
    near,
    own_float,
)
from tests.python_kernels.vectors import elementwise, linear_algebra

MAX_TRIPS = 100
_TRANSCENDENTAL = (
    "exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh expm1 log1p atan2 hypot"
)
_ULPS = {
    **dict.fromkeys(f"{_TRANSCENDENTAL} arcsin arccos arctan arctan2".split(), 1),
    **dict.fromkeys(("degrees", "radians", "rad2deg", "deg2rad", "erf", "erfc"), 2),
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
        if not callable(real):
            return real
        on_numbers = lifted(real, on_integers=_on_exact(real), ulps=_ULPS.get(name, 0), **options)
        return functools.partial(elementwise, on_numbers)


def _on_exact(function):
    """Gives a ufunc Python's own integers where it can take those, so that nothing wraps."""

    def apply(*integers):
        result = function(*(it if type(it) is bool else np.int64(it % 7) for it in integers))
        if type(result) is not np.int64:
            return function(*(it if type(it) is bool else float(it) for it in integers))
        return function(*integers, dtype=object)

    return apply if isinstance(function, np.ufunc) else function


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
    return Number(
        [at_width(Mixed, it.bits)(it) if isinstance(it, Unsigned) else it for it in found]
    )


def _float(x):
    return combine(lambda it: [own_float(it) if isinstance(it, RunTime) else float(it)], x)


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
        found = lifted(function, on_integers=_on_exact(function))(*operands).candidates
        zeros = [type(each)(-each) for each in found if isinstance(each, float) and not each]
        return Number([*found, *zeros])

    return functools.partial(elementwise, choose)


def _copy_sign(size, model):
    return math.copysign(size, 1 if math.isnan(model) else model)


def _clip(x, low, high):
    x = x if low is None else NUMPY.maximum(x, low)
    return x if high is None else NUMPY.minimum(x, high)


def _numpy_round(x, *digits):
    """NumPy's result depends on the width of the float, since it multiplies and then divides."""

    def rule(value):
        real = np.float32 if at_run_time(value).bits == 32 else np.float64
        rounded = lifted(
            lambda it: np.round(it, *digits),
            on_floats=lambda it: np.round(real(it), *digits),
            on_integers=operator.pos,
        )
        return rounded(value).candidates

    return combine(rule, x)


def _numpy_division(name):
    """NumPy gives 0 for an integer divided by zero, where a kernel faults."""
    real = getattr(np, name)
    exact = {"floor_divide": operator.floordiv, "mod": operator.mod}
    exact["fmod"] = lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b))
    return lifted(real, on_integers=exact[name], ulps=_ULPS.get(name, 0))


_bool = lifted(bool)
_bool.dtype = np.dtype(bool)  # It serves as an element type too.

BUILTINS = vars(builtins) | {
    "range": _range,
    "min": _extreme(min),
    "max": _extreme(max),
    "int": _int,
    "float": _float,
    "bool": _bool,
    "round": _rounding(round),
}
MATH = Lifted(
    math,
    prod=math.prod,
    copysign=lifted(_copy_sign),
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
    negative=lifted(np.negative, on_integers=operator.neg, typed_by=0),
    round=_numpy_round,
    where=functools.partial(elementwise, _where),
    clip=_clip,
    copysign=lifted(_copy_sign),
)


def _on_floats(function, ulps=0):
    def rule(*operands):
        convert = float_type(operands)
        return near(float(function(*(float(convert(it)) for it in operands))), ulps, convert)

    return functools.partial(elementwise, lambda *operands: combine(rule, *operands))


def _on_words(function, family, typed_by=1):
    """`function` takes the number of bits, which the first `typed_by` operands decide."""

    def rule(*operands):
        bits = max(at_run_time(each).bits for each in operands[:typed_by])
        result = function(bits, *(each % 2**bits for each in operands)) % 2**bits
        return [Natural(result) if family is Natural else at_width(family, bits)(result)]

    return lambda *operands: combine(rule, *operands)


def _rotated(bits, word, by):
    return word * (2**bits + 1) >> by % bits


def _fma(*operands):
    convert = float_type(operands)
    a, b, c = (float(convert(each)) for each in operands)
    if not all(map(math.isfinite, (a, b, c))):
        return [convert(c if math.isfinite(a) and math.isfinite(b) else a * b + c)]
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if abs(exact) >= 2**1024 - 2**970:
        return [convert(math.inf if exact > 0 else -math.inf)]
    total = float(exact) if exact else a * b + c
    if convert(0).bits == 32 and total != exact:  # A nudge keeps it from passing for a tie.
        total = math.nextafter(total, math.inf if exact > total else -math.inf)
    return [convert(total)]


def _bitcast(value, element):
    """A float shows only one NaN."""

    def rule(number):
        if isinstance(number, float):
            real = ELEMENT_TYPES[f"f{element.bits}"]
            (number,) = real(math.nan if math.isnan(number) else number).candidates
            data = np.array([number], real.dtype).tobytes()
        else:
            data = (number % 2**64).to_bytes(8, "little")
        return element(np.frombuffer(data, element.dtype)[0].item()).candidates

    return combine(rule, value)


def _from_library(name):
    """A method of the generator that a plain Python program would use."""

    def draw(self, *limits, dtype=ELEMENT_TYPES["f32"]):
        plain = [it.decided(int, "a limit") if isinstance(it, Number) else it for it in limits]
        if name == "integers":
            return Number([Natural(self.generator.integers(*plain))])
        drawn = getattr(self.generator, name)(*plain, dtype=dtype.dtype.type)
        return element_of(drawn.dtype)(drawn.item())

    return draw


class _Random:
    def __init__(self, make, *numbers):
        self.generator = make(*map(operator.index, numbers))

    uniform, normal, integers = map(_from_library, ("uniform", "normal", "integers"))


def _atomic(function):
    def update(array, index, *operands):
        old = array[index]
        array[index] = function(old, *operands)
        return old

    return update


class _Annotation:
    def __class_getitem__(cls, arguments):
        """Only the type of the elements is kept."""
        return arguments[0] if type(arguments) is tuple else arguments


_LANG = {
    **ELEMENT_TYPES,
    **{name: _on_floats(getattr(np, name), 1) for name in _TRANSCENDENTAL.split()},
    **{name: _on_floats(getattr(np, name)) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: getattr(NUMPY, name) for name in ("isnan", "isinf", "isfinite")},
    "rsqrt": _on_floats(lambda x: 1 / np.sqrt(x), 2),
    "sign": _either_zero(lambda x: np.sign(float(x))),
    "fma": lambda *operands: combine(_fma, *operands),
    **{name: _on_floats(getattr(math, name), 2) for name in ("erf", "erfc")},
    "copysign": _on_floats(_copy_sign),
    "bitcast": _bitcast,
    "local": zeros,
    **linear_algebra(_on_floats(np.sqrt)),
    "select": _where,
    "clamp": lambda x, low, high: NUMPY.fmin(NUMPY.fmax(x, low), high),
    "popcount": _on_words(lambda _, word: word.bit_count(), Natural),
    "clz": _on_words(lambda bits, word: bits - word.bit_length(), Natural),
    "ctz": _on_words(lambda bits, word: bits - len(f"{word:0{bits}b}".rstrip("0")), Natural),
    "reverse_bits": _on_words(lambda bits, word: int(f"{word:0{bits}b}"[::-1], 2), Unsigned),
    "rotate_left": _on_words(lambda bits, word, by: _rotated(bits, word, -by), Unsigned),
    "rotate_right": _on_words(_rotated, Unsigned),
    "mul_high": _on_words(lambda bits, a, b: a * b >> bits, Unsigned, typed_by=2),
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

    def __init__(self, threads, make_random):
        self.thread, self.workgroup, self._shared = None, None, {}
        self.lang = SimpleNamespace(
            **_LANG,
            global_id=self._id(lambda thread, size: thread),
            local_id=self._id(operator.mod),
            group_id=self._id(operator.floordiv),
            group_size=lambda axis=0: self.workgroup[axis],
            global_size=lambda axis=0: Number([Natural(threads[axis])]),
            group_count=lambda axis=0: Number([Natural(-(-threads[axis] // self.workgroup[axis]))]),
            shared=self._workgroup_array,
            Random=functools.partial(_Random, make_random),
        )

    def kernel(self, workgroup, max_trips):
        self.workgroup = (*workgroup, 1, 1)
        return lambda function: function

    def group_of(self, thread):
        return tuple(map(operator.floordiv, thread, self.workgroup))

    def _id(self, function):
        return lambda axis=0: Number([Natural(function(self.thread[axis], self.workgroup[axis]))])

    def _workgroup_array(self, shape, element):
        """The threads of a workgroup share the array that one line of the kernel makes."""
        key = self.group_of(self.thread), sys._getframe(1).f_lineno
        return self._shared.setdefault(key, zeros(shape, element))
