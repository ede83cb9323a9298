"""Stock IREE runs our modules, and links our functions into its models."""

import dataclasses
import subprocess

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, cast, load, program, store
from tests.export import hosts, subjects
from tests.export.subjects import U32, assert_right, numbers
from vyre_mlir import BufferDecl, DataType, Node, export
from vyre_mlir import lang as vl
from vyre_mlir.artifact.processors import host_target
from vyre_mlir.artifact.profiles import PROFILES

DRIVERS = {"cpu": "local-task", "vulkan": "vulkan"}


@pytest.fixture(
    params=["cpu", pytest.param("vulkan", marks=[pytest.mark.vulkan, pytest.mark.long])]
)
def target(request):
    return host_target() if request.param == "cpu" else PROFILES["vulkan-baseline"]


def check(subject, target, *runs, grid=None):
    module = export.to_vmfb(subject, target, grid=grid)
    for inputs in runs:
        results = hosts.run_module(module, subject, inputs, DRIVERS[target.kind])
        assert_right(subject, inputs, results, grid)


def run_model(text, target, folder, *inputs, flags=None):
    command = ["iree-compile", *(flags or export.iree_flags(target)), "-", "-o", folder / "m.vmfb"]
    subprocess.run(command, input=text, text=True, check=True)
    command = [hosts.RUN_MODULE, "--module=m.vmfb", f"--device={DRIVERS[target.kind]}"]
    for number, array in enumerate(inputs):
        np.save(folder / f"{number}.npy", array)
        command.append(f"--input=@{number}.npy")
    subprocess.run([*command, "--function=model", "--output=@out.npy"], cwd=folder, check=True)
    return np.load(folder / "out.npy")


def test_a_module_computes_with_wide_numbers():
    subject, inputs = subjects.with_wide_numbers()
    check(subject, host_target(), inputs, grid=(2, 1, 1))


def test_inputs_and_results_come_in_the_order_of_their_bindings(target):
    subject, inputs = subjects.shuffled()
    check(subject, target, inputs)


def test_stages_and_working_memory_follow_sizes_that_only_the_run_knows(target):
    subject, _ = subjects.reversing()
    small = dataclasses.replace(target, max_groups=(3, 1, 1))  # So a stage is several dispatches.
    check(subject, small, *(subjects.reversing(count)[1] for count in (0, 1, 61, 1000)))


def test_a_fault_fails_the_run(target):
    subject, device = subjects.trapping(), DRIVERS[target.kind]
    module = export.to_vmfb(subject, target)
    assert hosts.run_module(module, subject, {"x": numbers(1)}, device) == {}
    with pytest.raises(hosts.RunError, match=r"ABORTED; .*Trap 'eight' was reached"):
        hosts.run_module(module, subject, {"x": numbers(4)}, device)


@pytest.mark.long
def test_a_python_kernel_runs_in_each_of_its_versions(target):
    shapes = [(3, 1000), (5000, 64), (700, 7), (0, 4)]
    check(subjects.scaled_rows.program, target, *(subjects.rows(*shape) for shape in shapes))


@pytest.mark.long
def test_a_python_kernel_whose_threads_are_not_known_fails_the_run():
    @vy.kernel
    def doubling(x: vl.Array[vl.u32]):
        x[2 * vl.global_id()] = 1

    subject, inputs = doubling.program, doubling.inputs(numbers(8))
    with pytest.raises(hosts.RunError, match="or is not known"):
        hosts.run_module(export.to_vmfb(subject), subject, inputs)


@pytest.mark.long
def test_parameters_past_the_push_constants_reach_the_stage(target):
    subject, inputs = subjects.many_lengths()
    check(subject, target, inputs)


@pytest.mark.long
def test_bytes_and_ranges_are_returned_to_the_byte_on_the_given_grid(target):
    buffers = [
        BufferDecl.read_write("x", 0, DataType.U8).with_output_byte_range((1, 6)),
        BufferDecl.output("y", 1, U32).with_count(9).with_output_byte_range((2, 31)),
    ]
    body = [store("y", GID, cast(U32, load("x", GID)) + 1)]
    runs = ({"x": numbers(count, np.uint8)} for count in (3, 6, 7))
    check(vy.Program.wrapped(buffers, (2, 1, 1), body), target, *runs, grid=3)


@pytest.mark.long
def test_counts_in_a_buffer_give_the_grid_and_must_be_there():
    body = Node.indirect_dispatch("n", 4), store("y", GID, 0)
    subject = program(*body, size=2, read={"n": U32}, change={"y": U32})
    module, inputs = export.to_vmfb(subject), {"n": [9, 2, 1, 1], "y": numbers(9)}
    assert_right(subject, inputs, hosts.run_module(module, subject, inputs))
    with pytest.raises(hosts.RunError, match="buffer 'n' needs 16 bytes"):
        hosts.run_module(module, subject, inputs | {"n": [9, 2]})
    with pytest.raises(hosts.RunError, match="the grid is too large"):
        hosts.run_module(module, subject, inputs | {"n": [9, 2**31, 1, 1]})


@pytest.mark.long
def test_an_input_of_another_size_is_refused_even_if_only_its_length_is_read():
    buffers = [BufferDecl.read("x", 0, U32).with_count(4), BufferDecl.read_write("y", 1, U32)]
    subject = vy.Program.wrapped(buffers, (1, 1, 1), [store("y", 0, vy.Expr.buf_len("x"))])
    with pytest.raises(hosts.RunError, match="expected 4 but have 8"):
        hosts.run_module(export.to_vmfb(subject), subject, {"x": numbers(8), "y": numbers(1)})


def accumulating(count):
    buffers = [BufferDecl.read("x", 0, U32), BufferDecl.read_write("y", 1, U32)]
    body = [store("y", GID, load("y", GID) * 2 + load("x", (GID + 1) % count))]
    return vy.Program.wrapped([it.with_count(count) for it in buffers], (64, 1, 1), body)


@pytest.mark.parametrize("count", [4096, pytest.param(4095, marks=pytest.mark.long)])
def test_a_model_keeps_its_values_and_may_pass_any_slice_of_them(count, target, tmp_path):
    part, whole = f"tensor<{count}xi32>", f"tensor<{count + 1}xi32>"
    model = f"""
    func.func @model(%all: {whole}) -> {whole} {{
      %x = tensor.extract_slice %all[1] [{count}] [1] : {whole} to {part}
      %once = call @step(%x, %x) : ({part}, {part}) -> {part}
      %twice = call @step(%x, %once) : ({part}, {part}) -> {part}
      %sum = arith.addi %once, %twice : {part}
      %last = call @step(%x, %sum) : ({part}, {part}) -> {part}
      %joined = tensor.insert_slice %last into %all[1] [{count}] [1] : {part} into {whole}
      %result = arith.addi %joined, %all : {whole}
      return %result : {whole}
    }}"""
    text = export.to_iree(accumulating(count), target, name="step") + model
    given = numbers(count + 1, np.int32)

    def step(y):
        return 2 * y + np.roll(given[1:], -1)

    once = step(given[1:])
    expected = given + np.concatenate([given[:1], step(once + step(once))])
    assert np.array_equal(run_model(text, target, tmp_path, given), expected)


@pytest.mark.long
def test_buffers_that_start_out_equal_stay_apart(target, tmp_path):
    buffers = [BufferDecl.read_write(name, n, U32) for n, name in enumerate("ab")]
    outputs = [BufferDecl.read_write(name, n, U32) for n, name in enumerate("cd", 2)]
    buffers += [it.with_count(8).with_pipeline_live_out(True) for it in outputs]
    body = [store(name, GID, load(name, GID) + 10**n) for n, name in enumerate("abcd")]
    subject = vy.Program.wrapped(buffers, (4, 1, 1), body)
    call = "call @step(%x, %x) : (!any, !any) -> (!any, !any, !eight, !eight)"
    model = f"""
    func.func @model(%x: !any) -> !any {{
      %p:4 = {call}
      %q:4 = {call}
      %all = tensor.concat dim(0) %p#0, %p#1, %p#2, %p#3, %q#0, %q#1, %q#2, %q#3, %x
        : (!any, !any, !eight, !eight, !any, !any, !eight, !eight, !any) -> !any
      return %all : !any
    }}""".replace("!any", "tensor<?xi32>").replace("!eight", "tensor<8xi32>")
    x = numbers(8, np.int32)
    found = run_model(export.to_iree(subject, target, name="step") + model, target, tmp_path, x)
    assert found.tolist() == [*[*x + 1, *x + 10, *[100] * 8, *[1000] * 8] * 2, *x]


@pytest.mark.long
def test_the_callers_own_buffer_is_not_changed():
    import iree.runtime

    module = export.to_vmfb(accumulating(64))
    loaded = iree.runtime.load_vm_flatbuffer(module, driver="local-sync")
    device = loaded._context.config.device
    x, y = (iree.runtime.asdevicearray(device, numbers(64, np.int32)) for _ in "xy")
    assert np.array_equal(loaded.main(x, y).to_host(), 2 * numbers(64) + np.roll(numbers(64), -1))
    assert np.array_equal(y.to_host(), numbers(64))


def test_a_division_that_needs_f64_is_exact_or_does_not_compile(tmp_path, capfd):
    subject = program(
        store("y", GID, load("y", GID) // load("x", GID)), read={"x": U32}, change={"y": U32}
    )
    target = PROFILES["x86-64-v3"] if host_target().architecture == "x86_64" else host_target()
    check(subject, host_target(), {"x": numbers(64), "y": 0xFFFFFFF0 - numbers(64)})
    flags = [flag for flag in export.iree_flags(target) if "f64" not in flag]
    with pytest.raises(subprocess.CalledProcessError):
        run_model(export.to_iree(subject, target), target, tmp_path, flags=flags)
    assert "needs --iree-input-demote-f64-to-f32=false" in capfd.readouterr().err


def test_workgroup_memory_may_be_larger_than_the_stack_of_a_thread():
    body = store("tile", GID * 600, GID), Node.barrier(), store("y", GID, load("tile", 1200))
    subject = program(*body, change={"y": U32}, shared={"tile": (40000, U32)})
    check(subject, host_target(), {"y": numbers(64)}, grid=(1, 1, 1))


def test_what_stock_iree_cannot_run_is_refused():
    with pytest.raises(vy.CompileError, match="the kernel prints"):
        export.to_iree(subjects.printing.program)
    with pytest.raises(vy.InputError, match="cannot be called 'a b'"):
        export.to_iree(subjects.trapping(), name="a b")
