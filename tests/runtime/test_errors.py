"""An error keeps its cause, its place and its fix apart, wherever it travels."""

import pickle

import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, affine, compiled, fake_compiler, words
from vyre_mlir.driver.loading import kernel_from_bytes, parse_program
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.workers import Worker


def fields(error):
    return type(error), error.cause, error.place, error.fix, str(error)


def caught(attempt, *arguments, **keywords):
    with pytest.raises(vy.VyreError) as raised:
        attempt(*arguments, **keywords)
    return raised.value


def test_the_message_is_made_of_the_fields():
    error = vy.InputError("it is wrong", fix="mend it", place="line 3")
    assert str(vy.InputError("it is wrong")) == "it is wrong"
    assert str(error.within("a.py")) == "a.py: line 3: it is wrong. Fix: mend it."
    assert str(error.followed_by([vy.VyreError("so is this")])).endswith("mend it.\nso is this")
    assert (error.place, error.others) == ("line 3", ())


@pytest.mark.parametrize(
    "error",
    [
        vy.KernelFault("a. Fix: b", fix="c", place="d: e"),
        vy.WireError("a", 7, "VersionMismatch", fix="b").within("file"),
        vy.ValidationError("a", ["issue"], place="b").followed_by([vy.InputError("c", fix="d")]),
    ],
)
def test_pickling_keeps_every_field(error):
    twin = pickle.loads(pickle.dumps(error))
    assert fields(twin) == fields(error)
    assert list(map(fields, twin.others)) == list(map(fields, error.others))
    assert vars(twin) | {"others": ()} == vars(error) | {"others": ()}


def test_an_error_in_a_worker_process_keeps_its_fields():
    arguments = (accumulate().to_wire()[:-3], "cut.vir")
    here = caught(parse_program, *arguments)
    with Processes() as processes:
        worker = Worker(processes, remote=True)
        there = caught(worker.call, parse_program, *arguments)
        worker.close()
    assert fields(there) == fields(here) and there.offset == here.offset
    assert there.place.startswith("cut.vir") and there.fix


def test_a_fault_has_the_fields_of_its_plan(device):
    kernel = compiled(affine, device)
    [fault] = kernel.artifact.plan.faults
    error = caught(kernel.run, {"x": words(1), "y": words(1), "k": [0, 0, 7]})
    assert error.cause == "Trap 'a. Fix: b' was reached, with address 7"
    assert (error.place, error.fix) == (fault.place, fault.fix) and error.place and error.fix


def test_wrapping_an_error_adds_only_to_its_place(tmp_path, cache_folder, monkeypatch):
    for_vulkan = vy.compile(accumulate(), target="vulkan-baseline").to_bytes()
    monkeypatch.setenv("VYRE_IREE_COMPILE", fake_compiler(tmp_path, "exit 1"))
    plain = caught(vy.compile, accumulate(), "cpu")
    numbered = caught(vy.compile_many, [accumulate()], "cpu")
    loading = caught(kernel_from_bytes, for_vulkan, "cpu", "gpu.vyk")
    assert fields(numbered) == fields(plain.within("program 0"))
    assert (loading.cause, loading.fix) == (plain.cause, plain.fix)
    assert loading.place.startswith("gpu.vyk: a kernel compiled for vulkan-baseline cannot run")
