"""The annotations of a kernel's array and compile-time parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from vyre_mlir.errors import CompileError
from vyre_mlir.frontend.types import ELEMENT_FIX, ELEMENTS, scalar_type


@dataclass(frozen=True)
class Array:
    """An array parameter: `Array[f32]`, or `Array[f32, 2]` for one with two axes.

    The argument decides the element's type where that is a `TypeVar` or `Any`, or is left out.
    """

    element: Any = Any
    axes: int = 1

    def __class_getitem__(cls, item: Any) -> Array:
        spelling, axes = item if isinstance(item, tuple) and len(item) == 2 else (item, 1)
        element: Any = scalar_type(spelling)
        if spelling is Any or isinstance(spelling, TypeVar):
            element = spelling
        elif element is None or element not in ELEMENTS:
            raise CompileError(f"An array cannot hold {spelling!r}", fix=ELEMENT_FIX)
        if type(axes) is not int or not 1 <= axes <= 8:
            raise CompileError(
                f"An array cannot have {axes!r} axes", fix="give 1 to 8, as in `Array[f32, 2]`"
            )
        return Array(element, axes)


class Const:
    """A compile-time parameter, `Const` or `Const[int]`. Each new value compiles a new kernel."""

    def __class_getitem__(cls, item: object) -> type[Const]:
        return cls
