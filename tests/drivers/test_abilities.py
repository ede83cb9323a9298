"""A device without 64-bit floats or atomics says so, and "auto" passes over it."""

import dataclasses

import numpy as np
import pytest

import vyre_mlir as vy
from tests.drivers.kit import SWIFTSHADER, run
from vyre_mlir import lang as vl
from vyre_mlir.artifact.profiles import PROFILES
from vyre_mlir.ops.frame import operation
from vyre_mlir.runtime import device as listing

MODEST = PROFILES["vulkan-baseline"]


@vy.kernel
def thirds(x: vl.Array[vl.f64]):
    x[vl.global_id()] /= 3


@vy.kernel
def total(x: vl.Array[vl.i64], out: vl.Array[vl.i64]):
    out[0] += x[vl.global_id()]


@vy.kernel
def cubes(x: vl.Array[vl.i64]):
    i = vl.global_id()
    x[i] = x[i] * x[i] * x[i] // 7


@operation
def _thirds(plan, x):
    plan.launch(thirds, result := plan.copy(x))
    return result


@pytest.mark.parametrize(("kernel", "lacked"), [(thirds, "floats"), (total, "atomics")])
def test_the_error_names_what_is_lacking_and_the_line(kernel, lacked):
    message = rf'test_abilities.py:\d+.*64-bit {lacked}, which vulkan-baseline lacks.*"cpu"'
    with pytest.raises(vy.CompileError, match=message):
        vy.compile(kernel.program, target=MODEST)


@pytest.fixture
def modest_gpu(monkeypatch):
    """Lists, before the CPU, a GPU that can be compiled for but never opened."""
    cpu = listing.find_device("cpu")
    gpu = listing.Device(
        cpu.adapter._replace(name="vulkan:0", target=MODEST, is_gpu=True, open=None)
    )
    monkeypatch.setattr(
        listing, "_listed", lambda kind: {"cpu": (cpu,), "vulkan": (gpu,)}.get(kind, ())
    )
    return gpu


def test_auto_takes_the_best_device_that_can_run_each_program(modest_gpu):
    programs = [it.program for it in (thirds, total, cubes)]
    chosen = [kernel.device.target.kind for kernel in vy.compile_many(programs, jobs=1)]
    assert chosen == ["cpu", "cpu", "vulkan"]
    assert vy.compile(thirds.program).device.target.kind == "cpu"
    with pytest.raises(vy.CompileError, match="64-bit floats"):
        vy.compile(thirds.program, "vulkan")


def test_calls_graphs_operations_and_saved_kernels_pass_over_it_too(modest_gpu, tmp_path):
    x, graph = np.full(5, 81.0), vy.Graph()
    thirds(x)
    thirds(x, device="auto")
    graph.launch(thirds, graph.array("x", 5, np.float64))
    graph.compile().run(x=x)
    assert _thirds(x).tolist() == [1.0] * 5
    able = dataclasses.replace(MODEST, float64=True)
    vy.compile(thirds.program, target=able).save(tmp_path / "kernel")
    assert vy.load_kernel(tmp_path / "kernel").device.target.kind == "cpu"


@pytest.mark.long
@pytest.mark.tool(SWIFTSHADER)
def test_a_real_driver_without_them_is_refused(tmp_path):
    (tmp_path / "thirds.mlir").write_text(vy.to_mlir(thirds.program))
    arguments = "compile", tmp_path / "thirds.mlir", "-d", "vulkan", "-o", tmp_path / "kernel"
    assert "64-bit floats, which SwiftShader" in run(SWIFTSHADER, *arguments).stderr
