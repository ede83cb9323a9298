"""The host functions that `--vyre-gpu-pipeline` writes do what the runtime does."""

import json

import numpy as np
import pytest

import vyre_mlir as vy
import vyre_mlir.lang as vl
from tests.gpu import devices, hosting, stock
from tests.gpu.kit import Exported, each_form
from vyre_mlir import BufferDecl, DataType, Expr, Node, ir
from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.profiles import PROFILES
from vyre_mlir.dialect.pipeline_syntax import quoted
from vyre_mlir.lowering.compiler import lower
from vyre_mlir.program.bindings import Bindings
from vyre_mlir.runtime.launch.choosing import Chooser
from vyre_mlir.runtime.launch.sizing import size_plan

pytestmark = pytest.mark.tool("cc")


def target(**limits):
    return f"target={quoted(json.dumps({'kind': 'vulkan', **limits}))}"


@vy.kernel
def row_sums(a: vl.Array[vl.i32, 2], sums: vl.Array[vl.i32]):
    total = vl.i32(0)
    for column in range(a.shape[1]):
        total += a[vl.global_id(), column]
    sums[vl.global_id()] = total


def rows(shape):
    a = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) % 17
    return a, row_sums.inputs(a, np.full(len(a), -1, np.int32))


def copy():
    buffers = [
        BufferDecl.output("y", 1, DataType.U32).with_count(8),
        BufferDecl.read("unused", 2, DataType.U32),
        BufferDecl.read("x", 0, DataType.U32).with_count(4),
    ]
    i = Expr.gid_x()
    return vy.Program.wrapped(buffers, (4, 1, 1), [Node.store("y", i, Expr.load("x", i))])


COPIED = {"x": np.arange(1, 9, dtype=np.uint32), "unused": b""}


@each_form
def test_one_function_serves_every_size(form):
    exported = Exported(row_sums.program, form)
    for shape in [(0, 3), (3, 0), (1, 1), (3, 5000), (700, 64), (333, 7)]:
        a, inputs = rows(shape)
        assert np.array_equal(exported.run(inputs)["sums"], a.sum(axis=1))


def test_the_versions_and_their_grids_are_the_runtime_s():
    class Idle(hosting.InHostMemory):
        def launch(self, launch):
            pass

    # This form is compiled for the target as it is, so its plan is that of the Vulkan pipeline.
    host = hosting.Host(stock.to_gpu({"it": row_sums.program}, "spirv"), Idle())
    device = PROFILES["vulkan-baseline"]
    _, plan = lower(row_sums.program, device, Options())
    seen = set()
    for shape in [(0, 3), (1, 1), (3, 50000), (700, 64), (333, 7), (70000, 4)]:
        data, sizes, grid = Bindings.of(row_sums.program).bind(rows(shape)[1])
        data = {name: it.tobytes() for name, it in data.items()}
        choice = Chooser(plan, sizes, grid).choose(data)
        stages = size_plan(plan, choice, sizes, grid, device.max_groups).stages
        expected = [(it.stage.entry, counts) for it in stages for counts, _ in it.dispatches]
        assert host.call("it", host.buffers("it", data)) == 0
        assert [(it.entry, it.grid) for it in host.launches] == expected
        seen |= {entry for entry, _ in expected}
    assert len(seen) > 1


def test_the_arguments_are_all_the_declared_buffers_in_the_order_of_their_bindings():
    assert list(Exported(copy()).call(COPIED)[1]) == ["x", "y", "unused"]


@pytest.mark.parametrize(("grid", "copied"), [(None, 8), ((1,), 4), ((0,), 0), ((2, 0), 0)])
def test_what_no_thread_writes_of_an_output_is_zero(grid, copied):
    expected = [*range(1, copied + 1), *[0] * (8 - copied)]
    assert Exported(copy()).run(COPIED, grid)["y"].tolist() == expected


def test_a_call_that_cannot_run_says_why_and_changes_nothing():
    exported = Exported(copy())
    for inputs, grid, expected in [(COPIED | {"x": bytes(15)}, None, 1), (COPIED, (2**30,), 2)]:
        verdict, data = exported.call(inputs, grid)
        assert verdict == expected and (data["y"] == hosting.JUNK).all()
    buffers = exported.host.buffers("it", {"x": bytes(16), "unused": b""})
    buffers["x"].size = 2**32
    assert exported.host.call("it", buffers) == 1


def test_the_launch_of_a_python_kernel_is_never_guessed():
    @vy.kernel(workgroup=4)
    def mark(y: vl.Array[vl.u32]):
        y[2 * vl.group_id() + 1] = 5

    exported, inputs = Exported(mark.program), mark.inputs(np.zeros(4, np.uint32))
    assert exported.call(inputs)[0] == 2
    assert exported.run(inputs, (2,))["y"].tolist() == [0, 5, 0, 5]


@each_form
def test_a_grid_past_the_device_s_limit_runs_in_parts(form):
    @vy.kernel(workgroup=(2, 2))
    def number(y: vl.Array[vl.u32, 2]):
        y[vl.global_id(0), vl.global_id(1)] = vl.global_id(0) * 9 + vl.global_id(1)

    exported = Exported(number.program, f"{form} optimize=false {target(max_groups=[2, 3, 1])}")
    result = exported.run(number.inputs(np.zeros((9, 9), np.uint32)))
    assert result["y"].tolist() == list(range(81))
    assert len(exported.host.launches) == 6


def test_parameters_past_the_target_s_push_constants_are_arguments_too():
    a, inputs = rows((5, 6))
    exported = Exported(row_sums.program, f"optimize=false {target(max_parameters=3)}")
    assert np.array_equal(exported.run(inputs)["sums"], a.sum(axis=1))


@each_form
def test_a_grid_barrier_separates_two_launches_and_values_live_across_it(form):
    i = Expr.gid_x()
    mirrored = Expr.load("x", Expr.sub(Expr.u32(127), i))
    entry = [
        Node.let_bind("old", Expr.load("x", i)),
        Node.store("x", i, Expr.mul(Expr.var("old"), Expr.u32(3))),
        ir.Barrier(ir.MemoryOrdering.GRID_SYNC),
        Node.store("y", i, Expr.add(Expr.var("old"), mirrored)),
    ]
    buffers = [
        BufferDecl.read_write("x", 0, DataType.U32),
        BufferDecl.output("y", 1, DataType.U32).with_count(128),
    ]
    exported = Exported(vy.Program.wrapped(buffers, (32, 1, 1), entry), form)
    x = np.arange(128, dtype=np.uint32)
    assert np.array_equal(exported.run({"x": x})["y"], x + 3 * x[::-1])
    assert len(exported.host.launches) == 2 and "gpu.alloc" in exported.text


@each_form
def test_the_status_holds_a_fault_s_number_its_values_and_its_thread(form):
    @vy.kernel
    def gather(places: vl.Array[vl.u32], x: vl.Array[vl.u32]):
        places[vl.global_id()] = x[places[vl.global_id()]]

    exported = Exported(gather.program, form)
    inputs = gather.inputs(np.array([0, 1, 77, 2], np.uint32), np.zeros(5, np.uint32))
    number, *values = exported.call(inputs)[1]["status"].view(np.uint32).tolist()
    assert "x" in exported.host.notes("it", "faults")[number - 1]["cause"]["template"]
    assert values[:5] == [77, 5, 2, 0, 0]


@each_form
def test_the_log_holds_a_record_for_each_print(form):
    @vy.kernel
    def show(x: vl.Array[vl.u32]):
        print("it is", x[vl.global_id()])

    exported = Exported(show.program, form)
    log = exported.call(show.inputs(np.array([5, 6], np.uint32)))[1]["log"].view(np.uint32)
    assert log[0] == 2
    assert sorted(log[1:11].reshape(2, 5).tolist()) == [[0, 0, 0, 0, 5], [0, 1, 0, 0, 6]]
    assert exported.host.notes("it", "prints")[0]["template"].startswith("it is")


def test_each_program_of_a_module_gets_functions_of_its_own_name():
    # The second name is the one that the first program's other function would take.
    text = stock.to_gpu({"a::copy": copy(), "a::copy_on_grid": row_sums.program})
    host = hosting.Host(text, devices.Processor(text))
    a, inputs = rows((4, 3))
    for name, given, output, expected in [
        ("a::copy", COPIED, "y", COPIED["x"]),
        ("a::copy_on_grid", inputs, "sums", a.sum(axis=1)),
    ]:
        buffers = host.buffers(name, {key: bytes(memoryview(it)) for key, it in given.items()})
        assert host.call(name, buffers) == 0
        assert np.array_equal(buffers[output].contents().view(np.int32), expected)
