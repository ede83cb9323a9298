"""`@vy.kernel`: a Python function that is translated, compiled and launched on demand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, overload

from vyre_mlir import ir
from vyre_mlir.artifact.profiles import TargetLike
from vyre_mlir.driver import compiling
from vyre_mlir.errors import CompileError, InputError
from vyre_mlir.frontend import Definition, KernelSignature, Source
from vyre_mlir.jit.calls import Calls, Sizes, three_sizes
from vyre_mlir.program import Program
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import Device, DeviceLike, find_device
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.runtime.launch.timing import Benchmark

if TYPE_CHECKING:  # A launch does not need the interpreter, so that loads on first use.
    from vyre_mlir.reference import Race


class KernelFunction:
    """What `@vy.kernel` gives. Calling it launches the kernel, which updates arrays in place."""

    def __init__(self, calls: Calls) -> None:
        functools.update_wrapper(self, calls.definition.source.function, updated=())
        self._calls = calls

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Launch `threads=` threads, or `grid=` workgroups, or as many as the indexing asks for.

        It runs on `device=`, or where its device arrays are. NumPy arrays are copied there, and
        back if written.
        """
        device = self._calls.option("device", args, kwargs)
        call = self._calls.resolve(args, kwargs)
        arrays = call.arrays
        place = _device_of(arrays, device)
        if 0 in call.grid:
            return
        compiled = call.variant.compiled(place)
        if not call.on_host:
            compiled.launch(arrays | call.scalars, call.grid)
            return
        hosts = [name for name in call.variant.written if not isinstance(arrays[name], Array)]
        copies = {name: Array(arrays[name], place) for name in hosts}
        compiled.launch(arrays | copies | call.scalars, call.grid)
        for name, copy in copies.items():
            copy.numpy(out=arrays[name])

    @property
    def program(self) -> Program:
        """The Vyre program, with each `Const` parameter at its default."""
        return self._calls.default_variant().program

    def specialize(self, /, **constants: Any) -> KernelFunction:
        """The same kernel, with these as the defaults of its `Const` parameters."""
        return KernelFunction(self._calls.with_constants(constants))

    def compile(self, device: DeviceLike = "auto", *, target: TargetLike | None = None) -> Kernel:
        """The compiled form of `program`, which can be saved and shows its IR and SPIR-V."""
        variant = self._calls.default_variant()
        return compiling.compile(
            variant.program, device, target=target, fast_math=variant.fast_math
        )

    def inputs(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """These arguments by buffer name, as `program` and its compiled form take them."""
        return self._calls.inputs(args, kwargs)

    def interpret(self, /, *args: Any, **kwargs: Any) -> None:
        """As a call, but on the reference interpreter, which needs no compiler."""
        from vyre_mlir.reference import interpret

        call = self._calls.resolve(args, kwargs)
        if 0 in call.grid:
            return
        results = interpret(call.variant.program, call.arrays | call.scalars, call.grid)
        for name, result in results.items():
            array = call.arrays[name]
            if isinstance(array, Array):
                array.assign(result.reshape(array.shape))
            else:
                array[...] = result.reshape(array.shape)

    def find_races(self, /, *args: Any, **kwargs: Any) -> list[Race]:
        """The data races in this launch, each with its source lines. No array is changed."""
        from vyre_mlir.reference import find_races

        call = self._calls.resolve(args, kwargs)
        if 0 in call.grid:
            return []
        return find_races(call.variant.program, call.arrays | call.scalars, call.grid)

    def benchmark(self, /, *args: Any, **kwargs: Any) -> Benchmark:
        """The device time of this launch, measured on copies of the arrays."""
        device = self._calls.option("device", args, kwargs)
        call = self._calls.resolve(args, kwargs)
        if 0 in call.grid:
            raise InputError(f"no thread of {self!r} would run", fix="pass some data")
        compiled = call.variant.compiled(_device_of(call.arrays, device))
        return compiled.benchmark(call.arrays | call.scalars, call.grid)

    def __getitem__(self, grid: object) -> NoReturn:
        name = self._calls.signature.name
        raise InputError("a kernel takes no brackets", fix=f"write `{name}(..., grid={grid!r})`")

    def __repr__(self) -> str:
        signature = self._calls.signature
        return f"<kernel {signature.name}({', '.join(signature.names)})>"


def calls_of(function: KernelFunction) -> Calls:
    """What checks the function's calls, for a graph to use."""
    return function._calls


def _device_of(arrays: dict[str, Any], device: DeviceLike | None) -> Device:
    if device is not None:
        return find_device(device)
    for array in arrays.values():
        if isinstance(array, Array):
            return array.device
    return find_device("auto")


@overload
def kernel(function: Callable[..., None], /) -> KernelFunction: ...


@overload
def kernel(
    *, workgroup: Sizes = ..., max_trips: int = ..., fast_math: bool = ...
) -> Callable[[Callable[..., None]], KernelFunction]: ...


def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    workgroup: Sizes = 256,
    max_trips: int = 2**20,
    fast_math: bool = False,
) -> KernelFunction | Callable[[Callable[..., None]], KernelFunction]:
    """Make a typed Python function a kernel: see docs/kernels.md.

    `workgroup` is the number of threads in a workgroup, on up to three axes. A `while` loop that
    goes round more than `max_trips` times is a fault. `fast_math` is as for `compile`.
    """
    size = three_sizes("workgroup", workgroup, 1)
    if type(max_trips) is not int or not 0 < max_trips < ir.U32_MAX:
        raise InputError(f"`max_trips` is {max_trips!r}", fix=f"give 1 to {ir.U32_MAX - 1:,}")

    def decorate(function: Callable[..., None]) -> KernelFunction:
        if not isinstance(function, FunctionType):
            raise CompileError(
                f"a {type(function).__name__} cannot be a kernel",
                fix="put `@vy.kernel` directly above a `def`, and name any option, as in "
                "`@vy.kernel(workgroup=64)`",
            )
        source = Source.of(function)
        definition = Definition(source, KernelSignature(source), size, max_trips, bool(fast_math))
        return KernelFunction(Calls(definition, definition.signature, {}))

    return decorate if function is None else decorate(function)
