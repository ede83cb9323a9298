"""The sizes of an imported graph's values: finding its symbols, and checking the caller's data."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir import ir
from vyre_mlir.containers.dataflow import Dataflow, Value
from vyre_mlir.errors import InputError
from vyre_mlir.program.arrays import as_bytes, numpy_dtype
from vyre_mlir.runtime.array import Array

Symbols = Mapping[str, int]
Data = Array | NDArray[Any]


def dtype_of(value: Value) -> np.dtype[Any]:
    return np.dtype(value.dtypes[0]) if value.dtypes else numpy_dtype(value.element)


def _bits(value: Value) -> int:
    """Of one element. A type that has no size is given as bytes."""
    if value.dtypes:
        return 8 * dtype_of(value).itemsize
    return value.element.packed_bits() or 8


def _extents(value: Value, symbols: Symbols) -> tuple[int, ...]:
    return tuple(symbols[it] if isinstance(it, str) else it for it in value.shape)


def byte_size(value: Value, symbols: Symbols) -> int:
    return -(-math.prod(_extents(value, symbols)) * _bits(value) // 8)


def array_shape(value: Value, symbols: Symbols) -> tuple[int, ...]:
    """An element of several numbers adds an axis, and elements that share bytes lie flat."""
    parts, rest = divmod(_bits(value), 8 * dtype_of(value).itemsize)
    if rest:
        return (byte_size(value, symbols),)
    return _extents(value, symbols) + (parts,) * (parts > 1)


def zeros(value: Value, symbols: Symbols) -> NDArray[Any]:
    return np.zeros(array_shape(value, symbols), dtype_of(value))


def as_data(value: Value, given: object) -> Data:
    """What the caller gave, as an array of a dtype that the value takes. Bytes become flat."""
    dtype = dtype_of(value)
    if isinstance(given, bytes | bytearray):
        if len(given) % dtype.itemsize:
            raise _misfit(value, f"{len(given):,} bytes")
        return np.frombuffer(bytes(given), dtype)
    if isinstance(given, Array | np.ndarray | np.generic):
        if np.any(getattr(given, "mask", False)):
            raise _misfit(value, "masked elements")
        if given.dtype.newbyteorder("=") in (dtype, *value.dtypes):
            return given if isinstance(given, Array) else np.asarray(given)
        if given.dtype == np.bool_ and value.element == ir.DataType.BOOL:
            return np.asarray(given, dtype)
        raise _misfit(value, f"{given.dtype}{list(given.shape)}")
    # Python's numbers are converted as for a buffer, which refuses to change any of them.
    element = getattr(ir.DataType, f"{dtype.kind.upper()}{8 * dtype.itemsize}", value.element)
    buffer = ir.BufferDecl.read(value.name, 0, element if value.dtypes else value.element)
    flat = as_bytes(buffer, given).view(dtype)
    return flat if isinstance(given, memoryview) else flat.reshape(np.asarray(given).shape)


def check_shape(value: Value, data: Data, symbols: Symbols) -> None:
    """Flat data will do for any shape of that size."""
    shape = array_shape(value, symbols)
    if data.shape not in (shape, (math.prod(shape),)):
        known = [f", where {it} is {symbols[it]}" for it in value.shape if isinstance(it, str)]
        raise _misfit(value, f"{data.dtype}{list(data.shape)}", "".join(dict.fromkeys(known)))


def _misfit(value: Value, given: str, note: str = "") -> InputError:
    return InputError(
        f"{value.name!r} is {value}{note}, and was given {given}",
        fix=f"pass an array of {dtype_of(value)} in that shape, or its bytes",
    )


def values_of(dataflow: Dataflow) -> list[Value]:
    used = (value for step in dataflow.steps for value in step.buffers.values())
    return list(dict.fromkeys([*dataflow.inputs, *dataflow.results, *used]))


def symbols_of(dataflow: Dataflow) -> list[str]:
    extents = (extent for value in values_of(dataflow) for extent in value.shape)
    return list(dict.fromkeys(it for it in extents if isinstance(it, str)))


def find_symbols(dataflow: Dataflow, data: Mapping[Value, Data], given: Symbols) -> dict[str, int]:
    """An extent for each symbol, from the data's shapes or sizes, or else the buffers' counts."""
    found = dict(given)
    for value, array in data.items():
        if len(array.shape) >= max(len(value.shape), 2):
            for extent, side in zip(value.shape, array.shape, strict=False):
                if isinstance(extent, str):
                    found.setdefault(extent, side)
    counts = [(value, 8 * array.nbytes // _bits(value)) for value, array in data.items()]
    counts += _declared_counts(dataflow)
    # Starting again after each find lets the data decide all that it can.
    while solved := next(filter(None, (_solve(*each, found) for each in counts)), None):
        found |= solved
    if missing := [symbol for symbol in symbols_of(dataflow) if symbol not in found]:
        raise InputError(
            f"the inputs do not decide the symbols {missing}",
            fix="give the inputs their shapes, or give the extents with `symbols=` or --symbol",
        )
    return found


def _declared_counts(dataflow: Dataflow) -> Iterator[tuple[Value, int]]:
    for step in dataflow.steps:
        for buffer in step.program.buffers():
            if buffer.count and buffer.name in step.buffers:
                yield step.buffers[buffer.name], buffer.count


def _solve(value: Value, count: int, known: Symbols) -> Symbols:
    """The one unknown symbol in a value of `count` elements. A wrong size is refused later."""
    unknown = [it for it in value.shape if isinstance(it, str) and it not in known]
    if len(set(unknown)) != 1:
        return {}
    rest = math.prod(_extents(value, {**known, unknown[0]: 1}))
    return {unknown[0]: round((count // rest) ** (1 / len(unknown)))} if rest else {}
