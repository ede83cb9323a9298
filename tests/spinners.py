"""Gives the tests back the cores that an open lavapipe takes.

Two of IREE's threads wait on Vulkan semaphores, and Mesa makes them spin. On two cores they would
leave each test a third of one.
"""

import contextlib
import os
import threading

import psutil

NICENESS = 12


def is_spinning(thread):
    """It reads the clock and yields, so the kernel has much of its time."""
    return thread.system_time > max(0.1, thread.user_time / 2)


def demote_spinners(stopped):
    root = psutil.Process()
    while not stopped.wait(0.7):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):  # It may have ended.
                for thread in filter(is_spinning, process.threads()):
                    if thread.id != process.pid:
                        os.setpriority(os.PRIO_PROCESS, thread.id, NICENESS)


def watch_for_spinners():
    """Covers this process and its descendants, until the function returned is called."""
    stopped = threading.Event()
    threading.Thread(target=demote_spinners, args=[stopped], daemon=True).start()
    return stopped.set
