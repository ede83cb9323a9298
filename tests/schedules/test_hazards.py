"""Kernels that a mechanism could easily get wrong, each under a schedule that provokes it."""

import re

import numpy as np
import pytest

import vyre_mlir as vy
from tests.schedules import driver, forcing
from vyre_mlir import lang as vl
from vyre_mlir.lowering.optimize.scheduling.schedule import Schedule

F, U, B = vl.Array[vl.f32], vl.Array[vl.u32], vl.Array[vl.u8]
F2, U2, B2 = vl.Array[vl.f32, 2], vl.Array[vl.u32, 2], vl.Array[vl.u8, 2]
ROWS, COLUMNS = 13, 100
SHARED = Schedule((2, 1, 1), sharers=64, unroll=2)
TILED = Schedule((8, 1, 1), (4, 1, 1), (4, 1, 1))


def numbers(*shape, dtype=np.uint32, below=200):
    return np.random.RandomState(0).randint(1, below, shape).astype(dtype)


def outputs(function, device, threads, arguments, **options):
    program = function.program
    target = driver.default_target(device)
    kernel = vy.compile(program, device, target=target, cache=False, **options)
    grid = [-(-n // size) for n, size in zip(threads, program.workgroup_size(), strict=False)]
    return kernel.run(function.inputs(**arguments, threads=threads), grid), kernel.remarks


def check(function, schedule, device, threads, **arguments):
    """Compares with `optimize=False` on the CPU, and returns the remarks as one text."""
    wanted, _ = outputs(function, "cpu", threads, arguments, optimize=False)
    with forcing.one_schedule(schedule), forcing.watched_accesses():
        found, remarks = outputs(function, device, threads, arguments)
    for name, array in wanted.items():
        assert found[name].tobytes() == array.tobytes(), name
    return "\n".join(remarks)


@vy.kernel
def fill_then_mark(x: U2, out: U2, n: vl.u32):
    i = vl.global_id()
    out[i, n - 2] = 7
    for j in range(n):
        out[i, j] = x[i, j]
    out[i, n - 1] = 0


def test_stores_around_a_divided_loop_keep_their_order(device):
    x = numbers(ROWS, COLUMNS)
    remarks = check(fill_then_mark, SHARED, device, (ROWS,), x=x, out=0 * x, n=COLUMNS)
    assert "divide a loop" in remarks


@vy.kernel
def weighted(starts: U, x: U, out: U):
    i = vl.global_id()
    stop, total = starts[i + 1], vl.u32(0)
    for j in range(starts[i], stop):
        total += (x[j] + 1000) // (stop - j)
    out[i] = total


@vy.kernel
def collatz_steps(starts: U, x: U, out: F):
    i = vl.global_id()
    total = 0.0
    for j in range(starts[i], starts[i + 1]):
        value, term = x[i], vl.f32(x[j])
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            term += 1
        total += term
    out[i] = total


@vy.kernel
def powers(starts: U, x: U, out: F):
    i = vl.global_id()
    total, others = 0.0, starts[i + 1] - starts[i] - 1
    for j in range(starts[i], starts[i + 1]):
        term = x[j]
        for _ in range(others):
            term = term * term + 1
        total += vl.f32(term)
    out[i] = total


@pytest.mark.parametrize(
    ("function", "dtype"), [(weighted, "u4"), (collatz_steps, "f4"), (powers, "f4")]
)
def test_an_iteration_past_the_end_of_a_ragged_row_does_nothing(function, dtype, device):
    starts = np.array([0, 5, 5, 5, 70, 71, 71, 90], np.uint32)
    x, out = numbers(90), np.zeros(7, dtype)
    assert "vyre-share-loops" in check(function, SHARED, device, (7,), starts=starts, x=x, out=out)


@vy.kernel
def counts_on_the_way(x: F2, seen: U, out: F, n: vl.u32):
    i = vl.global_id()
    total = 0.0
    for j in range(n):
        weight = vl.u32(1)
        if j % 3 == 0:
            vl.atomic_add(seen, 0, 1)
            for k in range(j):
                weight = weight * 3 + k
        total += x[i, j] + total * vl.f32(weight % 2)
    out[i] = total


def test_a_store_among_the_terms_of_an_ordered_loop_happens_once(device):
    x, seen, out = numbers(ROWS, 20, dtype="f4"), np.zeros(1, "u4"), np.zeros(ROWS, "f4")
    remarks = check(counts_on_the_way, SHARED, device, (ROWS,), x=x, seen=seen, out=out, n=20)
    assert "make the terms" in remarks


@vy.kernel
def clamped_window(x: U, out: U, n: vl.u32, last: vl.u32):
    i = vl.global_id()
    total = vl.u32(0)
    for j in range(i, i + n):
        total += x[min(j, last)]
    out[i] = total


def test_a_tile_may_clamp_the_counter_of_an_inner_loop(device):
    x = numbers(COLUMNS)
    remarks = check(clamped_window, TILED, device, (COLUMNS,), x=x, out=0 * x, n=9, last=99)
    assert "vyre-coarsen" in remarks


@vy.kernel
def patched_pixels(x: B, out: B):
    i = vl.global_id()
    out[4 * i] = 1
    out[4 * i + x[i] % 2] = 2
    out[4 * i + 1] = 3
    out[4 * i + 2] = 4
    out[4 * i + 3] = 5


@vy.kernel
def brighter(x: B2, out: B, width: vl.u32):
    column, row = vl.global_id(0), vl.global_id(1)
    if column < 16:
        out[(row * width) * 4 + column] = x[row, column] + 1


def test_a_whole_word_does_not_overwrite_a_later_byte(device):
    x, out = numbers(64, dtype="u1"), np.zeros(256, "u1")
    check(patched_pixels, TILED, device, (64,), x=x, out=out)


def test_the_rows_of_a_tile_are_stored_in_whole_words(device):
    x, schedule = numbers(8, 16, dtype="u1"), Schedule((4, 4, 1), (4, 2, 1), (4, 2, 1))
    remarks = check(brighter, schedule, device, (16, 8), x=x, out=np.zeros(128, "u1"), width=4)
    assert "2 words of narrow elements are stored whole" in remarks


@vy.kernel(workgroup=(1,))
def squares_rows(x: U, weights: U, out: U):
    i, n = vl.global_id(), weights.shape[0]
    total = vl.u32(0)
    for j in range(n):
        total += x[i * n + j] * weights[j]
    for j in range(n):
        x[i * n + j] *= x[i * n + j]
    out[i] = total


@pytest.mark.long
def test_an_axis_that_only_names_a_faulting_thread_is_not_tiled():
    remarks = vy.compile(squares_rows.program, target="nvidia-hopper", cache=False).remarks
    schedules = [remark for remark in remarks if remark.startswith("vyre-choose-schedules")]
    assert schedules and not any(re.search(r"\d by \d", remark) for remark in schedules)


@vy.kernel
def sums_of_some_rows(x: F2, out: F, n: vl.u32):
    i = vl.global_id()
    total = 0.0
    if x[i, 0] > 100:
        for j in range(n):
            total += x[i, j]
    out[i] = total


def test_rows_that_may_skip_a_loop_do_not_share_it_in_one_workgroup(device):
    x, out = numbers(ROWS, COLUMNS, dtype="f4"), np.zeros(ROWS, "f4")
    remarks = check(sums_of_some_rows, SHARED, device, (ROWS,), x=x, out=out, n=COLUMNS)
    assert "each invocation keeps one thread" in remarks


@pytest.mark.vulkan
def test_terms_that_do_not_fit_in_workgroup_memory_are_not_shared():
    x, out = numbers(ROWS, COLUMNS, dtype="f4"), np.zeros(ROWS, "f4")
    schedule = Schedule(sharers=256, unroll=32)
    remarks = check(sums_of_some_rows, schedule, "vulkan", (ROWS,), x=x, out=out, n=COLUMNS)
    assert "do not fit in workgroup memory" in remarks
