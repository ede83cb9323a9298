"""Each version of a stage serves the launches that it is for, with the program's results."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.optimize.stages import parsed
from vyre_mlir import lang as vl
from vyre_mlir.driver import schedules
from vyre_mlir.lowering.optimize.scheduling.schedule import Schedule, schedule_of, set_schedule
from vyre_mlir.runtime.launch import launcher
from vyre_mlir.runtime.launch.timing import Benchmark

Words, Floats, Matrix = vl.Array[vl.u32], vl.Array[vl.f32], vl.Array[vl.f32, 2]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@vy.kernel
def row_sums(a: Matrix, out: Floats, length: vl.u32):
    i, total = vl.global_id(), 0.0
    for k in range(length):
        total += a[i, k]
    out[i] = total


def sums_in_order(a):
    return np.add.accumulate(a, axis=1)[:, -1]


@vy.kernel
def shifted(a: Matrix, out: Matrix, right: vl.i32, down: vl.i32):
    x, y = vl.global_id(0), vl.global_id(1)
    out[y, x] = a[vl.i32(y) + down, vl.i32(x) + right]


@pytest.mark.parametrize("shape", [(64, 128), (37, 67), (1, 1)], ids=str)
def test_a_loop_that_passes_its_row_by_one_faults(device, shape):
    a, out = normal(*shape), np.zeros(shape[0], np.float32)
    row_sums(a, out, shape[1], device=device)
    assert out.tolist() == sums_in_order(a).tolist()
    with pytest.raises(vy.KernelFault, match=rf"index \(\d+, {shape[1]}\) .* `a`"):
        row_sums(a, out, shape[1] + 1, device=device)
    with pytest.raises(vy.KernelFault, match=rf"index \({shape[0]}, 0\) .* `a`"):
        row_sums(a, np.zeros(shape[0] + 1, np.float32), shape[1], device=device)


@pytest.mark.parametrize("shape", [(64, 128), (37, 67)], ids=str)
def test_a_tile_that_passes_any_edge_by_one_faults(device, shape):
    a, out = normal(shape[0] + 4, shape[1] + 4), np.zeros(shape, np.float32)
    for right, down in [(0, 0), (4, 4)]:
        shifted(a, out, right, down, device=device)
        assert np.array_equal(out, a[down:, right:][: shape[0], : shape[1]])
    for right, down in [(-1, 0), (5, 0), (0, -1), (0, 5)]:
        with pytest.raises(vy.KernelFault, match="`a`"):
            shifted(a, out, right, down, device=device)


@vy.kernel
def gather_rows(a: Matrix, wanted: Words, out: Floats):
    i, total = vl.global_id(), 0.0
    for k in range(a.shape[1]):
        total += a[wanted[i], k]
    out[i] = total


def test_a_loaded_index_is_still_checked_where_the_host_has_checked_the_others(device, entries):
    a, wanted, out = normal(40, 64), np.arange(64, dtype=np.uint32) % 40, np.zeros(64, np.float32)
    gather_rows(a, wanted, out, device=device)
    assert out.tolist() == sums_in_order(a)[wanted].tolist()
    wanted[-1] = 40
    with pytest.raises(vy.KernelFault, match=r"index \(40, 0\) .* in thread 63"):
        gather_rows(a, wanted, out, device=device)
    assert gather_rows.compile(device).artifact.plan.stages[-1].entry not in entries


def test_the_checked_version_runs_only_if_an_index_may_be_out_of_range(device, entries):
    a, out = normal(64, 128), np.zeros(64, np.float32)
    row_sums(a, out, 128, device=device)
    with pytest.raises(vy.KernelFault):
        row_sums(a, out, 129, device=device)
    checked = row_sums.compile(device).artifact.plan.stages[-1].entry
    assert [entry == checked for entry in entries] == [False, True]


@pytest.mark.vulkan
def test_only_round_sizes_get_the_version_for_round_sizes(entries):
    remarks = shifted.compile("vulkan").remarks
    for_round_sizes = [it.split(": ")[1] for it in remarks if "for round sizes" in it]
    for width in (256, 255, 260):
        a, out = normal(64, width), np.zeros((64, width), np.float32)
        shifted(a, out, 0, 0, device="vulkan")
        assert np.array_equal(out, a)
    assert [entry in for_round_sizes for entry in entries] == [True, False, True]


@vy.kernel
def add_to_rows(x: Words, out: Words, width: vl.u32):
    i = vl.global_id()
    out[i] = x[i // width] + i % width


@pytest.mark.parametrize(("count", "width"), [(4096, 64), (4095, 63), (4097, 64), (5, 64), (9, 1)])
def test_a_flat_id_is_divided_rightly_whether_or_not_the_rows_are_whole(device, count, width):
    x, out = np.arange(count, dtype=np.uint32) * 1000, np.zeros(count, np.uint32)
    add_to_rows(x, out, width, device=device)
    assert out.tolist() == [i // width * 1000 + i % width for i in range(count)]


def test_a_benchmark_keeps_the_remarks_that_hold_for_every_version():
    timed = row_sums.benchmark(normal(64, 8), normal(64), 8, device="cpu")
    assert {"vyre-fold-guards", "vyre-prove-checks"} <= {it.split(":")[0] for it in timed.remarks}


@pytest.mark.vulkan
@pytest.mark.parametrize(
    ("function", "workgroup", "arguments"),
    [
        (row_sums, 2048, (normal(2100, 3), normal(2100), 3)),
        (shifted, (64, 32), (normal(41, 71), normal(40, 70), 1, 1)),
        (add_to_rows, 2048, (np.arange(99, dtype=np.uint32), np.zeros(2100, np.uint32), 64)),
    ],
    ids=["a loop", "two axes", "a divided id"],
)
def test_a_workgroup_may_be_larger_than_the_device_allows(function, workgroup, arguments):
    large = vy.kernel(workgroup=workgroup)(function.__wrapped__)
    got, want = ([np.copy(it) if np.ndim(it) else it for it in arguments] for _ in range(2))
    large(*got, device="vulkan")
    large.interpret(*want)
    assert np.array_equal(got[1], want[1])


def test_tuning_compiles_other_schedules_and_each_gives_the_same_results(device, monkeypatch):
    def each_faster_than_the_last(_device, _record, size, remarks):
        timed.append(tuple(it for it in remarks if it.startswith("vyre-choose-schedules")))
        return Benchmark(device, *[0.5 ** len(timed)] * 3, 1, size)

    timed, a = [], normal(256, 96)
    monkeypatch.setattr(launcher, "measure", each_faster_than_the_last)
    monkeypatch.setattr(schedules, "core_count", lambda: 1)
    kernel = vy.compile(row_sums.program, device, cache=False)
    inputs = row_sums.inputs(a, np.zeros(256, np.float32), 96)
    tuning = kernel.tune(inputs, candidates=4)  # Two choices may end in the same code.
    assert len(set(timed)) > 1 and not any(it.problem for it in tuning.candidates)
    assert tuning.winner == tuning.candidates[-1].choice and set(timed[-1]) <= set(kernel.remarks)
    assert kernel.run(inputs)["out"].tolist() == sums_in_order(a).tolist()


def peak_in_memory():
    value, f32 = vy.Expr.load("x", vy.Expr.var("k")), vy.DataType.F32
    buffers = [
        vy.BufferDecl.read("x", 0, f32).with_count(100_000),
        vy.BufferDecl.read_write("best", 1, f32).with_count(1),
    ]
    step = vy.Node.if_then(value.gt(vy.Expr.load("best", 0)), [vy.Node.store("best", 0, value)])
    code = [vy.Node.store("best", 0, vy.Expr.f32(-1)), vy.Node.loop_for("k", 0, 100_000, [step])]
    return vy.Program.wrapped(buffers, (1, 1, 1), code)


@vy.kernel
def guarded_sums(x: Floats, out: Floats):
    i, total = vl.global_id(), 0.0
    if i < 128:
        for k in range(8000):
            if k * 128 + i < len(x):
                total += x[k * 128 + i]
        out[i] = total


@pytest.mark.parametrize(
    ("program", "fast_math", "remark"),
    [
        (peak_in_memory(), False, "threads divide a loop"),
        (peak_in_memory(), True, "threads divide a loop"),
        (guarded_sums.program, False, "threads make the terms of an ordered loop"),
    ],
)
def test_the_long_loop_of_few_invocations_is_shared(program, fast_math, remark):
    kernel = vy.compile(program, target="nvidia-hopper", fast_math=fast_math)
    assert remark in "\n".join(kernel.remarks)


def test_a_schedule_is_read_as_it_was_written():
    schedule = Schedule(threads=(128, 1, 1), tile=(8, 1, 1), run=(1, 1, 1))
    with parsed("") as (stage, _):
        set_schedule(stage, schedule)
        assert schedule_of(stage) == schedule


def test_a_loop_that_never_runs_can_be_scheduled(device):
    index = vy.Expr.gid_x()
    never = vy.Node.loop_for("k", 5, 2, [vy.Node.store("out", index + vy.Expr.var("k"), 9)])
    buffers = [vy.BufferDecl.read_write("out", 0, vy.DataType.U32)]
    program = vy.Program.wrapped(buffers, (64, 1, 1), [vy.Node.store("out", index, index), never])
    assert vy.compile(program, target="nvidia-hopper").spirv()
    out = vy.compile(program, device).run({"out": np.zeros(64, np.uint32)})["out"]
    assert out.tolist() == list(range(64))
