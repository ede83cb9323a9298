"""The library's errors, which are NumPy's too, and the checks that several operations share."""

import operator
from typing import Any

import numpy as np

from vyre_mlir.errors import InputError


class ShapeError(InputError, ValueError):
    """A shape or a value for which NumPy raises `ValueError`."""


class DtypeError(InputError, TypeError):
    """An element type, or a type of argument, for which NumPy raises `TypeError`."""


class AxisError(InputError, np.exceptions.AxisError):
    """An axis that the array lacks."""

    __str__ = Exception.__str__


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise DtypeError(f"`{name}` is {value!r:.40}", fix="give a whole number")
    return operator.index(value)


def checked_axis(axis: Any, ndim: int) -> int:
    """The axis, counted from the front."""
    number = whole_number("axis", axis)
    if not -ndim <= number < ndim:
        raise AxisError(
            f"axis {number} is out of bounds for an array of dimension {ndim}",
            fix=f"give an axis from {-ndim} to {ndim - 1}" if ndim else "give an array with axes",
        )
    return number % ndim
