"""Launches on the same arrays as an earlier one, which submit its commands again.

That saves checking the arguments and recording the commands, which is most of a launch's cost.
Small values that are passed as `bytes` may differ from one such launch to the next.
"""

import collections
import contextlib
import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from vyre_mlir.runtime.array import Array, storage_of
from vyre_mlir.runtime.launch.binding import Arguments, grid_key
from vyre_mlir.runtime.launch.choosing import Choice, Chooser
from vyre_mlir.runtime.launch.memory import SMALL_BYTES, Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.launch.transfer import read_head

_MOST_KEYS = 64
# Small values in mapped memory cannot be replaced while a launch reads them, so several
# recordings take turns.
_MOST_OF_A_KEY = 8


@dataclass(slots=True)
class _Repeat:
    recording: Recording
    ticket: int
    contents: dict[str, bytes]  # The small values that the recording holds, by buffer.
    in_memory: dict[str, Storage]  # Where those of them lie that a stage reads from a buffer.
    pushed_arrays: dict[str, Storage]  # The device arrays whose first words the host reads.
    chooser: Chooser | None  # None if the small values cannot change the choice.
    choice: Choice
    watches: list[weakref.ref[Array]]  # They remove this entry when one of its arrays is dropped.


def _describe(values: Mapping[str, Any], grid: object) -> tuple[Hashable, dict[str, bytes]] | None:
    """A key for the commands, and the small values; None if any other host data takes part."""
    if type(values) is not dict:
        return None
    key, contents = [*grid_key(grid), *values], {}
    for name, value in values.items():
        if type(value) is Array:
            key.append(id(value))
        elif type(value) is bytes and len(value) <= SMALL_BYTES:
            key.append(-len(value))
            contents[name] = value
        else:
            return None
    return tuple(key), contents


class Series(collections.deque[_Repeat]):
    """The recordings of launches on one set of arrays, oldest first. None outlives an array.

    A thread takes one out while it uses it, so none is ever shared. Those for another
    choice of versions than the latest are set aside, so that they cost a launch nothing.
    """

    def __init__(self) -> None:
        super().__init__(maxlen=_MOST_OF_A_KEY)
        self._aside: collections.deque[_Repeat] = collections.deque(maxlen=2 * _MOST_OF_A_KEY)

    def clear(self) -> None:
        super().clear()
        self._aside.clear()

    def submit(self, contents: dict[str, bytes]) -> bool:
        """Start a launch with these small values if its commands are at hand, and say whether."""
        try:
            repeat = self.popleft()
        except IndexError:
            return False
        recording = repeat.recording
        for name, storage in repeat.pushed_arrays.items():
            contents[name] = read_head(storage)
        if contents != repeat.contents:
            if repeat.chooser and (choice := repeat.chooser.choose(contents)) != repeat.choice:
                self._aside.append(repeat)
                self._bring_back(choice)
                return self.submit(contents)
            if repeat.in_memory and not recording.pool.queue.has_finished(repeat.ticket):
                self.appendleft(repeat)
                return False
            for name, storage in repeat.in_memory.items():
                storage.write(contents[name])
            recording.replace_uniforms(contents)
            repeat.contents = contents
        repeat.ticket = recording.submit()
        self.append(repeat)
        return True

    def _bring_back(self, choice: Choice) -> None:
        with contextlib.suppress(IndexError):  # Another thread may be doing the same.
            for _ in range(len(self._aside)):
                repeat = self._aside.popleft()
                (self if repeat.choice == choice else self._aside).append(repeat)


class Repeats:
    """One kernel's recordings."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Series] = {}
        self._alive: weakref.WeakValueDictionary[int, Series] = weakref.WeakValueDictionary()

    def clear(self) -> None:
        """Drop every recording, even from a series that someone else holds."""
        for series in list(self._alive.values()):
            series.clear()
        self._kept.clear()

    def find(
        self, values: Mapping[str, Any], grid: object
    ) -> tuple[Series, dict[str, bytes]] | None:
        """The recordings that suit this launch, and its small values."""
        if (described := _describe(values, grid)) is None:
            return None
        try:
            return self._kept[described[0]], described[1]
        except (LookupError, TypeError):  # A bad grid may not be hashable.
            return None

    def keep(
        self,
        values: Mapping[str, Any],
        grid: object,
        arguments: Arguments,
        recording: Recording,
        ticket: int,
    ) -> None:
        """Keep a launch that was submitted, for as long as all its arrays live."""
        if (described := _describe(values, grid)) is None:
            return
        (key, contents), kept = described, self._kept
        chooser, _, memory, uniforms = arguments
        in_memory = {name: memory[name] for name in contents if name in memory}
        pushed = {name: values[name] for name in uniforms if name not in contents}
        pushed_arrays = {name: storage_of(it, it.device) for name, it in pushed.items()}
        contents |= {name: uniforms[name] for name in pushed_arrays}
        arrays = [it for it in values.values() if type(it) is Array]
        if len(kept) >= _MOST_KEYS:
            kept.clear()
        series = kept.setdefault(key, Series())
        self._alive[id(series)] = series

        def drop(_: object) -> None:
            kept.pop(key, None)
            series.clear()  # Someone else may still hold it.

        watches = [weakref.ref(array, drop) for array in arrays]
        choosing = chooser if chooser.reads_words else None, chooser.choose(uniforms)
        series.append(
            _Repeat(recording, ticket, contents, in_memory, pushed_arrays, *choosing, watches)
        )
