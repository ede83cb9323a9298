"""Each mechanism keeps a kernel's results under a schedule that the test gives."""

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.lowering.optimize.scheduling.cases import Case
from vyre_mlir.lowering.optimize.scheduling.planner import Offer, Planner
from vyre_mlir.lowering.optimize.scheduling.schedule import Schedule

Words, Floats, Bytes = vl.Array[vl.u32], vl.Array[vl.f32], vl.Array[vl.u8]
Matrix, Table = vl.Array[vl.f32, 2], vl.Array[vl.u32, 2]
# The rows and the columns of each launch: whole blocks and chunks, broken ones, and less than one.
SIZES = [(32, 64), (37, 67), (9, 5), (8, 0)]
RANDOM = np.random.default_rng(3)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(stop, *shape, dtype=np.uint32):
    return RANDOM.integers(stop, size=shape, dtype=dtype)


def product(a: Matrix, b: Matrix, out: Matrix):
    x, y, total = vl.global_id(0), vl.global_id(1), 0.0
    for k in range(a.shape[1]):
        total += a[y, k] * b[k, x]
    out[y, x] = total


def squares(a: Matrix, out: Floats):
    i, total = vl.global_id(), 0.5
    for k in range(a.shape[1]):
        total += a[i, k] * a[i, k]
    out[i] = total


def totals(a: Table, out: Table):
    i, total, mixed = vl.global_id(), vl.u32(7), vl.u32(9)
    for k in range(a.shape[1]):
        total, mixed = total + a[i, k], mixed ^ a[i, k]
    out[i, 0], out[i, 1] = total, mixed


def places_of_maxima(a: Matrix, first: Words, last: Words):
    i, best, same, early, late = vl.global_id(), -1.0, -1.0, vl.u32(99), vl.u32(99)
    for k in range(a.shape[1]):
        if a[i, k] > best:
            best, early = a[i, k], k
        if a[i, k] >= same:
            same, late = a[i, k], k
    first[i], last[i] = early, late


def ragged_sums(starts: Words, values: Floats, out: Floats):
    i, total = vl.global_id(), 0.0
    for k in range(starts[i], starts[i + 1]):
        total += values[k]
    out[i] = total


def centre(a: Matrix):
    i, total = vl.global_id(), 0.0
    for k in range(a.shape[1]):
        total += a[i, k]
    for k in range(a.shape[1]):
        a[i, k] = a[i, k] - total


def nearest(points: Matrix, centres: Matrix, out: Floats):
    i, least = vl.global_id(), 1e9
    for c in range(len(centres)):
        distance = 0.0
        for k in range(points.shape[1]):
            distance += abs(points[i, k] - centres[c, k])
        least = min(least, distance)
    out[i] = least


def invert(pixels: Bytes, out: Bytes):
    i = vl.global_id()
    out[i] = 255 - pixels[i]


def with_ties(rows, columns):
    return RANDOM.choice(np.float32([0, 1, 2, np.nan]), (rows, columns))


ARGUMENTS = {
    product: lambda n, m: (normal(n, m), normal(m, n + 4), normal(n, n + 4)),
    squares: lambda n, m: (normal(n, m), normal(n)),
    totals: lambda n, m: (integers(2**32, n, m), integers(9, n, 2)),
    places_of_maxima: lambda n, m: (with_ties(n, m), integers(9, n), integers(9, n)),
    ragged_sums: lambda n, m: (np.sort(integers(8 * m + 1, n + 1)), normal(8 * m), normal(n)),
    centre: lambda n, m: (normal(n, m),),
    nearest: lambda n, m: (normal(n, m // 4), normal(m // 8, m // 4), normal(n)),
    invert: lambda n, m: tuple(integers(256, 2, n * (m + 1), dtype=np.uint8)),
}
ROWS, BLOCK = {"threads": (4, 1, 1)}, {"threads": (4, 4, 1), "tile": (4, 2, 1), "run": (2, 2, 1)}
CASES = [
    (product, BLOCK, "each thread runs 8 invocations"),
    (product, BLOCK | {"chunk": 16, "unroll": 4}, "2 operands of a loop are in workgroup memory"),
    (squares, ROWS | {"sharers": 8, "unroll": 2}, "8 threads make the terms of an ordered loop"),
    (totals, {"sharers": 64}, "64 threads divide a loop"),
    (places_of_maxima, ROWS | {"sharers": 8, "sharers_apart": True}, "8 threads divide a loop"),
    (ragged_sums, ROWS | {"sharers": 16}, "16 threads make the terms of an ordered loop"),
    (centre, ROWS | {"sharers": 8}, "8 threads divide a loop"),
    (nearest, ROWS | {"jam": 2, "unroll": 2}, "2 iterations of an outer loop"),
    (invert, ROWS | {"tile": (8, 1, 1), "run": (8, 1, 1)}, "2 words of narrow elements"),
]


@pytest.mark.vulkan
@pytest.mark.parametrize(
    ("function", "fields", "remark"), CASES, ids=[f"{it[0].__name__}: {it[2]}" for it in CASES]
)
def test_a_mechanism_keeps_every_bit(function, fields, remark, monkeypatch):
    monkeypatch.setenv("VYRE_CACHE_SIZE", "0")
    monkeypatch.setenv("VYRE_ISOLATE", "0")  # A worker would not see the patch.
    monkeypatch.setattr(Planner, "offers", lambda *_: [Offer(Schedule(**fields), Case())])
    kernel = vy.kernel(function)
    assert remark in "\n".join(kernel.compile("vulkan").remarks)
    for size in SIZES:
        got = ARGUMENTS[function](*size)
        want = [array.copy() for array in got]
        kernel(*got, device="vulkan")
        kernel.interpret(*want)
        assert [it.tobytes() for it in got] == [it.tobytes() for it in want], size
