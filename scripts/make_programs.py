"""Writes the small files in examples/programs, which the commands of the manual work on."""

import io
from pathlib import Path

import numpy as np

from vyre_mlir import BufferDecl, DataType, Expr, Node, Program
from vyre_mlir.ir import AllReduce, CollectiveOp

FOLDER = Path(__file__).parents[1] / "examples" / "programs"
COUNT = 8


def square() -> Program:
    """out[i] = x[i] * x[i]"""
    x = BufferDecl.read("x", 0, DataType.U32).with_count(COUNT)
    out = BufferDecl.output("out", 1, DataType.U32).with_count(COUNT)
    i = Expr.gid_x()
    value = Node.let_bind("value", Expr.load("x", i))
    store = Node.store("out", i, Expr.var("value") * Expr.var("value"))
    return Program.wrapped([x, out], (COUNT, 1, 1), [value, store])


def total() -> Program:
    """Replaces each element of x with its sum over all ranks."""
    x = BufferDecl.read_write("x", 0, DataType.U32).with_count(COUNT)
    return Program.wrapped([x], (COUNT, 1, 1), [AllReduce("x", CollectiveOp.SUM, 0)])


def files() -> dict[str, bytes]:
    array = io.BytesIO()
    np.save(array, np.arange(COUNT, dtype="<u4"))
    return {
        "square.vir": square().to_wire(),
        "total.vir": total().to_wire(),
        "x.npy": array.getvalue(),
    }


if __name__ == "__main__":
    for name, data in files().items():
        (FOLDER / name).write_bytes(data)
