"""The values that a Python name can stand for while a kernel is translated.

Any object that is not a `Value`, an `ArrayRef` or a `Range`, or a tuple that contains one, is a
compile-time constant.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from vyre_mlir.errors import InputError
from vyre_mlir.frontend.types import NumberKind, Scalar
from vyre_mlir.ir import Expr


@dataclass(frozen=True, slots=True)
class Value:
    """A run-time number. Its expression has no effect and reads no memory."""

    expr: Expr
    kind: NumberKind


@dataclass(frozen=True, eq=False)
class ArrayRef:
    """A reference to an array parameter or to a workgroup array."""

    buffer: str
    element: Scalar
    shape: tuple[int | Value, ...]
    size: int | Value
    shared: bool = False


@dataclass(frozen=True)
class Range:
    """A `range` whose start, stop or step is known only at run time."""

    start: int | Value
    stop: int | Value
    step: int | Value


@dataclass(frozen=True)
class Unset:
    """Marks a local variable that has no usable value here. It holds the error for reading it."""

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


# The type of something that a variable can hold at run time: a number's kind, or a tuple of types.
ValueType: TypeAlias = "NumberKind | tuple[ValueType, ...]"


def type_of(value: object) -> ValueType | None:
    """The type of a value, or None if no variable can hold it, as with an array or a string."""
    match value:
        case Value(kind=kind):
            return kind
        case bool():
            return NumberKind.BOOL
        case int():
            return (
                NumberKind.I32 if value < 0 else NumberKind.INT if value < 2**31 else NumberKind.U32
            )
        case float():
            return NumberKind.F32
        case tuple():
            return _tuple_type([type_of(item) for item in value])
    return None


def common_type(first: ValueType | None, second: ValueType | None) -> ValueType | None:
    """The narrowest type that holds values of both types, or None if there is none."""
    if isinstance(first, NumberKind) and isinstance(second, NumberKind):
        return max(first, second)
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return _tuple_type(list(map(common_type, first, second)))
    return None


def _tuple_type(value_types: list[ValueType | None]) -> ValueType | None:
    return (
        None
        if None in value_types
        else tuple(value_type for value_type in value_types if value_type is not None)
    )


def is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return not isinstance(value, Value | ArrayRef | Range)


def describe(value: object) -> str:
    """Names a value in an error message."""
    match value:
        case ArrayRef():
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
