"""A histogram of data that is split among MPI ranks, which first find its overall range.

Usage: mpiexec -n 4 python examples/histogram_mpi.py [DEVICE]
"""

import sys

import numpy as np
from mpi4py import MPI

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node
from vyre_mlir.ir import AllReduce, CollectiveOp

BINS, VALUES = 16, 1_000_003


def histogram():
    buffers = [
        BufferDecl.read("values", 0, DataType.U32),
        BufferDecl.read_write("low", 1, DataType.U32).with_count(1),
        BufferDecl.read_write("high", 2, DataType.U32).with_count(1),
        BufferDecl.output("counts", 3, DataType.U32).with_count(BINS),
    ]
    index = Expr.gid_x()
    is_inside, value = index.lt(Expr.buf_len("values")), Expr.load("values", index)
    low, high = Expr.load("low", 0), Expr.load("high", 0)
    find_range = [
        Node.let_bind("old_low", Expr.atomic_min("low", 0, value)),
        Node.let_bind("old_high", Expr.atomic_max("high", 0, value)),
    ]
    count = [
        Node.let_bind("bin", (value - low).div((high - low).div(BINS) + 1)),
        Node.let_bind("old_count", Expr.atomic_add("counts", Expr.var("bin"), 1)),
    ]
    body = [
        Node.if_then(is_inside, find_range),
        AllReduce("low", CollectiveOp.MIN),
        AllReduce("high", CollectiveOp.MAX),
        Node.if_then(is_inside, count),
        AllReduce("counts", CollectiveOp.SUM),
    ]
    return vy.Program.wrapped(buffers, (256, 1, 1), body)


def main(device="auto"):
    world = MPI.COMM_WORLD
    # A real rank would read only its own share. Here each generates all the data, for the check.
    values = np.random.default_rng(0).gamma(4, 1000, VALUES).astype(np.uint32)
    share = np.array_split(values, world.size)[world.rank]

    kernel = vy.compile(histogram(), device, comm=world)
    result = kernel.run({"values": share, "low": [2**32 - 1], "high": [0]})

    low, counts = result["low"][0], result["counts"]
    width = np.ptp(values) // BINS + 1
    expected, _ = np.histogram(values, values.min() + width * np.arange(BINS + 1))
    np.testing.assert_array_equal(counts, expected)
    if world.rank == 0:
        print(f"{counts.sum():,} values on {world.size} rank(s), the first on {kernel.device}")
        for number, count in enumerate(counts):
            bar = "#" * round(50 * (count / counts.max()))
            print(f"{low + number * width:>7,} {count:>8,} {bar}")


if __name__ == "__main__":
    main(*sys.argv[1:])
