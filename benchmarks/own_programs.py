"""Six programs of the same kinds as upstream's, with other operators and awkward sizes."""

from collections.abc import Callable

import numpy as np
from workloads import Arrays, Workload

from vyre_mlir import BufferDecl, DataType, Expr, Node, Program

U32, F32 = DataType.U32, DataType.F32
ID, LANE = Expr.gid_x(), Expr.local_x()
var, load, length = Expr.var, Expr.load, Expr.buf_len
let, assign, store = Node.let_bind, Node.assign, Node.store
when, loop = Node.if_then, Node.loop_for


def _words(count: int, seed: int = 0, below: int = 2**32) -> np.ndarray:
    return np.random.default_rng(seed).integers(below, size=count, dtype=np.uint32)


def _floats(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(count, dtype=np.float32)


def _within(tolerance: float) -> Callable[[Arrays, Arrays], bool]:
    return lambda got, want: all(np.allclose(got[k], v, tolerance, 0) for k, v in want.items())


def blend() -> Workload:
    """Element-wise, on three buffers that are sized at run time."""
    count = 20_000_003
    mixed = Expr.max(load("x", ID) * Expr.f32(0.75), load("y", ID) * Expr.f32(0.25))
    program = Program.wrapped(
        [
            BufferDecl.read("x", 0, F32),
            BufferDecl.read("y", 1, F32),
            BufferDecl.read_write("z", 2, F32),
        ],
        (96, 1, 1),
        [when(Expr.lt(ID, length("z")), [store("z", ID, mixed)])],
    )
    return Workload(
        "blend",
        program,
        lambda: {"x": _floats(count), "y": _floats(count, 1), "z": np.zeros(count, np.float32)},
        lambda data: {"z": np.maximum(data["x"] * 0.75, data["y"] * 0.25)},
        _within(0),
    )


def checksum() -> Workload:
    """One workgroup of 192 threads folds a buffer of any length with xor."""
    count, lanes = 9_999_991, 192
    index = var("round") * lanes + LANE
    fold = assign("sum", var("sum") ^ (load("data", index) * (index | 1)))
    program = Program.wrapped(
        [BufferDecl.read("data", 0, U32), BufferDecl.output("out", 1, U32).with_count(1)],
        (lanes, 1, 1),
        [
            when(
                Expr.is_first_workgroup(),
                [
                    let("sum", 0),
                    loop("round", 0, (length("data") + (lanes - 1)) // lanes, [fold]),
                    let("old", Expr.atomic_xor("out", 0, var("sum"))),
                ],
            )
        ],
    )

    def expected(data: Arrays) -> Arrays:
        weights = np.arange(count, dtype=np.uint32) | 1
        return {"out": np.bitwise_xor.reduce(data["data"] * weights, keepdims=True)}

    inputs = lambda: {"data": _words(count)}  # noqa: E731
    return Workload("checksum", program, inputs, expected, _within(0), accumulators=("out",))


def bucket_maxima() -> Workload:
    """The largest key in each of 1,000 buckets, by atomics."""
    count, buckets = 12_345_679, 1000
    key = load("keys", ID)
    program = Program.wrapped(
        [BufferDecl.read("keys", 0, U32), BufferDecl.output("out", 1, U32).with_count(buckets)],
        (128, 1, 1),
        [
            when(
                Expr.lt(ID, length("keys")),
                [let("old", Expr.atomic_max("out", key % buckets, key))],
            )
        ],
    )

    def expected(data: Arrays) -> Arrays:
        out = np.zeros(buckets, np.uint32)
        np.maximum.at(out, data["keys"] % buckets, data["keys"])
        return {"out": out}

    inputs = lambda: {"keys": _words(count)}  # noqa: E731
    return Workload("bucket_maxima", program, inputs, expected, _within(0), accumulators=("out",))


def min_plus() -> Workload:
    """A matrix product over (min, +), whose three sizes are primes."""
    rows, inner, columns = 997, 503, 1009
    row, column, k = ID // columns, ID % columns, var("k")
    path = load("a", row * inner + k) + load("b", k * columns + column)
    program = Program.wrapped(
        [
            BufferDecl.read("a", 0, U32).with_count(rows * inner),
            BufferDecl.read("b", 1, U32).with_count(inner * columns),
            BufferDecl.output("out", 2, U32).with_count(rows * columns),
        ],
        (64, 1, 1),
        [
            when(
                Expr.lt(ID, rows * columns),
                [
                    let("best", 2**32 - 1),
                    loop("k", 0, inner, [assign("best", Expr.min(var("best"), path))]),
                    store("out", ID, var("best")),
                ],
            )
        ],
    )

    def expected(data: Arrays) -> Arrays:
        a, b = data["a"].reshape(rows, inner), data["b"].reshape(inner, columns)
        return {"out": np.concatenate([(line[:, None] + b).min(axis=0) for line in a])}

    return Workload(
        "min_plus",
        program,
        lambda: {"a": _words(rows * inner, 0, 10**6), "b": _words(inner * columns, 1, 10**6)},
        expected,
        _within(0),
    )


def moving_sum() -> Workload:
    """The sum of each word and the six after it, in buffers that are sized at run time."""
    count, window = 16_777_213, 7
    add = assign("sum", var("sum") + load("x", ID + var("k")))
    program = Program.wrapped(
        [BufferDecl.read("x", 0, U32), BufferDecl.read_write("out", 1, U32)],
        (100, 1, 1),
        [let("sum", 0), loop("k", 0, window, [add]), store("out", ID, var("sum"))],
    )

    def expected(data: Arrays) -> Arrays:
        padded = np.pad(data["x"], (0, window))
        return {"out": sum(padded[k : k + count] for k in range(window))}

    inputs = lambda: {"x": _words(count), "out": np.zeros(count, np.uint32)}  # noqa: E731
    return Workload("moving_sum", program, inputs, expected, _within(0))


def l1_normalize() -> Workload:
    """One workgroup of 128 threads sums magnitudes, combines them in a tree, and normalises."""
    count, lanes = 1_000_003, 128
    index = var("round") * lanes + LANE

    def over_the_row(statement: Node) -> Node:
        return loop("round", 0, -(-count // lanes), [when(Expr.lt(index, count), [statement])])

    def halve(stride: int) -> list[Node]:
        both = load("partial", LANE) + load("partial", LANE + stride)
        return [when(Expr.lt(LANE, stride), [store("partial", LANE, both)]), Node.barrier()]

    first = Expr.is_first_workgroup()
    program = Program.wrapped(
        [
            BufferDecl.read("x", 0, F32).with_count(count),
            BufferDecl.output("out", 1, F32).with_count(count),
            BufferDecl.workgroup("partial", lanes, F32),
        ],
        (lanes, 1, 1),
        [
            let("sum", Expr.f32(0)),
            when(first, [over_the_row(assign("sum", var("sum") + Expr.abs(load("x", index))))]),
            store("partial", LANE, var("sum")),
            Node.barrier(),
            *(node for stride in (64, 32, 16, 8, 4, 2, 1) for node in halve(stride)),
            let("total", load("partial", 0)),
            when(
                first, [over_the_row(store("out", index, Expr.div(load("x", index), var("total"))))]
            ),
        ],
    )
    return Workload(
        "l1_normalize",
        program,
        lambda: {"x": _floats(count)},
        lambda data: {"out": data["x"] / np.abs(data["x"]).sum(dtype=np.float64)},
        _within(1e-5),
    )


def own_workloads() -> list[Workload]:
    return [make() for make in (blend, checksum, bucket_maxima, min_plus, moving_sum, l1_normalize)]
