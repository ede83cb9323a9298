"""Saved kernels: they open in every later release, and a damaged one never runs."""

import copy
import dataclasses
import pickle
import platform
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import (
    U32,
    accumulate,
    affine,
    check_accumulates,
    compiled,
    fake_compiler,
    program,
    saved,
    words,
)
from vyre_mlir.artifact import envelope
from vyre_mlir.artifact import saved as artifact
from vyre_mlir.driver.loading import kernel_from_bytes

# `accumulate()`, saved for the first level of x86-64. Never write a sample again: add another.
SAMPLES = sorted((Path(__file__).parent / "samples").glob("version*.vyk"))


def resealed(data, change):
    """The artifact after `change(records, blobs)`, with a good checksum."""
    records, blobs = envelope.unseal(artifact.MAGIC, data)
    change(records, blobs)
    return envelope.seal(artifact.MAGIC, records, blobs)


def from_another_release(records, blobs):
    records[0]["convention"] = "host 0, IREE 2.0"
    records[1], blobs[2] = "a plan of another shape", b"code for another runtime"


def test_there_is_a_sample_of_every_format_version():
    assert [it.stem for it in SAMPLES] == [f"version{n + 1}" for n in range(envelope.VERSION)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_sample_runs_on_every_device(sample, device):
    assert vy.load(sample) == accumulate()
    check_accumulates(vy.load_kernel(sample, device))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the samples hold code for x86-64")
def test_kernels_of_release_0_1_run_and_fault_without_compiling(tmp_path, monkeypatch):
    """The second sample is `affine()`, whose uniform buffer that release read from memory."""
    monkeypatch.setattr("vyre_mlir.driver.loading.compile", None)
    check_accumulates(vy.load_kernel(SAMPLES[0], "cpu"))
    vy.load_kernel(SAMPLES[0].with_name("convention1.vyk"), "cpu").save(tmp_path / "again.vyk")
    kernel = vy.load_kernel(tmp_path / "again.vyk", "cpu")
    assert kernel.program == affine() and not kernel.artifact.plan.pushed_inputs()
    arrays = {name: vy.Array(words(4), "cpu") for name in "xy"}
    for factor in (2, 3):
        kernel.launch(arrays | {"k": np.uint32([factor, 0, 1]).tobytes()})
        assert np.array_equal(arrays["y"], factor * words(4) + 1)
    with pytest.raises(vy.KernelFault) as raised:
        kernel.run(arrays | {"k": [0, 0, 7]})
    assert raised.value.cause == "Trap 'a. Fix: b' was reached, with address 7"
    assert raised.value.place == "entry[0].body[0].then[0]"
    assert raised.value.fix == "give the program data that passes its own check"


def test_a_saved_kernel_loads_without_compiling(device, tmp_path, cache_folder, monkeypatch):
    path = saved(accumulate, device, tmp_path)
    monkeypatch.setenv("VYRE_IREE_COMPILE", fake_compiler(tmp_path, "exit 1"))
    kernel = vy.load_kernel(path)
    assert kernel.device is compiled(accumulate, device).device
    assert kernel.to_bytes() == path.read_bytes() and kernel.program == accumulate()
    check_accumulates(kernel)


def negative_zero():
    out = vy.BufferDecl.output("out", 0, vy.DataType.F32).with_count(1)
    return program([out], vy.Node.store("out", 0, vy.Expr.f32(-0.0)), size=1)


def test_a_kernel_from_another_release_is_compiled_again_from_its_exact_program():
    data = vy.compile(negative_zero(), "cpu", optimize=False).to_bytes()
    kernel = kernel_from_bytes(resealed(data, from_another_release), "cpu")
    assert np.signbit(kernel.run({})["out"]).all()
    assert not kernel.artifact.source.options.optimize


def test_a_kernel_is_compiled_again_without_the_registry_that_it_first_needed():
    callee = program(
        [
            vy.BufferDecl.read("x", 0, U32).with_count(1),
            vy.BufferDecl.output("y", 1, U32).with_count(1),
        ],
        vy.Node.store("y", 0, vy.Expr.load("x", 0).add(5)),
    )
    out = vy.BufferDecl.output("out", 0, U32).with_count(1)
    caller = program([out], vy.Node.store("out", 0, vy.Expr.call("add5", [2])), size=1)
    data = vy.compile(caller, "cpu", registry=vy.Registry.of({"add5": callee})).to_bytes()
    kernel = kernel_from_bytes(resealed(data, from_another_release), "cpu")
    assert kernel.run({})["out"].tolist() == [7] and kernel.program == caller


def test_a_kernel_for_a_better_processor_is_compiled_again_or_refused(tmp_path, monkeypatch):
    original = compiled(accumulate).artifact
    better = dataclasses.replace(original.target, cpu_features="+future")
    data = dataclasses.replace(original, target=better, module=b"must not run").to_bytes()
    check_accumulates(kernel_from_bytes(data, "cpu"))
    monkeypatch.setenv("VYRE_IREE_COMPILE", fake_compiler(tmp_path, "exit 1"))
    with pytest.raises(vy.CompileError, match=r"needs \+future.* compiling it again failed"):
        kernel_from_bytes(data, "cpu")


def test_damage_anywhere_is_refused():
    data = compiled(accumulate).to_bytes()
    for place in range(0, len(data), 37):
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        for damaged in (flipped, data[:place], data + bytes(place + 1)):
            with pytest.raises(vy.InputError, match="not a usable kernel"):
                kernel_from_bytes(damaged)


def test_a_later_format_is_refused_by_its_number(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(envelope, "VERSION", 99)
        data = compiled(accumulate).to_bytes()
    with pytest.raises(vy.InputError, match="format version 99"):
        kernel_from_bytes(data)


def test_a_module_that_iree_cannot_read_is_a_device_error(device):
    broken = dataclasses.replace(compiled(accumulate, device).artifact, module=bytes(64))
    with pytest.raises(vy.DeviceError, match="refused the kernel"):
        check_accumulates(kernel_from_bytes(broken.to_bytes()))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_kernel_that_has_run_can_be_copied_and_pickled(device, clone):
    kernel = compiled(accumulate, device)
    check_accumulates(kernel)
    twin = clone(kernel)
    assert twin.device is kernel.device and type(twin) is vy.Kernel
    check_accumulates(twin)
