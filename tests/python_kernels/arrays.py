"""The judge's element types and arrays."""

import math
import operator
from types import SimpleNamespace

import numpy as np

from tests.python_kernels.arithmetic import (
    Natural,
    Number,
    RunTime,
    Signed,
    Undecided,
    Unsigned,
    candidates,
    combine,
    single,
    wrap,
)
from tests.python_kernels.module import DTYPES


class Element:
    """Converts as `vl.u8(x)` does, or a store to an array of that type."""

    def __init__(self, name):
        self.name, self.dtype = name, np.dtype(DTYPES[name])

    def __call__(self, value):
        return combine(self._to_float if "f" in self.name else self._to_integer, value)

    def _to_float(self, value):
        return [single(self.dtype.type(np.float32(single(value))))]

    def _to_integer(self, value):
        is_signed = self.name[0] == "i"
        if isinstance(value, float):
            low, high = (-(2**31), 2**31 - 1) if is_signed else (0, 2**32 - 1)
            value = 0 if math.isnan(value) else int(min(max(value, low), high))
        kind = Signed if is_signed else Unsigned if self.name == "u32" else Natural
        return [kind(wrap(value, 8 * self.dtype.itemsize, is_signed))]


ELEMENT_TYPES = {name: Element(name) for name in DTYPES}


class Array:
    """Holds a `Number` for each element that has been stored."""

    def __init__(self, initial):
        self.initial, self.stored = initial, {}
        self.shape, self.size, self.ndim = initial.shape, initial.size, initial.ndim
        element = next(each for each in ELEMENT_TYPES.values() if each.dtype == initial.dtype)
        self.dtype = SimpleNamespace(type=element)

    def _position(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return tuple(_on_axis(*pair) for pair in zip(parts, self.shape, strict=True))

    def __getitem__(self, index):
        position = self._position(index)
        if position in self.stored:
            return self.stored[position]
        return self.dtype.type(self.initial.item(position))

    def __setitem__(self, index, value):
        self.stored[self._position(index)] = self.dtype.type(value)

    def __len__(self):
        return self.shape[0]

    def get(self, index, default):
        try:
            return self[index]
        except IndexError:
            return default

    def differences(self, actual):
        """Yields the position, the candidates and the actual value of each wrong element."""
        for position in np.ndindex(self.shape):
            stored = self.stored.get(position, self.initial.item(position))
            allowed = list(map(repr, candidates(stored)))
            if repr(actual.item(position)) not in allowed:
                yield position, allowed, actual.item(position)


def _on_axis(index, extent):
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
