"""From the arguments of a `@vy.kernel` call to a program, its buffers and a grid."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.errors import InputError
from vyre_mlir.frontend import Definition, KernelSignature
from vyre_mlir.frontend.constants import identity, plain
from vyre_mlir.jit.aliases import check_overlaps, merge_aliases
from vyre_mlir.jit.variants import Variant
from vyre_mlir.program.arrays import as_bytes, can_hold_results
from vyre_mlir.runtime.array import Array

Sizes = int | Sequence[int]

_MOST_VARIANTS = 256
_UNKNOWN_THREADS = (ir.U32_MAX,) * 3  # No thread is spare, so the grid that is run decides.


class ResolvedCall(NamedTuple):
    """A call, in the program's terms. The grid has a zero in it if nothing is to run."""

    variant: Variant
    arrays: dict[str, Any]
    scalars: dict[str, bytes]
    grid: Grid
    threads: Grid  # Exactly those that run.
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
        grid = threads = None
        if kwargs:
            grid, threads = self.option("grid", args, kwargs), self.option("threads", args, kwargs)
        given = self.signature.bind(args, kwargs)
        constants = self._constants(given)
        variant = self._variant(constants)
        arrays, on_host = self._checked_arrays(variant, given, resident)
        words = self.signature.words_of(given, arrays)
        aliases = None
        if on_host or len(set(map(id, arrays.values()))) < len(arrays):
            if aliases := merge_aliases(self.signature, variant, arrays):
                variant = self._variant(constants, aliases)
            check_overlaps(self.signature, variant, arrays)

        width, height, depth = self.definition.workgroup
        if grid is None:
            x, y, z = counts = self._threads(variant, arrays, words, threads)
            grid = -(-x // width), -(-y // height), -(-z // depth)
        elif threads is None:
            grid, counts = three_sizes("grid", grid, 0), None
        else:
            raise self._error("`grid` and `threads` are both given", "give one of them")
        if counts is None or variant.cooperates:
            x, y, z = (
                min(each, ir.U32_MAX) for each in map(operator.mul, grid, (width, height, depth))
            )
            counts = x, y, z
        scalars = self.signature.pack(given, words, counts)
        if not variant.launch.allows(counts, arrays, words):
            variant = self._variant(constants, aliases, may_assume=False)
        return ResolvedCall(variant, arrays, scalars, grid, counts, on_host)

    def inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        threads = self.option("threads", args, kwargs)
        given = self.signature.bind(args, kwargs)
        variant = self._variant(self._constants(given))
        arrays, _ = self._checked_arrays(variant, given, Array)
        words = self.signature.words_of(given, arrays)
        if threads is None and variant.launch.unsized_axes:
            return arrays | self.signature.pack(given, words, _UNKNOWN_THREADS)
        counts = self._threads(variant, arrays, words, threads)
        return arrays | self.signature.pack(given, words, counts)

    def _constants(self, given: Sequence[Any]) -> dict[int, Any]:
        places = self.signature.constants
        return {at: plain(given[at]) for at in places} if places else {}

    def _variant(
        self,
        constants: dict[int, Any],
        aliases: dict[int, int] | None = None,
        may_assume: bool = True,
    ) -> Variant:
        key = tuple(map(identity, constants.values())) if constants else ()
        if aliases or not may_assume:
            key += (*(aliases or {}).items(), may_assume)
        variant = self._variants.get(key)
        if variant is None or variant.surroundings.changed():
            for at, value in constants.items():
                if isinstance(value, Array | np.ndarray):
                    raise self._error(
                        f"`{self.signature.names[at]}` is a `Const`, but is given an array",
                        "annotate it `vl.Array[...]`, or pass a tuple",
                    )
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            variant = Variant(self.definition, constants, aliases or {}, may_assume)
            self._variants[key] = variant
        return variant

    def _checked_arrays(
        self, variant: Variant, given: Sequence[Any], resident: Any
    ) -> tuple[dict[str, Any], bool]:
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
        return arrays, on_host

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

    def _threads(
        self, variant: Variant, arrays: dict[str, Any], words: list[Any], threads: Sizes | None
    ) -> Grid:
        if threads is not None:
            return three_sizes("threads", threads, 0)
        if axes := variant.launch.unsized_axes:
            raise self._error(
                f"the launch has no size, as no array is indexed by `vl.global_id({axes[0]})` or "
                f"`vl.group_id({axes[0]})` alone",
                "pass `threads=`, such as `threads=out.size` for a thread to each element of "
                "`out`, or `grid=` for whole workgroups",
            )
        return variant.launch.threads(arrays, words)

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
