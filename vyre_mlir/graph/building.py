"""`vy.Graph`: a sequence of launches, fused where that is safe and replayed as one submission."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.artifact.profiles import TargetLike
from vyre_mlir.driver import compiling, loading
from vyre_mlir.errors import InputError
from vyre_mlir.graph import fusion
from vyre_mlir.graph.fusion import Stage
from vyre_mlir.graph.replay import (
    ELEMENTS,
    FORMAT_VERSION,
    CompiledGraph,
    Script,
    Slot,
    Step,
    read_graph,
)
from vyre_mlir.jit.calls import Extents
from vyre_mlir.jit.function import KernelFunction, calls_of
from vyre_mlir.program import Bindings, Program, prepare
from vyre_mlir.program.arrays import check_dtype, numpy_dtype
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import DeviceLike, find_device
from vyre_mlir.support.files import PathLike, read_file

_NOT_A_SLOT = "declare it with `graph.array(name, shape, dtype)`, and pass the data to `run`"


class Graph:
    """Launches on arrays that are declared here and given only when the compiled graph is run."""

    def __init__(self) -> None:
        self._slots: list[Slot] = []
        self._stages: list[Stage] = []

    def array(self, name: str, shape: int | Sequence[int], dtype: Any) -> Slot:
        """An array that each run is given under `name`."""
        if not isinstance(name, str) or any(slot.name == name for slot in self._slots):
            raise InputError(f"{name!r} cannot name an array", fix="use a string not used before")
        return self._declare(name, shape, dtype)

    def temporary(self, shape: int | Sequence[int], dtype: Any) -> Slot:
        """An array that starts each run as zeros. Nobody sees it, so fusion can do without it."""
        return self._declare(None, shape, dtype)

    def launch(
        self,
        kernel: KernelFunction | Program,
        /,
        *args: Any,
        grid: Extents | None = None,
        threads: Extents | None = None,
        **kwargs: Any,
    ) -> None:
        """Add a call of a `@vy.kernel` function, or a program and a dict of its buffers."""
        if isinstance(kernel, KernelFunction):
            stage = self._function_stage(kernel, args, kwargs, grid, threads)
        elif isinstance(kernel, Program) and len(args) == 1 and not kwargs and threads is None:
            stage = self._program_stage(kernel, args[0], grid)
        else:
            raise InputError(
                f"a graph cannot launch a {type(kernel).__name__} in this way",
                fix="write "
                "`launch(function, *arguments)` or `launch(program, {buffer: array}, grid=...)`",
            )
        if 0 not in stage.grid:
            self._stages.append(stage)

    def compile(
        self, device: DeviceLike = "auto", *, target: TargetLike | None = None, fuse: bool = True
    ) -> CompiledGraph:
        """Compile the launches so far, for a device of this machine or a described `target`."""
        stages = self._with_clears()
        stages, remarks = fusion.fuse(stages) if fuse else (stages, [])
        numbers: dict[tuple[bytes, bool], int] = {}
        kernels: list[compiling.Kernel] = []
        steps = []
        for stage in stages:
            key = stage.program.to_lossless(), stage.fast_math
            if key not in numbers:
                numbers[key] = len(kernels)
                kernels.append(
                    compiling.compile(
                        stage.program, device, target=target, fast_math=stage.fast_math
                    )
                )
            arrays = tuple((name, slot.number) for name, slot in stage.arrays.items())
            constants = tuple((name, data.hex()) for name, data in stage.constants.items())
            clears = tuple(sorted(slot.number for slot in stage.clears))
            steps.append(Step(numbers[key], arrays, constants, stage.grid, clears))
        script = Script(FORMAT_VERSION, tuple(self._slots), tuple(steps), tuple(remarks))
        return _assemble(script, kernels, device)

    def _declare(self, name: str | None, shape: Any, dtype: Any) -> Slot:
        try:
            sides = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
            wanted = np.dtype(dtype).newbyteorder("=")
            type_name = next((n for n, it in ELEMENTS.items() if numpy_dtype(it) == wanted), "")
        except (TypeError, ValueError):
            sides, type_name = (), ""
        if not type_name or min(sides, default=0) < 0 or math.prod(sides) > ir.U32_MAX:
            raise InputError(
                f"a graph cannot have an array of shape {shape!r} and type {dtype!r}",
                fix="give a shape of under 2**32 elements, then a dtype such as np.float32",
            )
        self._slots.append(Slot(len(self._slots), name, sides, type_name))
        return self._slots[-1]

    def _check_slot(self, label: str, name: str, value: object) -> None:
        if not isinstance(value, Slot):
            raise InputError(f"`{name}` is not a graph's array", fix=f"{_NOT_A_SLOT}", place=label)
        if value not in self._slots[value.number : value.number + 1]:
            raise InputError(
                f"`{name}` belongs to another graph", fix=f"{_NOT_A_SLOT}", place=label
            )

    def _function_stage(
        self,
        function: KernelFunction,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        grid: Extents | None,
        threads: Extents | None,
    ) -> Stage:
        calls = calls_of(function)
        label = calls.signature.name
        if any(isinstance(each, Array) for each in (*args, *kwargs.values())):
            raise InputError("a graph holds no data", fix=f"{_NOT_A_SLOT}", place=label)
        variant, arrays, scalars, counts, _ = calls.resolve(args, kwargs, grid, threads, Slot)
        for name, value in arrays.items():
            self._check_slot(label, name, value)
        return Stage(label, variant.program, arrays, scalars, counts, variant.fast_math)

    def _program_stage(self, program: Program, given: Any, grid: Extents | None) -> Stage:
        """Outputs that a run would create are arrays of the graph too, zeroed before the launch."""
        program = prepare(program)
        label = program.entry_op_id() or f"launch {len(self._stages)}"
        bindings = Bindings.of(program)
        names = [buffer.name for buffer in bindings.buffers]
        if not isinstance(given, Mapping) or given.keys() != set(names):
            raise InputError("the buffers do not match", fix=f"give a dict of {names}", place=label)
        if bindings.indirect is not None and grid is None:
            raise InputError("a graph's grids are fixed", fix="pass `grid=`", place=label)
        sizes = {}
        for buffer in bindings.buffers:
            slot = given[buffer.name]
            self._check_slot(label, buffer.name, slot)
            check_dtype(buffer, slot.dtype)
            sizes[buffer.name] = math.prod(slot.shape) * slot.dtype.itemsize
            if buffer.is_returned() and list(given.values()).count(slot) > 1:
                raise InputError(
                    f"{label} writes {buffer.name!r}, and {slot} is given twice",
                    fix="give each written buffer an array of its own",
                )
        outputs = [each.name for each in bindings.buffers if not each.is_supplied()]
        wanted = bindings.sizes({name: sizes[name] for name in names if name not in outputs})
        for name in outputs:
            if sizes[name] != wanted[name]:
                raise InputError(
                    f"output {name!r} has {wanted[name]:,} bytes, and {given[name]} has "
                    f"{sizes[name]:,}",
                    fix="declare the array with that size",
                    place=label,
                )
        counts = bindings.grid(sizes, grid, lambda *_: b"")
        supplied = program.with_rewritten_buffers(map(_as_supplied, program.buffers()))
        clears = frozenset(given[name] for name in outputs)
        return Stage(label, supplied, dict(given), {}, counts, clears=clears)

    def _with_clears(self) -> list[Stage]:
        """Zero each temporary before its first launch, unless that launch overwrites all of it."""
        fresh = {slot for slot in self._slots if slot.name is None}
        stages = []
        for stage in self._stages:
            due = stage.clears | fresh.intersection(stage.arrays.values())
            fresh -= due
            clears = frozenset(slot for slot in due if not stage.replaces(slot))
            stages.append(stage if clears == stage.clears else replace(stage, clears=clears))
        return stages


def _as_supplied(buffer: ir.BufferDecl) -> ir.BufferDecl:
    if not buffer.is_returned():
        return buffer
    plain = ir.BufferDecl.read_write(buffer.name, buffer.binding, buffer.element)
    return replace(plain, count=buffer.count, bytes_extraction=buffer.bytes_extraction)


def _assemble(
    script: Script, kernels: Sequence[compiling.Kernel], device: DeviceLike
) -> CompiledGraph:
    return CompiledGraph(
        script, kernels, lambda: kernels[0].device if kernels else find_device(device)
    )


def load_graph(path: PathLike, device: DeviceLike = "auto") -> CompiledGraph:
    """Read a saved graph. It holds machine code, so load only what you trust.

    As with `load_kernel`, the compiler is needed only if the device cannot run that code.
    """
    script, blobs = read_graph(read_file(path), str(path))
    kernels: list[compiling.Kernel] = []
    for blob in blobs:
        kernels.append(
            loading.kernel_from_bytes(blob, kernels[0].device if kernels else device, str(path))
        )
    return _assemble(script, kernels, device)
