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
