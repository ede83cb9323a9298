"""Loops that pass through subnormals give the reference's results, whatever a compiler can fold."""

import numpy as np
import pytest

import vyre_mlir as vy
import vyre_mlir.lang as vl
from vyre_mlir.lowering.targets.vulkan import constants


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


@vy.kernel(workgroup=8)
def tiled_dot(x: vl.Array[vl.f32], y: vl.Array[vl.f32], out: vl.Array[vl.f32]):
    left, right = vl.shared(8, vl.f32), vl.shared(8, vl.f32)
    left[vl.local_id()], right[vl.local_id()] = x[vl.global_id()], y[vl.global_id()]
    vl.barrier()
    total = 0.0
    for k in range(vl.local_id() + 1):
        total = vl.fma(left[k], right[k], total)
    out[vl.global_id()] = total


def test_a_product_from_tiles_rounds_up_to_the_least_normal_number(device, monkeypatch):
    x, y, out = np.zeros(16, np.float32), np.arange(16, dtype=np.float32), np.ones(16, np.float32)
    x[3], y[3], x[8:] = 2.0**-63 * (1 - 2.0**-24), 2.0**-63, 1
    # A disguise of the factors would hide that they come from tiles, which are tested when stored.
    monkeypatch.setenv("VYRE_ISOLATE", "0")
    monkeypatch.setenv("VYRE_CACHE_SIZE", "0")
    monkeypatch.setattr(constants, "stages", lambda _: [])
    tiled_dot(x, y, out, device=device)
    assert out.tolist() == [0] * 3 + [2.0**-126] * 5 + y[8:].cumsum().tolist()
