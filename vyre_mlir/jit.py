"""`@vy.kernel`: a Python function that is translated, compiled and launched on demand."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from vyre_mlir import ir
from vyre_mlir.errors import CompileError, InputError
from vyre_mlir.frontend import Definition
from vyre_mlir.frontend.values import identity, plain
from vyre_mlir.program import Program
from vyre_mlir.program.arrays import as_bytes, check_dtype
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import Device, DeviceLike, find_device

if TYPE_CHECKING:
    from vyre_mlir.api import Kernel
    from vyre_mlir.reference import Race
    from vyre_mlir.runtime.profiles import TargetLike
    from vyre_mlir.runtime.timing import Benchmark

Grid = tuple[int, int, int]
Extents = int | Sequence[int]

_MOST_VARIANTS = 256
_IDS = (ir.InvocationId, ir.WorkgroupId, ir.LocalId)


class Variant:
    """The program for one choice of `Const` arguments and of arrays that are passed twice."""

    def __init__(self, program: Program, constants: Mapping[int, Any]) -> None:
        self.program = program
        self.compiled: dict[Device, Kernel] = {}
        self.written = frozenset(each.name for each in program.buffers() if each.is_returned())
        self._constants = constants  # Alive, because a key may hold the id of one.
        items = list(ir.walk(program.entry()))
        wide = [axis for axis, size in enumerate(program.workgroup_size()) if size > 1]
        self.axes = 1 + max([0, *wide, *(item.axis for item in items if isinstance(item, _IDS))])
        # As in Vyre's own rule for the grid: a kernel that combines values is sized by its inputs.
        self.sized_by_inputs = (
            not self.written
            or any(isinstance(item, ir.Atomic) for item in items)
            or any(each.access is ir.Access.WORKGROUP for each in program.buffers())
        )


class Launch(NamedTuple):
    """A call, in the program's terms. The grid has a zero in it if nothing is to run."""

    variant: Variant
    arrays: dict[str, Any]
    scalars: dict[str, bytes]
    grid: Grid


class KernelFunction:
    """What `@vy.kernel` gives. Calling it launches the kernel, which updates arrays in place."""

    def __init__(self, definition: Definition, fast_math: bool) -> None:
        functools.update_wrapper(self, definition.source.function)
        self.name, self.fast_math = definition.signature.name, fast_math
        self._definition = definition
        self._signature = signature = definition.signature
        self._array_parameters = [
            (at, signature.names[at], array.element.dtype, array.axes)
            for at, array in signature.arrays.items()
        ]
        self._variants: dict[Hashable, Variant] = {}

    def __call__(
        self,
        /,
        *args: Any,
        grid: Extents | None = None,
        threads: Extents | None = None,
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> None:
        """Launch `grid` workgroups, or enough for `threads`, or a thread for each element.

        It runs where its device arrays are. NumPy arrays are copied there, and back if written.
        """
        variant, arrays, scalars, counts = self.resolve(args, kwargs, grid, threads)
        if 0 in counts:
            return
        place = _device_of(arrays, device)
        compiled = variant.compiled.get(place) or self._compile(variant, place)
        hosts = {name: arrays[name] for name in variant.written if type(arrays[name]) is not Array}
        for name, host in hosts.items():
            arrays[name] = Array(host, place)
        compiled.launch(arrays | scalars, counts)
        for name, host in hosts.items():
            arrays[name].numpy(out=host)

    @property
    def program(self) -> Program:
        """The Vyre program, with each `Const` parameter at its default."""
        return self._default_variant().program

    def specialize(self, /, **constants: Any) -> KernelFunction:
        """The same kernel, with these as the defaults of its `Const` parameters."""
        special = copy.copy(self)
        special._signature = self._signature.with_constants(constants)
        return special

    def compile(self, device: DeviceLike = "auto", *, target: TargetLike | None = None) -> Kernel:
        """The compiled form of `program`, which can be saved and shows its IR and SPIR-V."""
        from vyre_mlir import api

        return api.compile(self.program, device, target=target, fast_math=self.fast_math)

    def inputs(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """These arguments by buffer name, as `program` and its compiled form take them."""
        launch = self.resolve(args, kwargs, 1, None, merge=False)
        return launch.arrays | launch.scalars

    def interpret(
        self,
        /,
        *args: Any,
        grid: Extents | None = None,
        threads: Extents | None = None,
        **kwargs: Any,
    ) -> None:
        """As a call, but on the reference interpreter, which needs no compiler."""
        from vyre_mlir.reference import interpret

        variant, arrays, scalars, counts = self.resolve(args, kwargs, grid, threads)
        if 0 in counts:
            return
        for name, result in interpret(variant.program, arrays | scalars, counts).items():
            array = arrays[name]
            if isinstance(array, Array):
                array.assign(result.reshape(array.shape))
            else:
                array[...] = result.reshape(array.shape)

    def find_races(
        self,
        /,
        *args: Any,
        grid: Extents | None = None,
        threads: Extents | None = None,
        **kwargs: Any,
    ) -> list[Race]:
        """The data races in this launch, each with its source lines. No array is changed."""
        from vyre_mlir.reference import find_races

        variant, arrays, scalars, counts = self.resolve(args, kwargs, grid, threads)
        return [] if 0 in counts else find_races(variant.program, arrays | scalars, counts)

    def benchmark(
        self,
        /,
        *args: Any,
        grid: Extents | None = None,
        threads: Extents | None = None,
        device: DeviceLike | None = None,
        **kwargs: Any,
    ) -> Benchmark:
        """The device time of this launch, measured on copies of the arrays."""
        variant, arrays, scalars, counts = self.resolve(args, kwargs, grid, threads)
        if 0 in counts:
            raise InputError(f"{self.name}: no thread would run. Fix: pass some data.")
        compiled = self._compile(variant, _device_of(arrays, device))
        return compiled.benchmark(arrays | scalars, counts)

    def resolve(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        grid: Extents | None,
        threads: Extents | None,
        *,
        merge: bool = True,
        resident: type = Array,
    ) -> Launch:
        """Check a call's arguments. Arrays of the type `resident` are taken as they are."""
        signature = self._signature
        arguments = list(signature.bind(args, kwargs))
        constants = {at: plain(arguments[at]) for at in signature.constants}
        variant = self._variant(constants, {})
        arrays = {}
        on_host = False
        for at, name, dtype, axes in self._array_parameters:
            array = arguments[at]
            if type(array) is not resident:
                on_host = True
                array = arguments[at] = self._host_array(variant, name, array)
            if array.dtype != dtype:
                check_dtype(self._buffer(variant, name), array.dtype)
            if axes > 1 and len(array.shape) != axes:
                raise InputError(
                    f"{signature.name}: `{name}` has {axes} axes, but its array has the shape "
                    f"{array.shape}. Fix: reshape it."
                )
            arrays[name] = array
        if merge and len(set(map(id, arrays.values()))) < len(arrays):
            aliases = self._aliases(variant, arrays)
            variant = self._variant(constants, aliases)
            for at in aliases:
                del arrays[signature.names[at]]
        if merge and on_host:
            self._check_overlaps(variant, arrays)
        counts = self._grid(variant, arrays, grid, threads)
        return Launch(variant, arrays, signature.pack(arguments), counts)

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(self._signature.names)})>"

    def _default_variant(self) -> Variant:
        signature = self._signature
        return self._variant(
            {at: plain(signature.default_of(at)) for at in signature.constants}, {}
        )

    def _variant(self, constants: dict[int, Any], aliases: dict[int, int]) -> Variant:
        key = (*map(identity, constants.values()), *aliases.items())
        variant = self._variants.get(key)
        if variant is None:
            for at, value in constants.items():
                if isinstance(value, Array) or not _is_hashable(value):
                    raise InputError(
                        f"{self.name}: `{self._signature.names[at]}` is a `Const`, and "
                        f"its {type(value).__name__} could change. "
                        "Fix: pass a number, a tuple, a string or a function."
                    )
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            program = self._definition.translate(constants, aliases)
            variant = self._variants[key] = Variant(program, constants)
        return variant

    def _compile(self, variant: Variant, device: Device) -> Kernel:
        from vyre_mlir import api

        if device not in variant.compiled:
            variant.compiled[device] = api.compile(
                variant.program, device, fast_math=self.fast_math
            )
        return variant.compiled[device]

    @staticmethod
    def _buffer(variant: Variant, name: str) -> ir.BufferDecl:
        return next(each for each in variant.program.buffers() if each.name == name)

    def _host_array(self, variant: Variant, name: str, value: Any) -> Any:
        buffer = self._buffer(variant, name)
        if isinstance(value, bytes | bytearray):
            value = np.frombuffer(value, np.uint8)
        is_numpy = isinstance(value, np.ndarray)
        if name in variant.written and not (is_numpy and _can_hold_results(value)):
            what = "a read-only or broadcast array" if is_numpy else f"a {type(value).__name__}"
            raise InputError(
                f"{self.name} writes `{name}`, which is {what}. "
                "Fix: pass a writable NumPy array or a `vy.Array`."
            )
        if type(value) is np.ndarray:
            return value
        data = as_bytes(buffer, value)  # This refuses all that is not such an array.
        if is_numpy:
            return value
        dtype = next(dtype for _, each, dtype, _ in self._array_parameters if each == name)
        return data.view(dtype).reshape(np.shape(value))

    def _aliases(self, variant: Variant, arrays: dict[str, Any]) -> dict[int, int]:
        """An array that is passed twice and written becomes one buffer, as in Python."""
        written = {id(arrays[name]) for name in variant.written}
        first: dict[int, int] = {}
        aliases = {}
        for at, name, _, _ in self._array_parameters:
            key = id(arrays[name])
            if key in written and first.setdefault(key, at) != at:
                aliases[at] = first[key]
        return aliases

    def _check_overlaps(self, variant: Variant, arrays: dict[str, Any]) -> None:
        hosts = sorted(name for name in variant.written if isinstance(arrays[name], np.ndarray))
        for first, second in itertools.combinations(hosts, 2):
            if np.shares_memory(arrays[first], arrays[second]):
                raise InputError(
                    f"{self.name} writes both `{first}` and `{second}`, which overlap. "
                    "Fix: pass separate arrays."
                )

    def _grid(
        self,
        variant: Variant,
        arrays: dict[str, Any],
        grid: Extents | None,
        threads: Extents | None,
    ) -> Grid:
        if grid is not None:
            if threads is not None:
                raise InputError("`grid` and `threads` are both given. Fix: give one of them.")
            return extents("grid", grid, 0)
        x, y, z = (
            self._cover(variant, arrays) if threads is None else extents("threads", threads, 0)
        )
        width, height, depth = self._definition.workgroup
        return -(-x // width), -(-y // height), -(-z // depth)

    def _cover(self, variant: Variant, arrays: dict[str, Any]) -> Grid:
        """A thread for each element of the largest array that counts, with x on its last axis."""
        if variant.axes == 1:
            names = arrays if variant.sized_by_inputs else variant.written
            return max([math.prod(arrays[name].shape) for name in names], default=1), 1, 1
        alike = {n: array.shape for n, array in arrays.items() if len(array.shape) == variant.axes}
        shapes = [alike[name] for name in variant.written & alike.keys() or alike]
        if not shapes:
            raise InputError(
                f"{self.name} runs on {variant.axes} axes, and none of its arrays "
                "has as many. Fix: pass `threads=(width, height)`."
            )
        x, y, z = (*reversed([max(sides) for sides in zip(*shapes, strict=True)]), 1)[:3]
        return x, y, z


def extents(option: str, value: Any, least: int) -> Grid:
    """One to three sizes as three."""
    try:
        sizes = list(map(operator.index, value if isinstance(value, tuple | list) else [value]))
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least or max(sizes) > ir.U32_MAX:
        raise InputError(
            f"`{option}` is {value!r}. Fix: give one to three whole numbers from {least} to "
            f"{ir.U32_MAX:,}, for x, y and z."
        )
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _device_of(arrays: dict[str, Any], device: DeviceLike | None) -> Device:
    if device is None:
        for array in arrays.values():
            if type(array) is Array:
                return array.device
    return find_device(device or "auto")


def _can_hold_results(array: Any) -> bool:
    sides = zip(array.shape, array.strides, strict=True)
    repeats = array.size and any(size > 1 and not stride for size, stride in sides)
    return not repeats and bool(array.flags.writeable)


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


@overload
def kernel(function: Callable[..., None], /) -> KernelFunction: ...


@overload
def kernel(
    *, workgroup: Extents = ..., max_trips: int = ..., fast_math: bool = ...
) -> Callable[[Callable[..., None]], KernelFunction]: ...


def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    workgroup: Extents = 256,
    max_trips: int = 2**20,
    fast_math: bool = False,
) -> KernelFunction | Callable[[Callable[..., None]], KernelFunction]:
    """Make a typed Python function a kernel: see docs/kernels.md.

    `workgroup` is the number of threads in a workgroup, on up to three axes. A `while` loop that
    goes round more than `max_trips` times is a fault. `fast_math` is as for `compile`.
    """
    size = extents("workgroup", workgroup, 1)
    if type(max_trips) is not int or not 0 < max_trips < ir.U32_MAX:
        raise InputError(f"`max_trips` is {max_trips!r}. Fix: give 1 to {ir.U32_MAX - 1:,}.")

    def decorate(function: Callable[..., None]) -> KernelFunction:
        if not isinstance(function, FunctionType):
            raise CompileError(
                f"a {type(function).__name__} cannot be a kernel. Fix: put `@vy.kernel` directly "
                "above a `def`, and name any option, as in `@vy.kernel(workgroup=64)`."
            )
        return KernelFunction(Definition.of(function, size, max_trips), bool(fast_math))

    return decorate if function is None else decorate(function)
