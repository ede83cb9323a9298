"""`vy.Graph`: a sequence of launches, fused where that is safe and replayed as one submission."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from vyre_mlir import ir
from vyre_mlir.artifact.profiles import TargetLike, find_target
from vyre_mlir.artifact.target import Target
from vyre_mlir.driver import compiling
from vyre_mlir.driver.placing import find_device_to_run
from vyre_mlir.errors import InputError
from vyre_mlir.graph.assembly import compile_launches, on_arrays, with_clears
from vyre_mlir.graph.launches import Launch
from vyre_mlir.graph.replay import CompiledGraph
from vyre_mlir.graph.script import GraphArray, GraphView, type_name
from vyre_mlir.jit.arguments import Sizes
from vyre_mlir.jit.function import KernelFunction, calls_of
from vyre_mlir.program import Bindings, Program, prepare
from vyre_mlir.program.arrays import check_dtype
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import DeviceLike, find_device
from vyre_mlir.runtime.kernel import Kernel

_HOW_TO_DECLARE = "declare it with `graph.array(name, shape, dtype)`, and pass the data to `run`"
_OWNERS: weakref.WeakKeyDictionary[GraphArray, weakref.ref[Graph]] = weakref.WeakKeyDictionary()

Part = Callable[["Graph", Target], None]  # Adds launches that depend on the target.


def graph_of(array: GraphArray) -> Graph:
    """The graph that declared the array."""
    if array not in _OWNERS or (graph := _OWNERS[array]()) is None:
        raise InputError(f"{array} belongs to no graph that is being built", fix=_HOW_TO_DECLARE)
    return graph


def add_part(graph: Graph, part: Part) -> None:
    """Leave a place among the launches, which `part` fills each time that the graph is compiled."""
    graph._launches.append(part)


def _has_own_gradient(step: Launch | Part) -> bool:
    return not isinstance(step, Launch) or bool(step.call and step.call.variant.pullback)


class Graph:
    """Launches on arrays that are declared here and given only when the compiled graph is run."""

    def __init__(self) -> None:
        self._arrays: list[GraphArray] = []
        self._zeroed: list[GraphArray] = []
        self._launches: list[Launch | Part] = []

    def array(self, name: str, shape: int | Sequence[int], dtype: Any) -> GraphArray:
        """An array that each run is given under `name`."""
        if not isinstance(name, str) or any(array.name == name for array in self._arrays):
            raise InputError(f"{name!r} cannot name an array", fix="use a string not used before")
        return self._declare(name, shape, dtype)

    def temporary(
        self, shape: int | Sequence[int], dtype: Any, *, zeroed: bool = True
    ) -> GraphArray:
        """An array that starts each run as zeros. Fusion may remove it, since no run returns it.

        Unless it is `zeroed`, it starts with any contents.
        """
        array = self._declare(None, shape, dtype)
        if zeroed:
            self._zeroed.append(array)
        return array

    def launch(self, kernel: KernelFunction | Program, /, *args: Any, **kwargs: Any) -> None:
        """Add a call of a `@vy.kernel` function, or a program and a dict of its buffers."""
        if isinstance(kernel, KernelFunction):
            launch = self._function_launch(kernel, args, kwargs)
        elif isinstance(kernel, Program) and len(args) == 1 and kwargs.keys() <= {"grid"}:
            launch = self._program_launch(kernel, args[0], kwargs.get("grid"))
        else:
            raise InputError(
                f"a graph cannot launch a {type(kernel).__name__} in this way",
                fix="write `launch(function, *arguments)` or "
                "`launch(program, {buffer: array}, grid=...)`",
            )
        if 0 not in launch.grid or launch.clears:  # Outputs are zeroed even if nothing runs.
            self._launches.append(launch)

    def compile(
        self, device: DeviceLike = "auto", *, target: TargetLike | None = None, fuse: bool = True
    ) -> CompiledGraph:
        """Compile the launches so far, for a device of this machine or a described `target`."""

        def programs_for(candidate: Target) -> list[Program]:
            return [launch.program for launch in self._whole(candidate)._with_clears()]

        def kernels(distinct: Sequence[Launch]) -> list[Kernel]:
            return [
                compiling.compile(it.program, device, target=target, fast_math=it.fast_math)
                for it in distinct
            ]

        if target is None:
            device = find_device_to_run(device, programs_for)
        whole = self._whole(find_device(device).target if target is None else find_target(target))
        compiled = compile_launches(
            whole._arrays,
            whole._with_clears(),
            kernels,
            device,
            fuse=fuse,
            has_own_gradients=any(map(_has_own_gradient, self._launches)),
        )
        compiled.steps = tuple(self._launches)
        return compiled

    def _whole(self, target: Target) -> Graph:
        """A copy in which each part has added its launches."""
        whole = Graph()
        whole._arrays, whole._zeroed = list(self._arrays), list(self._zeroed)
        for each in self._launches:
            if isinstance(each, Launch):
                whole._launches.append(each)
            else:
                each(whole, target)
        return whole

    def _declare(self, name: str | None, shape: Any, dtype: Any) -> GraphArray:
        try:
            sides = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
            found = np.dtype(dtype)  # That of a vector or a matrix adds its own axes.
            sides, element = sides + found.shape, type_name(found.base.newbyteorder("="))
        except (TypeError, ValueError):
            sides, element = (), ""
        if not element or min(sides, default=0) < 0 or math.prod(sides) > ir.U32_MAX:
            raise InputError(
                f"a graph cannot have an array of shape {shape!r} and type {dtype!r}",
                fix="give a shape of under 2**32 elements, then a dtype such as np.float32",
            )
        array = GraphArray(len(self._arrays), name, sides, element)
        self._arrays.append(array)
        _OWNERS[array] = weakref.ref(self)
        return array

    def _check_array(self, label: str, name: str, value: object) -> None:
        if not isinstance(value, GraphArray):
            raise InputError(f"`{name}` is not a graph's array", fix=_HOW_TO_DECLARE, place=label)
        if value not in self._arrays[value.number : value.number + 1]:
            raise InputError(f"`{name}` belongs to another graph", fix=_HOW_TO_DECLARE, place=label)

    def _function_launch(
        self, function: KernelFunction, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Launch:
        calls = calls_of(function)
        label = calls.signature.name
        if any(isinstance(each, Array) for each in (*args, *kwargs.values())):
            raise InputError("a graph holds no data", fix=_HOW_TO_DECLARE, place=label)
        call = calls.resolve(args, kwargs, GraphArray | GraphView)
        arrays = {n: it.base if isinstance(it, GraphView) else it for n, it in call.arrays.items()}
        for name, value in arrays.items():
            self._check_array(label, name, value)
        program, fast_math = call.variant.program, call.variant.fast_math
        return Launch(label, program, arrays, call.scalars, call.grid, fast_math, call=call)

    def _program_launch(self, program: Program, given: Any, grid: Sizes | None) -> Launch:
        """Outputs that a run would create are arrays of the graph too, zeroed before the launch.

        A uniform buffer may be given fixed contents as bytes.
        """
        program = prepare(program)
        label = program.entry_op_id() or f"launch {len(self._launches)}"
        bindings = Bindings.of(program)
        names = [buffer.name for buffer in bindings.buffers]
        given = bindings.with_thread_counts(given, grid)
        if not isinstance(given, Mapping) or given.keys() != set(names):
            raise InputError("the buffers do not match", fix=f"give a dict of {names}", place=label)
        constants = {
            it.name: given[it.name]
            for it in bindings.buffers
            if it.access is ir.Access.UNIFORM and type(given[it.name]) is bytes
        }
        arrays = {name: given[name] for name in names if name not in constants}
        if grid is None and any(it.count_buffer in arrays for it in bindings.grid_sources):
            raise InputError("a graph's grids are fixed", fix="pass `grid=`", place=label)
        sizes = {name: len(data) for name, data in constants.items()}
        if any(size % 4 for size in sizes.values()):
            raise InputError("the bytes are not whole words", fix="pad them", place=label)
        for buffer in (it for it in bindings.buffers if it.name in arrays):
            array = given[buffer.name]
            self._check_array(label, buffer.name, array)
            check_dtype(buffer, array.dtype)
            sizes[buffer.name] = array.nbytes
            if buffer.is_returned() and list(given.values()).count(array) > 1:
                raise InputError(
                    f"{label} writes {buffer.name!r}, and {array} is given twice",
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
        counts = bindings.grid(sizes, grid, lambda name, at, size: constants[name][at:][:size])
        clears = frozenset(given[name] for name in outputs)
        return Launch(label, on_arrays(program, arrays), arrays, constants, counts, clears=clears)

    def _with_clears(self) -> list[Launch]:
        return with_clears(cast("list[Launch]", self._launches), self._zeroed)
