"""Copies single-assignment code. A transformation is a copy that treats some operations apart."""

from __future__ import annotations

from collections.abc import Sequence

from vyre_mlir import ir
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.ssa import Block, Branch, Custom, Loop, Op, Value


class Copier:
    """Adds copies of operations to `code`. `copies` has the latest copy of each value."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.copies: dict[Value, Value] = {}

    def __getitem__(self, value: ir.Expr) -> Value:
        """A value's copy. One that was never copied stands for itself."""
        assert isinstance(value, Value)
        return self.copies.get(value, value)

    def bind(self, originals: Sequence[Value], copies: Sequence[Value]) -> None:
        self.copies.update(zip(originals, copies, strict=True))

    def block(self, block: Block) -> list[Value]:
        """Copies the operations in line, and returns what they yield."""
        for op in block.ops:
            self.op(op)
        return [self[each] for each in block.yields]

    def op(self, op: Op) -> None:
        self.code.origin = op.origin
        match op:
            case Value():
                self.value(op)
            case Branch():
                self.branch(op)
            case Loop():
                self.loop(op)
            case Custom():
                self.custom(op)

    def value(self, value: Value) -> None:
        assert value.item is not None
        self.copies[value] = self.code.access(
            ir.map_operands(value.item, self.__getitem__), value.in_range
        )
        if value.below is not None:
            self.copies[value].below = self[value.below]

    def branch(self, branch: Branch) -> None:
        arms = []
        for arm in branch.arms:
            with self.code.block() as copy:
                copy.yields = self.block(arm)
            arms.append(copy)
        self.bind(branch.results, self.code.join(self[branch.condition], *arms))

    def loop(self, loop: Loop) -> None:
        with self.code.loop(self[loop.start], self[loop.stop]) as copy:
            carried = {each: copy.carry(self[each.initial]) for each in loop.carried}
            copy.running = loop.running and carried[loop.running]
            copy.trips = loop.trips and carried.get(loop.trips)
            insides = [each.inside for each in carried.values()]
            for each, after in zip(carried, self.trip(loop, copy, insides), strict=True):
                carried[each].next = after
        self.bind([each.final for each in carried], [each.final for each in carried.values()])

    def trip(self, loop: Loop, copy: Loop, state: Sequence[Value]) -> list[Value]:
        """Copies a loop's body as that of `copy`."""
        return self.step(loop, copy.counter, state)

    def step(self, loop: Loop, counter: Value, state: Sequence[Value]) -> list[Value]:
        """Copies one trip of a loop in line, and returns the next values of its variables."""
        self.bind([loop.counter, *(each.inside for each in loop.carried)], [counter, *state])
        self.block(loop.body)
        return [self[each.next] for each in loop.carried]

    def custom(self, custom: Custom) -> None:
        """Leaves out the pullback, since no copy but that of the log is differentiated."""
        self.bind(custom.results, [self[each] for each in custom.primals])
