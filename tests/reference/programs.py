"""Short ways to write the programs of these tests."""

import numpy as np

from vyre_mlir.ir import BufferDecl, DataType, Expr, MemoryOrdering, Node
from vyre_mlir.program import Program
from vyre_mlir.reference import interpret

ME, LANE = Expr.gid_x(), Expr.local_x()
GRID_BARRIER = Node.barrier_with_ordering(MemoryOrdering.GRID_SYNC)


def program(body, width=4, shared=(), **elements):
    """A program with a ReadWrite buffer of each element given, by default `out` of u32."""
    declared = enumerate((elements or {"out": DataType.U32}).items())
    buffers = [BufferDecl.read_write(name, binding, type) for binding, (name, type) in declared]
    buffers = [b.with_bytes_extraction(b.element == DataType.BYTES) for b in buffers]
    return Program.wrapped([*buffers, *shared], (width, 1, 1), body)


def words(*values):
    return np.array(values, np.uint32)


def out(body, count=4, width=4, **options):
    """What a program leaves in `count` zeroed words."""
    inputs = {"out": np.zeros(count, np.uint32)}
    return interpret(program(body, width, **options), inputs)["out"].tolist()
