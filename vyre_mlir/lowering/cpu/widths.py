"""Chooses how many lanes of a loop run at once, and whether it gets a second version."""

from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.cpu.flow import LOOPS, trip_count, work
from vyre_mlir.lowering.cpu.guesses import Guesses
from vyre_mlir.lowering.cpu.shapes import Shapes
from vyre_mlir.lowering.walk import nested, setting

_LARGE_BYTES = 1 << 17
HOT_WORK = 1 << 20  # In ops run. Below this, more code would take longer to compile than it saves.
_MOST_REGISTERS = 16
_MOST_OPS = 600  # For a loop's body, counted once for each register that a value takes.


class Choice(NamedTuple):
    shapes: Shapes
    guesses: Guesses | None = None

    @property
    def usual(self) -> Shapes:
        return self.guesses or self.shapes


def fixed(loop: ir.Operation, width: int) -> Choice | None:
    """`width` lanes at a time, with a second version if there is anything to guess."""
    if width == 1:
        return None
    guesses = Guesses(loop, width)
    return Choice(Shapes(loop, width), guesses) if guesses.tests else Choice(guesses)


class Chooser:
    def __init__(self, stage: ir.Operation, native: int) -> None:
        self.native = native
        # The grid is not known, but it goes with the buffers. 0 bytes means any number.
        sizes = [setting(op, "bytes") for op in nested(stage, "vyre.binding")]
        self.may_be_large = any(not 0 < size < _LARGE_BYTES for size in sizes)

    def choose(self, loop: ir.Operation) -> Choice | None:
        """None leaves the loop scalar."""
        lanes = trip_count(loop) or 1
        if lanes < 3:
            return None
        most = 1 << (lanes - 1).bit_length()
        width = min(most, self.native)
        if not self.may_be_large and work(loop) < HOT_WORK:
            return Choice(Shapes(loop, width))
        ops = nested(loop)[:-1]
        narrow = fixed(loop, width)
        if narrow is None or not self.gains_from_more(narrow.usual, ops):
            return narrow
        registers = min(_MOST_REGISTERS, max(1, _MOST_OPS // _vector_ops(narrow.usual, ops)))
        wide = min(most, self.native << registers.bit_length() - 1)
        while wide > width:
            choice = fixed(loop, wide)
            if (
                choice
                and lanes % wide == 0
                and _obstacles(choice.usual, ops) <= _obstacles(narrow.usual, ops)
            ):
                return choice
            wide //= 2
        return narrow

    @staticmethod
    def gains_from_more(shapes: Shapes, ops: list[ir.Operation]) -> bool:
        """Several registers hide the latency of an inner loop, and share its scalar work."""
        loops = [op for op in ops if op.name in LOOPS]
        has_atomics = any(op.name in ("vyre.update", "vyre.swap_if") for op in ops)
        return bool(loops) and not has_atomics and not any(map(shapes.diverges, loops))


def _vector_ops(shapes: Shapes, ops: list[ir.Operation]) -> int:
    return 1 + sum(len(op.results) > 0 and shapes.of(op.results[0]) is None for op in ops)


def _obstacles(shapes: Shapes, ops: list[ir.Operation]) -> int:
    """How many masks and gathers there are."""
    branches = sum(len(op.regions) > 0 and shapes.diverges(op) for op in ops)
    accesses = (op for op in ops if op.name in ("vyre.fetch", "vyre.read", "vyre.write"))
    return branches + sum(shapes.of(op.operands[1]) is None for op in accesses)
