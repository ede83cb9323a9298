"""Converts one buffer's contents between the caller's arrays and little-endian bytes."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.errors import InputError
from vyre_mlir.ir import BufferDecl, DataType, TypeKind
from vyre_mlir.support.tensors import on_host

Bytes = NDArray[np.uint8]

# Every other type, including the packed 4-bit ones, is passed as an array of bytes.
_DTYPES: dict[TypeKind, Any] = {
    TypeKind.I8: np.int8,
    TypeKind.U16: np.uint16,
    TypeKind.I16: np.int16,
    TypeKind.U32: np.uint32,
    TypeKind.I32: np.int32,
    TypeKind.U64: np.uint64,
    TypeKind.I64: np.int64,
    TypeKind.F16: np.float16,
    TypeKind.F32: np.float32,
    TypeKind.F64: np.float64,
    TypeKind.BOOL: np.uint32,
    TypeKind.VEC2_U32: np.uint32,
    TypeKind.VEC4_U32: np.uint32,
    TypeKind.HANDLE: np.uint32,
}
_ML_DTYPES = {
    TypeKind.BF16: "bfloat16",
    TypeKind.F8E4M3: "float8_e4m3fn",
    TypeKind.F8E5M2: "float8_e5m2",
}


def numpy_dtype(element: DataType) -> np.dtype[Any]:
    """The dtype of a buffer's arrays. A vector is stored as components, and a Bool as a word."""
    if element.element is not None and element.kind in (TypeKind.VEC, TypeKind.QUANTIZED):
        return numpy_dtype(element.element)
    scalar = _ml_dtype(element) if element.kind in _ML_DTYPES else _DTYPES.get(element.kind, "u1")
    dtype: np.dtype[Any] = np.dtype(scalar)
    return dtype


def _ml_dtype(element: DataType) -> Any:
    try:
        import ml_dtypes
    # An installation with only the runtime lacks `ml_dtypes`. A void dtype then keeps these
    # elements from being mistaken for integers.
    except ImportError:
        return f"V{element.size_bytes()}"
    return getattr(ml_dtypes, _ML_DTYPES[element.kind])


def check_dtype(buffer: BufferDecl, dtype: np.dtype[Any]) -> None:
    """Raise `InputError` unless `dtype` is the buffer's, in either byte order.

    NumPy keeps a bool in a byte, so an array of those also fits a buffer of U8. An array of
    structs is taken as its bytes, if each struct is a whole number of the buffer's elements.
    """
    wanted = numpy_dtype(buffer.element)
    if dtype == np.bool_ and buffer.element == DataType.U8:
        return
    if dtype.names and not dtype.hasobject and dtype.itemsize % wanted.itemsize == 0:
        return
    if (dtype if dtype.isnative else dtype.newbyteorder()) != wanted:
        raise InputError(
            f"buffer {buffer.name!r} holds {buffer.element} but its array is {dtype}",
            fix=f"convert it with `.astype('{wanted}')`, or pass `.tobytes()` for its raw bytes",
        )


def as_bytes(buffer: BufferDecl, value: object) -> Bytes:
    """The value's bytes in C order, flat and read-only. They are copied only if necessary."""
    if isinstance(value, bytes | bytearray | memoryview) and memoryview(value).format in "Bc":
        array = np.asarray(memoryview(value)).view(np.uint8)
    else:
        array = _typed(buffer, value)
        native = array.dtype.newbyteorder("=") if array.dtype.names else numpy_dtype(buffer.element)
        array = np.asarray(array, native)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    data.flags.writeable = False
    return data


def returned_range(buffer: BufferDecl, size: int) -> tuple[int, int]:
    """The range of bytes that a run returns: the declared one if it fits in `size`, or else all."""
    start, end = buffer.output_byte_range or (0, size)
    return (start, end) if start <= end <= size else (0, size)


def as_result(buffer: BufferDecl, data: Bytes) -> NDArray[Any]:
    """A typed view of the bytes that a run returns, or plain bytes if the range cuts an element."""
    start, end = returned_range(buffer, data.size)
    dtype = numpy_dtype(buffer.element)
    whole = start % dtype.itemsize == end % dtype.itemsize == 0
    return data[start:end].view(dtype) if whole else data[start:end]


def _typed(buffer: BufferDecl, value: object) -> NDArray[Any]:
    if isinstance(value, list | tuple | range | int | float) and not isinstance(value, np.generic):
        return _exact(buffer, value)
    try:
        array = np.asarray(on_host(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"the data for buffer {buffer.name!r} is not an array: {error}",
            fix="pass a NumPy array or bytes",
        ) from None
    if isinstance(value, str) or (array.dtype == object and array is not value):
        raise InputError(
            f"the data for buffer {buffer.name!r} is a {type(value).__name__}",
            fix="pass a NumPy array or bytes",
        )
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise InputError(
            f"the array for buffer {buffer.name!r} has masked elements", fix="pass `.filled(...)`"
        )
    if array.dtype != np.bool_ or buffer.element != DataType.BOOL:
        check_dtype(buffer, array.dtype)
    return array


def _exact(buffer: BufferDecl, value: object) -> NDArray[Any]:
    """Convert Python numbers to the buffer's type, and refuse if that would change any of them."""
    dtype = numpy_dtype(buffer.element)
    try:
        numbers = np.array(value, object).reshape(-1)
        given = [each.item() if isinstance(each, np.generic) else each for each in numbers]
        if all(isinstance(number, Real) for number in given):
            with np.errstate(all="ignore"):
                array = np.array(given, dtype if dtype.kind in "iu" else float).astype(dtype)
            pairs = zip(given, array.tolist(), strict=True)
            if all(old == new or (old != old and new != new) for old, new in pairs):
                return array
    except (OverflowError, ValueError):
        pass
    raise InputError(
        f"the values for buffer {buffer.name!r} are not all numbers that {buffer.element} holds "
        "exactly",
        fix=f"pass `numpy.array(values, '{dtype}')` if they should be converted",
    )


def can_hold_results(array: np.ndarray[Any, Any]) -> bool:
    """Whether the array is writable, and is not broadcast so that elements share memory."""
    sides = zip(array.shape, array.strides, strict=True)
    repeats = array.size and any(size > 1 and not stride for size, stride in sides)
    return not repeats and array.flags.writeable
