"""The race checker, which follows the happens-before order of a run's accesses.

Within a stage, two accesses by different invocations are ordered only if they come from one
workgroup with a barrier between them. Unordered accesses to one element race when one of them
changes it and they are not both atomic. Two stores race when their values differ.

Accesses are logged and examined in bulk. Of all the accesses of one sort to an element, three are
enough to detect a race with any later one (see `_witnesses`). The log is trimmed to those, so its
size stays in proportion to the buffers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of
from vyre_mlir.reference.invocations import Batch, Invocations, coordinates
from vyre_mlir.reference.reports import Race, RacingAccess
from vyre_mlir.reference.values import U64, Value, bytes_of

_LOG_ROWS = 1 << 18
_ROW = np.dtype(
    [
        ("address", "i8"),
        ("invocation", "i8"),
        ("epoch", "i8"),  # Shared by the accesses of one workgroup between two of its barriers.
        ("value", "u8"),
        ("statement", "i4"),
        ("action", "u1"),
        ("changed", "?"),
    ]
)


class Action(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC = 2


@dataclass
class _Log:
    declaration: ir.BufferDecl
    # An address is the element's index plus `pitch` times the workgroup copy that it is in.
    pitch: int
    parts: list[Value] = field(default_factory=list)
    room: int = _LOG_ROWS


class Monitor:
    """Logs the memory accesses of one run, and finds the races among them."""

    _batch: Batch
    _epochs: Value
    _statement: int

    def __init__(self, program: tuple[ir.Node, ...]) -> None:
        self._statements = list(ir.walk_nodes(program))
        self._numbers = {id(node): number for number, node in enumerate(self._statements)}
        effects = effects_of(program)
        self._written = effects.writes | effects.updates  # Only these buffers can have a race.
        self._logs: dict[str, _Log] = {}
        self._races: dict[tuple[Any, ...], Race] = {}
        self._next_epoch = 0

    def start_batch(self, batch: Batch) -> None:
        self._batch = batch
        self._epochs = self._fresh_epochs()

    def start_statement(self, statement: ir.Node) -> None:
        self._statement = self._numbers[id(statement)]

    def barrier(self, actors: Invocations) -> None:
        self._epochs[actors.workgroups] = self._fresh_epochs()[actors.workgroups]

    def end_batch(self) -> None:
        for name, log in list(self._logs.items()):
            if log.declaration.access is ir.Access.WORKGROUP:
                self._examine(self._logs.pop(name))

    def end_stage(self) -> None:
        while self._logs:
            self._examine(self._logs.popitem()[1])

    def record(
        self,
        buffer: ir.BufferDecl,
        pitch: int,
        action: Action,
        addresses: Value,
        actors: Value,
        before: Value | None = None,
        after: Value | None = None,
    ) -> None:
        """Log an access to each address. A write also gives the value before and after it."""
        if buffer.name not in self._written:
            return
        rows = np.zeros(len(addresses), _ROW)
        rows["address"] = addresses
        rows["invocation"] = actors + self._batch.first * self._batch.width
        rows["epoch"] = self._epochs[actors // self._batch.width]
        rows["statement"] = self._statement
        rows["action"] = action
        if before is not None and after is not None:
            rows["changed"] = before != after
            if action is Action.STORE:
                rows["value"] = _digest(after)
        log = self._logs.setdefault(buffer.name, _Log(buffer, pitch))
        log.parts.append(rows)
        log.room -= len(rows) + 8  # The 8 allows for the overhead of an array.
        if log.room < 0:
            log.parts = [self._examine(log)]
            log.room = max(_LOG_ROWS, len(log.parts[0]))

    def races(self) -> list[Race]:
        """The races so far, including those of a stage that a fault has cut short."""
        self.end_stage()
        return [self._races[key] for key in sorted(self._races)]

    def _fresh_epochs(self) -> Value:
        self._next_epoch += self._batch.count
        return np.arange(self._next_epoch - self._batch.count, self._next_epoch)

    def _examine(self, log: _Log) -> Value:
        """Record the races in a log, and return the rows that a later access could race with."""
        rows = np.concatenate(log.parts)
        address, epoch, invocation = rows["address"], rows["epoch"], rows["invocation"]
        sorts = 2 * rows["action"] + rows["changed"]
        keep = np.zeros(len(rows), bool)
        # First compare different workgroups, which are never ordered. Then compare the invocations
        # of one workgroup, which are unordered within an epoch.
        for groups, actors, is_open in (
            (_group(address), invocation // self._batch.width, True),
            (_group(address, epoch), invocation, np.isin(epoch, self._epochs)),
        ):
            for first, second in _conflicts(rows, groups, actors):
                self._note(log, rows[first], rows[second])
            for sort in np.unique(sorts):
                found = np.concatenate(_witnesses(rows, groups, actors, (sorts == sort) & is_open))
                keep[found[found >= 0]] = True
        return rows.compress(keep)

    def _note(self, log: _Log, first: Value, second: Value) -> None:
        """Keep one race for each pair of statements."""
        pairs = np.sort([first["statement"], second["statement"]], axis=0)
        for position in np.unique(pairs, axis=1, return_index=True)[1]:
            key = (log.declaration.name, *pairs[:, position].tolist())
            if key not in self._races:
                element = int(first["address"][position]) % log.pitch
                sides = self._side(first[position]), self._side(second[position])
                self._races[key] = Race(log.declaration.name, element, *sides)

    def _side(self, row: Any) -> RacingAccess:
        workgroup, local = np.divmod(row["invocation"], self._batch.width)
        return RacingAccess(
            Action(row["action"]).name.lower(),
            self._statements[row["statement"]],
            tuple(coordinates(workgroup, self._batch.grid).tolist()),
            tuple(coordinates(local, self._batch.workgroup_size).tolist()),
        )


def _digest(cells: Value) -> Value:
    """A 64-bit key for comparing stored values: the value itself, or a hash if it is wider."""
    if cells.dtype.kind == "u":
        return cells
    weights = np.full(cells.itemsize, 0x9E37_79B9_7F4A_7C15, U64).cumprod()
    return np.asarray(bytes_of(cells) @ weights)


def _group(*keys: Value) -> Value:
    """Number the rows densely, so that two rows get one number exactly if all their keys agree."""
    order = np.lexsort(keys)
    starts = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    groups = np.zeros(len(order), np.intp)
    groups[order[1:]] = starts.cumsum()
    return groups


def _witnesses(rows: Value, groups: Value, actors: Value, among: Value) -> list[Value]:
    """For each group: its first row, the first by another actor, and the first with another value.

    Only the rows marked in `among` count, and -1 stands for none. If any later row differs in actor
    from some row of the group, it differs in actor from one of these witnesses. The same holds for
    differing in both actor and value, provided that no two rows of the group already differ so.
    """

    def earliest(candidates: Value) -> Value:
        found = np.full(groups.max() + 1, -1)
        found[groups[candidates[::-1]]] = candidates[::-1]
        return found

    members = np.flatnonzero(among)
    first = earliest(members)
    leaders = first[groups[members]]
    others = (earliest(members[key[members] != key[leaders]]) for key in (actors, rows["value"]))
    return [first, *others]


def _conflicts(rows: Value, groups: Value, actors: Value) -> Iterator[tuple[Value, Value]]:
    """Pairs of rows that race, the earlier first. Every group with a race gives at least one."""
    loads, stores, atomics = (rows["action"] == action for action in Action)
    changed, values = rows["changed"], rows["value"]
    for these, those in (
        (changed, loads),
        (changed & stores, atomics),
        (changed & atomics, stores),
        (stores, stores),
    ):
        suspects = np.flatnonzero(those)
        if not len(suspects) or not these.any():
            continue
        for witnesses in _witnesses(rows, groups, actors, these):
            rivals = witnesses[groups[suspects]]
            racing = (rivals >= 0) & (actors[rivals] != actors[suspects])
            if these is those:
                racing &= values[rivals] != values[suspects]
            if racing.any():
                yield np.minimum(rivals, suspects)[racing], np.maximum(rivals, suspects)[racing]
