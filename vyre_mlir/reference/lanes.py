"""Sets of invocations that run in lockstep, their ids and their variables."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vyre_mlir.errors import KernelFault
from vyre_mlir.reference.values import U32, Value, common_kind, spread

Triple = tuple[int, int, int]

SUBGROUP_SIZE = 32


def coordinates(linear: Value, extents: Triple) -> Value:
    """Rows x, y and z of the places whose linear indices are given; x runs fastest."""
    rest, x = np.divmod(linear, extents[0])
    z, y = np.divmod(rest, extents[1])
    return np.array([x, y, z], U32)


@dataclass(frozen=True)
class InvocationIds:
    """The ids of some invocations: in each array, a row for x, y and z."""

    invocation: Value
    workgroup: Value
    local: Value


@dataclass(frozen=True)
class Batch:
    """Consecutive workgroups of a grid. Its lanes are numbered from 0, workgroup by workgroup."""

    grid: Triple
    workgroup_size: Triple
    first: int
    count: int

    @cached_property
    def width(self) -> int:
        """The lanes in one workgroup."""
        return math.prod(self.workgroup_size)

    def __len__(self) -> int:
        return self.count * self.width

    def ids(self) -> InvocationIds:
        workgroups = coordinates(self.first + np.arange(self.count), self.grid)
        workgroup = workgroups.repeat(self.width, axis=1)
        local = np.tile(coordinates(np.arange(self.width), self.workgroup_size), self.count)
        invocation = workgroup * np.array(self.workgroup_size, U32)[:, None] + local
        return InvocationIds(invocation, workgroup, local)


class Invocations:
    """Some lanes of a batch: at least one, in ascending order.

    For a subgroup operand they are instead the lanes in which it is evaluated, which may repeat,
    and `actors` holds the lane on whose behalf that happens.
    """

    def __init__(self, batch: Batch, numbers: Value, actors: Value | None = None) -> None:
        self.batch = batch
        self.numbers = numbers
        self.actors = numbers if actors is None else actors
        self.is_whole = actors is None and len(numbers) == len(batch)
        self._positions: dict[Invocations, Value | None] = {}

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def workgroups(self) -> Value:
        """Each lane's workgroup, counted from the start of the batch."""
        return self.numbers // self.batch.width

    def where(self, condition: Value) -> Invocations | None:
        """The lanes in which `condition` holds, if there are any."""
        holds = np.count_nonzero(condition)
        if holds == len(condition):
            return self
        return Invocations(self.batch, self.numbers[condition]) if holds else None

    def positions_in(self, outer: Invocations) -> Value | None:
        """Where each of these lanes stands among `outer`, or None if one is missing there."""
        if outer.is_whole:
            return self.numbers
        if outer not in self._positions:
            positions = outer.numbers[:-1].searchsorted(self.numbers)
            found = np.array_equal(outer.numbers[positions], self.numbers)
            self._positions[outer] = positions if found else None
        return self._positions[outer]


class Variable:
    """A variable, in the lanes that bound it."""

    def __init__(self, name: str, active: Invocations, value: Value) -> None:
        self._name = name
        self._holders = active
        self._value = value
        self._is_shared = True  # Whether something else may hold `_value`.

    def read(self, active: Invocations) -> Value:
        if active is not self._holders:
            positions = self._positions(active)
            if len(self._value) > 1:
                return self._value[positions]
        self._is_shared = True
        return self._value

    def write(self, active: Invocations, value: Value) -> None:
        if active is self._holders:
            self._value, self._is_shared = value, True
            return
        whole, part = common_kind(spread(self._value, len(self._holders)), value)
        self._value = whole.copy() if self._is_shared else whole
        self._value[self._positions(active)] = part
        self._is_shared = False

    def _positions(self, active: Invocations) -> Value:
        positions = active.positions_in(self._holders)
        if positions is None:
            raise unbound(self._name)
        return positions


def unbound(name: str) -> KernelFault:
    return KernelFault(
        f"variable {name!r} is needed in an invocation that never bound it. A subgroup operand is "
        "evaluated in all 32 lanes, and an invocation that returned runs again after a grid "
        "barrier",
        fix="bind the variable before the branch or the Return",
    )
