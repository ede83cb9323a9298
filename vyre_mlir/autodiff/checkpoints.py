"""Gives each trip of a loop its variables again, from the last trip to the first.

A short loop stores them all. Any other keeps checkpoints in a fixed amount of memory. Write the
trip's number in base 16: there is a slot for each position and digit, and a trip goes to the slot
of its lowest digit that is not zero. When trip k + 1 is done, the trip that is less by one in that
digit is still in its slot, and trip k is recomputed from there. So n trips cost n log₁₆ n steps.
"""

from __future__ import annotations

from collections.abc import Sequence

from vyre_mlir import ir
from vyre_mlir.autodiff.code import element_for, from_bits, to_bits
from vyre_mlir.autodiff.copying import Copier
from vyre_mlir.autodiff.ssa import Loop, Value, constant
from vyre_mlir.ir import Expr


class Checkpoints:
    """The tape of one loop, whose digits have `bits` bits. An array that is never read goes."""

    def __init__(self, copier: Copier, loop: Loop, trips: Value, bits: int) -> None:
        self._copier, self._code, self._loop, self._bits = copier, copier.code, loop, bits
        most = ir.U32_MAX if loop.most_trips is None else loop.most_trips
        self._is_whole = most <= 4 << bits
        levels = -(-most.bit_length() // bits)
        slots = max(most, 1) if self._is_whole else 1 + levels * ((1 << bits) - 1)
        self._trips = trips
        self._arrays = [self._array(each.initial, slots) for each in loop.carried]
        initial = [copier[each.initial] for each in loop.carried]
        self._store(constant(0), initial)
        if self._is_whole:
            self._advance(constant(0), self._code(trips.max(1) - 1), initial)

    def _array(self, value: Value, slots: int) -> ir.Local:
        array = ir.Local(self._code.fresh("tape"), element_for(value.kind), slots)
        self._code.declare(array, is_outermost=True)
        return array

    def state(self, trip: Value) -> list[Value]:
        """The variables at the start of a trip. All later trips must have been asked for."""
        if self._is_whole:
            return self._load(trip)
        code, later = self._code, self._code(trip + 1)
        unit = Expr.u32(1) << later.ctz() / self._bits * self._bits
        known = code(Expr.select(later.eq(self._trips), 0, later - unit))
        return self._advance(known, trip, self._load(known))

    def _advance(self, first: Value, last: Value, state: Sequence[Value]) -> list[Value]:
        code, start = self._code, self._copier[self._loop.start]
        with code.loop(first, last) as replay:
            carried = [replay.carry(each) for each in state]
            insides = [each.inside for each in carried]
            after = self._copier.step(self._loop, code(start + replay.counter), insides)
            self._store(code(replay.counter + 1), after)
            for each, value in zip(carried, after, strict=True):
                each.next = value
        return [each.final for each in carried]

    def _slot(self, trip: Value) -> Value:
        if self._is_whole or trip.number == 0:
            return trip
        level, greatest = trip.ctz() / self._bits, (1 << self._bits) - 1
        digit = (trip >> level * self._bits) & greatest
        return self._code(Expr.select(trip.eq(0), 0, level * greatest + digit))

    def _store(self, trip: Value, state: Sequence[Value]) -> None:
        code, slot = self._code, self._slot(trip)
        for array, value in zip(self._arrays, state, strict=True):
            code(ir.Store(array.buffer, slot, to_bits(code, value, array.element)))

    def _load(self, trip: Value) -> list[Value]:
        code, slot = self._code, self._slot(trip)
        return [
            from_bits(code, code(ir.Load(array.buffer, slot)), each.initial.kind)
            for array, each in zip(self._arrays, self._loop.carried, strict=True)
        ]
