"""Records the launches of one kernel on one device."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vyre_mlir.artifact.plan import Binding, Role, dispatch_function, load_function
from vyre_mlir.artifact.saved import Artifact
from vyre_mlir.errors import InputError
from vyre_mlir.program import Bindings
from vyre_mlir.program.arrays import Bytes, as_bytes, check_dtype
from vyre_mlir.runtime.array import Array, block_of
from vyre_mlir.runtime.backends.queue import IREE_ERRORS, device_error
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.dispatches import (
    Schedule,
    Step,
    check_grid,
    check_soundness,
    schedule,
)
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.launch.repeats import Repeats, grid_key
from vyre_mlir.runtime.memory import SMALL_BYTES, Block, Place
from vyre_mlir.runtime.transfer import read, upload

_EXECUTABLE = "kernel0"
_MOST_SETUPS = 64
_MOST_KEPT_BYTES = 1 << 20  # The working memory that a launch may hold on to for its repeats.
_USERS = (Role.INPUT, Role.OUTPUT)

Values = Mapping[str, Any]
Results = Callable[[Recording, Values, Mapping[str, Block]], dict[str, Array]]


@dataclass(frozen=True)
class _Setup:
    """What is the same for all launches with one grid and the same sizes and types of data."""

    schedule: Schedule
    outputs: tuple[tuple[str, int], ...]  # The buffers that start as zeros, and their sizes.
    is_lasting: bool  # Whether it holds whatever the buffers contain.

    @property
    def is_repeatable(self) -> bool:
        return self.is_lasting and sum(self.schedule.temporaries.values()) <= _MOST_KEPT_BYTES


def _plain_grid(grid: Any) -> Any:
    """A list or an array of counts as a tuple. Anything else is checked later, as it is."""
    if grid is None or type(grid) in (int, tuple, str):
        return grid
    try:
        return tuple(grid)
    except TypeError:
        return grid


class Launcher:
    """A kernel's code on a device. Threads may share it."""

    def __init__(self, artifact: Artifact, bindings: Bindings, device: Device) -> None:
        self.plan, self.bindings, self.device = artifact.plan, bindings, device
        check_soundness(self.plan, device.target)
        self.pool, self._repeats = device.pool, Repeats()
        self._declared = {buffer.name: buffer for buffer in bindings.buffers}
        self._written = dict.fromkeys(buffer.name for buffer in bindings.returned).keys()
        x, y, z = map(min, artifact.target.max_groups, device.target.max_groups)
        self._limits = (x, y, z)
        self._setups: dict[tuple[object, ...], _Setup] = {}
        try:
            self._load(artifact.module)
        except IREE_ERRORS as error:
            fix = "compile it again, update the driver, or use another device"
            raise device_error(f"{device} refused the kernel", error, fix) from None

    def recording(self) -> Recording:
        return Recording(self.pool)

    def launch(self, values: Values, grid: Any, results: Results) -> dict[str, Array]:
        """Record one launch and start it, or else submit the commands of an earlier one again."""
        grid = _plain_grid(grid)
        if self._repeats.submit(values, grid):
            return {name: values[name] for name in self._written}
        recording = self.recording()
        setup, blocks = self.bind(recording, values, grid)
        self.dispatch(recording, setup, setup.schedule.steps, blocks)
        arrays = results(recording, values, blocks)
        ticket = recording.submit()
        if setup.is_repeatable and all(values.get(name) is it for name, it in arrays.items()):
            self._repeats.keep(values, grid, blocks, recording, ticket)
        return arrays

    def record(
        self,
        recording: Recording,
        values: Values,
        grid: Any = None,
        zero: Collection[str] | None = None,
    ) -> dict[str, Block]:
        """Record one launch, and return the memory of each buffer.

        A value is a device array, which is used in place, or host data, which is never changed.
        `zero` names the buffers to clear first, in place of those that a run would clear.
        """
        setup, blocks = self.bind(recording, values, grid, zero)
        self.dispatch(recording, setup, setup.schedule.steps, blocks)
        return blocks

    def bind(
        self, recording: Recording, values: Values, grid: Any, zero: Collection[str] | None = None
    ) -> tuple[_Setup, dict[str, Block]]:
        """The first half of `record`: check the values, and give each buffer its contents."""
        blocks: dict[str, Block] = {}
        hosted: dict[str, Bytes] = {}
        setup = self._sort(values, grid, blocks, hosted)
        self._check_aliases(blocks)
        for name, data in hosted.items():
            blocks[name] = self._place(recording, name, data, blocks)
        for name, size in setup.outputs:
            if name not in blocks:
                blocks[name] = self.pool.take(size)
            if zero is None and name not in setup.schedule.overwritten:
                recording.zero(blocks[name])
        for name in zero or ():
            recording.zero(blocks[name])
        recording.barrier()
        return setup, blocks

    def dispatch(
        self, recording: Recording, setup: _Setup, steps: Iterable[Step], blocks: dict[str, Block]
    ) -> None:
        """The second half of `record`, for some of the setup's steps."""
        for step in steps:
            function = self._functions[step.stage.entry]
            bound = [
                blocks[it.name] if it.role in _USERS else self._own(recording, setup, step, it)
                for it in step.stage.bindings
            ]
            for numbers in step.dispatches:
                recording.dispatch(self._context, function, self._code, numbers, bound)
            recording.barrier()

    def _load(self, module: bytes) -> None:
        queue = self.pool.queue
        loaded, self._context = queue.load(module)
        self._functions = {
            stage.entry: loaded.lookup_function(dispatch_function(_EXECUTABLE, stage))
            for stage in self.plan.stages
        }
        load = loaded.lookup_function(load_function(_EXECUTABLE))
        if load is None or None in self._functions.values():
            raise ValueError("its module lacks a function that its plan names")
        self._code = queue.call(self._context, load, ()).get_as_ref(0)

    def _sort(
        self, values: Values, grid: Any, blocks: dict[str, Block], hosted: dict[str, Bytes]
    ) -> _Setup:
        """Sort the values into `blocks` and `hosted`, and find the setup that fits them."""
        if not isinstance(values, dict | Mapping):
            self.bindings.check_names(values)
        grid = _plain_grid(grid)
        key: list[object] = [grid_key(grid)]
        for name, value in values.items():
            if name not in self._declared:
                self.bindings.check_names({name: value})
            if isinstance(value, Array):
                block = blocks[name] = block_of(value, self.device)
                key += name, block.size, value.dtype
            elif type(value) is bytes:
                hosted[name] = np.frombuffer(value, np.uint8)
                key += name, len(value)
            else:
                data = hosted[name] = as_bytes(self._declared[name], value)
                key += name, len(data)
        try:
            return self._setups[tuple(key)]
        except (KeyError, TypeError):
            pass
        setup = self._set_up(values, grid, blocks, hosted)
        if setup.is_lasting:
            if len(self._setups) >= _MOST_SETUPS:
                self._setups.clear()
            self._setups[tuple(key)] = setup
        return setup

    def _set_up(
        self,
        values: Values,
        grid: Any,
        blocks: dict[str, Block],
        hosted: dict[str, Bytes],
    ) -> _Setup:
        """Check the data, and work out the launch."""
        for name in blocks:
            check_dtype(self._declared[name], values[name].dtype)
        outputs = [name for name, buffer in self._declared.items() if not buffer.is_supplied()]
        given = {name: block.size for name, block in blocks.items() if name not in outputs}
        sizes = self.bindings.sizes(given | {name: len(data) for name, data in hosted.items()})
        for name, size in sizes.items():
            self.pool.check_size(size, f"buffer {name!r}")
            if name in blocks and blocks[name].size != size:
                raise InputError(
                    f"output {name!r} has {size:,} bytes, and the array given for it has "
                    f"{blocks[name].size:,}",
                    fix="pass an array of that size, or none",
                )
        lasting = True

        def contents(name: str, offset: int, size: int) -> bytes:
            nonlocal lasting
            lasting = False
            data = hosted[name] if name in hosted else read(blocks[name])
            return data[offset : offset + size].tobytes()

        counts = self.bindings.grid(sizes, grid, contents)
        check_grid(counts, self.bindings.workgroup_size)
        planned = schedule(self.plan, sizes, counts, self._limits)
        for size in planned.temporaries.values():
            self.pool.check_size(size, f"the kernel's working memory for the grid {counts}")
        return _Setup(planned, tuple((name, sizes[name]) for name in outputs), lasting)

    def _check_aliases(self, blocks: Mapping[str, Block]) -> None:
        """The compiler assumes that a write to one buffer changes no other."""
        for name in self._written & blocks.keys():
            for other, block in blocks.items():
                if other != name and block.overlaps(blocks[name]):
                    raise InputError(
                        f"buffers {name!r} and {other!r} were given the same memory, and the "
                        f"kernel may write {name!r}",
                        fix="pass a copy as one of them",
                    )

    def _place(
        self, recording: Recording, name: str, data: Bytes, others: dict[str, Block]
    ) -> Block:
        """Host data as a block that the kernel can use."""
        if name not in self._written:
            if len(data) <= SMALL_BYTES:
                return self._small(data.data)
            borrowed = self.pool.borrow(data)
            written = (others[it] for it in self._written & others.keys())
            if borrowed and not any(map(borrowed.overlaps, written)):  # As a DLPack view would.
                return borrowed
        block = self.pool.take(len(data))
        upload(recording, block, data)
        return block

    def _small(self, data: bytes | memoryview) -> Block:
        block = self.pool.take(len(data), Place.WINDOW)
        block.write(data)
        return block

    def _own(self, recording: Recording, setup: _Setup, step: Step, binding: Binding) -> Block:
        """A buffer that the user never sees."""
        if binding.role is Role.STATUS:
            return recording.status(self.plan.faults)
        if binding.role is Role.PARAMETERS:
            return self._small(step.overflow)
        key = (binding.role, binding.name)
        return recording.temporary(key, setup.schedule.temporaries[key])
