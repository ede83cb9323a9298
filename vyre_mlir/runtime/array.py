"""Arrays that stay on a device between launches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from vyre_mlir.errors import DeviceError, InputError
from vyre_mlir.runtime.device import Device, DeviceLike, find_device
from vyre_mlir.runtime.launch.memory import Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.launch.transfer import read, upload

_DLPACK_CPU = (1, 0)


def _plain_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise InputError(f"{dtype!r} is not a dtype", fix="use one such as np.uint32") from None
    # The types of ml_dtypes, such as bfloat16, have the kind "V" but no fields.
    if found.kind not in "biufV" or found.names or found.subdtype or not found.itemsize:
        raise InputError(f"a device array cannot hold {found}", fix="use a dtype of real numbers")
    return found.newbyteorder("=")


def _plain_array(data: ArrayLike | bytes) -> NDArray[Any]:
    """The values, contiguous and in the machine's byte order. It copies only if it must."""
    try:
        host = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"the data is not an array: {error}", fix="pass a NumPy array") from None
    if isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise InputError("the array has masked elements", fix="pass `.filled(...)`")
    return np.asarray(host, _plain_dtype(host.dtype), order="C")


def _bytes_of(host: NDArray[Any]) -> NDArray[np.uint8]:
    return host.reshape(-1).view(np.uint8)


class Array:
    """A C-contiguous array in a device's memory. Kernels update it in place."""

    __slots__ = ("__weakref__", "_storage", "device", "dtype", "shape")

    _storage: Storage
    device: Device
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __init__(self, data: ArrayLike | bytes, device: DeviceLike = "auto") -> None:
        """A copy of `data` on the device."""
        host = _plain_array(data)
        self.device, self.dtype, self.shape = find_device(device), host.dtype, host.shape
        self._storage = self.device.pool.take(host.nbytes)
        self.assign(host)

    @classmethod
    def zeros(
        cls, shape: int | Sequence[int], dtype: DTypeLike, device: DeviceLike = "auto"
    ) -> "Array":
        found, dtype = find_device(device), _plain_dtype(dtype)
        try:
            # Broadcasting checks the shape by NumPy's rules, and allocates nothing.
            sides = np.broadcast_to(np.zeros((), dtype), shape).shape
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{shape!r} is not a shape: {error}", fix="use whole numbers from 0 up"
            ) from None
        storage = found.pool.take(math.prod(sides) * dtype.itemsize)
        recording = Recording(storage.pool)
        recording.zero(storage)
        recording.submit()
        return wrap(storage, found, dtype, sides)

    @classmethod
    def from_dlpack(cls, source: Any) -> "Array":
        """An array on the CPU device that shares the memory of `source`."""
        try:
            host = np.from_dlpack(source)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"the memory cannot be shared: {error}", fix="pass a DLPack array on the CPU"
            ) from None
        if host.size == 0:
            return cls(host, "cpu")
        cpu, usable = find_device("cpu"), host.flags.c_contiguous and host.flags.writeable
        storage = cpu.pool.borrow(_bytes_of(host)) if usable else None
        if storage is None:
            raise InputError(
                "only memory that is writable, contiguous, aligned to 16 bytes and a whole number "
                "of 4-byte words long can be shared",
                fix="copy it, with Array(data, 'cpu')",
            )
        return wrap(storage, cpu, _plain_dtype(host.dtype), host.shape)

    @property
    def nbytes(self) -> int:
        return self._storage.size

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def assign(self, data: ArrayLike) -> None:
        """Replace the contents with host data of the same shape and dtype."""
        host = _plain_array(data)
        self._check_alike(host)
        recording = Recording(self.device.pool)
        upload(recording, storage_of(self, self.device), _bytes_of(host))
        recording.submit()

    def numpy(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """A copy on the host, made after every launch so far; into `out` if that is given."""
        if out is not None:
            if not isinstance(out, np.ndarray) or not out.flags.writeable:
                raise InputError("`out` cannot be written", fix="pass a writable NumPy array")
            self._check_alike(out)
        direct = out is not None and out.flags.c_contiguous and out.dtype.isnative
        result = out if direct and out is not None else np.empty(self.shape, self.dtype)
        read(storage_of(self, self.device), _bytes_of(result))
        if out is None or direct:
            return result
        out[...] = result
        return out

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            return np.asarray(self._shared(), dtype, copy=False)
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._shared().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        self._shared()
        return _DLPACK_CPU

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def __reduce__(self) -> tuple[object, ...]:
        """A copy or a pickle gets memory of its own."""
        return Array, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<Array {self.dtype}{list(self.shape)} on {self.device}>"

    def _shared(self) -> NDArray[Any]:
        if self._storage.mapped is None:
            raise DeviceError(
                f"the host cannot share memory with {self.device}", fix="copy it, with numpy()"
            )
        return np.asarray(self._storage).view(self.dtype).reshape(self.shape)

    def _check_alike(self, host: NDArray[Any]) -> None:
        if (host.shape, host.dtype.newbyteorder("=")) != (self.shape, self.dtype):
            raise InputError(
                f"the device array is {self.dtype}{list(self.shape)}, and the host's is "
                f"{host.dtype}{list(host.shape)}",
                fix="use the same shape and dtype",
            )


def wrap(storage: Storage, device: Device, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """An array over memory that is already on the device."""
    array = Array.__new__(Array)
    array._storage, array.device, array.dtype, array.shape = storage, device, dtype, shape
    return array


def storage_of(array: Array, device: Device) -> Storage:
    """The array's memory. It refuses an array that is on another device."""
    if array.device is not device:
        raise InputError(
            f"{array!r} cannot be used on {device}", fix="copy it there, with Array(array, device)"
        )
    storage = array._storage
    storage.pool = device.pool  # A forked child has a new pool, and inherits the CPU's arrays.
    return storage
