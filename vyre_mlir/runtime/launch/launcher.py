"""Launches one kernel on one device, in one process."""

import contextlib
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import Binding, Role, Stage
from vyre_mlir.artifact.saved import Artifact
from vyre_mlir.errors import InputError
from vyre_mlir.program.arrays import numpy_dtype, returned_range
from vyre_mlir.program.bindings import Bindings, GridArgument
from vyre_mlir.runtime.array import Array, storage_of, wrap
from vyre_mlir.runtime.backends.commands import Handle
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.binding import Arguments, Binder, Values, plain_grid, small_storage
from vyre_mlir.runtime.launch.direct import DirectKernel, DirectLaunch
from vyre_mlir.runtime.launch.log import log_of
from vyre_mlir.runtime.launch.memory import SMALL_BYTES, Pool, Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.launch.repeats import Repeats, Series
from vyre_mlir.runtime.launch.sizing import SizedStage
from vyre_mlir.runtime.launch.timing import Benchmark, measure
from vyre_mlir.runtime.launch.transfer import download

_MOST_KEPT_BYTES = 1 << 20  # The working memory that a launch may hold on to for its repeats.


def _is_host_array(value: object) -> bool:
    """A few bytes, as scalars are passed, do not count as an array."""
    return not (isinstance(value, Array) or (type(value) is bytes and len(value) <= SMALL_BYTES))


class Launcher:
    """Does the work of a `Kernel`'s methods of the same names. Threads may share it."""

    def __init__(self, artifact: Artifact, bindings: Bindings, device: Device) -> None:
        self._artifact, self._bindings, self._device = artifact, bindings, device
        x, y, z = map(min, artifact.target.max_groups, device.target.max_groups)
        plan = artifact.plan.for_matrix_formats(device.target.matrix_formats)
        self.binder = Binder(plan, bindings, device, (x, y, z))
        self._pool: Pool | None = None  # That of the process in which the code was loaded.
        self._code: dict[str, Handle] = {}
        self._repeats = Repeats()
        self._direct: DirectKernel | None = None
        # A recording keeps the versions that it chose, so it needs its own copy of these buffers.
        self._frozen = artifact.plan.deciding_words().keys() & artifact.plan.bound_inputs()

    def __reduce__(self) -> tuple[object, ...]:
        """A copy loads the code onto the device for itself."""
        return Launcher, (self._artifact, self._bindings, self._device)

    def loaded_pool(self) -> Pool:
        """The device's pool. It loads the code on first use, and again in a forked child."""
        if self._pool is not None and self._pool is self._device.pool:
            return self._pool
        pool = self._device.pool
        with pool.queue.lock:
            self._code, self._load_stage = {}, pool.backend.load(self._artifact)
        self._repeats, self._pool = Repeats(), pool
        return pool

    def _code_of(self, stage: Stage) -> Handle:
        """The driver compiles a version only when a launch first picks it."""
        if stage.entry not in self._code:
            with self._device.pool.queue.lock:
                self._code[stage.entry] = self._load_stage(stage)
        return self._code[stage.entry]

    def run(self, inputs: Values, grid: GridArgument) -> dict[str, NDArray[Any]]:
        data = self.host_data(inputs)
        recording = Recording(self.loaded_pool())
        return self.collect(recording, self._record(recording, data, grid).memory)

    def launch(self, arrays: Values, grid: GridArgument, wait: bool) -> dict[str, Array]:
        pool, grid = self.loaded_pool(), plain_grid(grid)
        key = self.binder.counts(arrays) if grid is None else grid
        if not wait and (found := self._repeats.find(arrays, key)) and found[0].submit(found[1]):
            return {name: arrays[name] for name in self.binder.written}
        recording = Recording(pool)
        arguments = self._record(recording, arrays, grid)
        results = self.results(recording, arrays, arguments.memory)
        wait = wait or (recording.can_fault and any(map(_is_host_array, arrays.values())))
        ticket = recording.submit(wait=wait)
        is_small = recording.temporary_bytes <= _MOST_KEPT_BYTES
        is_in_place = all(arrays.get(name) is array for name, array in results.items())
        if is_small and is_in_place and not wait:
            self._repeats.keep(arrays, key, arguments, recording, ticket)
        return results

    def series(self, arrays: Values, grid: Grid) -> Series | None:
        """What can repeat an earlier launch on these arrays, for as long as the pool lasts."""
        found = self._repeats.find(arrays, grid)
        return found[0] if found else None

    def direct(
        self, values: Values, grid: Grid, names: Sequence[str], fixed: Collection[str]
    ) -> DirectLaunch | None:
        """What can repeat a launch on CUDA with other memory for the named arrays.

        The scalars may change too, except those in the `fixed` buffers.
        """
        plan = self._artifact.plan
        if not DirectKernel.suits(plan, names):
            return None
        if self._direct is None:
            self._direct = DirectKernel(self.loaded_pool(), plan, self.binder, self._code_of)
        has_fixed_choice = all(name in fixed for name in plan.deciding_words())
        setup = self.binder.setup_for(values, grid)
        return DirectLaunch(self._direct, setup, names, has_fixed_choice)

    def forget_repeats(self) -> None:
        """End every `series` and `direct`, so that whoever holds one asks its kernel again."""
        if self._direct:
            self._direct.is_replaced = True
        self._repeats.clear()

    def record(self, recording: Recording, arrays: Values, grid: GridArgument) -> dict[str, Array]:
        if recording.pool is not self.loaded_pool():
            raise InputError(
                f"a kernel on {self._device} cannot join work on {recording.pool.adapter}",
                fix="compile every kernel for the same device",
            )
        if self._frozen and isinstance(arrays, Mapping):
            given = self._frozen & {name for name, it in arrays.items() if isinstance(it, Array)}
            arrays = {
                **arrays,
                **{name: Array(arrays[name], arrays[name].device) for name in given},
            }
        return self.results(recording, arrays, self._record(recording, arrays, grid).memory)

    def benchmark(
        self, inputs: Values, grid: GridArgument, zero: Collection[str] | None
    ) -> Benchmark:
        returned = list(self.binder.written)
        is_list = isinstance(zero, Collection) and not isinstance(zero, str)
        if zero is not None and not (is_list and all(name in returned for name in zero)):
            raise InputError(f"`zero` is {zero!r}", fix=f"give a list of names from {returned}")
        first, data = Recording(self.loaded_pool()), self._bindings.inputs(inputs)
        arrays = {name: Array(view, self._device) for name, view in data.items()}
        for name, array in arrays.items():
            array.dtype = self._dtypes[name]
        size = sum(array.nbytes for array in arrays.values())
        _, sized, memory, _ = self._record(first, arrays, grid)
        first.submit(wait=True)
        arrays = {name: self._array(name, memory[name]) for name in returned} | arrays
        size += sum(arrays[name].nbytes for name in returned)
        record = functools.partial(self._record, values=arrays, grid=grid, zero=zero)
        remarks = self._artifact.plan.remarks_on({it.stage.entry for it in sized.stages})
        return measure(self._device, record, size, remarks)

    def host_data(self, inputs: Values) -> dict[str, memoryview]:
        """The inputs of a `run` as bytes on the host, so that no device array is changed."""
        return {name: view.data for name, view in self._bindings.inputs(inputs).items()}

    def dispatch(
        self, recording: Recording, arguments: Arguments, stages: Iterable[SizedStage]
    ) -> None:
        """Record some of a launch's stages, each with a barrier after it."""
        memory, prints = arguments.memory, self._artifact.plan.prints
        for name in self.binder.written:
            recording.will_write(memory[name])
        with recording.printing(prints) if prints else contextlib.nullcontext():
            for sized in stages:
                buffers = [
                    memory[it.name]
                    if it.role is Role.INPUT or it.role is Role.OUTPUT
                    else self._internal_buffer(recording, arguments, sized, it)
                    for it in sized.stage.bindings
                ]
                code = self._code_of(sized.stage)
                recording.dispatch(code, sized, buffers, arguments.uniforms)
                recording.barrier()

    def collect(
        self, recording: Recording, memory: Mapping[str, Storage]
    ) -> dict[str, NDArray[Any]]:
        """Submit the recording, and bring the returned buffers to the host."""
        returned = {name: memory[name] for name in self.binder.written}
        if self._device.adapter.uses_host_memory:
            recording.submit()
            return self._bindings.outputs({name: np.asarray(it) for name, it in returned.items()})
        downloads = {name: download(recording, storage) for name, storage in returned.items()}
        recording.submit(wait=True)
        return self._bindings.outputs({name: finish() for name, finish in downloads.items()})

    def results(
        self, recording: Recording, given: Values, memory: Mapping[str, Storage]
    ) -> dict[str, Array]:
        """The returned buffers as device arrays. One that is returned only in part is copied."""
        results = {}
        for buffer in self._bindings.returned:
            name, storage = buffer.name, memory[buffer.name]
            value = given.get(name)
            if isinstance(value, Array) and (own := storage_of(value, self._device)) is not storage:
                recording.copy(storage, own, own.size)
                recording.barrier()
            if buffer.output_byte_range is not None:
                start, end = returned_range(buffer, storage.size)
                if end - start != storage.size:
                    results[name] = self._array(name, recording.slice(storage, start, end))
                    continue
            results[name] = value if isinstance(value, Array) else self._array(name, storage)
        return results

    def _record(
        self, recording: Recording, values: Values, grid: Any, zero: Collection[str] | None = None
    ) -> Arguments:
        arguments = self.binder.bind(recording, values, grid, zero)
        self.dispatch(recording, arguments, arguments.sized.stages)
        return arguments

    def _internal_buffer(
        self, recording: Recording, arguments: Arguments, sized: SizedStage, binding: Binding
    ) -> Storage:
        """A buffer that the user never sees."""
        if binding.role is Role.STATUS:
            return recording.status(self._artifact.plan.faults)
        if binding.role is Role.LOG:
            return log_of(recording.pool).storage
        if binding.role is Role.PARAMETERS:
            return small_storage(recording.pool, sized.overflow)
        key = (binding.role, binding.name)
        return recording.temporary(key, arguments.sized.temporaries[key])

    @functools.cached_property
    def _dtypes(self) -> dict[str, np.dtype[Any]]:
        return {buffer.name: numpy_dtype(buffer.element) for buffer in self._bindings.buffers}

    def _array(self, name: str, storage: Storage) -> Array:
        dtype = self._dtypes[name]
        if storage.size % dtype.itemsize:
            dtype = np.dtype(np.uint8)
        return wrap(storage, self._device, dtype, (storage.size // dtype.itemsize,))
