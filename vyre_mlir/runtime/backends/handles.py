"""Keeps a device's native objects where the back end can take them back.

A device can be destroyed only after all that was made on it, but kernels and arrays may be alive
to the very end. So they hold native objects only through handles, which can be emptied.
"""

import gc
from typing import Any

from vyre_mlir.runtime.backends.shutdown import keep_forever


class Handles:
    """The handles of one device. `make(objects)` gives a new one, which unpacks like a list."""

    def __init__(self) -> None:
        # Each device has a class of its own, by which its handles are found when the process ends.
        # A register of them would slow down every launch.
        class Handle(list[Any]):
            __slots__ = ()

        self.make: type[list[Any]] = Handle
        # A module's names are gone by the time that `empty_all` runs.
        self._unfreeze, self._all_objects = gc.unfreeze, gc.get_objects

    def empty_all(self) -> None:
        self._unfreeze()
        for found in self._all_objects():
            if type(found) is self.make:
                found.clear()

    def never_release(self) -> None:
        """From now on, dropping a handle leaves its objects alive."""
        self.make.__del__ = _keep_contents  # type: ignore[attr-defined]


def _keep_contents(handle: list[Any], keep: Any = keep_forever) -> None:
    keep(handle.copy())
