"""Writes the bytes of a graph whose first node counts, and whose second squares."""

import sys

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node
from vyre_mlir.containers.records import Contract, GraphNode, Input, Lifetime, Output
from vyre_mlir.ir import Access

i, out = Expr.gid_x(), BufferDecl.output("out", 1, DataType.U32).with_count(4)
x = BufferDecl.read("x", 0, DataType.U32)
count = vy.Program.wrapped([out], (4, 1, 1), [Node.store("out", i, i + 1)])
square = vy.Program.wrapped(
    [x, out], (4, 1, 1), [Node.store("out", i, Expr.load("x", i) * Expr.load("x", i))]
)
made, read, result = (
    Contract(DataType.U32, (2, 2), access, lifetime)
    for access, lifetime in [
        (Access.READ_WRITE, Lifetime.INVOCATION),
        (Access.READ_ONLY, Lifetime.INVOCATION),
        (Access.READ_WRITE, Lifetime.OUTPUT),
    ]
)
nodes = (
    GraphNode("count", count, (), (Output("out", "numbers", made),)),
    GraphNode("square", square, (Input("x", 0, read),), (Output("out", "squares", result),)),
)
sys.stdout.buffer.write(vy.ProgramGraph((), nodes).to_wire())
