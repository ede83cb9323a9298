"""Strip mining: runs a loop a *chunk* of iterations at a time, with other work between chunks."""

from collections.abc import Callable, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.editing import move_here
from vyre_mlir.lowering.optimize.unroll import UNROLL
from vyre_mlir.lowering.walk import at_start, before, body, definition


class Chunks:
    """The loop over the chunks of `loop`, whose place it takes."""

    def __init__(self, loop: ir.Operation, size: int, *, is_one: bool = False) -> None:
        self.loop, self.size, (self.start, stop) = loop, size, loop.operands[:2]
        with before(loop):
            self.trips = build.sub(build.max_(self.start, stop), self.start)
            self.count = build.constant(1) if is_one else build.div_up(self.trips, size)

    def run(self, each: Callable[..., Sequence[ir.Value]], *marks: str) -> list[ir.Value]:
        """Build the loop, and give its results to the users of the old one's.

        `each` takes the number of iterations before the chunk, and the carried values.
        """
        loop = self.loop
        uses = [
            (use.owner, use.operand_number, n)
            for n, it in enumerate(loop.results)
            for use in it.uses
        ]

        def chunk(number: ir.Value, *carried: ir.Value) -> Sequence[ir.Value]:
            outer = number.owner.owner
            outer.attributes[UNROLL] = build.attribute(1)
            for mark in marks:
                outer.attributes[mark] = ir.UnitAttr.get()
            return each(build.mul(number, self.size), *carried)

        with before(loop):
            results = build.loop(0, self.count, chunk, list(loop.operands)[3:])
        for user, position, number in uses:
            user.operands[position] = results[number]
        return results

    def left(self, done: ir.Value) -> ir.Value:
        return build.sub(build.max_(self.trips, done), done)

    def consume(
        self,
        done: ir.Value,
        carried: Sequence[ir.Value],
        unroll: int,
        reload: Callable[[ir.Value], dict[ir.Value, ir.Value]],
    ) -> list[ir.Value]:
        """Move the old loop here, between barriers, to run one chunk.

        `reload` takes the iteration's place in the chunk, and builds the values that replace some
        of the loop's own.
        """
        loop, slot = self.loop, body(self.loop).arguments[0]
        build.sync()
        first, count = build.add(self.start, done), build.min_(self.left(done), self.size)
        for position, value in enumerate([build.constant(0), count, loop.operands[2], *carried]):
            loop.operands[position] = value
        move_here([loop])
        build.sync()
        loop.attributes[UNROLL] = build.attribute(unroll)
        with at_start(body(loop)):
            counter = build.add(first, slot)
            slot.replace_all_uses_except(counter, definition(counter))
            for old, new in reload(slot).items():
                old.replace_all_uses_with(new)
        return list(loop.results)
