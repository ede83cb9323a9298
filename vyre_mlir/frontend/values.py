"""What a name can stand for while a kernel is translated.

Anything that is not one of these classes is a compile-time constant: a plain Python object.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from vyre_mlir.errors import InputError
from vyre_mlir.frontend.types import Kind, Scalar
from vyre_mlir.ir import Expr


@dataclass(frozen=True, slots=True)
class Value:
    """A run-time number. Its expression has no effect and reads no memory."""

    expr: Expr
    kind: Kind


@dataclass(frozen=True, eq=False)
class Memory:
    """An array parameter or a workgroup array."""

    buffer: str
    element: Scalar
    shape: tuple[int | Value, ...]
    size: int | Value
    shared: bool = False


@dataclass(frozen=True)
class Range:
    """A `range` with a bound that only the run knows."""

    start: int | Value
    stop: int | Value
    step: int | Value


@dataclass(frozen=True)
class Unset:
    """A local variable that cannot be read here."""

    cause: str
    fix: str


class Intrinsic:
    """A function of the kernel language. `build` takes the emitter, then the user's arguments."""

    def __init__(self, build: Callable[..., Any], name: str = "", doc: str = "") -> None:
        self.build = build
        self.__name__ = name or build.__name__.rstrip("_")
        self.__doc__ = doc or build.__doc__
        visible = list(inspect.signature(build).parameters.values())[1:]
        self.__signature__ = inspect.Signature(
            [each.replace(annotation=each.empty) for each in visible]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(
            f"`{self.__name__}` has a meaning only on a device",
            fix="call it from a `@vy.kernel` function or from one of its helpers",
        )

    def __repr__(self) -> str:
        return f"<kernel function {self.__name__}{self.__signature__}>"


# The kind of a number, or the forms of a tuple's items.
Form: TypeAlias = "Kind | tuple[Form, ...]"


def form_of(value: object) -> Form | None:
    """None for what no variable can hold at run time, such as an array or a string."""
    match value:
        case Value(kind=kind):
            return kind
        case bool():
            return Kind.BOOL
        case int():
            return Kind.I32 if value < 0 else Kind.INT if value < 2**31 else Kind.U32
        case float():
            return Kind.F32
        case tuple():
            return _all_forms([form_of(item) for item in value])
    return None


def common_form(first: Form | None, second: Form | None) -> Form | None:
    if isinstance(first, Kind) and isinstance(second, Kind):
        return max(first, second)
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return _all_forms(list(map(common_form, first, second)))
    return None


def _all_forms(forms: list[Form | None]) -> Form | None:
    return None if None in forms else tuple(form for form in forms if form is not None)


def is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return not isinstance(value, Value | Memory | Range)


def plain(constant: Any) -> Any:
    """A constant from outside the kernel, as Python's own numbers and tuples."""
    if isinstance(constant, np.generic):
        return constant.item()
    if type(constant) in (list, tuple):
        return tuple(map(plain, constant))
    return constant


def identity(value: object) -> object:
    """Equal only for values that give the same code: 1, 1.0 and True differ, as do ±0.0."""
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    if isinstance(value, int | float | str | bytes | range | Value):
        return type(value), value.hex() if isinstance(value, float) else value
    if isinstance(value, np.ndarray):  # Each view is a new object. Its items are watched apart.
        return value.ctypes.data, value.shape, value.strides, value.dtype
    return id(value)


def describe(value: object) -> str:
    match value:
        case Memory():
            return f"the array `{value.buffer}`"
        case Value(kind=kind):
            return f"a run-time {kind}"
        case Range():
            return "a run-time range"
        case tuple():
            return f"a tuple of {len(value)}"
        case Intrinsic() | FunctionType():
            return f"the function `{value.__name__}`"
        case None:
            return "None"
        case np.ndarray():
            return "a NumPy array from outside the kernel"
    return f"a Python {type(value).__name__}"
