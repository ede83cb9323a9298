"""Launches on the same arrays as an earlier one, which submit its commands again.

That saves checking the arguments and recording the commands, which is most of a launch's cost.
"""

import collections
import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.memory import SMALL_BYTES, Block

_MOST_KEYS = 64
_MOST_OF_A_KEY = 8  # Launches whose scalars differ need a recording each while they are running.


def grid_key(grid: object) -> tuple[Hashable, ...]:
    """Tells (1,) from (1.0,), which is equal to it but is no grid."""
    return (grid, *map(type, grid)) if type(grid) is tuple else (grid, type(grid))


@dataclass(slots=True)
class _Repeat:
    recording: Recording
    ticket: int
    scalars: list[bytes]
    blocks: list[Block]  # Where the scalars lie.
    watches: list[weakref.ref[Array]]  # The end of any of its arrays removes it.


def _describe(values: Mapping[str, Any], grid: object) -> tuple[Hashable, list[bytes]] | None:
    """All that the commands depend on, and the scalars; None if other host data takes part."""
    if type(values) is not dict:
        return None
    key, scalars = [*grid_key(grid), *values], []
    for value in values.values():
        if type(value) is Array:
            key.append(id(value))
        elif type(value) is bytes and len(value) <= SMALL_BYTES:
            key.append(-len(value))
            scalars.append(value)
        else:
            return None
    return tuple(key), scalars


class Repeats:
    """A thread takes a recording out while it uses it, so threads never share one."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, collections.deque[_Repeat]] = {}

    def submit(self, values: Mapping[str, Any], grid: object) -> bool:
        """Start the launch, if its commands are at hand."""
        if (described := _describe(values, grid)) is None:
            return False
        key, scalars = described
        try:
            oldest_first = self._kept[key]
            repeat = oldest_first.popleft()
        except (LookupError, TypeError):  # A bad grid may not be hashable.
            return False
        if repeat.scalars != scalars:
            if not repeat.recording.pool.queue.has_finished(repeat.ticket):
                oldest_first.appendleft(repeat)
                return False
            for block, data in zip(repeat.blocks, scalars, strict=True):
                block.write(data)
            repeat.scalars = scalars
        repeat.ticket = repeat.recording.submit()
        oldest_first.append(repeat)
        return True

    def keep(
        self,
        values: Mapping[str, Any],
        grid: object,
        blocks: Mapping[str, Block],
        recording: Recording,
        ticket: int,
    ) -> None:
        """Keep a launch that was submitted, for as long as all its arrays live."""
        if (described := _describe(values, grid)) is None:
            return
        (key, scalars), kept = described, self._kept
        places = [blocks[name] for name, it in values.items() if type(it) is bytes]
        arrays = [it for it in values.values() if type(it) is Array]
        watches = [weakref.ref(array, lambda _: kept.pop(key, None)) for array in arrays]
        repeat = _Repeat(recording, ticket, scalars, places, watches)
        if len(kept) >= _MOST_KEYS:
            kept.clear()
        kept.setdefault(key, collections.deque(maxlen=_MOST_OF_A_KEY)).append(repeat)
