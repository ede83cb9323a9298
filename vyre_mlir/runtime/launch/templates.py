"""Launches that are checked and recorded once, and then submitted on any memory of those sizes."""

import copy
from collections.abc import Sequence

from vyre_mlir.runtime.backends.commands import Command, Dispatch
from vyre_mlir.runtime.backends.interface import Allocation, Placement
from vyre_mlir.runtime.launch.memory import Pool, Storage
from vyre_mlir.runtime.launch.recording import Recording

_MOST_ENCODINGS = 256


class _Number(int):
    """A stand-in's handle. It has a class of its own, since a back end's handles may be numbers."""


class StandIn(Storage):
    """Holds the place of the memory with this number."""

    def __init__(self, pool: Pool, number: int, size: int) -> None:
        super().__init__(pool, Allocation(_Number(number), None, size, Placement.DEVICE), size)

    def __del__(self, *_: object) -> None:
        """It has no memory to give back."""


class Template(Recording):
    """A recording of dispatches on `StandIn`s. It keeps none of the memory that they stand for."""

    def submit_on(self, storages: Sequence[Storage]) -> None:
        """Start the commands, with each stand-in replaced by the storage of its number."""
        filled, encodings = copy.copy(self), self.pool.encodings
        # Encoding is slow, and the pool hands out the same memory again and again.
        key = (self, *[id(it.handle) for it in storages])
        filled._commands, filled._encoded = encodings.get(key) or (self._filled(storages), None)
        is_new = filled._encoded is None
        filled._used = [*self._used, *storages]
        filled._mapped = self._mapped + [it for it in storages if it.mapped is not None]
        filled._heads = {}
        for written in self._heads:
            if type(written) is StandIn:
                filled.will_write(storages[written.handle])
        filled.submit()
        if is_new and not any(it.whole or it.is_exposed for it in storages):
            if len(encodings) >= _MOST_ENCODINGS:
                encodings.clear()
            encodings[key] = filled._commands, filled._encoded

    def _filled(self, storages: Sequence[Storage]) -> list[Command]:
        return [
            Dispatch(
                *command[:3],
                [storages[it].handle if type(it) is _Number else it for it in command[3]],
            )
            if type(command) is Dispatch
            else command
            for command in self._commands
        ]
