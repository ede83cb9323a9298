"""A grid with no workgroups runs nothing, by every route, and outputs are still zeroed."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import GID, U32, compiled, program, square, words
from vyre_mlir import lang as vl

EMPTY_GRIDS = [0, (0, 1, 1), (2, 0), (2, 2, 0)]
NOTHING = np.zeros(0, np.uint32)


def always_trapping():
    buffers = [vy.BufferDecl.read_write("x", 0, U32), vy.BufferDecl.uniform("step", 1, U32)]
    count = vy.Node.let_bind("old", vy.Expr.atomic_add("x", 0, vy.Expr.load("step", 0)))
    return program(buffers, count, vy.Node.trap(GID, "it ran"))


@vy.kernel
def total(scale: vl.f32, x: vl.Array[vl.f32]):
    vl.atomic_add(x, 0, scale * x[vl.global_id()])


@pytest.mark.parametrize("grid", EMPTY_GRIDS)
def test_a_kernel_only_zeroes_its_outputs(device, grid, tmp_path):
    compiled(square, device).save(tmp_path / "square.vyk")
    for kernel in (compiled(square, device), vy.load_kernel(tmp_path / "square.vyk", device)):
        assert kernel.run({"x": words(8)}, grid)["out"].tolist() == [0] * 8
        arrays = {name: vy.Array(words(8), device) for name in ("x", "out")}
        for _ in range(2):  # The second time, the recorded commands are used again.
            assert kernel.launch(arrays, 1)["out"].numpy().any()
            assert not kernel.launch(arrays, grid)["out"].numpy().any()
    assert kernel.benchmark({"x": words(8)}, grid).versions == ()


@pytest.mark.parametrize(
    ("x", "grid"), [(NOTHING, None), *((words(4), grid) for grid in EMPTY_GRIDS)]
)
def test_no_invocation_reaches_a_trap(device, x, grid):
    subject, kernel = always_trapping(), compiled(always_trapping, device)
    inputs = {"x": x, "step": np.uint32([1])}
    for results in (
        kernel.run(inputs, grid),
        kernel.launch(inputs, grid, wait=True),
        vy.interpret(subject, inputs, grid),
        *vy.interpret_ranks(subject, [inputs] * 2, grid),
    ):
        assert np.array_equal(results["x"], x)
    assert kernel.benchmark(inputs, grid).versions == ()
    assert vy.find_races(subject, inputs, grid) == []
    assert vy.check_memory(subject, inputs, grid).out_of_bounds == (0, 0, 0)
    with pytest.raises(vy.KernelFault, match="it ran"):
        kernel.run(inputs, 1)


def test_a_program_without_data_still_runs_once():
    with pytest.raises(vy.KernelFault, match="it ran"):
        vy.interpret(program([], vy.Node.trap(0, "it ran")), {})


def test_a_python_kernel_on_empty_data_has_no_threads():
    x = np.zeros(0, np.float32)
    total.interpret(2.0, x)
    assert total.find_races(2.0, x) == [] and not total.check_memory(2.0, x).failed_indices
    inputs = {"x": x, "scalars.f32": np.float32([2])}
    assert total.compile("cpu").run(inputs)["x"].size == 0


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("grid", [0, (1, 0)])
def test_a_graph_zeroes_the_outputs_of_a_launch_that_runs_nothing(device, grid, fuse, tmp_path):
    graph = vy.Graph()
    x, y, z = (graph.array(name, 8, np.uint32) for name in "xyz")
    for out in (y, z):
        graph.launch(square(), {"x": x, "out": out}, grid=grid)
    graph.compile(device, fuse=fuse).save(tmp_path / "graph.vyg")
    arrays = {name: words(8) + 1 for name in "xyz"}
    vy.load_graph(tmp_path / "graph.vyg", device).run(**arrays)
    assert not arrays["y"].any() and not arrays["z"].any() and arrays["x"].all()
