"""A compiled program, and the three ways to run it: on host data, on device arrays, and timed."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vyre_mlir.artifact.saved import Artifact
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import InputError
from vyre_mlir.program import Program
from vyre_mlir.program.arrays import numpy_dtype, returned_range
from vyre_mlir.program.collectives import collectives
from vyre_mlir.runtime.array import Array, wrap
from vyre_mlir.runtime.device import Device, DeviceLike, find_device_for
from vyre_mlir.support.files import PathLike, write_file

# What only a run needs is imported then, to keep a cache hit quick.
if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vyre_mlir.program.bindings import Bindings, GridArgument
    from vyre_mlir.runtime.launch.launcher import Launcher
    from vyre_mlir.runtime.launch.recording import Recording
    from vyre_mlir.runtime.launch.timing import Benchmark
    from vyre_mlir.runtime.memory import Block


class Kernel:
    """A program compiled for a target. Its code reaches the device on first use."""

    def __init__(
        self, artifact: Artifact, device: DeviceLike = "auto", prepared: Program | None = None
    ) -> None:
        """`prepared` is the artifact's program, where the caller has it at hand."""
        self.artifact, self._wanted, self._known = artifact, device, prepared
        self._launcher: Launcher | None = None

    @functools.cached_property
    def device(self) -> Device:
        """Where it runs. Raises DeviceError if it was compiled for a device that is not here."""
        return find_device_for(self.target, self._wanted)

    @property
    def target(self) -> Target:
        return self.artifact.target

    @property
    def remarks(self) -> tuple[str, ...]:
        """What the optimiser did, or why it did not."""
        return self.artifact.plan.remarks

    @functools.cached_property
    def program(self) -> Program:
        """The program as it was given to `compile`."""
        return Program.from_lossless(self.artifact.source.written)

    @functools.cached_property
    def prepared(self) -> Program:
        """The program that runs: wrapped, with its calls inlined."""
        if self._known is not None:
            return self._known
        return Program.from_lossless(self.artifact.source.prepared)

    @functools.cached_property
    def bindings(self) -> Bindings:
        from vyre_mlir.program.bindings import Bindings

        return Bindings.of(self.prepared)

    def run(self, inputs: Mapping[str, Any], grid: GridArgument = None) -> dict[str, NDArray[Any]]:
        """Run on arrays or bytes, by buffer name, and return the results. No input is changed."""
        data = self._host_data(inputs)
        launcher = self._ready()
        recording = launcher.recording()
        return self._collect(recording, launcher.record(recording, data, grid))

    def launch(self, arrays: Mapping[str, Any], grid: GridArgument = None) -> dict[str, Array]:
        """Start a run on device arrays, which it updates in place, and return the results.

        Host data may stand for any input. An output gets a new array unless one is given for it.
        """
        return self._ready().launch(arrays, grid, self._results)

    def record(
        self, recording: Recording, arrays: Mapping[str, Any], grid: GridArgument = None
    ) -> dict[str, Array]:
        """As `launch`, but it happens each time that the recording is submitted."""
        if recording.pool is not self.device.pool:
            raise InputError(
                f"a kernel on {self.device} cannot join work on {recording.pool.queue.name}",
                fix="compile every kernel for the same device",
            )
        return self._results(recording, arrays, self._ready().record(recording, arrays, grid))

    def benchmark(
        self,
        inputs: Mapping[str, Any],
        grid: GridArgument = None,
        *,
        zero: Collection[str] | None = None,
    ) -> Benchmark:
        """Time launches, back to back, on a resident copy of the inputs.

        Each launch clears what a run would clear, or else the returned buffers named in `zero`.
        Other buffers that the kernel writes carry over from one launch to the next.
        """
        from vyre_mlir.runtime.launch.timing import measure

        returned = [buffer.name for buffer in self.bindings.returned]
        is_list = isinstance(zero, Collection) and not isinstance(zero, str)
        if zero is not None and not (is_list and all(name in returned for name in zero)):
            raise InputError(f"`zero` is {zero!r}", fix=f"give a list of names from {returned}")
        launcher, data = self._ready(), self.bindings.inputs(inputs)
        arrays = {name: Array(view, self.device) for name, view in data.items()}
        for name, array in arrays.items():
            array.dtype = self._dtypes[name]
        size = sum(array.nbytes for array in arrays.values())
        first = launcher.recording()
        blocks = launcher.record(first, arrays, grid)
        first.submit()
        arrays = {name: self._array(name, blocks[name]) for name in returned} | arrays
        size += sum(arrays[name].nbytes for name in returned)
        record = functools.partial(launcher.record, values=arrays, grid=grid, zero=zero)
        return measure(self.device, record, size, self.remarks)

    def spirv(self) -> list[bytes]:
        """The SPIR-V that a Vulkan device runs; nothing for the CPU."""
        return self.artifact.spirv()

    def to_bytes(self) -> bytes:
        """The artifact. It holds machine code."""
        return self.artifact.to_bytes()

    def save(self, path: PathLike) -> None:
        write_file(path, self.to_bytes())

    def __getstate__(self) -> dict[str, object]:
        """A copy loads the code onto the device for itself."""
        return vars(self) | {"_launcher": None}

    def __repr__(self) -> str:
        place = self._wanted if isinstance(self._wanted, Device) else self.target.name
        return f"<Kernel of {len(self.artifact.plan.stages)} stage(s) for {place}>"

    def _ready(self) -> Launcher:
        launcher = self._launcher
        if launcher is None or launcher.pool is not launcher.device.pool:  # Or after a fork.
            from vyre_mlir.runtime.launch.launcher import Launcher

            self._check_ranks()
            launcher = self._launcher = Launcher(self.artifact, self.bindings, self.device)
        return launcher

    def _check_ranks(self) -> None:
        if self.artifact.source.options.ranked and collectives(self.prepared):
            raise InputError(
                "the kernel was compiled for ranks, and has no communicator",
                fix="pass `comm=` to `compile`, or save it and pass that to `load_kernel`",
            )

    def _host_data(self, inputs: Mapping[str, Any]) -> dict[str, memoryview]:
        return {name: view.data for name, view in self.bindings.inputs(inputs).items()}

    def _collect(
        self, recording: Recording, blocks: Mapping[str, Block]
    ) -> dict[str, NDArray[Any]]:
        """Submit the recording, and bring the results to the host."""
        from vyre_mlir.runtime.transfer import download

        returned = {buffer.name: blocks[buffer.name] for buffer in self.bindings.returned}
        if recording.pool.queue.is_cpu:
            recording.submit()
            return self.bindings.outputs({name: np.asarray(it) for name, it in returned.items()})
        downloads = {name: download(recording, block) for name, block in returned.items()}
        recording.submit(wait=True)
        return self.bindings.outputs({name: finish() for name, finish in downloads.items()})

    def _array(self, name: str, block: Block) -> Array:
        dtype = self._dtypes[name]
        if block.size % dtype.itemsize:
            dtype = np.dtype(np.uint8)
        return wrap(block, self.device, dtype, (block.size // dtype.itemsize,))

    @functools.cached_property
    def _dtypes(self) -> dict[str, np.dtype[Any]]:
        return {buffer.name: numpy_dtype(buffer.element) for buffer in self.bindings.buffers}

    def _results(
        self, recording: Recording, given: Mapping[str, Any], blocks: Mapping[str, Block]
    ) -> dict[str, Array]:
        results = {}
        for buffer in self.bindings.returned:
            name, block = buffer.name, blocks[buffer.name]
            if buffer.output_byte_range is not None:
                start, end = returned_range(buffer, block.size)
                if end - start != block.size:
                    results[name] = self._array(name, recording.slice(block, start, end))
                    continue
            value = given.get(name)
            results[name] = value if isinstance(value, Array) else self._array(name, block)
        return results
