"""Tells the arrays that NumPy made during a recording from those that it made before.

An array remembers the name of its allocator (NEP 49). So a recording installs NumPy's default
allocator under a name of its own. Only NumPy's C interface can do that.
"""

import collections
import ctypes
import itertools
import sys
from typing import Any

from numpy._core import _multiarray_umath as core

_SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # Their places in NumPy's table of functions.
_HANDLER_BYTES = 128 + 5 * ctypes.sizeof(ctypes.c_void_p)  # A name, a version and five pointers.
_KIND = b"mem_handler"


def _python(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_pointer_of = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_capsule_of = _python("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
_allocate = _python("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_table = ctypes.cast(_pointer_of(core._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))
_set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(_table[_SET_HANDLER])
_default = _pointer_of(ctypes.py_object.from_address(_table[_DEFAULT_HANDLER]).value, _KIND)

_numbers = itertools.count()
_handlers: collections.deque["_Handler"] = collections.deque()


class _Handler:
    """Its memory is never freed, since an array may outlive any Python object at exit."""

    def __init__(self) -> None:
        self.name = f"vyre_mlir_tape_{next(_numbers)}"
        address = _allocate(1, _HANDLER_BYTES + len(_KIND) + 1)
        ctypes.memmove(address, _default, _HANDLER_BYTES)
        ctypes.memmove(address, self.name.encode(), len(self.name) + 1)
        ctypes.memmove(address + _HANDLER_BYTES, _KIND, len(_KIND))
        self.capsule = _capsule_of(address, address + _HANDLER_BYTES, None)
        self._references = sys.getrefcount(self.capsule)

    @property
    def has_arrays(self) -> bool:
        return sys.getrefcount(self.capsule) > self._references


class Births:
    """Marks the arrays that NumPy makes in this context, between `start` and `stop`."""

    def __init__(self) -> None:
        self._handler: _Handler | None = None
        self._before: object = None

    def start(self) -> None:
        if self._handler is None:
            self._handler = _unused_handler()
            self._before = _set_handler(self._handler.capsule)

    def stop(self) -> None:
        if self._handler:
            _set_handler(self._before)
            _handlers.append(self._handler)
            self._handler = self._before = None

    def includes(self, array: Any) -> bool:
        """`array` must own its data."""
        return self._handler is not None and core.get_handler_name(array) == self._handler.name


def _unused_handler() -> _Handler:
    """It tries only the oldest two, which is enough to keep their number from growing."""
    for _ in range(2):
        try:
            handler = _handlers.popleft()
        except IndexError:
            break
        if not handler.has_arrays:
            return handler
        _handlers.append(handler)
    return _Handler()
