"""Device arrays, and `kernel.launch` on them."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import U32, accumulate, compiled, program, square, words
from vyre_mlir.runtime.launch import transfer


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0, 5), (7, 11)])
def test_an_array_keeps_its_shape_dtype_and_values(device, dtype, shape):
    host = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    array = vy.Array(host, device)
    assert (array.shape, array.size, array.nbytes) == (host.shape, host.size, host.nbytes)
    np.testing.assert_array_equal(array.numpy(), host, strict=True)


def test_an_array_is_a_copy_both_ways(device):
    host = words(5000)
    array = vy.Array(host, device)
    host[:] = 0
    array.numpy()[:] = np.asarray(array)[:] = 0
    assert np.array_equal(array, words(5000))


def test_zeros_are_zeros_in_memory_that_was_used_before(device):
    vy.Array(words(1000) + 1, device)
    assert not vy.Array.zeros(1000, np.uint32, device).numpy().any()


@pytest.mark.parametrize("size", [4096, 4097, 3 * 4096, 3 * 4096 + 7])
def test_a_transfer_in_pieces_is_exact(device, monkeypatch, size):
    monkeypatch.setattr(transfer, "PIECE", 4096)
    monkeypatch.setattr(transfer, "_LEAST_PER_THREAD", 1000)
    data = np.random.default_rng(size).bytes(size)
    assert vy.Array(data, device).numpy().tobytes() == data


def test_assign_and_out_take_any_layout(device):
    array, values = vy.Array.zeros((3, 4), np.uint32, device), words(12).reshape(4, 3).T
    array.assign(values.astype(">u4"))
    for out in (np.zeros((3, 4), "u4"), np.zeros((4, 3), "u4").T, np.zeros((3, 4), ">u4")):
        assert array.numpy(out) is out and np.array_equal(out, values)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda _: vy.Array("text", "cpu"), "cannot hold <U4"),
        (lambda _: vy.Array([1j], "cpu"), "cannot hold complex128"),
        (lambda _: vy.Array(None, "cpu"), "cannot hold object"),
        (lambda _: vy.Array([[1], [1, 2]], "cpu"), "not an array"),
        (lambda _: vy.Array(np.ma.masked_equal(words(4), 2), "cpu"), "masked"),
        (lambda _: vy.Array.zeros(-1, "u4", "cpu"), "not a shape"),
        (lambda _: vy.Array.zeros(2.5, "u4", "cpu"), "not a shape"),
        (lambda _: vy.Array.zeros((0, 2**70), "u4", "cpu"), "not a shape"),
        (lambda _: vy.Array.zeros(1, "word", "cpu"), "not a dtype"),
        (lambda array: array.assign(words(5)), r"uint32\[4\], and the host's is uint32\[5\]"),
        (lambda array: array.assign(np.zeros(4, "f4")), "the host's is float32"),
        (lambda array: array.numpy(np.zeros(4, "i4")), "the host's is int32"),
        (lambda array: array.numpy(np.frombuffer(bytes(16), "u4")), "cannot be written"),
    ],
)
def test_what_an_array_cannot_take_is_refused(attempt, message):
    with pytest.raises(vy.InputError, match=message):
        attempt(vy.Array(words(4), "cpu"))


def test_launches_update_an_array_in_place_and_in_order(device):
    kernel, x, y = compiled(accumulate, device), *(vy.Array(words(999), device) for _ in "xy")
    for _ in range(300):
        assert kernel.launch({"x": x, "y": y})["y"] is y
    assert np.array_equal(y, 901 * words(999)) and np.array_equal(x, words(999))


@pytest.mark.parametrize("form", [np.asarray, bytes])
def test_each_launch_sees_the_host_data_of_its_own_moment(device, form):
    kernel, y = compiled(accumulate, device), vy.Array.zeros(8, "u4", device)
    x, values = np.empty(8, np.uint32), [n // 2 for n in range(200)]
    for n, value in enumerate(values):
        x[:] = value
        kernel.launch({"x": form(x), "y": y})
        if n % 7 == 0:
            kernel.device.synchronize()
    assert y.numpy().tolist() == [3 * sum(values)] * 8


def test_a_repeated_launch_follows_its_grid_and_the_order_of_its_arrays(device):
    kernel, a, b = (
        compiled(accumulate, device),
        *(vy.Array(np.ones(128, "u4"), device) for _ in "ab"),
    )
    for arrays, grid in [({"x": a, "y": b}, 1), ({"x": a, "y": b}, [2]), ({"y": a, "x": b}, 1)] * 2:
        assert kernel.launch(arrays, grid) == {"y": arrays["y"]}
    assert (a.numpy()[[0, 64]].tolist(), b.numpy()[[0, 64]].tolist()) == ([439, 1], [139, 7])


def test_a_launch_keeps_no_array_or_memory_alive(device):
    kernel, x = compiled(accumulate, device), vy.Array(words(12_345), device)
    buffers = []
    for start in range(4):
        y = vy.Array(words(12_345) + start, device)
        assert np.array_equal(kernel.launch({"x": x, "y": y})["y"], 4 * words(12_345) + start)
        buffers.append(y._storage.handle)
        del y
    assert len(set(map(id, buffers))) == 1


def test_an_output_gets_a_new_array_unless_one_is_given(device):
    kernel, x = compiled(square, device), vy.Array(words(8), device)
    first = kernel.launch({"x": x})["out"]
    second = kernel.launch({"x": first})["out"]
    assert np.array_equal(first, words(8) ** 2) and np.array_equal(second, words(8) ** 4)
    assert kernel.launch({"x": x, "out": second})["out"] is second
    assert np.array_equal(second, words(8) ** 2)
    with pytest.raises(
        vy.InputError, match="'out' has 32 bytes, and the array given for it has 36"
    ):
        kernel.launch({"x": x, "out": vy.Array(words(9), device)})


def test_a_wrong_dtype_is_refused_even_after_the_right_one_ran(device):
    kernel = compiled(square, device)
    kernel.launch({"x": vy.Array(words(8), device)})
    with pytest.raises(vy.InputError, match=r"'x' .* its array is float32"):
        kernel.launch({"x": vy.Array.zeros(8, "f4", device)})


def test_the_same_array_twice_is_refused_if_it_is_written(device):
    array = vy.Array(words(8), device)
    with pytest.raises(vy.InputError, match="'y' and 'x' were given the same memory"):
        compiled(accumulate, device).launch({"x": array, "y": array})
    assert np.array_equal(array, words(8))


def mirror():
    """y[i] = a[n - 1 - i] + b[i]"""
    buffers = [vy.BufferDecl.read(name, n, U32) for n, name in enumerate("ab")]
    at = vy.Expr.gid_x()
    total = vy.Expr.load("a", vy.Expr.buf_len("a").sub(1).sub(at)).add(vy.Expr.load("b", at))
    return program([*buffers, vy.BufferDecl.read_write("y", 2, U32)], vy.Node.store("y", at, total))


def test_the_same_array_twice_is_right_if_it_is_only_read(device):
    array, y = vy.Array(words(50), device), vy.Array.zeros(50, "u4", device)
    compiled(mirror, device).launch({"a": array, "b": array, "y": y})
    assert y.numpy().tolist() == [49] * 50


def test_a_host_view_of_a_written_array_is_read_as_it_was_before_the_launch():
    y, zeros = vy.Array(words(100_000), "cpu"), np.zeros(100_000, "u4")
    compiled(mirror).launch({"a": np.from_dlpack(y), "b": zeros, "y": y})
    assert np.array_equal(y, words(100_000)[::-1])


@pytest.mark.vulkan
def test_an_array_on_another_device_is_refused():
    with pytest.raises(vy.InputError, match="cannot be used on cpu"):
        compiled(square).launch({"x": vy.Array(words(8), "vulkan")})


def test_dlpack_shares_memory_both_ways_on_the_cpu():
    host = words(64)
    y, x = vy.Array.from_dlpack(host), vy.Array.zeros(64, "u4", "cpu")
    np.from_dlpack(x)[:] = 1
    compiled(accumulate).launch({"x": x, "y": y})
    assert np.array_equal(host, words(64) + 3)


def test_overlapping_dlpack_arrays_are_refused():
    host = words(64)
    arrays = {"x": vy.Array.from_dlpack(host[:40]), "y": vy.Array.from_dlpack(host[24:])}
    with pytest.raises(vy.InputError, match="same memory"):
        compiled(accumulate).launch(arrays)


@pytest.mark.parametrize("source", [words(64)[::2], words(64)[1:], np.zeros(5, "u1"), [1, 2]])
def test_dlpack_never_copies_in_silence(source):
    with pytest.raises(vy.InputError, match="shared"):
        vy.Array.from_dlpack(source)


@pytest.mark.vulkan
def test_a_vulkan_array_refuses_dlpack():
    with pytest.raises(vy.DeviceError, match="cannot share memory"):
        np.from_dlpack(vy.Array(words(4), "vulkan"))


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_copy_has_memory_of_its_own_on_the_same_device(device, clone):
    array = vy.Array(words(4), device)
    twin = clone(array)
    array.assign(words(4) * 0)
    assert twin.device is array.device and np.array_equal(twin, words(4))
