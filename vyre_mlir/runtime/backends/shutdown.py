"""Ends the process in order while devices are open.

1. Python's exit handlers run, and any of them may use a device.
2. The `last_steps` wait for each device's work, and shut other threads out.
3. Python drops its modules. Destructors may still use a device.
4. The devices close. By now no other thread can run Python, so none can touch their memory.
5. The exit handlers of C libraries run. NVIDIA's driver and Vulkan's validation layer free their
   state in those, so the threads of a device that was still open would crash.
"""

import atexit
import contextlib
import ctypes
import signal
import sys
from collections.abc import Callable

_Step = Callable[[], None]


class _Steps:
    """Runs its steps when it is dropped."""

    def __init__(self, steps: list[_Step]) -> None:
        self._steps = steps

    def __del__(self) -> None:
        for step in self._steps:
            step()


last_steps: list[_Step] = []
closing_steps: list[_Step] = []  # These must use no module's names, which may be gone.

# `atexit` drops the handlers' arguments only when all the handlers have run.
atexit.register(id, _Steps(last_steps))
# Python empties `sys` after every other module.
vars(sys)["_vyre_mlir_closing_steps"] = _Steps(closing_steps)

# Adds a reference to its argument, which is then never dropped, even at exit.
keep_forever: Callable[[object], None] = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("Py_IncRef", ctypes.pythonapi)
)


def fail_at_exit(message: str) -> None:
    """From one of the last steps, write to standard error and make the exit status 1."""
    with contextlib.suppress(OSError, ValueError):  # The stream may have been closed.
        print(message, file=sys.stderr, flush=True)
    # When a handler calls `exit` again, glibc runs the remaining handlers and takes the new status.
    _call_after_python("exit", 1)


def interrupt_at_exit() -> None:
    """From one of the last steps, end the process as Python does after an uncaught Ctrl-C."""
    _call_after_python("raise", signal.SIGINT)


def _call_after_python(function: str, argument: int) -> None:
    """Make a function of the C library its first exit handler."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc[function], ctypes.c_void_p(argument), None)
