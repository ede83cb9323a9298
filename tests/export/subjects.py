"""Programs that ask different things of a host."""

import numpy as np

import vyre_mlir as vy
from tests.convert.kit import GID, GRID_BARRIER, LID, barrier, let, load, program, store, var, when
from vyre_mlir import BufferDecl, DataType, Expr, Node
from vyre_mlir import lang as vl
from vyre_mlir.ir import AtomicOp, Convert, GridSize, Local, Update, wide_load
from vyre_mlir.reference.compare import differences

U32 = DataType.U32


def numbers(count, dtype=np.uint32):
    return (np.arange(count) * 7 % 101 + 1).astype(dtype)


def assert_right(subject, inputs, results, grid=None):
    assert differences(subject, vy.interpret(subject, inputs, grid), results, 0) == []


def shuffled(count=100):
    """Its bindings have gaps, and are in neither the order of declaration nor that of use."""
    buffers = [
        BufferDecl.output("y", 7, U32).with_count(count),
        BufferDecl.read("a", 5, U32).with_count(count),
        BufferDecl.read("unused", 0, U32).with_count(1),
        BufferDecl.read_write("b", 2, U32).with_count(count),
    ]
    body = [store("y", GID, load("a", GID) - load("b", GID)), store("b", GID, load("a", GID) * 3)]
    inputs = {"a": numbers(count) * 5, "b": numbers(count), "unused": numbers(1)}
    return vy.Program.wrapped(buffers, (32, 1, 1), body), inputs


def reversing(count=1000):
    """A grid barrier, with a value that lives across it."""
    body = (
        *(let("own", load("x", GID)), store("y", GID, var("own") + 1), GRID_BARRIER),
        store("x", GID, load("y", Expr.buf_len("y") - 1 - GID) + var("own")),
    )
    subject = program(*body, change={"x": U32, "y": U32})
    return subject, {"x": numbers(count), "y": numbers(count)}


def trapping():
    return program(when(load("x", GID).eq(8), Node.trap(GID, "eight")), read={"x": U32})


def many_lengths():
    """It asks for more lengths than there are push constants."""
    names = [f"x{n}" for n in range(34)]
    total = sum((Expr.buf_len(name) * (n + 1) for n, name in enumerate(names)), Expr.u32(0))
    subject = program(
        store("y", 0, total), size=1, read=dict.fromkeys(names, U32), change={"y": U32}
    )
    return subject, {name: numbers(n + 1) for n, name in enumerate(names)} | {"y": numbers(1)}


@vy.kernel
def printing(x: vl.Array[vl.u32]):
    print(x.get(vl.global_id(), 0))


@vy.kernel
def scaled_rows(a: vl.Array[vl.f32, 2], scale: vl.f32, sums: vl.Array[vl.f32]):
    row, total = vl.global_id(), 0.0
    for column in range(a.shape[1]):
        total += a[row, column]
    sums[row] = scale * total


def rows(height, width):
    a = numbers(height * width, np.float32).reshape(height, width)
    return scaled_rows.inputs(a, 0.5, np.zeros(height, np.float32))


def with_wide_numbers():
    """Doubles, 64-bit atomics, a local array and the grid's size. It needs two workgroups of 64."""
    f64, i64 = DataType.F64, DataType.I64
    x, key = wide_load(f64, "x", GID), load("keys", GID)
    body = (
        *(Local("own", f64, 40), store("own", key % 40, x.div(Convert(f64, GridSize(0) + 1)))),
        *(store("tile", LID, wide_load(f64, "own", load("keys", GID ^ 1) % 2 + key % 40)), barrier),
        store("x", GID, Expr.sqrt(Expr.abs(x)) + Expr.floor(wide_load(f64, "tile", 63 - LID))),
        let("most", Update(AtomicOp.MAX, "most", key % 3, None, Convert(i64, x))),
        # Whole numbers have the same sum in any order.
        let("sum", Update(AtomicOp.ADD, "sums", key % 3, None, Expr.floor(x))),
    )
    arrays = {"x": f64, "most": i64, "sums": f64}
    subject = program(*body, read={"keys": U32}, change=arrays, shared={"tile": (64, f64)})
    inputs = {"keys": numbers(128), "x": (numbers(128, float) - 50) * (2**37 + 1)}
    return subject, inputs | {"most": np.zeros(3, np.int64), "sums": np.zeros(3)}
