"""A graph that was made elsewhere, and that runs by the names of its values."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from vyre_mlir.containers.dataflow import Dataflow, Step, Value
from vyre_mlir.driver import compiling
from vyre_mlir.errors import InputError, VyreError
from vyre_mlir.graph import shapes
from vyre_mlir.graph.assembly import compile_launches, on_arrays, with_clears
from vyre_mlir.graph.launches import Launch
from vyre_mlir.graph.replay import CompiledGraph
from vyre_mlir.graph.script import GraphArray, type_name
from vyre_mlir.graph.shapes import Data, Symbols
from vyre_mlir.program import Bindings, Registry, prepare
from vyre_mlir.program.arrays import can_hold_results, numpy_dtype
from vyre_mlir.runtime.array import Array, storage_of, wrap
from vyre_mlir.runtime.device import Device, DeviceLike, find_device
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.runtime.launch.timing import Benchmark

_SIZES_KEPT = 8


class Settings(TypedDict, total=False):
    """The extents of symbols that the inputs do not decide, and the arguments of `vy.compile`."""

    symbols: Symbols
    registry: Registry | None
    fast_math: bool
    optimize: bool
    cache: bool


class ImportedGraph:
    """One of Vyre's graphs, or a function of MLIR. It is compiled when it first runs.

    `inputs` and `results` hold its values by name, and `programs` what it runs. `successors` names
    the result that is the next version of each input that has one.
    """

    def __init__(
        self, dataflow: Dataflow, device: DeviceLike, settings: Settings, *, fuse: bool
    ) -> None:
        self.inputs = {value.name: value for value in dataflow.inputs}
        self.results = {value.name: value for value in dataflow.results}
        self.programs = {step.name: step.program for step in dataflow.steps}
        self.successors = dict(dataflow.successors)
        self.symbols = tuple(shapes.symbols_of(dataflow))
        for symbol, extent in settings.get("symbols", {}).items():
            if symbol not in self.symbols or not isinstance(extent, int | np.integer) or extent < 0:
                raise InputError(
                    f"the symbol {symbol!r} cannot be {extent!r}",
                    fix=f"give whole numbers from 0 up, for any of {list(self.symbols)}",
                )
        self._dataflow, self._wanted_device, self._settings = dataflow, device, settings
        self._fuse = fuse
        self._lock = threading.Lock()
        self._compiled: dict[tuple[int, ...], CompiledGraph] = {}
        self._views: weakref.WeakKeyDictionary[Array, Array] = weakref.WeakKeyDictionary()

    @functools.cached_property
    def device(self) -> Device:
        return find_device(self._wanted_device)

    def run(self, /, **arrays: Any) -> dict[str, Any]:
        """Run on the inputs, and return the results by name.

        A result goes into the array that is given under its name, or else into a new NumPy array.
        So an input that the graph updates is changed in place, unless it is read-only.
        """
        data, symbols = self._checked(arrays)
        compiled = self._compiled_for(symbols)
        for value in self.results.values():
            held = data.get(value)
            if held is None:
                data[value] = shapes.zeros(value, symbols)
            elif not isinstance(held, Array) and not can_hold_results(held):
                if value.name not in self.inputs:
                    raise InputError(f"{value.name!r} cannot be written", fix="leave it out")
                data[value] = held.reshape(shapes.array_shape(value, symbols)).copy()
        flat = {value.name: self._flat(value, array) for value, array in data.items()}
        compiled.run(**flat, **self._constants)
        for name, value in self.results.items():
            # Flattening has copied an array that is strided or in the other byte order.
            held, own = data[value], flat[name]
            if isinstance(held, np.ndarray) and not np.may_share_memory(held, own):
                held[...] = np.asarray(own).view(held.dtype.newbyteorder("=")).reshape(held.shape)
        return {name: data[value] for name, value in self.results.items()}

    def benchmark(self, /, **arrays: Any) -> Benchmark:
        """The device time of one run, measured on copies of the inputs."""
        data, symbols = self._checked(arrays)
        compiled = self._compiled_for(symbols)
        for value in self.results.values():
            data.setdefault(value, shapes.zeros(value, symbols))
        flat = {value.name: self._flat(value, array) for value, array in data.items()}
        timed = compiled.benchmark(**flat, **self._constants)
        remarks = (remark for kernel in compiled.kernels for remark in kernel.remarks)
        return dataclasses.replace(timed, remarks=(*timed.remarks, *dict.fromkeys(remarks)))

    def __repr__(self) -> str:
        return f"<ImportedGraph from {', '.join(self.inputs)} to {', '.join(self.results)}>"

    def _checked(self, arrays: Mapping[str, Any]) -> tuple[dict[Value, Data], Symbols]:
        known = self.inputs | self.results
        strays = [f"{name!r} is not an input or a result" for name in arrays if name not in known]
        missing = [f"there is no data for {name!r}" for name in self.inputs if name not in arrays]
        if problems := strays + missing:
            wanted = ", ".join(map(repr, self.inputs)) or "no value at all"
            raise InputError(problems[0], fix=f"give data for {wanted}")
        data = {known[name]: shapes.as_data(known[name], given) for name, given in arrays.items()}
        symbols = {
            symbol: int(extent) for symbol, extent in self._settings.get("symbols", {}).items()
        }
        if self.symbols:
            symbols = shapes.find_symbols(self._dataflow, data, symbols)
        for value, array in data.items():
            shapes.check_shape(value, array, symbols)
        return data, symbols

    def _flat(self, value: Value, data: Data) -> Data:
        """The same bytes, as the flat array that the programs take."""
        dtype = numpy_dtype(value.element)
        if not isinstance(data, Array):
            return np.ascontiguousarray(data, data.dtype.newbyteorder("=")).reshape(-1).view(dtype)
        # A recording is replayed only for the very arrays that it was made for.
        if data not in self._views or self._views[data].dtype != dtype:
            storage = storage_of(data, self.device)
            self._views[data] = wrap(storage, self.device, dtype, (data.nbytes // dtype.itemsize,))
        return self._views[data]

    @functools.cached_property
    def _constants(self) -> dict[str, Array]:
        return {
            it.name: Array(np.frombuffer(it.contents, numpy_dtype(it.element)), self.device)
            for it in shapes.values_of(self._dataflow)
            if it.contents is not None
        }

    def _compiled_for(self, symbols: Symbols) -> CompiledGraph:
        key = tuple(symbols[symbol] for symbol in self.symbols)
        with self._lock:
            if key not in self._compiled:
                if len(self._compiled) == _SIZES_KEPT:
                    del self._compiled[next(iter(self._compiled))]
                self._compiled[key] = self._compile(symbols)
            return self._compiled[key]

    def _compile(self, symbols: Symbols) -> CompiledGraph:
        arrays: dict[Value, GraphArray] = {}
        inputs, results = set(self._dataflow.inputs), set(self._dataflow.results)
        zeroed = []
        for value in shapes.values_of(self._dataflow):
            size, dtype = shapes.byte_size(value, symbols), numpy_dtype(value.element)
            self.device.pool.check_size(size, f"value {value.name!r}")
            is_given = value in inputs or value.contents is not None
            name = value.name if is_given or value in results else None
            arrays[value] = GraphArray(
                len(arrays), name, (size // dtype.itemsize,), type_name(dtype)
            )
            zeroed += [] if is_given else [arrays[value]]
        launches = []
        for step in self._dataflow.steps:
            with _within(step.name):
                launches.append(self._launch(step, arrays))
        return compile_launches(
            list(arrays.values()),
            with_clears(launches, zeroed),
            self._kernels,
            self.device,
            fuse=self._fuse,
        )

    def _launch(self, step: Step, arrays: Mapping[Value, GraphArray]) -> Launch:
        original = prepare(step.program, self._settings.get("registry"))
        program, bindings = on_arrays(original, step.buffers), Bindings.of(original)
        sizes = {name: arrays[value].nbytes for name, value in step.buffers.items()}
        for buffer in bindings.buffers:
            size, declared = sizes[buffer.name], buffer.static_byte_len() or 0
            if size < declared or (size > declared and not buffer.is_supplied()):
                value = step.buffers[buffer.name]
                raise InputError(
                    f"buffer {buffer.name!r} has {declared:,} bytes, and its value "
                    f"{value.name!r}, {value}, would have {size:,}",
                    fix="use the sizes that the graph's programs were written for",
                )
        if bindings.indirect:
            raise InputError(
                "the program reads its grid from a buffer, and a graph's grids are fixed",
                fix="run that program by itself",
            )
        grid = bindings.rule.grid(sizes) if step.workgroups is None else (step.workgroups, 1, 1)
        return Launch(
            step.name,
            program,
            {name: arrays[value] for name, value in step.buffers.items()},
            {},
            grid,
            self._settings.get("fast_math", False),
            copies=tuple((arrays[source], arrays[target]) for source, target in step.copies),
        )

    def _kernels(self, launches: Sequence[Launch]) -> list[Kernel]:
        made = compiling.compile_many(
            [launch.program for launch in launches],
            self.device,
            fast_math=self._settings.get("fast_math", False),
            optimize=self._settings.get("optimize", True),
            cache=self._settings.get("cache", True),
            return_errors=True,
        )
        for launch, kernel in zip(launches, made, strict=True):
            if isinstance(kernel, VyreError):
                raise kernel.within(f"node {launch.label!r}")
        return [kernel for kernel in made if isinstance(kernel, Kernel)]


@contextlib.contextmanager
def _within(node: str) -> Iterator[None]:
    try:
        yield
    except VyreError as error:
        raise error.within(f"node {node!r}") from None
