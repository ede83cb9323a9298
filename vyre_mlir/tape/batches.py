"""Runs an adjoint as one submission, when it has run before with the same sizes and scalars.

A simulation repeats a few launches many times. Checking and submitting each launch of their
adjoints would take longer than the work itself.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NoReturn

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff import Adjoint
from vyre_mlir.driver.gradients import DeviceMachine
from vyre_mlir.ir import DataType
from vyre_mlir.program import Program
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.runtime.array import Array, storage_of, wrap
from vyre_mlir.runtime.launch.templates import StandIn, Template
from vyre_mlir.tape.contents import copy_on
from vyre_mlir.tape.windows import BYTE, Dtype

_MOST_BATCHES = 64
_EMPTY, _ZEROS = -1, -2  # What new memory holds, if it is no copy of an array with that number.


class _NeedsDataError(Exception):
    """The adjoint's launches depend on what it reads."""


class _Batch:
    """A `Machine` that only notes what it is asked to do, so that `submit` can do it."""

    def __init__(self, machine: DeviceMachine) -> None:
        self._machine, self._device, self.tuning = machine, machine.device, machine.tuning
        self._template = Template(machine.device.pool)
        self._count = 0
        self._scratch: list[tuple[int, int]] = []  # The size and the contents of each.

    def stand_in(self, size: int, dtype: Dtype) -> Array:
        storage, self._count = StandIn(self._device.pool, self._count, size), self._count + 1
        return wrap(storage, self._device, dtype, (size // dtype.itemsize,))

    def _new(self, count: int, dtype: Dtype, contents: int) -> Array:
        self._scratch.append((count * dtype.itemsize, contents))
        return self.stand_in(count * dtype.itemsize, dtype)

    def zeros(self, count: int, element: DataType) -> Array:
        return self._new(count, numpy_dtype(element), _ZEROS)

    def empty(self, count: int, element: DataType) -> Array:
        return self._new(count, numpy_dtype(element), _EMPTY)

    def copy(self, array: Array) -> Array:
        return self._new(array.size, array.dtype, storage_of(array, self._device).handle)

    def read(self, array: Any) -> NoReturn:
        raise _NeedsDataError

    def launch(self, program: Program, buffers: Mapping[str, Any], grid: Grid) -> None:
        self._machine.kernel(program).record(self._template, buffers, grid)

    def submit(self, arrays: list[Array]) -> None:
        """An adjoint copies only what it never writes, so all the copies can be made first."""
        device = self._device
        memory = [storage_of(it, device) for it in arrays]
        for size, contents in self._scratch:
            if contents == _EMPTY:
                memory.append(device.pool.take(size))
            elif contents == _ZEROS:
                memory.append(storage_of(Array.zeros(size, BYTE, device), device))
            else:
                memory.append(storage_of(copy_on(device, arrays[contents], BYTE), device))
        if not self._template.is_empty:
            self._template.submit_on(memory)


class Batches:
    """Those of one program. All its uniform buffers must be given as bytes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Batch | bool] = {}  # Or whether one is worth trying.

    def run(
        self,
        adjoint: Adjoint,
        machine: DeviceMachine,
        others: Mapping[str, int | bytes],
        values: Mapping[str, Array],
        cotangents: Mapping[str, Array],
        grid: Grid,
    ) -> None:
        """As `Adjoint.run`. `others` has the length or the bytes of every buffer."""
        device = machine.device
        values = {name: values[name] for name in adjoint.needs if name in values}
        arrays = [*values.values(), *(cotangents[name] for name in adjoint.cotangents)]
        key = adjoint, machine, device.pool, grid, *others.values()
        if (batch := self._known.get(key)) is None:
            if len(self._known) >= _MOST_BATCHES:
                self._known.clear()
            self._known[key] = True
        elif batch is True:
            batch = _Batch(machine)
            stand_ins = iter([batch.stand_in(it.nbytes, it.dtype) for it in arrays])
            given = {**others, **{name: next(stand_ins) for name in values}}
            try:
                adjoint.run(
                    batch, given, dict(zip(adjoint.cotangents, stand_ins, strict=True)), grid
                )
            except _NeedsDataError:
                batch = False
            self._known[key] = batch
        can_bind = all(storage_of(it, device).can_bind(is_written=True) for it in arrays)
        if isinstance(batch, _Batch) and can_bind:
            batch.submit(arrays)
        else:
            adjoint.run(machine, {**others, **values}, cotangents, grid)
