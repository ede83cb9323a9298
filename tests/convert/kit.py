"""Shorthand for writing a program, and for comparing a device with the interpreter on it."""

import numpy as np

import vyre_mlir as vy
from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, MemoryOrdering, Node, UnaryOp, UnOp
from vyre_mlir.reference.compare import differences

GID, LID, GROUP = Expr.gid_x(), Expr.local_x(), Expr.workgroup_x()
GRID_BARRIER = Node.barrier_with_ordering(MemoryOrdering.GRID_SYNC)
var, load, cast = Expr.var, Expr.load, Expr.cast
let, assign, store = Node.let_bind, Node.assign, Node.store
loop, barrier, return_ = Node.loop_for, Node.barrier(), Node.return_()


def when(condition, *then, otherwise=()):
    return Node.if_then_else(condition, then, otherwise)


def untyped(value):
    """The same value, with a type that the validator cannot infer and so accepts anywhere."""
    return Expr.select(1, value, UnOp(UnaryOp.UNPACK4_LOW, Expr.u32(0)))


def program(*entry, size=64, read=(), change=(), shared=()):
    """`read` and `change` map names to element types, and `shared` to a count and a type."""
    declared = [(name, Access.READ_ONLY, element) for name, element in dict(read).items()]
    declared += [(name, Access.READ_WRITE, element) for name, element in dict(change).items()]
    buffers = [
        BufferDecl.storage(name, binding, access, element)
        for binding, (name, access, element) in enumerate(declared)
    ]
    buffers += [BufferDecl.workgroup(name, *shape) for name, shape in dict(shared).items()]
    buffers = [it.with_bytes_extraction(it.element == DataType.BYTES) for it in buffers]
    return vy.Program.wrapped(buffers, (size, 1, 1) if isinstance(size, int) else size, entry)


def words(count):
    return np.zeros(count, np.uint32)


def noise(count, seed=0):
    return np.random.default_rng(seed).bytes(count)


def agree(subject, device, *runs, grid=None, optimize=True):
    """Assert that each run gives the interpreter's outputs to the bit, and return the last's."""
    kernel = vy.compile(subject, device, optimize=optimize)
    for inputs in runs:
        expected = vy.interpret(subject, inputs, grid)
        assert differences(subject, expected, kernel.run(inputs, grid), 0) == []
    return expected
