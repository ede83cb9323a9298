"""Runs the launches of adjoints on a device."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff import Tuning
from vyre_mlir.driver.compiling import compile
from vyre_mlir.ir import DataType
from vyre_mlir.program import Program
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import DeviceLike, find_device
from vyre_mlir.runtime.kernel import Kernel

_GPU = Tuning(threads=2**19, atomics=1024, serial=32, side=4)
_CPU = Tuning(threads=256, atomics=4096, serial=1024, side=1)


class DeviceMachine:
    """A `Machine` on one device. `options` are those of `compile`."""

    def __init__(self, device: DeviceLike = "auto", **options: Any) -> None:
        self.device, self._options = find_device(device), options
        self.tuning = _GPU if self.device.target.is_simt else _CPU
        self._kernels: dict[int, Kernel] = {}  # By the identity of a program that is alive.

    def zeros(self, count: int, element: DataType) -> Array:
        return Array.zeros(count, numpy_dtype(element), self.device)

    def empty(self, count: int, element: DataType) -> Array:
        return Array.empty(count, numpy_dtype(element), self.device)

    def copy(self, array: Any) -> Array:
        return array.copy() if isinstance(array, Array) else Array(array, self.device)

    def read(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def kernel(self, program: Program) -> Kernel:
        key = id(program)
        if key not in self._kernels:
            # The kernel holds a copy, so that it does not keep the program alive.
            own = program.with_rewritten_entry(program.entry())
            self._kernels[key] = compile(own, self.device, **self._options)
            weakref.finalize(program, self._kernels.pop, key, None)
        return self._kernels[key]

    def launch(self, program: Program, buffers: Mapping[str, Any], grid: Grid) -> None:
        self.kernel(program).launch(buffers, grid)
