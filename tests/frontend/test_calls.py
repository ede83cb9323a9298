"""Calling a kernel: its arguments, its grid, and when it is compiled."""

import json

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.driver import compiling

Floats = vl.Array[vl.f32]


@vy.kernel(workgroup=8)
def saxpy(a: float, x: Floats, y: Floats):
    i = vl.global_id()
    y[i] += a * x[i]


@vy.kernel(workgroup=(4, 4))
def transpose(x: vl.Array[vl.f32, 2], y: vl.Array[vl.f32, 2]):
    column, row = vl.global_id(0), vl.global_id(1)
    y[row, column] = x[column, row]


@pytest.fixture
def compiled(monkeypatch):
    """The programs that are compiled, or fetched from the cache, during the test."""
    programs, compile = [], compiling.compile

    def counting(program, *args, **options):
        programs.append(program)
        return compile(program, *args, **options)

    monkeypatch.setattr(compiling, "compile", counting)
    return programs


def test_only_a_new_constant_compiles_again(compiled):
    @vy.kernel
    def fill(x: vl.Array[vl.f32, 2], a: float, n: int, on: bool, u: vl.u32, c: vl.Const = 1):
        x[0, vl.global_id()] = (a + n + u // 2**31) * c if on else x.shape[1]

    for size, a, n, on, u in (3, 0.5, -4, True, 2**32 - 1), (700, 2, 9, False, 0):
        x = np.zeros((1, size), np.float32)
        fill(x, a, n, on, u, device="cpu")
        assert (x == (-2.5 if on else size)).all()
    assert len(compiled) == 1
    for c in 2, 1, np.int64(2):
        fill(x, a=np.float32(1), on=True, n=np.int8(1), u=0, c=c, device="cpu")
        assert (x == 2 * c).all()
    assert len(compiled) == 2


def test_device_arrays_are_updated_in_place(device):
    x, y = vy.Array(np.arange(21, dtype=np.float32), device), vy.Array.zeros(21, vl.f32, device)
    for a in 1, 2, 3:
        saxpy(a, x, y)
    np.testing.assert_array_equal(y.numpy(), 6 * np.arange(21))


ODD = {
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "byte-swapped": lambda x: x.astype(">f4"),
    "unaligned": lambda x: np.ndarray(x.shape, x.dtype, bytearray(b"!" + x.tobytes()), 1),
    "unmasked": np.ma.array,
    "empty": lambda x: x[:0],
    "0-d": lambda x: x[1, 1, ...],
}


@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_an_odd_array_gives_the_result_of_its_plain_copy(odd, launch):
    x, y = (odd(np.arange(start, start + 42, dtype=np.float32).reshape(6, 7)) for start in (0, 50))
    expected = 2 * x + y
    launch(saxpy, 2, x, y)
    np.testing.assert_array_equal(y, expected)


def test_an_input_may_be_broadcast_or_a_list(launch):
    y = np.zeros(3, np.float32)
    for x in np.broadcast_to(np.float32(1), 3), [1, 2, 3]:
        launch(saxpy, 1, x, y)
    assert y.tolist() == [2, 3, 4]


class Tensor:
    """Another library's array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_tensor_on_the_cpu_is_read_and_written_through_dlpack(launch):
    x, y = np.float32([[1, 2, 3]]), np.zeros((3, 1), np.float32)
    launch(transpose, Tensor(x), Tensor(y))
    np.testing.assert_array_equal(y, x.T)


def test_an_array_passed_twice_is_one_array(device):
    host = np.ones(9, np.float32)
    resident = vy.Array(host, device)
    write_then_read(resident, resident)
    write_then_read(host, host, device=device)
    assert resident.numpy().tolist() == host.tolist() == [10] * 9


@vy.kernel
def write_then_read(x: Floats, y: Floats):
    i = vl.global_id()
    y[i] = 5
    y[i] += x[i]


VIEWS = {
    "slice": lambda y: (y[:], y),
    "reshaped": lambda y: (y.reshape(2, 4), y),
    "read-only": lambda y: (np.broadcast_to(y, y.shape), y),
    "tensor": lambda y: (Tensor(y), y),
    "both reversed": lambda y: (y[::-1], y[::-1]),
}


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_views_of_the_same_elements_are_one_array(views):
    y = np.ones(8, np.float32)
    write_then_read.interpret(*views(y))
    assert (y == 10).all()


def test_an_overlap_that_the_kernel_could_notice_is_refused():
    y = np.ones(8, np.float32)
    with pytest.raises(vy.InputError, match="may read `x` after it writes `y`"):
        write_then_read.interpret(y, y[:4])


def test_an_input_that_overlaps_an_output_is_read_as_it_was(launch):
    x = np.ones(40, np.float32)
    launch(saxpy, 1, x[:-4], x[4:])
    assert x.tolist() == [1] * 4 + [2] * 36


def test_outputs_that_overlap_are_refused():
    @vy.kernel
    def both(x: Floats, y: Floats):
        x[0], y[0] = 1, 2

    x = np.zeros(4, np.float32)
    with pytest.raises(vy.InputError, match="`x` and `y` overlap"):
        both.interpret(x[:3], x[2:])


X = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    "args, options, message",
    [
        ((1, np.zeros(4), X), {}, "saxpy: `x` holds float32, but its array is float64"),
        ((1, X, X.view(np.int32)), {}, "`y` holds float32, but its array is int32"),
        ((1, X.tobytes(), X), {}, "its array is uint8"),
        ((1, np.ma.array(X, mask=True), X), {}, "masked elements"),
        ((1, None, X), {}, "'x' is a NoneType"),
        ((1, X, [0.0]), {}, "`y` is a list, and the kernel writes it"),
        ((1, X, np.broadcast_to(X[0], 4)), {}, "`y` is read-only or broadcast"),
        (("1", X, X), {}, "`a` is a scalar f32, which cannot hold str"),
        ((1e39, X, X), {}, "cannot hold 1e"),
        ((X, X, X), {}, "cannot hold ndarray"),
        ((1, X), {}, "`y` is missing"),
        ((1, X, X, X), {}, "too many"),
        ((1, X, X), {"z": 1}, "'z'"),
        ((1, X, X), {"grid": -1}, "`grid` is -1"),
        ((1, X, X), {"threads": 2.5}, "`threads` is 2.5"),
        ((1, X, X), {"threads": 1, "grid": 1}, "both given"),
        ((1, X, X), {"device": "metal"}, "no device 'metal'"),
    ],
)
def test_a_bad_argument_is_refused_by_name(args, options, message):
    with pytest.raises(vy.InputError, match=message):
        saxpy(*args, **{"device": "cpu"} | options)


def test_a_device_array_of_another_dtype_or_rank_is_refused():
    with pytest.raises(vy.InputError, match="holds float32, but its array is uint32"):
        saxpy(1, vy.Array.zeros(4, np.uint32, "cpu"), X)
    with pytest.raises(vy.InputError, match=r"`x` has 2 axes, but its array has the shape \(4,\)"):
        transpose(vy.Array(X, "cpu"), X.reshape(2, 2))


@pytest.mark.parametrize("value", [2**31, 1.5, None])
def test_an_integer_scalar_is_never_rounded_or_wrapped(value):
    @vy.kernel
    def takes(n: int):
        pass

    with pytest.raises(vy.InputError, match="`n` is a scalar i32"):
        takes.interpret(value)


def test_brackets_point_to_the_grid_option():
    with pytest.raises(vy.InputError, match=r"saxpy\(\.\.\., grid=\(4,\)\)"):
        saxpy[4,](1, X, X)


def test_constants_may_be_functions_and_can_be_fixed_beforehand():
    @vy.kernel
    def apply(x: Floats, function: vl.Const):
        x[vl.global_id()] = function(x[vl.global_id()])

    x = np.float32([-4])
    apply.interpret(x, abs)
    apply.specialize(function=vl.sqrt).interpret(x)
    assert x == 2
    with pytest.raises(vy.InputError, match=r"apply.specialize\(function=...\)"):
        apply.compile("cpu")
    with pytest.raises(vy.InputError, match="no `Const` parameter `x`"):
        apply.specialize(x=1)
    with pytest.raises(vy.InputError, match="is a `Const`, but is given an array"):
        apply.interpret(x, x)


def test_a_kernel_is_an_ordinary_program(tmp_path):
    (tmp_path / "saxpy.vir").write_bytes(saxpy.program.to_wire())
    program = vy.load(tmp_path / "saxpy.vir")
    assert program.fingerprint() == saxpy.program.fingerprint()
    assert not vy.validate(program).errors
    inputs = saxpy.inputs(3, np.float32([1, 2]), np.float32([10, 20]))
    assert vy.interpret(program, inputs)["y"].tolist() == [13, 26]
    saxpy.compile("cpu").save(tmp_path / "saxpy.vyk")
    assert vy.load_kernel(tmp_path / "saxpy.vyk").run(inputs)["y"].tolist() == [13, 26]


def test_a_benchmark_leaves_the_arrays_alone():
    x, y = np.ones(64, np.float32), vy.Array.zeros(64, np.float32, "cpu")
    report = json.loads(json.dumps(saxpy.benchmark(1, x, y).to_dict()))
    assert report["seconds"] > 0 and report["bytes"] == 3 * x.nbytes + 16
    assert not y.numpy().any()
