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
    """Convert linear indices to rows of x, y and z within `extents`. x varies fastest."""
    rest, x = np.divmod(linear, extents[0])
    z, y = np.divmod(rest, extents[1])
    return np.array([x, y, z], U32)


@dataclass(frozen=True)
class InvocationIds:
    """The ids of some invocations. Each array has a row for x, y and z, and a column for each."""

    invocation: Value
    workgroup: Value
    local: Value


@dataclass(frozen=True)
class Batch:
    """Consecutive workgroups that run together. Their invocations are numbered from 0, in order."""

    grid: Triple
    workgroup_size: Triple
    first: int
    count: int

    @cached_property
    def width(self) -> int:
        """The number of invocations in one workgroup."""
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
    """A non-empty set of a batch's invocations, whose `numbers` ascend.

    For the operand of a subgroup operation, `numbers` instead lists the invocations in which the
    operand is evaluated, which may repeat. `actors` then gives the caller of each evaluation.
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
        """Each invocation's workgroup, counted from the start of the batch."""
        return self.numbers // self.batch.width

    def thread(self, position: int) -> Triple:
        """The ids on x, y and z of the invocation at this position."""
        batch = self.batch
        workgroup, local = np.divmod(self.numbers[position], batch.width)
        start = coordinates(batch.first + workgroup, batch.grid) * batch.workgroup_size
        x, y, z = (start + coordinates(local, batch.workgroup_size)).tolist()
        return x, y, z

    def where(self, condition: Value) -> Invocations | None:
        """The invocations in which `condition` holds, or None if there are none."""
        holds = np.count_nonzero(condition)
        if holds == len(condition):
            return self
        return Invocations(self.batch, self.numbers[condition]) if holds else None

    def positions_in(self, outer: Invocations) -> Value | None:
        """The index of each of these invocations in `outer`, or None if `outer` lacks one."""
        if outer.is_whole:
            return self.numbers
        if outer not in self._positions:
            positions = outer.numbers[:-1].searchsorted(self.numbers)
            found = np.array_equal(outer.numbers[positions], self.numbers)
            self._positions[outer] = positions if found else None
        return self._positions[outer]


class Variable:
    """A variable, with a value for each of the invocations that declared it."""

    def __init__(self, name: str, active: Invocations, value: Value) -> None:
        self._name = name
        self._holders = active
        self._value = value
        self._is_shared = True  # If so, `_value` may be aliased, and must be copied before a write.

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
