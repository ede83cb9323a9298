"""The judge's arrays, whose elements are numbers, vectors or structs."""

import copy
import math
from types import SimpleNamespace

import numpy as np

from tests.python_kernels.arithmetic import candidates
from tests.python_kernels.elements import element_of, on_axis
from tests.python_kernels.vectors import VectorType


class Array:
    """Holds a `Number` for each element that has been stored. A row shares them with its array.

    The last `inner` axes of `initial` are those of a vector or a matrix.
    """

    def __init__(self, initial, inner=0):
        self.initial, self.stored, self.start = initial, {}, ()
        self.shape = initial.shape[: initial.ndim - inner]
        self.dtype = SimpleNamespace(type=element_of(initial.dtype))
        self._inner = initial.shape[len(self.shape) :]

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def ndim(self):
        return len(self.shape)

    def _position(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return (*self.start, *map(on_axis, parts, self.shape))

    def _view(self, position):
        view = copy.copy(self)
        view.start, view.shape = position, self.shape[len(position) - len(self.start) :]
        return view

    def _load(self, position):
        return self.dtype.type(self.stored.get(position, self.initial.item(position)))

    def __getitem__(self, index):
        position = self._position(index)
        if len(position) < len(self.start) + self.ndim:
            return self._view(position)
        numbers = [self._load(position + part) for part in np.ndindex(self._inner)]
        return VectorType(self._inner, self.dtype.type)(*numbers) if self._inner else numbers[0]

    def __setitem__(self, index, value):
        position = self._position(index)
        for part in np.ndindex(self.initial.shape[len(position) :]):
            self.stored[position + part] = self.dtype.type(value[part] if part else value)

    def __len__(self):
        return self.shape[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def get(self, index, default):
        try:
            return self[index]
        except IndexError:
            return default

    def place(self, index):
        """What `array[index]` is where a part of it is assigned to."""
        view = self._view(self._position(index))
        if not view.shape:
            view.shape, view._inner = self._inner, ()
        return _Parts(view, lambda name: (view, "xyzw".index(name)))

    def differences(self, actual):
        """Yields the position, the candidates and the actual value of each wrong element."""
        for position in np.ndindex(self.initial.shape):
            stored = self.stored.get(position, self.initial.item(position))
            plain = type(actual.item(position))
            allowed = [repr(plain(each)) for each in candidates(stored)]
            if repr(actual.item(position)) not in allowed:
                yield position, allowed, actual.item(position)


class _Parts:
    """Passes an assignment to an item or an attribute on to the array that holds that part."""

    def __init__(self, items, locate):
        vars(self).update(_items=items, _locate=locate)

    def __getitem__(self, index):
        return self._items[index]

    def __setitem__(self, index, value):
        self._items[index] = value

    def __getattr__(self, name):
        array, index = self._locate(name)
        return array[index]

    def __setattr__(self, name, value):
        array, index = self._locate(name)
        array[index] = value


class StructArray:
    """An `Array` for each field."""

    def __init__(self, initial, struct):
        self._struct, names = struct, initial.dtype.names
        self._fields = {it: Array(initial[it], initial[it].ndim - initial.ndim) for it in names}

    def __getitem__(self, index):
        return self._struct(*(array[index] for array in self._fields.values()))

    def __setitem__(self, index, value):
        for name, array in self._fields.items():
            array[index] = getattr(value, name)

    def place(self, index):
        return _Parts(None, lambda name: (self._fields[name], index))

    def differences(self, actual):
        for name, array in self._fields.items():
            for position, *others in array.differences(actual[name]):
                yield (name, *position), *others


def zeros(shape, element):
    """A local or a workgroup array."""
    inner = getattr(element, "shape", ())
    dtype = getattr(element, "element", element).dtype
    return Array(np.zeros((*np.atleast_1d(shape), *inner), dtype), len(inner))
