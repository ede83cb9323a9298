"""A small uniform buffer travels as push constants, in whatever form it is given."""

import dataclasses

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import GID, U32, accumulate, affine, compiled, program, words
from vyre_mlir import BufferDecl, Expr, Node
from vyre_mlir import lang as vl
from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.profiles import PROFILES
from vyre_mlir.lowering.compiler import lower
from vyre_mlir.program import prepare
from vyre_mlir.runtime.device import find_device


def uniform(name, binding, count):
    return BufferDecl.uniform(name, binding, U32).with_count(count)


def add_scalars():
    """y += k[1] - k[3]. It cannot fault, so on Vulkan its launches do not wait."""
    total = Expr.load("y", GID) + Expr.load("k", 1) - Expr.load("k", 3)
    buffers = [BufferDecl.read_write("y", 0, U32), uniform("k", 1, 4)]
    return program(buffers, Node.store("y", GID, total))


def mixed():
    """The first stage can push `k`. The second indexes it by its id, and so needs its buffer."""
    buffers = [BufferDecl.read_write("y", 0, U32), uniform("k", 1, 4)]
    return program(
        buffers,
        Node.store("y", GID, Expr.load("y", GID) + Expr.load("k", 1)),
        Node.barrier_with_ordering(vy.ir.MemoryOrdering.GRID_SYNC),
        Node.store("y", GID, Expr.load("y", GID) + Expr.load("k", GID)),
    )


@vy.kernel(workgroup=(4, 4))
def fill(y: vl.Array[vl.f32, 2], value: vl.f32, row: vl.i32, is_wanted: bool):
    if is_wanted and vl.i32(vl.global_id(1)) == -row:
        y[vl.global_id(1), vl.global_id(0)] = value


def test_the_scalars_and_shapes_of_a_python_kernel_need_no_buffer(device):
    assert fill.compile(device).artifact.plan.bound_inputs() == {"y"}
    y, expected = vy.Array(np.ones((3, 5), np.float32), device), np.ones((3, 5), np.float32)
    for row, value in enumerate([-0.0, -np.inf, 1.5]):
        fill(y, value, -row, True)
        fill(y, 9.0, -row, False)
        expected[row] = value
    assert y.numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("declared", "index", "is_pushed"),
    [
        (uniform("k", 1, 64), 63, True),
        (uniform("k", 1, 65), 0, False),
        (uniform("k", 1, 0), 0, False),
        (uniform("k", 1, 4), GID, False),
        (BufferDecl.read("k", 1, U32).with_count(1), 0, False),
    ],
)
@pytest.mark.parametrize("optimize", [True, False])
def test_only_a_small_uniform_at_constant_indices_is_pushed(declared, index, is_pushed, optimize):
    buffers = [BufferDecl.read_write("y", 0, U32), declared]
    subject = prepare(program(buffers, Node.store("y", GID, Expr.load("k", index))))
    _, plan = lower(subject, PROFILES["nvidia-hopper"], Options(optimize=optimize))
    assert ("k" in plan.pushed_inputs(), "k" in plan.bound_inputs()) == (is_pushed, not is_pushed)


def test_a_uniform_that_does_not_fit_stays_in_its_buffer(device):
    buffers = [BufferDecl.read_write("y", 0, U32), uniform("many", 1, 9), uniform("few", 2, 1)]
    total = sum((Expr.load("many", n) for n in range(9)), Expr.load("few", 0))
    narrow = dataclasses.replace(find_device(device).target, max_parameters=8)
    kernel = vy.compile(program(buffers, Node.store("y", GID, total)), device, target=narrow)
    plan = kernel.artifact.plan
    assert (plan.pushed_inputs(), plan.bound_inputs()) == ({"few"}, {"y", "many"})
    assert kernel.run({"y": [0], "many": words(9), "few": [100]})["y"] == [136]


@pytest.mark.parametrize("form", ["bytes", "numpy", "list", "long", "new array", "same array"])
def test_each_launch_sees_the_scalars_of_its_own_moment(device, form):
    kernel, y = compiled(add_scalars, device), vy.Array.zeros(8, "u4", device)
    same = vy.Array.zeros(4, "u4", device)
    convert = {
        "bytes": bytes,
        "numpy": np.asarray,
        "list": np.ndarray.tolist,
        "long": lambda k: vy.Array(np.resize(k, 1000), device),
        "new array": lambda k: vy.Array(k, device),
        "same array": lambda k: same.assign(k) or same,
    }[form]
    values = [(2**32 - 1 - n // 2, n // 3) for n in range(30)]
    for added, taken in values:
        kernel.launch({"y": y, "k": convert(np.uint32([7, added, 7, taken]))})
    assert y.numpy().tolist() == [sum(added - taken for added, taken in values) % 2**32] * 8


def test_scalars_that_a_kernel_or_a_graph_wrote_are_read_back(device):
    reader, writer = compiled(add_scalars, device), compiled(accumulate, device)
    y, k, x = (vy.Array(np.uint32(it), device) for it in ([0], [0] * 4, [0, 1, 0, 0]))
    graph = vy.Graph()
    graph.launch(accumulate(), {name: graph.array(name, 4, "u4") for name in "xy"})
    replay = graph.compile(device)
    for _ in range(3):  # Each writer adds 3 to k[1], and submits the same commands again.
        writer.launch({"x": x, "y": k})
        reader.launch({"y": y, "k": k})
        replay.run(x=x, y=k)
        reader.launch({"y": y, "k": k})
    assert y.numpy() == [3 + 6 + 9 + 12 + 15 + 18]


@pytest.mark.vulkan
def test_scalars_that_the_host_wrote_need_no_transfer_and_no_wait(monkeypatch):
    kernel, y = compiled(add_scalars, "vulkan"), vy.Array.zeros(1, "u4", "vulkan")
    k = vy.Array(np.uint32([0, 1, 0, 0]), "vulkan")
    with monkeypatch.context() as patch:
        patch.setattr(y.device.pool, "take", None)
        patch.setattr(y.device.pool.queue, "limit_backlog", lambda most: None)
        patch.setattr(y.device.pool.queue, "wait", None)
        for n in range(20):
            kernel.launch({"y": y, "k": k})
            kernel.launch({"y": y, "k": np.uint32([0, n, 0, 0]).tobytes()})
    assert y.numpy() == [20 + sum(range(20))]


def test_one_stage_may_push_a_uniform_that_another_binds(device):
    kernel, y = compiled(mixed, device), vy.Array.zeros(4, "u4", device)
    assert "k" in kernel.artifact.plan.pushed_inputs() & kernel.artifact.plan.bound_inputs()
    for n in range(20):
        kernel.launch({"y": y, "k": (n * words(4)).tobytes()})
    assert np.array_equal(y, sum(range(20)) * (words(4) + 1))


def test_every_dispatch_of_a_large_grid_gets_the_new_scalars(device):
    narrow = dataclasses.replace(find_device(device).target, max_groups=(2, 2, 2))
    kernel = vy.compile(add_scalars(), device, target=narrow)
    y = vy.Array.zeros(64 * 100, "u4", device)
    for n in (1, 10):
        kernel.launch({"y": y, "k": np.uint32([0, n, 0, 0]).tobytes()})
    assert (y.numpy() == 11).all()


def test_a_pushed_buffer_is_checked_like_any_other():
    kernel, inputs = compiled(affine), {"x": words(2), "y": words(2)}
    assert kernel.benchmark(inputs | {"k": [2, 0, 1]}).bytes == 36
    for k, message in [({}, "no data for 'k'"), ({"k": bytes(8)}, "'k' is too short")]:
        with pytest.raises(vy.InputError, match=message):
            kernel.launch(inputs | k)
