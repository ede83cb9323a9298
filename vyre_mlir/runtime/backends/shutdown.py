"""Ends the process safely while devices are open.

IREE's objects crash if they outlive their device, and Python drops objects in no set order. So a
device is never destroyed, and its threads are still there when the process ends.
"""

import atexit
import contextlib
import ctypes
from collections.abc import Callable

last_steps: list[Callable[[], None]] = []  # These run after every `atexit` handler.


class _LastSteps:
    def __del__(self) -> None:
        for step in last_steps:
            step()


# Any exit handler may still use a device. `atexit` drops the handlers' arguments only when all the
# handlers have run, so this object's destructor comes after them.
atexit.register(id, _LastSteps())


def keep_forever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def skip_native_exit_handlers() -> None:
    """Once Python has ended, flush C's streams and leave at once, with the same status.

    NVIDIA's driver frees its state in an exit handler, and IREE's threads then crash inside it.
    """
    with contextlib.suppress(AttributeError, OSError, TypeError):  # It needs glibc.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc["_exit"], None)  # The last to be registered is the first to run.
        libc["__cxa_atexit"](libc.fflush, None, None)
