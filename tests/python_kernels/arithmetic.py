"""The judge's numbers: Python's own, with the exceptions that the manual lists.

Every operation is done by Python or NumPy, on exact integers and 64-bit floats, and its result is
then wrapped or rounded. The manual leaves some things open: the last bit of a sine, whether a value
is still a constant, whether a branch has made a natural an `i32`. So a `Number` holds every
*candidate* that the manual allows, and a thread is `Undecided` if they would take different paths.

A candidate is a plain Python number if it is a constant, and a `RunTime` number otherwise.
"""

import itertools
import math
import operator

import numpy as np

from tests.python_kernels.number_types import (
    Natural,
    RunTime,
    Signed,
    Single,
    Truth,
    Unsigned,
    Yielding,
    at_run_time,
    at_width,
    float_type,
    integer_candidates,
    near,
    range_of,
    single,
)

MAX_COMBINATIONS = 1000
MAX_CONSTANT = 2**256


class Undecided(Exception):
    """The manual allows more than one outcome, and the judge cannot follow them all."""


def candidates(value):
    return value.candidates if isinstance(value, Number) else (value,)


def combine(rule, *operands):
    """Gathers `rule`'s candidates for each combination of the operands' candidates."""
    choices = [candidates(each) for each in operands]
    if math.prod(map(len, choices)) > MAX_COMBINATIONS:
        raise Undecided("too many candidates")
    found, faults, refusals = [], [], []
    for combination in itertools.product(*choices):
        try:
            found += rule(*combination)
        except (ArithmeticError, ValueError) as error:
            is_run_time = any(isinstance(each, RunTime) for each in combination)
            (faults if is_run_time else refusals).append(error)
    # A constant expression that raises is refused, so a kernel that runs did not fold it.
    if not found:
        raise (faults or refusals)[0]
    if faults:
        raise Undecided("a fault that only some candidates have")
    return Number(found)


def _plain(value):
    if isinstance(value, np.generic | np.ndarray):
        return value.item()
    if isinstance(value, RunTime):
        return (
            bool(value)
            if type(value) is Truth
            else value + 0
            if isinstance(value, int)
            else float(value)
        )
    return value


def _folded(function, operands):
    result = _plain(function(*operands))
    if isinstance(result, complex):
        raise ValueError("a complex result")
    if isinstance(result, int) and abs(result) > MAX_CONSTANT:
        raise Undecided("a huge constant")
    return [result]


def lifted(function, *, on_floats=None, on_integers=None, ulps=0, keeps_sign=False, typed_by=None):
    """`function` on `Number`s. At run time, `on_floats` and `on_integers` stand in for it.

    An integer result takes its type from the first `typed_by` operands. With `keeps_sign`, an `i32`
    among them makes it an `i32`.
    """

    def rule(*operands):
        if not any(isinstance(each, RunTime) for each in operands):
            return _folded(function, operands)
        has_float = any(isinstance(each, float) for each in operands)
        if not has_float:
            result = _plain((on_integers or function)(*map(_plain, operands)))
        if has_float or isinstance(result, float):
            return on_reals(float_type(operands), operands)
        if isinstance(result, bool):
            return [Truth(result)]
        bits = max(at_run_time(each).bits for each in operands)
        return integer_candidates(result, operands[:typed_by], keeps_sign, bits)

    def on_reals(convert, operands):
        result = _plain((on_floats or function)(*(float(convert(each)) for each in operands)))
        bits = convert(0).bits
        if isinstance(result, float):
            return near(result, ulps(result, bits) if callable(ulps) else ulps, convert)
        if result not in range_of(bits, True):
            raise OverflowError(f"the float is outside the range of i{bits}")
        return [Truth(result) if isinstance(result, bool) else at_width(Signed, bits)(result)]

    return lambda *operands: combine(rule, *operands)


def _comparison(function):
    def operand(value, other):
        gives_way = type(value) in (float, Yielding) and isinstance(other, Single)
        if gives_way and (type(value) is Yielding or 0 < abs(single(value)) < math.inf):
            return single(value)
        return value

    def rule(left, right):
        holds = function(operand(left, right), operand(right, left))
        return [Truth(holds) if isinstance(left, RunTime) or isinstance(right, RunTime) else holds]

    return lambda left, right: combine(rule, left, right)


def _ieee(function):
    """The operator on NumPy's floats, which give an infinity or a NaN where Python's raise."""
    return lambda left, right: function(np.float64(left), np.float64(right))


def _integer_power(base, exponent):
    if exponent < 0:
        raise ValueError("a negative exponent at run time")
    return base**exponent if exponent < 64 or abs(base) < 2 else pow(base, exponent, 2**64) + 2**64


def quotient_ulps(quotient, bits):
    return int(abs(quotient) > 2 ** (24 if bits == 32 else 53))


BINARY = {
    "add": lifted(operator.add, keeps_sign=True),
    "sub": lifted(operator.sub, keeps_sign=True),
    "mul": lifted(operator.mul, keeps_sign=True),
    "truediv": lifted(operator.truediv, on_floats=_ieee(operator.truediv)),
    "floordiv": lifted(operator.floordiv, on_floats=_ieee(operator.floordiv), ulps=quotient_ulps),
    "mod": lifted(operator.mod, on_floats=_ieee(operator.mod)),
    "pow": lifted(
        operator.pow,
        on_floats=_ieee(operator.pow),
        on_integers=_integer_power,
        ulps=4,
        keeps_sign=True,
        typed_by=1,
    ),
    "and": lifted(operator.and_),
    "or": lifted(operator.or_, keeps_sign=True),
    "xor": lifted(operator.xor, keeps_sign=True),
    "lshift": lifted(
        operator.lshift, on_integers=lambda a, b: a << min(b, 64), keeps_sign=True, typed_by=1
    ),
    "rshift": lifted(operator.rshift, keeps_sign=True, typed_by=1),
}
COMPARISONS = {
    name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
UNARY = {
    "pos": lifted(operator.pos, keeps_sign=True),
    "neg": lifted(operator.neg, keeps_sign=True, typed_by=0),
    "abs": lifted(abs),
    # The generator applies `~` only to those bools for which NumPy makes it `not`.
    "invert": lifted(lambda x: not x if isinstance(x, bool) else ~x, keeps_sign=True),
}


class Number:
    def __init__(self, found):
        if len(found) > 1:  # Equality would confuse 0.0 with -0.0, and tell NaNs apart.
            found = {(type(each), repr(each)): each for each in found}.values()
        self.candidates = tuple(found)

    def decided(self, function, what):
        """What `function` gives for every candidate."""
        outcomes = set(map(function, self.candidates))
        if len(outcomes) > 1:
            raise Undecided(f"{what} that differs between candidates")
        return outcomes.pop()

    def __bool__(self):
        return self.decided(bool, "a condition")

    def __index__(self):
        return self.decided(lambda each: int(operator.index(each)), "an index or a bound")

    def __format__(self, style):
        return self.decided(lambda each: format(each, style), "a text")

    def __str__(self):
        return format(self)

    def __divmod__(self, other):
        return self // other, self % other

    def __rdivmod__(self, other):
        return other // self, other % self


def _unless_with_vector(function):
    """A vector on the right must get its turn."""
    return lambda *operands: (
        NotImplemented if hasattr(operands[-1], "numbers") else function(*operands)
    )


for _name, _function in (BINARY | COMPARISONS | UNARY).items():
    setattr(Number, f"__{_name}__", _unless_with_vector(_function))
for _name, _function in BINARY.items():
    setattr(Number, f"__r{_name}__", lambda right, left, function=_function: function(left, right))


def perhaps_unsigned(value):
    """A natural that a loop turns into a `u32` is one from the start."""
    found = candidates(value)
    naturals = [each for each in found if type(each) in (int, Natural) and 0 <= each < 2**32]
    return Number([*found, *map(Unsigned, naturals)]) if naturals else value


def perhaps_run_time(value):
    """A constant that has been in a variable, a call or a choice may not be one any more."""
    found = candidates(value)
    constants = [each for each in found if type(each) in (int, float, bool)]
    return Number([*found, *map(at_run_time, constants)]) if constants else value


def perhaps_narrowed(value):
    """One of Python's own floats becomes an `f32` if it shares a variable or a choice with one."""
    found = candidates(value := perhaps_run_time(value))
    yielding = [each for each in found if type(each) is Yielding]
    return Number([*found, *map(single, yielding)]) if yielding else value
