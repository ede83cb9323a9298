"""Checks the arguments of a launch, and gives each of the kernel's buffers its contents."""

import functools
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import MAX_PUSHED_BYTES, Plan
from vyre_mlir.artifact.versions import Leaf
from vyre_mlir.errors import InputError
from vyre_mlir.program.arrays import Bytes, as_bytes, check_dtype
from vyre_mlir.program.bindings import Bindings
from vyre_mlir.runtime.array import Array, storage_of
from vyre_mlir.runtime.backends.interface import Placement
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.choosing import Choice, Chooser
from vyre_mlir.runtime.launch.memory import SMALL_BYTES, Pool, Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.launch.sizing import SizedPlan, check_grid, size_plan
from vyre_mlir.runtime.launch.transfer import read, read_head, upload

_MOST_SETUPS = 64
_COUNTS_BYTES = 12  # A word for each axis.

Values = Mapping[str, Any]  # By buffer name: device arrays, or host data in any form.


class Setup(NamedTuple):
    """What is the same for all launches with one grid and the same sizes and types of data."""

    chooser: Chooser
    sized: dict[Choice, SizedPlan]
    outputs: tuple[tuple[str, int], ...]  # The buffers that start as zeros, and their sizes.


class Arguments(NamedTuple):
    """What one launch runs on."""

    chooser: Chooser
    sized: SizedPlan
    memory: dict[str, Storage]  # It lacks read-only host data that no stage binds.
    uniforms: dict[str, bytes]  # The first bytes of each of the plan's `pushed_inputs`.


def plain_grid(grid: Any) -> Any:
    """A list or an array of counts as a tuple. Anything else is left for later checks."""
    if grid is None or type(grid) in (int, tuple, str):
        return grid
    try:
        return tuple(grid)
    except TypeError:
        return grid


def grid_key(grid: object) -> tuple[Hashable, ...]:
    """A key that tells (1,) from (1.0,), which is equal to it but is not a valid grid."""
    return (grid, *map(type, grid)) if type(grid) is tuple else (grid, type(grid))


def small_storage(pool: Pool, data: bytes | memoryview) -> Storage:
    """Mapped memory with a few bytes for a kernel to read."""
    storage = pool.take(len(data), Placement.WINDOW)
    storage.write(data)
    return storage


def _check_versions(plan: Plan, bindings: Bindings) -> None:
    """Refuse a plan from a file whose versions read what its program does not have."""
    names, written = ({it.name for it in each} for each in (bindings.buffers, bindings.returned))
    sizes = {
        it.name: it.static_byte_len() or 0 for it in bindings.supplied if it.name not in written
    }
    lacking = [
        f"the size of {it.buffer!r}" for it in plan.leaves(Leaf.BYTES) if it.buffer not in names
    ]
    lacking += [
        f"word {it.number} of {it.buffer!r}"
        for it in plan.leaves(Leaf.UNIFORM)
        if 4 * (it.number + 1) > sizes.get(it.buffer, 0)
    ]
    if lacking:
        raise InputError(
            f"the kernel is not usable: a version reads {min(lacking)}, which its program lacks",
            fix="compile the program and save it again",
        )


class Binder:
    """Binds the arguments of one kernel on one device, and keeps the setups that it makes."""

    def __init__(self, plan: Plan, bindings: Bindings, device: Device, limits: Grid) -> None:
        """`limits` are the most workgroups that one dispatch can have on each axis."""
        _check_versions(plan, bindings)
        self._plan, self._bindings, self._device, self._limits = plan, bindings, device, limits
        self._declared = {buffer.name: buffer for buffer in bindings.buffers}
        self.written = dict.fromkeys(buffer.name for buffer in bindings.returned).keys()
        self._pushed = plan.pushed_inputs()
        self._in_memory = plan.bound_inputs() | self.written
        self._counts_at = [
            (it.count_buffer, it.count_offset)
            for it in bindings.grid_sources
            if any(buffer.name == it.count_buffer for buffer in bindings.supplied)
        ]
        self._setups: dict[tuple[object, ...], Setup] = {}

    def bind(
        self,
        recording: Recording,
        values: Values,
        grid: Any,
        zero: Collection[str] | None = None,
        also_in_memory: Collection[str] = (),
    ) -> Arguments:
        """Check the values, and record the uploads and the clearing that the stages need.

        Host data is never changed. A device array is used in place if it can be, and otherwise
        `Launcher.results` copies it back. `zero` names the buffers to clear, in place of those that
        a run would clear. The buffers in `also_in_memory` get memory even if no stage binds them.
        """
        memory: dict[str, Storage] = {}
        on_host: dict[str, Bytes] = {}
        setup = self._sort_values(values, plain_grid(grid), memory, on_host)
        self._check_aliases(memory)
        uniforms = {
            name: on_host[name][:MAX_PUSHED_BYTES].tobytes()
            if name in on_host
            else read_head(memory[name])
            for name in self._pushed
        }
        sized = self.sized(setup, setup.chooser.choose(uniforms))
        for name, storage in memory.items():
            if storage.whole and (name in self._in_memory or name in also_in_memory):
                memory[name] = self._bindable(recording, name, storage)
        for name, data in on_host.items():
            if name in self._in_memory or name in also_in_memory:
                memory[name] = self._place(recording, name, data, memory)
        for name, size in setup.outputs:
            if name not in memory:
                memory[name] = recording.pool.take(size)
            if zero is None and name not in sized.overwritten:
                recording.zero(memory[name])
        for name in zero or ():
            recording.zero(memory[name])
        recording.barrier()
        return Arguments(setup.chooser, sized, memory, uniforms)

    def setup_for(self, values: Values, grid: Any) -> Setup:
        return self._sort_values(values, plain_grid(grid), {}, {})

    def counts(self, values: Values) -> bytes:
        """The words of the buffers that decide the grid of a launch that is given none."""
        found = b""
        for name, offset in self._counts_at:
            if isinstance(values, dict | Mapping) and name in values:  # Or else `bind` refuses.
                found += self._contents(values, name, offset, _COUNTS_BYTES)
        return found

    def _contents(self, values: Values, name: str, offset: int, size: int) -> bytes:
        value, part = values[name], slice(offset, offset + size)
        if type(value) is bytes:
            return value[part]
        if not isinstance(value, Array):
            return as_bytes(self._declared[name], value)[part].tobytes()
        storage = storage_of(value, self._device)
        if part.stop <= MAX_PUSHED_BYTES:
            return read_head(storage)[part]
        return read(storage)[part].tobytes()

    def _sort_values(
        self, values: Values, grid: Any, memory: dict[str, Storage], on_host: dict[str, Bytes]
    ) -> Setup:
        """Put each value in `memory` or in `on_host`, and find the setup that fits them all."""
        if not isinstance(values, dict | Mapping):
            self._bindings.check_names(values)
        key: list[object] = [grid_key(self.counts(values) if grid is None else grid)]
        for name, value in values.items():
            if name not in self._declared:
                self._bindings.check_names({name: value})
            if isinstance(value, Array):
                storage = memory[name] = storage_of(value, self._device)
                key += name, storage.size, value.dtype
            elif type(value) is bytes:
                on_host[name] = np.frombuffer(value, np.uint8)
                key += name, len(value)
            else:
                data = on_host[name] = as_bytes(self._declared[name], value)
                key += name, len(data)
        try:
            return self._setups[tuple(key)]
        except (KeyError, TypeError):  # A bad grid may not be hashable.
            pass
        setup = self._set_up(values, grid, memory, on_host)
        if len(self._setups) >= _MOST_SETUPS:
            self._setups.clear()
        self._setups[tuple(key)] = setup
        return setup

    def _set_up(
        self, values: Values, grid: Any, memory: dict[str, Storage], on_host: dict[str, Bytes]
    ) -> Setup:
        """Check the types and sizes of the data, and work out the grid."""
        pool = self._device.pool
        for name in memory:
            check_dtype(self._declared[name], values[name].dtype)
        outputs = [name for name, buffer in self._declared.items() if not buffer.is_supplied()]
        given = {name: storage.size for name, storage in memory.items() if name not in outputs}
        sizes = self._bindings.sizes(given | {name: len(data) for name, data in on_host.items()})
        for name, size in sizes.items():
            pool.check_size(size, f"buffer {name!r}")
            if name in memory and memory[name].size != size:
                raise InputError(
                    f"output {name!r} has {size:,} bytes, and the array given for it has "
                    f"{memory[name].size:,}",
                    fix="pass an array of that size, or none",
                )
        counts = self._bindings.grid(sizes, grid, functools.partial(self._contents, values))
        check_grid(counts, self._bindings.workgroup_size)
        chooser = Chooser(self._plan, sizes, counts)
        return Setup(chooser, {}, tuple((name, sizes[name]) for name in outputs))

    def sized(self, setup: Setup, choice: Choice) -> SizedPlan:
        """The dispatches of the chosen stages."""
        if (sized := setup.sized.get(choice)) is None:
            sizes, grid = setup.chooser.sizes, setup.chooser.grid
            sized = size_plan(self._plan, choice, sizes, grid, self._limits)
            for size in sized.temporaries.values():
                self._device.pool.check_size(
                    size, f"the kernel's working memory for the grid {grid}"
                )
            if len(setup.sized) >= _MOST_SETUPS:
                setup.sized.clear()
            setup.sized[choice] = sized
        return sized

    def _check_aliases(self, memory: Mapping[str, Storage]) -> None:
        """The compiler assumes that a write to one buffer changes no other."""
        for name in self.written & memory.keys():
            for other, storage in memory.items():
                if other != name and storage.overlaps(memory[name]):
                    raise InputError(
                        f"buffers {name!r} and {other!r} were given the same memory, and the "
                        f"kernel may write {name!r}",
                        fix="pass a copy as one of them",
                    )

    def _bindable(self, recording: Recording, name: str, part: Storage) -> Storage:
        """A part of an array, or else a copy of it that is aligned and padded."""
        if part.can_bind(is_written=name in self.written):
            return part
        staged = recording.temporary(("staged", name), part.size)
        if self._declared[name].is_supplied():
            recording.barrier()
            recording.copy(part, staged, part.size)
            recording.barrier()
        return staged

    def _place(
        self, recording: Recording, name: str, data: Bytes, others: dict[str, Storage]
    ) -> Storage:
        """Put host data where the kernel can use it."""
        pool = recording.pool
        if name not in self.written:
            if len(data) <= SMALL_BYTES:
                return small_storage(pool, data.data)
            # The data may be a DLPack view of a written array, and must then be copied first.
            borrowed = pool.borrow(data)
            written = (others[it] for it in self.written & others.keys())
            if borrowed and not any(map(borrowed.overlaps, written)):
                return borrowed
        storage = pool.take(len(data))
        upload(recording, storage, data)
        return storage
