"""The judge's element types, and its indices."""

import math
import operator

import numpy as np

from tests.python_kernels.arithmetic import Number, Undecided, combine
from tests.python_kernels.module import DTYPES
from tests.python_kernels.number_types import (
    Double,
    Natural,
    RunTime,
    Signed,
    Single,
    Truth,
    Unsigned,
    at_width,
    range_of,
    single,
    wrap,
)


class Element:
    """Converts as `vl.u8(x)` does, or a store to an array of that type."""

    def __init__(self, name):
        self.name, self.dtype = name, np.dtype(DTYPES[name])
        self.bits = max(32, 8 * self.dtype.itemsize)  # Those of a loaded element.

    def __call__(self, value):
        if self.name == "bool":
            return combine(lambda each: [Truth(bool(each))], value)
        return combine(self._to_float if "f" in self.name else self._to_integer, value)

    def _to_float(self, value):
        if self.bits == 64:
            return [Double(value)]
        twice = single(self.dtype.type(np.float32(single(value))))
        if self.name == "f32" or isinstance(value, Single | int):
            return [twice]
        once = single(self.dtype.type(_rounded_to_odd(value)))
        return [once] if type(value) is Double else [once, twice]

    def _to_integer(self, value):
        is_signed = self.name[0] == "i"
        if isinstance(value, float):
            limits = range_of(self.bits, is_signed)
            value = 0 if math.isnan(value) else int(min(max(value, limits[0]), limits[-1]))
        family = Signed if is_signed else Unsigned if self.dtype.itemsize >= 4 else Natural
        return [at_width(family, self.bits)(wrap(value, 8 * self.dtype.itemsize, is_signed))]


def _rounded_to_odd(double):
    """An f32 that rounds to the same narrower float as the double does."""
    nearest = np.float32(single(double))
    if float(nearest) == double or not nearest or not np.isfinite(nearest):
        return nearest
    truncated = nearest.view(np.uint32) - np.uint32(abs(float(nearest)) > abs(double))
    return (truncated | np.uint32(1)).view(np.float32)


ELEMENT_TYPES = {name: Element(name) for name in DTYPES}


def element_of(dtype):
    return next(each for each in ELEMENT_TYPES.values() if each.dtype == dtype)


def on_axis(index, extent):
    """A negative constant counts from the end, and a negative run-time index is out of range."""
    position = operator.index(index)
    if position < 0 and isinstance(index, Number):
        if not all(isinstance(each, RunTime) for each in index.candidates):
            raise Undecided("a negative index that may be a constant")
    elif position < 0:
        position += extent
    if not 0 <= position < extent:
        raise IndexError(f"index {index} is out of range")
    return position
