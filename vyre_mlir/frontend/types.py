"""The types that users write in annotations, and the kinds that values have in a kernel."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from vyre_mlir.errors import CompileError
from vyre_mlir.ir import DataType
from vyre_mlir.program.arrays import numpy_dtype


class Kind(enum.IntEnum):
    """What a run-time number is. Where two kinds meet, the greater one is their common kind.

    Every integer kind is a U32 expression, cast to I32 only inside the operators that need the
    sign. Vyre's validator mistypes or refuses most other operators on I32.
    """

    BOOL = 0
    INT = 1  # Cannot be negative: an id, a length, a counter. A difference of two is I32.
    U32 = 2
    I32 = 3
    F32 = 4

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, repr=False)
class Scalar:
    """A number type: an annotation, an array's element, and a conversion when it is called."""

    element: DataType
    kind: Kind  # What a load gives: types narrower than 32 bits exist only in memory.

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.bool_) if self.kind is Kind.BOOL else numpy_dtype(self.element)

    def __call__(self, value: Any) -> Any:
        return np.asarray(value).astype(self.dtype)[()]

    def __repr__(self) -> str:
        return f"vl.{self.element}"


u8 = Scalar(DataType.U8, Kind.INT)
u16 = Scalar(DataType.U16, Kind.INT)
u32 = Scalar(DataType.U32, Kind.U32)
i8 = Scalar(DataType.I8, Kind.I32)
i16 = Scalar(DataType.I16, Kind.I32)
i32 = Scalar(DataType.I32, Kind.I32)
f16 = Scalar(DataType.F16, Kind.F32)
bf16 = Scalar(DataType.BF16, Kind.F32)
f32 = Scalar(DataType.F32, Kind.F32)
boolean = Scalar(DataType.BOOL, Kind.BOOL)

ELEMENTS = (f32, u32, i32, u8, i8, u16, i16, f16, bf16)  # The last one's dtype is slow to load.
_BUILT_IN: dict[type, Scalar] = {int: i32, float: f32, bool: boolean}


def scalar_type(spelling: object) -> Scalar | None:
    """The type meant by `vl.f32`, `float`, `np.float32` or its dtype."""
    if isinstance(spelling, np.dtype):
        spelling = spelling.type
    if not isinstance(spelling, type):
        return spelling if isinstance(spelling, Scalar) else None
    if issubclass(spelling, np.generic):
        return next((each for each in ELEMENTS if each.dtype.type is spelling), None)
    return _BUILT_IN.get(spelling)


ELEMENT_FIX = f"use one of {', '.join(map(repr, ELEMENTS))}"


@dataclass(frozen=True)
class Array:
    """An array parameter: `Array[f32]`, or `Array[f32, 2]` for one with two axes."""

    element: Scalar
    axes: int = 1

    def __class_getitem__(cls, item: Any) -> Array:
        spelling, axes = item if isinstance(item, tuple) and len(item) == 2 else (item, 1)
        element = scalar_type(spelling)
        if element is None or element not in ELEMENTS:
            raise CompileError(f"An array cannot hold {spelling!r}", fix=f"{ELEMENT_FIX}")
        if type(axes) is not int or not 1 <= axes <= 8:
            raise CompileError(
                f"An array cannot have {axes!r} axes", fix="give 1 to 8, as in `Array[f32, 2]`"
            )
        return Array(element, axes)


class Const:
    """A compile-time parameter, `Const` or `Const[int]`. Each new value compiles a new kernel."""

    def __class_getitem__(cls, item: object) -> type[Const]:
        return cls
