"""Chooses how many lanes of a loop run at once."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.cpu.shapes import Shapes
from vyre_mlir.lowering.walk import known


def choose(loop: ir.Operation, native: int) -> Shapes | None:
    """The loop's shapes at its best width, or None if it should stay scalar."""
    lanes = known(loop.operands[1]) or 1
    if lanes < 3:
        return None
    most = 1 << (lanes - 1).bit_length()
    return Shapes(loop, min(most, native))
