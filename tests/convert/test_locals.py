"""Local arrays belong to one invocation, whatever the optimiser and the target do with threads."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import (
    GID,
    LID,
    agree,
    assign,
    barrier,
    cast,
    let,
    load,
    loop,
    program,
    store,
    var,
    when,
)
from vyre_mlir import lang as vl
from vyre_mlir.ir import Convert, DataType, Expr, GridSize, Local, wide_load

U32, F64 = DataType.U32, DataType.F64
KEYS = np.random.default_rng(0).integers(0, 2**32, 4096, np.uint32)


def histogram(name, count, *between):
    """Counts some keys, of which a few are out of bounds, and returns a checksum of the counts."""
    key = load("x", GID * 7 + var(f"{name}_k")) % (count + 1)
    return [
        Local(name, U32, count),
        loop(f"{name}_k", 0, LID % 5 + 20, [store(name, key, load(name, key) + 1)]),
        *between,
        loop(
            f"{name}_j", 0, count, [assign("sum", var("sum") * 31 + load(name, var(f"{name}_j")))]
        ),
    ]


@pytest.mark.parametrize("optimize", [True, pytest.param(False, marks=pytest.mark.long)])
def test_arrays_of_any_size_start_as_zeros_each_time(device, optimize):
    again = loop("turn", 0, load("x", 0) % 2 + 2, histogram("again", 24))
    sizes = [node for count in (1, 3, 8, 600) for node in histogram(f"of{count}", count)]
    entry = [let("sum", 0), again, when((GID % 3).gt(0), *sizes), store("out", GID, var("sum"))]
    subject = program(*entry, size=48, read={"x": U32}, change={"out": U32})
    agree(subject, device, {"x": KEYS, "out": KEYS[:96]}, grid=2, optimize=optimize)


def test_an_array_outlives_barriers(device):
    passing = [store("tile", LID, load("mine", 2)), barrier]
    passing += [store("mine", LID % 20, load("tile", 63 - LID)), barrier]
    entry = [let("sum", 0), *histogram("mine", 20, *passing), store("out", GID, var("sum"))]
    subject = program(*entry, read={"x": U32}, change={"out": U32}, shared={"tile": (64, U32)})
    agree(subject, device, {"x": KEYS, "out": KEYS[:128]}, grid=2)


def test_narrow_and_wide_elements(device):
    key, at = load("x", GID), load("x", GID + 1) % 19
    entry = [
        *(Local("bytes", DataType.U8, 19), store("bytes", key % 19, cast(DataType.U8, key))),
        *(
            Local("halves", DataType.F16, 19),
            store("halves", key % 19, cast(DataType.F16, cast(DataType.F32, LID))),
        ),
        *(Local("doubles", F64, 19), store("doubles", key % 19, Convert(F64, key))),
        let("small", cast(U32, load("bytes", at)) + Expr.buf_len("bytes")),
        let("total", Convert(F64, var("small")) + Convert(F64, load("halves", at))),
        store("out", GID, var("total") + wide_load(F64, "doubles", at)),
    ]
    subject = program(*entry, read={"x": U32}, change={"out": F64})
    agree(subject, device, {"x": KEYS, "out": np.zeros(256)}, grid=4)


def test_the_size_of_the_grid_is_the_programs_own(device):
    subject = program(store("out", GID, GID + GridSize(0) * 7 + GridSize(1)), change={"out": U32})
    kernel = vy.compile(subject, device)
    for groups in (1, 5000):
        got = kernel.run({"out": np.zeros(64 * groups, np.uint32)}, groups)["out"]
        assert np.array_equal(got, np.arange(64 * groups) + groups * 7 + 1)


@vy.kernel
def solve(a: vl.Array[vl.f64, 3], b: vl.Array[vl.f64, 2], steps: int):
    """Eliminates below the diagonal, and then substitutes backward `steps` times."""
    i = vl.global_id()
    m, x = vl.local((3, 3), vl.f64), vl.local(3, vl.f64)
    for row in range(3):
        x[row] = b[i, row]
        for column in range(3):
            m[row, column] = a[i, row, column]
    for pivot in range(3):
        for row in range(pivot + 1, 3):
            factor = m[row, pivot] / m[pivot, pivot]
            if factor != 0:
                x[row] -= factor * x[pivot]
                for column in range(pivot, 3):
                    m[row, column] -= factor * m[pivot, column]
    for _ in range(steps):
        for row in range(2, -1, -1):
            for column in range(row + 1, 3):
                x[row] -= m[row, column] * x[column]
            x[row] /= m[row, row]
    for row in range(3):
        b[i, row] = x[row]


def test_arrays_whose_indices_follow_short_loops_become_variables(device):
    random = np.random.default_rng(0)
    a, b = random.integers(-2, 3, (100, 3, 3)) + 9 * np.eye(3), random.random((100, 3))
    b[0, 1] = -np.nan
    got, interpreted = b.copy(), b.copy()
    solve(a, got, 1, device=device)
    solve.interpret(a, interpreted, 1)
    assert got.tobytes() == interpreted.tobytes()
    np.testing.assert_allclose(got, np.linalg.solve(a, b[..., None])[..., 0], atol=1e-14)
    assert any("2 local arrays became variables" in it for it in solve.compile(device).remarks)


def test_arrays_too_large_for_a_thread_of_a_gpu(device):
    """There are more workgroups, on two axes, than have room for their arrays at once."""
    own, key = GID + Expr.gid_y() * 64 * 9, load("x", GID + Expr.gid_y())
    entry = [
        *(Local("words", U32, 9000), store("words", key % 9000, own)),
        *(Local("doubles", F64, 3000), store("doubles", key % 2, Convert(F64, own))),
        *(store("tile", LID, load("tile", LID) + load("words", key % 9000)), barrier),
        let("mine", Convert(U32, wide_load(F64, "doubles", Expr.u32(1))) + load("words", LID)),
        store("out", own, load("tile", 63 - LID) + var("mine") + GridSize(1)),
    ]
    subject = program(*entry, read={"x": U32}, change={"out": U32}, shared={"tile": (64, U32)})
    agree(subject, device, {"x": KEYS, "out": np.zeros(64 * 9 * 11, np.uint32)}, grid=(9, 11))
