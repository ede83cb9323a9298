"""Ends the process safely while devices are open.

IREE's objects crash if they outlive their device, and Python drops objects in no set order. So a
device is never destroyed, and its threads are still there when the process ends.
"""

import atexit
import contextlib
import ctypes
import functools
import sys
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


def fail_at_exit(message: str) -> None:
    """From one of the last steps, write to standard error and make the exit status 1."""
    with contextlib.suppress(OSError, ValueError):  # The stream may have been closed.
        print(message, file=sys.stderr, flush=True)
    # This step comes after those of the other devices, so that its status is the one that counts.
    last_steps.append(functools.partial(skip_native_exit_handlers, status=1))


def skip_native_exit_handlers(status: int | None = None) -> None:
    """Once Python has ended, flush C's streams and leave at once, by default with the same status.

    NVIDIA's driver and Vulkan's validation layer free their state in exit handlers, and IREE's
    threads then crash inside them.
    """
    with contextlib.suppress(AttributeError, OSError, TypeError):  # It needs glibc.
        libc = ctypes.CDLL(None)
        # The last handler to be registered is the first to run.
        if status is None:
            libc.on_exit(libc["_exit"], None)
        else:
            libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)
        libc["__cxa_atexit"](libc.fflush, None, None)
