"""From the arguments of a `@vy.kernel` call to a program, its buffers and a grid."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.errors import InputError
from vyre_mlir.frontend import Definition, KernelSignature
from vyre_mlir.frontend.constants import identity, plain
from vyre_mlir.jit.variants import Variant
from vyre_mlir.program.arrays import as_bytes, can_hold_results
from vyre_mlir.runtime.array import Array

Sizes = int | Sequence[int]

_MOST_VARIANTS = 256


class ResolvedCall(NamedTuple):
    """A call, in the program's terms. The grid has a zero in it if nothing is to run."""

    variant: Variant
    arrays: dict[str, Any]
    scalars: dict[str, bytes]
    grid: Grid
    on_host: bool  # Whether any of the arrays is NumPy's.


class Calls:
    """Checks the calls of one function, and keeps its variants. Every launch pays for `resolve`."""

    def __init__(
        self, definition: Definition, signature: KernelSignature, variants: dict[Hashable, Variant]
    ) -> None:
        self.definition, self.signature, self._variants = definition, signature, variants
        self._arrays = [
            (at, signature.names[at], array.element.dtype, array.axes)
            for at, array in signature.arrays.items()
        ]

    def with_constants(self, values: dict[str, Any]) -> Calls:
        return Calls(self.definition, self.signature.with_constants(values), self._variants)

    def default_variant(self) -> Variant:
        signature = self.signature
        return self._variant({at: plain(signature.default_of(at)) for at in signature.constants})

    def option(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Takes a launch option out of `kwargs`, unless a parameter of that name still needs it."""
        if name not in kwargs or name in self.signature.names[len(args) :]:
            return None
        return kwargs.pop(name)

    def resolve(
        self, args: Sequence[Any], kwargs: dict[str, Any], resident: Any = Array
    ) -> ResolvedCall:
        """Check a call. An argument of the type `resident` needs no conversion to a NumPy array."""
        grid, threads = self.option("grid", args, kwargs), self.option("threads", args, kwargs)
        given = self.signature.bind(args, kwargs)
        constants = self._constants(given)
        variant = self._variant(constants)
        arrays, scalars, on_host = self._buffers(variant, given, resident)
        if len({id(given[at]) for at in self.signature.arrays}) < len(arrays):
            aliases = self._aliases(variant, given)
            variant = self._variant(constants, aliases)
            for at in aliases:
                del arrays[self.signature.names[at]]
        if on_host:
            self._check_overlaps(variant, arrays)
        return ResolvedCall(
            variant, arrays, scalars, self._grid(variant, arrays, grid, threads), on_host
        )

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = self.signature.bind(args, kwargs)
        arrays, scalars, _ = self._buffers(self._variant(self._constants(given)), given, Array)
        return arrays | scalars

    def _constants(self, given: Sequence[Any]) -> dict[int, Any]:
        places = self.signature.constants
        return {at: plain(given[at]) for at in places} if places else {}

    def _variant(self, constants: dict[int, Any], aliases: dict[int, int] | None = None) -> Variant:
        key = tuple(map(identity, constants.values())) if constants else ()
        if aliases:
            key += tuple(aliases.items())
        variant = self._variants.get(key)
        if variant is None or variant.surroundings.changed():
            for at, value in constants.items():
                if isinstance(value, Array) or not _is_hashable(value):
                    raise self._error(
                        f"`{self.signature.names[at]}` is a `Const`, and its "
                        f"{type(value).__name__} could change",
                        "pass a number, a tuple, a string or a function",
                    )
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            variant = self._variants[key] = Variant(self.definition, constants, aliases or {})
        return variant

    def _buffers(
        self, variant: Variant, given: Sequence[Any], resident: Any
    ) -> tuple[dict[str, Any], dict[str, bytes], bool]:
        arrays = {}
        on_host = False
        for at, name, dtype, axes in self._arrays:
            array = given[at]
            if not isinstance(array, resident):
                on_host = True
                array = self._host_array(variant, name, dtype, array)
            elif array.dtype != dtype:
                raise self._wrong_dtype(name, dtype, array.dtype)
            if axes > 1 and len(array.shape) != axes:
                raise self._error(
                    f"`{name}` has {axes} axes, but its array has the shape {array.shape}",
                    "reshape it",
                )
            arrays[name] = array
        return arrays, self.signature.pack(given, arrays), on_host

    def _host_array(self, variant: Variant, name: str, dtype: np.dtype[Any], value: Any) -> Any:
        """`value` as a plain NumPy array, over the same memory if it has any."""
        array = _view_of(value)
        if name in variant.written and (array is None or not can_hold_results(array)):
            what = f"a {type(value).__name__}" if array is None else "read-only or broadcast"
            raise self._error(
                f"`{name}` is {what}, and the kernel writes it",
                "pass a writable NumPy array or a `vy.Array`",
            )
        if array is not None and array.dtype.newbyteorder("=") != dtype:
            raise self._wrong_dtype(name, dtype, array.dtype)
        if type(array) is np.ndarray:
            return array
        # This accepts a list whose numbers fit, and refuses masked arrays and any other object.
        data = as_bytes(variant.buffers[name], value)
        return data.view(dtype).reshape(np.shape(value)) if array is None else np.asarray(array)

    def _aliases(self, variant: Variant, given: Sequence[Any]) -> dict[int, int]:
        """Maps each parameter that repeats a written array to the first that has it.

        They then share one buffer, so a write through one shows through the other, as in Python.
        """
        written = {id(given[at]) for at, name, _, _ in self._arrays if name in variant.written}
        first: dict[int, int] = {}
        aliases = {}
        for at in self.signature.arrays:
            key = id(given[at])
            if key in written and first.setdefault(key, at) != at:
                aliases[at] = first[key]
        return aliases

    def _check_overlaps(self, variant: Variant, arrays: dict[str, Any]) -> None:
        hosts = sorted(name for name in variant.written if isinstance(arrays[name], np.ndarray))
        for first, second in itertools.combinations(hosts, 2):
            if np.shares_memory(arrays[first], arrays[second]):
                raise self._error(
                    f"`{first}` and `{second}` overlap, and the kernel writes both",
                    "pass separate arrays",
                )

    def _grid(
        self,
        variant: Variant,
        arrays: dict[str, Any],
        grid: Sizes | None,
        threads: Sizes | None,
    ) -> Grid:
        if grid is not None:
            if threads is not None:
                raise self._error("`grid` and `threads` are both given", "give one of them")
            return three_sizes("grid", grid, 0)
        x, y, z = (
            self._default_threads(variant, arrays)
            if threads is None
            else three_sizes("threads", threads, 0)
        )
        width, height, depth = self.definition.workgroup
        return -(-x // width), -(-y // height), -(-z // depth)

    def _default_threads(self, variant: Variant, arrays: dict[str, Any]) -> Grid:
        """The default threads: one for each element of the largest array, x on its last axis."""
        if variant.axes == 1:
            names = arrays if variant.sized_by_inputs else variant.written
            return max([math.prod(arrays[name].shape) for name in names] or [1]), 1, 1
        alike = {n: array.shape for n, array in arrays.items() if len(array.shape) == variant.axes}
        shapes = [alike[name] for name in variant.written & alike.keys() or alike]
        if not shapes:
            raise self._error(
                f"it runs on {variant.axes} axes, and none of its arrays has as many",
                "pass `threads=(width, height)`",
            )
        x, y, z = (*reversed([max(sides) for sides in zip(*shapes, strict=True)]), 1)[:3]
        return x, y, z

    def _wrong_dtype(self, name: str, wanted: np.dtype[Any], found: np.dtype[Any]) -> InputError:
        return self._error(
            f"`{name}` holds {wanted}, but its array is {found}",
            f"convert it with `.astype('{wanted}')`, or change the annotation",
        )

    def _error(self, cause: str, fix: str) -> InputError:
        return InputError(cause, fix=fix, place=self.signature.name)


def three_sizes(option: str, value: Any, least: int) -> Grid:
    """The one to three sizes given for a launch option, checked and padded with ones."""
    if type(value) is int and least <= value <= ir.U32_MAX:
        return value, 1, 1
    try:
        sizes = list(map(operator.index, value if isinstance(value, tuple | list) else [value]))
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least or max(sizes) > ir.U32_MAX:
        raise InputError(
            f"`{option}` is {value!r}",
            fix=f"give one to three whole numbers from {least} to {ir.U32_MAX:,}, for x, y and z",
        )
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _view_of(value: Any) -> np.ndarray[Any, Any] | None:
    """The memory of a NumPy array, of bytes, or of a tensor on the CPU."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return np.asarray(memoryview(value))
    try:
        return np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
