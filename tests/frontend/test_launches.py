"""Which threads a call runs, and what happens to an index that is out of range."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.frontend.cells import run_cell
from vyre_mlir import lang as vl

Floats, Matrix, Words = vl.Array[vl.f32], vl.Array[vl.f32, 2], vl.Array[vl.u32]


def threads_run(body, **options):
    """How many threads run `body`, in which `x` has 50 elements, `y` 20, and `m` 3 by 7."""
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    names = run_cell(
        "def own(): return vl.global_id()\n"
        "def put(array, at: int): array[at] = 1\n"
        "@vy.kernel(workgroup=8)\n"
        "def k(x: vl.Array[vl.f32], y: vl.Array[vl.f32], m: vl.Array[vl.f32, 2],\n"
        "      count: vl.Array[vl.u32]):\n"
        f"    count[0] += 1\n{lines}"
    )
    count = np.zeros(1, np.uint32)
    arrays = (np.zeros(shape, np.float32) for shape in (50, 20, (3, 7)))
    names["k"].interpret(*arrays, count, **options)
    return count[0]


@pytest.mark.parametrize(
    "body, threads",
    [
        ("y[own()] = x[own()]", 20),
        ("y[0] = x[own()]", 50),
        ("y[own() % 20] = x.get(own(), 1.0)", 50),
        ("i = own()\nif i < 20: y[i] = 1\nx[i] = 1", 50),
        ("i = int(own())\nj = i\nput(y, j)", 20),
        ("m[0, own()] = 1", 7),
        ("m[own(), 0] = 1", 3),
        ("m[vl.global_id(0), vl.global_id(1)] = 1", 21),
        ("m[vl.global_id(1), vl.global_id(0)] = 1", 21),
        ("m[vl.global_id(1), 0] = x[own()]", 150),
        ("y[vl.group_id()] = 1", 160),
        ("y[0] = x[1]", 1),
        ("y[0] = vl.subgroup_sum(x.get(own(), 0))", 56),
        ("s = vl.shared(64, vl.f32)\ns[own()] = x.get(own(), 0)", 56),
    ],
)
def test_the_default_launch_covers_what_an_id_indexes(body, threads):
    assert threads_run(body) == threads


@pytest.mark.parametrize(
    "body",
    [
        "y[2 * own()] = 1",
        "y[vl.local_id()] = 1",
        "i = own()\nwhile i < 20:\n  y[i] = 1\n  i += 4",
        "y[own()] = vl.global_id(1)",
    ],
)
def test_a_launch_that_no_index_sizes_asks_for_threads(body):
    with pytest.raises(vy.InputError, match="pass `threads=`"):
        threads_run(body)
    assert threads_run(body, threads=3) == 3


@pytest.mark.parametrize(
    "body, options, threads",
    [
        ("pass", {"threads": 9}, 9),
        ("pass", {"threads": (9, 2, 3)}, 54),
        ("pass", {"threads": 0}, 0),
        ("pass", {"grid": 2}, 16),
        ("vl.barrier()", {"threads": 9}, 16),
    ],
)
def test_threads_are_exact_unless_they_cooperate(body, options, threads):
    assert threads_run(body, **options) == threads


@vy.kernel(workgroup=(4, 2, 2))
def mark(seen: vl.Array[vl.u32, 3]):
    seen[vl.global_id(2), vl.global_id(1), vl.global_id(0)] += 1


def test_threads_are_exact_on_every_axis(launch):
    seen = np.zeros((4, 5, 7), np.uint32)
    launch(mark, seen)
    launch(mark, seen, threads=(5, 3, 1))
    assert seen.sum() == seen.size + 15 and (seen[:1, :3, :5] == 2).all()


@vy.kernel(workgroup=8)
def evens(x: Floats, found: Words):
    if 2 * vl.global_id() < len(x):
        found[0] += 1


def test_inputs_carry_the_threads_or_leave_them_to_the_grid():
    x, found = np.zeros(100, np.float32), np.zeros(1, np.uint32)
    compiled = evens.compile("cpu")
    for run in compiled.run, lambda *given: vy.interpret(evens.program, *given):
        assert run(evens.inputs(x, found, threads=21))["found"] == 21
        assert run(evens.inputs(x, found, threads=21), 100)["found"] == 21
        assert run(evens.inputs(x, found), 2)["found"] == 16


def test_a_parameter_may_have_the_name_of_an_option():
    @vy.kernel
    def fill(grid: Floats, threads: float, device: int = 1):
        grid[vl.global_id()] = threads + device

    cells = np.zeros(3, np.float32)
    fill.interpret(grid=cells, threads=4, device=2)
    fill(cells, 1, 1, threads=2, device="cpu")
    assert cells.tolist() == [2, 2, 6]


TABLE = (1.0, 2.0, 4.0)


@vy.kernel(workgroup=8)
def reach(case: int, k: int, x: Floats, m: Matrix):
    at = k if vl.global_id() == 2 else 0
    if case == 0:
        x[0] = x[at]
    elif case == 1:
        x[at] = 1
    elif case == 2:
        m[1, at] += 1
    elif case == 3:
        x[1] = TABLE[at]
    elif case == 4:
        x[2] = x[-4] + m[-1, -2]


@pytest.mark.parametrize(
    "case, k, size, line, cause",
    [
        (0, 4, 4, 4, "index 4 is out of range for `x`, whose length is 4, in thread 2"),
        (1, -1, 4, 6, "index -1 is out of range for `x`, whose length is 4, in thread 2"),
        (2, 3, 4, 8, "index (1, 3) is out of range for `m`, whose shape is (3, 3), in thread 2"),
        (3, 3, 4, 10, "index 3 is out of range for `TABLE`, whose length is 3, in thread 2"),
        (4, 0, 3, 12, "index -4 is out of range for `x`, whose length is 3, in thread "),
    ],
)
def test_an_index_out_of_range_faults_and_changes_no_array(case, k, size, line, cause, launch):
    x, m = np.zeros(size, np.float32), np.zeros((3, 3), np.float32)
    with pytest.raises(vy.KernelFault) as caught:
        launch(reach, case, k, x, m, threads=3)
    assert caught.value.cause.startswith(cause) and ".get(" in caught.value.fix
    assert f":{reach.__wrapped__.__code__.co_firstlineno + line}:" in caught.value.place
    assert not x.any() and not m.any()


def test_a_negative_constant_counts_from_the_end(launch):
    x, m = np.float32([10, 20, 30, 40]), np.arange(9, dtype=np.float32).reshape(3, 3)
    launch(reach, 4, 0, x, m, threads=1)
    assert x[2] == 10 + 7


@vy.kernel(workgroup=8)
def double(x: Words, y: Words):
    y[vl.global_id()] = 2 * x[vl.global_id()]


def test_inputs_without_the_numbers_of_threads_get_one_for_each_element():
    inputs = {"x": list(range(11)), "y": bytes(44)}
    kernel, expected = double.compile("cpu"), list(range(0, 22, 2))
    assert vy.interpret(double.program, inputs)["y"].tolist() == expected
    assert kernel.run(inputs)["y"].tolist() == expected
    assert kernel.launch(inputs, grid=1)["y"].numpy().tolist() == [*expected[:8], 0, 0, 0]


def test_a_stored_program_without_numbers_of_threads_takes_a_kernels_inputs():
    i = vy.Expr.gid_x()
    x, y = (
        vy.BufferDecl.read("x", 0, vy.DataType.U32),
        vy.BufferDecl.read_write("y", 1, vy.DataType.U32),
    )
    store = vy.Node.store("y", i, 2 * vy.Expr.load("x", i))
    stored = vy.Program.wrapped([x, y], (8, 1, 1), [store])
    inputs = double.inputs(np.uint32([1, 2, 3]), np.zeros(3, np.uint32))
    assert vy.interpret(stored, inputs)["y"].tolist() == [2, 4, 6]
    assert vy.compile(stored, "cpu").run(inputs)["y"].tolist() == [2, 4, 6]


@vy.kernel(workgroup=(4, 4))
def fill_matrix(a: vl.Array[vl.u32, 2]):
    a[vl.global_id(0), vl.global_id(1)] = 1


def test_wire_bytes_keep_the_size_of_the_launch(device):
    program = vy.Program.from_wire(fill_matrix.program.to_wire())
    inputs = fill_matrix.inputs(np.zeros((100, 3), np.uint32))
    assert vy.interpret(program, inputs)["a"].all()
    assert vy.compile(program, device).run(inputs)["a"].all()


def test_a_compiled_kernel_never_guesses_a_launch_that_its_call_would_not():
    @vy.kernel(workgroup=4)
    def mark(out: vl.Array[vl.u32]):
        out[vl.group_id()] = 1

    @vy.kernel(workgroup=4)
    def scatter(out: vl.Array[vl.u32]):
        out[vl.global_id() // 2] = 1

    out = np.zeros(8, np.uint32)
    assert vy.interpret(mark.program, mark.inputs(out))["out"].all()
    for kernel, inputs in (mark, {"out": out}), (scatter, scatter.inputs(out)):
        with pytest.raises(vy.InputError, match="how many threads"):
            vy.interpret(kernel.program, inputs)
        assert vy.interpret(kernel.program, inputs, 4)["out"].any()
