"""What an adjoint needs of the place where it runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff.launches import Tuning
from vyre_mlir.ir import DataType
from vyre_mlir.program import Program
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.reference.run import interpret


class Machine(Protocol):
    """Allocates arrays and runs programs on them, in the order of the calls."""

    tuning: Tuning

    def zeros(self, count: int, element: DataType) -> Any: ...

    def empty(self, count: int, element: DataType) -> Any: ...

    def copy(self, array: Any) -> Any: ...

    def read(self, array: Any) -> NDArray[Any]: ...

    def launch(self, program: Program, buffers: Mapping[str, Any], grid: Grid) -> None:
        """Updates the arrays in place. A uniform buffer may be given as bytes."""


class Interpreter:
    """A machine on NumPy's arrays, which needs no compiler."""

    def __init__(self, tuning: Tuning | None = None) -> None:
        self.tuning = tuning or Tuning(threads=4096, atomics=2**20)

    def zeros(self, count: int, element: DataType) -> NDArray[Any]:
        return np.zeros(count, numpy_dtype(element))

    def empty(self, count: int, element: DataType) -> NDArray[Any]:
        # All ones make a NaN, so that a read of what was never written shows.
        dtype = numpy_dtype(element)
        return np.full(count * dtype.itemsize, 0xFF, np.uint8).view(dtype)

    def copy(self, array: Any) -> NDArray[Any]:
        return np.array(array)

    def read(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def launch(self, program: Program, buffers: Mapping[str, Any], grid: Grid) -> None:
        for name, result in interpret(program, buffers, grid).items():
            buffers[name][...] = result.reshape(buffers[name].shape)
