"""With `fast_math`, a product of halves runs on the matrix units of a device that has them."""

import subprocess

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.lowering.optimize.scheduling import planner
from vyre_mlir.runtime.device import find_device

Halves, Matrix = vl.Array[vl.f16, 2], vl.Array[vl.f32, 2]


def product(a: Halves, b: Halves, out: Matrix):
    x, y, total = vl.global_id(0), vl.global_id(1), 1.0
    for k in range(a.shape[1]):
        total += a[y, k] * b[k, x]
    out[y, x] = 2.0 * total


def on_matrix_units(kernel):
    """The versions that use them."""
    return [it.split(": ")[1] for it in kernel.remarks if it.startswith("vyre-use-matrix-units")]


@pytest.mark.vulkan
def test_a_product_of_small_integers_is_exact_in_any_order(monkeypatch, entries):
    if "f16" not in find_device("vulkan").target.matrix_formats:
        pytest.skip("the device has no matrix units")
    monkeypatch.setenv("VYRE_ISOLATE", "0")  # A worker would not see the patch.
    # lavapipe only emulates them, so the planner would pass them over.
    monkeypatch.setattr(planner, "runs_in_parallel", lambda _: True)
    monkeypatch.setenv("VYRE_CACHE_SIZE", "0")
    kernel, random = vy.kernel(fast_math=True)(product), np.random.default_rng(0)
    for rows, depth, columns in [(128, 64, 128), (130, 72, 136), (130, 71, 135)]:
        a, b = random.integers(-4, 5, (rows, depth)), random.integers(-4, 5, (depth, columns))
        arrays = a.astype(np.float16), b.astype(np.float16), np.zeros((rows, columns), np.float32)
        kernel(*arrays, device="vulkan")
        assert np.array_equal(arrays[2], 2 * (1 + a @ b))
    versions = on_matrix_units(kernel.compile("vulkan"))
    assert [entry in versions for entry in entries] == [True, True, False]


@pytest.mark.long
@pytest.mark.tool("spirv-val")
@pytest.mark.parametrize("fast_math", [False, True])
def test_only_fast_math_uses_them_and_every_module_is_valid(fast_math):
    kernel = vy.compile(vy.kernel(product).program, target="nvidia-hopper", fast_math=fast_math)
    assert bool(on_matrix_units(kernel)) == fast_math and kernel.spirv()
    command = ["spirv-val", "--target-env", "vulkan1.3", "-"]
    for module in reversed(kernel.spirv()):
        done = subprocess.run(command, input=module, capture_output=True)
        if b"Invalid capability operand: 6022" in done.stderr:
            pytest.skip("this spirv-val is older than cooperative matrices")
        assert done.returncode == 0, done.stderr


@vy.kernel(workgroup=32, fast_math=True)
def layers(x: Halves, weights: Halves, out: Matrix, run: vl.Const[int] = 2):
    """Multiplies each row by each square of weights. `sums` decays, and `last` is made afresh."""
    i, tile, row = vl.global_id(), vl.shared((16, 16), vl.f16), vl.local(16, vl.f16)
    for k in range(16):
        row[k] = x[i, k]
    sums, last = [0.0 for _ in range(16)], [0.0 for _ in range(16)]
    for step in range(weights.shape[0] // 16):
        for turn in vl.unroll(range(0, 256 // run, 32)):
            k, place = divmod(turn + vl.local_id(), 16 // run)
            for n in vl.unroll(range(run)):
                tile[k, place * run + n] = weights[16 * step + k, place * run + n]
        vl.barrier()
        sums, last = [it * (i % 3) for it in sums], [1.0 for _ in range(16)]
        for k in range(16):
            sums = [it + row[k] * tile[k, n] for n, it in enumerate(sums)]
        for k in range(16):
            last = [it + vl.f16(row[k] + step) * tile[n, k] for n, it in enumerate(last)]
        vl.barrier()
    for n in vl.unroll(range(16)):
        out[i, n] = sums[n] + last[n]


@pytest.mark.vulkan
def test_each_threads_row_is_multiplied_by_a_tile(entries):
    if "f16" not in find_device("vulkan").target.matrix_formats:
        pytest.skip("the device has no matrix units")
    random, out = np.random.default_rng(0), np.zeros((64, 16), np.float32)
    x, (first, second) = random.integers(-4, 5, (64, 16)), random.integers(-4, 5, (2, 16, 16))
    layers(np.float16(x), np.float16([*first, *second]), out, device="vulkan")
    decays = np.arange(64)[:, None] % 3
    assert np.array_equal(out, x @ first * decays + x @ second + 1 + (x + 1) @ second.T)
    assert [entry.endswith("_matrices") for entry in entries] == [True]
    remarks = [it for it in layers.compile("vulkan").remarks if "tile of 16 by 16" in it]
    assert ["where its totals stay" in it for it in remarks] == [True, False]


@pytest.mark.long
def test_a_tile_that_is_stored_half_a_word_at_a_time_is_left_alone():
    kernel = layers.specialize(run=1).compile(target="nvidia-hopper")
    assert any("stores only a part of a word" in it for it in kernel.remarks)
    assert not any("runs on the matrix units" in it for it in kernel.remarks)
