"""Compile-time constants: how a Python object becomes one, and when two are the same."""

from typing import Any

import numpy as np

from vyre_mlir.frontend.values import Value


def plain(constant: Any) -> Any:
    """Converts NumPy scalars to Python numbers and lists to tuples, recursively."""
    if isinstance(constant, np.generic):
        return constant.item()
    if type(constant) in (list, tuple):
        return tuple(map(plain, constant))
    return constant


def identity(value: object) -> object:
    """A key that is equal only for values that translate to the same code.

    Unlike `==`, it tells 1 from 1.0 and True, and 0.0 from -0.0.
    """
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if isinstance(value, int | float | str | bytes | range | Value):
        return type(value), value.hex() if isinstance(value, float) else value
    if isinstance(value, np.ndarray):
        # Each indexing makes a new view, so `id` would always differ. `Surroundings` records the
        # elements that are read separately.
        return value.ctypes.data, value.shape, value.strides, value.dtype
    return id(value)
