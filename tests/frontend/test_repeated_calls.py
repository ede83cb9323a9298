"""A call that is like an earlier one skips most checks, and must still notice every difference."""

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.jit.calls import Calls

BASE = 100


@vy.kernel(workgroup=4)
def mark(step: int, out: vl.Array[vl.i32, 2], scale: vl.Const = 1):
    out[vl.global_id(0), vl.global_id(1)] = BASE + scale * step + out.shape[1]


def zeros(device, *shape):
    return vy.Array.zeros(shape, np.int32, device)


def test_only_the_first_of_like_calls_is_resolved(device, monkeypatch):
    out = zeros(device, 2, 3)
    mark(0, out)
    monkeypatch.setattr(Calls, "_resolve", None)
    for step in 1, 2, -7:
        mark(step, out)
        assert (out.numpy() == 103 + step).all()
    with pytest.raises(vy.InputError, match="`step` is a scalar"):
        mark(0.5, out)


def test_a_change_of_option_constant_global_or_shape_takes_effect(monkeypatch):
    out = zeros("cpu", 2, 3)

    def after(*arguments, **options):
        for _ in range(2):
            out.assign(np.zeros(out.shape, np.int32))
            mark(*arguments, **options)
        return out.numpy().ravel().tolist()

    assert after(1, out) == [104] * 6
    assert after(1, out, threads=(1, 2)) == [104, 104, 0, 0, 0, 0]
    assert after(1, out, 5) == [108] * 6
    monkeypatch.setitem(globals(), "BASE", 0)
    assert after(1, out) == [4] * 6
    out.shape = 3, 2
    assert after(1, out) == [3] * 6


def test_a_new_array_at_the_address_of_a_dropped_one_is_not_taken_for_it():
    addresses = set()
    for columns in range(1, 20):
        out = zeros("cpu", 2, columns)
        addresses.add(id(out))
        mark(0, out)
        mark(1, out)
        assert (out.numpy() == 101 + columns).all()
        del out
    assert len(addresses) < 19


def test_a_scalar_that_makes_threads_share_elements_makes_the_updates_atomic():
    @vy.kernel(workgroup=(8, 8))
    def count(stride: vl.u32, out: vl.Array[vl.i32]):
        out[vl.global_id(1) * stride + vl.global_id(0)] += 1

    out = zeros("cpu", 64)
    for stride in 8, 8, 0:
        count(stride, out, threads=(8, 8))
    assert out.numpy().tolist() == [10] * 8 + [2] * 56
