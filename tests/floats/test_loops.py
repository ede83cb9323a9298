"""Loops that pass through subnormals give the reference's results, whatever a compiler can fold."""

import numpy as np
import pytest

import vyre_mlir as vy
import vyre_mlir.lang as vl


@vy.kernel
def shrink_and_grow(out: vl.Array[vl.f32]):
    x, total = 1.0e-30, 0.0
    for k in range(3):
        x = x * 1.0e-5
        total += x * 1.0e30 + (k * 1.0e-30) * 1.0e-10 * 1.0e30
    out[vl.global_id()] = total


@vy.kernel
def squares(halves: vl.Array[vl.f16], out: vl.Array[vl.f32]):
    i, total = vl.global_id(), 0.0
    for k in range(2):
        total += halves[i] * halves[i ^ k]
    out[i] = total


def test_a_loop_of_constants_still_flushes(device):
    out = np.zeros(4, np.float32)
    shrink_and_grow(out, device=device)
    assert (out == np.float32(1e-30) * np.float32(1e-5) * np.float32(1e30)).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_sums_of_products_of_all_halves_are_exact(device):
    halves, out = np.arange(2**16, dtype=np.uint16).view(np.float16), np.zeros(2**16, np.float32)
    squares(halves, out, device=device)
    wide = np.float32(halves)
    np.testing.assert_array_equal(out, wide * wide + wide * wide[np.arange(2**16) ^ 1])
