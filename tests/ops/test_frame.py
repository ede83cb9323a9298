"""How an operation takes and gives NumPy's arrays, a device's and a graph's."""

import gc
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest

import vyre_mlir as vy
from tests.ops.interpreting import interpreted
from vyre_mlir import lang as vl
from vyre_mlir.driver import compiling
from vyre_mlir.ops.checks import checked_axis
from vyre_mlir.ops.frame import operation


def reflected(i, x):
    return x[len(x) - 1 - i]


@vy.kernel
def reverse(x: vl.Array[vl.u32], step: vl.u32, out: vl.Array[vl.u32]):
    out[vl.global_id()] = reflected(vl.global_id(), x) + step


@operation
def _flip(plan, x, *, times=1, axis=0):
    checked_axis(axis, x.ndim)
    for _ in range(times):
        x, source = plan.empty(x.shape, x.dtype), x
        plan.launch(reverse, source.view(np.uint32), 1, x.view(np.uint32))
    return x


X = np.arange(6, dtype=np.int32).reshape(2, 3)
FLIPPED = X[::-1, ::-1] + 1


def test_host_arrays_give_host_arrays(device):
    for x in X, np.asfortranarray(X), X.astype(">i4"):
        result = _flip(x, times=3, device=device)
        assert type(result) is np.ndarray and result.dtype == np.int32
        np.testing.assert_array_equal(result, FLIPPED + 2)
    out = np.zeros((3, 2)).T
    assert _flip(X, out=out, device=device) is out and (out == FLIPPED).all()
    assert _flip(X[:0], device=device).shape == (0, 3)
    with interpreted():
        np.testing.assert_array_equal(_flip(X), FLIPPED)


def test_each_call_on_device_arrays_has_its_own_result(device):
    results = [_flip(vy.Array(X + k, device), times=3) for k in range(4)]
    for k, result in enumerate(results):
        np.testing.assert_array_equal(result.numpy(), FLIPPED + 2 + k)


def test_a_result_never_shares_an_inputs_memory_unless_it_is_out(device):
    x = vy.Array(X, device)
    same = _flip(x, times=0)
    assert _flip(x, out=x) is x
    np.testing.assert_array_equal(x.numpy(), FLIPPED)
    np.testing.assert_array_equal(same.numpy(), X)


def test_unaligned_slices_are_read_and_written_alone(device):
    x = vy.Array(np.arange(12, dtype=np.int32), device)
    _flip(x[1:4], out=x[7:10])
    assert x.numpy().tolist() == [0, 1, 2, 3, 4, 5, 6, 4, 3, 2, 10, 11]


def test_a_call_is_one_submission_and_a_new_shape_compiles_nothing(device, monkeypatch):
    x = vy.Array(np.arange(1000, dtype=np.uint32), device)
    _flip(X, device=device)
    monkeypatch.setattr(compiling, "compile", None)
    queue = x.device.pool.queue
    before = queue._submitted
    result = _flip(x, times=4)
    assert queue._submitted == before + 1
    assert result.numpy().tolist() == list(range(4, 1004))


def test_a_repeated_call_reuses_its_commands_until_memory_is_freed(device):
    x = vy.Array(X, device)
    pool = x.device.pool
    with mock.patch.object(pool.backend, "encode", wraps=pool.backend.encode) as encode:
        for _ in range(20):
            _flip(x, times=3)
    assert 1 <= encode.call_count <= 6
    x.assign(-X)
    np.testing.assert_array_equal(_flip(x, times=3).numpy(), 4 - FLIPPED)
    pool.free([])
    assert not pool.encodings


def test_a_call_keeps_no_array_alive():
    x = np.arange(4096, dtype=np.uint32)
    alive = weakref.ref(x)
    _flip(x, device="cpu")
    del x
    gc.collect()
    assert alive() is None


def test_an_operation_joins_a_graph(device, tmp_path):
    graph = vy.Graph()
    x, y = graph.array("x", X.shape, X.dtype), graph.array("y", X.shape, X.dtype)
    assert _flip(_flip(x, times=2), out=y) is y
    _flip(x, out=x)
    graph.compile(device).save(tmp_path / "flips")
    given = {"x": X.copy(), "y": np.zeros_like(X)}
    vy.load_graph(tmp_path / "flips", device).run(**given)
    np.testing.assert_array_equal(given["x"], FLIPPED)
    np.testing.assert_array_equal(given["y"], FLIPPED + 2)


@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "flip: axis 2 is out of bounds"),
        ({"axis": 0.0}, TypeError, "`axis` is 0.0"),
        ({"axis": [0]}, TypeError, r"`axis` is \[0\]"),
        ({"out": np.zeros(6, np.int32)}, ValueError, r"`out` has the shape \(6,\)"),
        ({"out": np.zeros((2, 3), bool)}, TypeError, "`out` holds bool"),
        ({"out": vy.Graph().array("y", 1, np.int32)}, vy.InputError, "others hold data"),
    ],
)
def test_an_error_is_ours_and_numpys(arguments, kind, text):
    _flip(X, axis=0, device="cpu")
    with pytest.raises(kind, match=text) as raised:
        _flip(X, **arguments, device="cpu")
    assert isinstance(raised.value, vy.InputError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
