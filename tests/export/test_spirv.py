"""A Vulkan host that is not ours runs our SPIR-V, as the program declares it or by the plan."""

import dataclasses
import json
import struct
import subprocess

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, load, program, store
from tests.export import hosts, subjects
from tests.export.subjects import U32, assert_right, numbers
from vyre_mlir import BufferDecl, DataType, Expr, export
from vyre_mlir.artifact.profiles import PROFILES
from vyre_mlir.artifact.versions import Term, Version
from vyre_mlir.ir import GridSize
from vyre_mlir.tools import translate

BASELINE = PROFILES["vulkan-baseline"]


def check_as_declared(subject, inputs, grid):
    results = hosts.run_as_declared(export.to_spirv(subject), subject, inputs, grid)
    assert_right(subject, inputs, results, grid)


def run_by_plan(subject, inputs, target=BASELINE):
    kernel = vy.compile(subject, target=target)
    plan = kernel.launch_plan()
    results, status = hosts.run_launch(plan.resolve(inputs), kernel.spirv(), inputs)
    plan.raise_fault(status)
    return results


@pytest.mark.vulkan
def test_the_declared_bindings_hold():
    check_as_declared(*subjects.shuffled(), (4, 1, 1))


@pytest.mark.vulkan
def test_a_shader_knows_the_size_of_its_grid():
    subject = program(store("y", GID, GridSize(0) * 10 + GridSize(1)), change={"y": U32})
    check_as_declared(subject, {"y": numbers(150)}, (3, 2, 1))


@pytest.mark.tool("spirv-val")
def test_a_shader_declares_what_its_wide_numbers_need():
    shader = export.to_spirv(subjects.with_wide_numbers()[0], PROFILES["lavapipe"])
    subprocess.run(["spirv-val", "--target-env", "vulkan1.3", "-"], input=shader, check=True)


@pytest.mark.vulkan
def test_the_declared_workgroup_holds_on_three_axes():
    x, y, z = (Expr.gid_x(), Expr.gid_y(), Expr.gid_z())
    place = x + 8 * (y + 9 * z)
    subject = program(store("y", place, x * 10000 + y * 100 + z), size=(4, 3, 2), change={"y": U32})
    check_as_declared(subject, {"y": numbers(8 * 9 * 4)}, (2, 3, 2))


@pytest.mark.vulkan
def test_a_shader_measures_the_buffers_that_have_no_count():
    value = load("x", GID) + 1000 * Expr.buf_len("x") + Expr.buf_len("wide")
    subject = program(
        store("y", GID, value), read={"x": U32, "wide": DataType.U64}, change={"y": U32}
    )
    inputs = {"x": numbers(70), "wide": numbers(3, np.uint64), "y": numbers(99)}
    check_as_declared(subject, inputs, (2, 1, 1))


@pytest.mark.vulkan
def test_a_uniform_buffer_is_bound_as_one_and_a_narrow_one_keeps_its_count():
    buffers = [
        BufferDecl.uniform("table", 3, U32).with_count(6),
        BufferDecl.read("bytes", 0, DataType.U8).with_count(5),
        BufferDecl.output("y", 1, U32).with_count(9),
    ]
    value = load("table", GID) + load("table", 5) * Expr.buf_len("bytes")
    subject = vy.Program.wrapped(buffers, (16, 1, 1), [store("y", GID, value)])
    check_as_declared(subject, {"table": numbers(6), "bytes": numbers(5, np.uint8)}, (1, 1, 1))


def measuring(buffer):
    buffers = [buffer, BufferDecl.output("y", 1, U32).with_count(1)]
    return vy.Program.wrapped(buffers, (1, 1, 1), [store("y", 0, Expr.buf_len("x"))])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: subjects.reversing()[0], "grid barriers make it 2 launches"),
        (subjects.trapping, "it can fault"),
        (lambda: subjects.printing.program, "it prints"),
        (lambda: measuring(BufferDecl.read("x", 0, DataType.U8)), "measure the u8 buffer 'x'"),
        (lambda: measuring(BufferDecl.uniform("x", 0, U32)), "measure the uniform buffer 'x'"),
        (lambda: program(store("y", GID, 1), size=(1, 1, 65), change={"y": U32}), "65 deep"),
    ],
)
def test_a_program_that_needs_more_of_its_host_is_refused_with_the_way_to_its_plan(make, reason):
    with pytest.raises(vy.CompileError, match=f"{reason}.*--to-plan"):
        export.to_spirv(make())


@pytest.mark.tool("spirv-dis")
def test_a_kernels_own_modules_have_the_declared_bindings_too():
    (binary,) = vy.compile(subjects.shuffled()[0], target=BASELINE, optimize=False).spirv()
    lines = subprocess.check_output(["spirv-dis", "-"], input=binary).decode().splitlines()
    assert {line.split()[-1] for line in lines if " Binding " in line} == {"2", "5", "7"}


@pytest.mark.vulkan
@pytest.mark.parametrize("make", [subjects.shuffled, subjects.reversing, subjects.many_lengths])
def test_a_resolved_plan_is_all_that_a_host_needs(make):
    subject, inputs = make()
    assert_right(subject, inputs, run_by_plan(subject, inputs))


@pytest.mark.vulkan
def test_a_grid_past_the_devices_limit_becomes_several_dispatches():
    subject, inputs = subjects.reversing()
    target = dataclasses.replace(BASELINE, max_groups=(3, 1, 1))
    assert_right(subject, inputs, run_by_plan(subject, inputs, target))


@pytest.mark.vulkan
@pytest.mark.long
@pytest.mark.parametrize("shape", [(3, 1000), (512, 64), (0, 4)])
def test_a_python_kernel_runs_by_its_plan(shape):
    subject, inputs = subjects.scaled_rows.program, subjects.rows(*shape)
    assert_right(subject, inputs, run_by_plan(subject, inputs))


@pytest.mark.vulkan
def test_the_plan_explains_a_fault():
    run_by_plan(subjects.trapping(), {"x": numbers(1)})
    with pytest.raises(vy.KernelFault, match="'eight' was reached, with address 1"):
        run_by_plan(subjects.trapping(), {"x": numbers(4)})


def dispatches_from(plan, sizes, words, grid):
    """Follow the manual, with nothing but the JSON of a plan and the operators that it names."""

    def read(leaf):
        if leaf.operator == "uniform":
            return words[leaf.buffer][leaf.number]
        return grid[leaf.number] if leaf.operator == "grid" else sizes[leaf.buffer]

    is_done = False
    for stage in plan["stages"]:
        fields = stage["version"]
        version = Version(
            tuple(Term(**it) for it in fields["terms"]), fields["requires"], fields["grid"]
        )
        if not is_done and (own := version.grid_for(read)):
            counts = [
                min(max(-(-count * it["multiply"] // it["divide"]), it["least"]), it["most"])
                * it["times"]
                for count, it in zip(own, stage["extents"], strict=True)
            ]
            sources = {
                "offset": (0, 0, 0),
                "grid": own,
                "launched": counts,
                "bytes": sizes,
                "word": words,
            }
            values = [(sources[it["source"]][it["subject"]], it) for it in stage["constants"]]
            pushed = [
                value[it["index"]] if it["source"] == "word" else value for value, it in values
            ]
            is_done = True
            yield stage["module"], counts, pushed
        is_done &= bool(version.requires)


@pytest.mark.long
def test_the_plans_json_says_enough_to_resolve_it():
    plan, chosen = subjects.scaled_rows.compile(target=BASELINE).launch_plan(), set()
    for height, width in [(3, 1000), (5000, 64), (700, 7)]:
        inputs = subjects.rows(height, width)
        data = {name: memoryview(value).tobytes() for name, value in inputs.items()}
        sizes = {name: len(it) for name, it in data.items()}
        words = {name: struct.unpack(f"<{len(it) // 4}I", it) for name, it in data.items()}
        found = list(dispatches_from(plan.to_dict(), sizes, words, (-(-height // 256), 1, 1)))
        resolved = plan.resolve(inputs)["dispatches"]
        assert found == [(it["module"], it["workgroups"], it["constants"]) for it in resolved]
        chosen |= {module for module, *_ in found}
    assert len(chosen) > 1


def test_resolving_takes_sizes_unless_the_plan_reads_the_data():
    buffers = [BufferDecl.uniform("n", 0, U32).with_count(1), BufferDecl.read_write("x", 1, U32)]
    subject = vy.Program.wrapped(buffers, (64, 1, 1), [store("x", GID, load("n", 0))])
    plan = vy.compile(subject, target=BASELINE, optimize=False).launch_plan()
    (dispatch,) = plan.resolve({"n": [77], "x": 4 * 130})["dispatches"]
    assert dispatch["workgroups"] == [3, 1, 1] and {77, 520} <= set(dispatch["constants"])
    with pytest.raises(vy.InputError, match="contents of buffer 'n'"):
        plan.resolve({"x": 520})
    with pytest.raises(vy.InputError, match="no data for 'x'"):
        plan.resolve({"n": [77]})
    with pytest.raises(vy.InputError, match="'x' passes the target's limit"):
        plan.resolve({"n": [77], "x": 2**28})


def test_a_buffer_may_have_the_name_of_one_of_the_compilers(tmp_path):
    body = vy.Node.if_then(load("status", GID).eq(8), [vy.Node.trap(GID, "eight")])
    (tmp_path / "p.vir").write_bytes(program(body, read={"status": U32}).to_wire())
    assert translate.main(["--to-plan", f"{tmp_path}/p.vir", "-o", f"{tmp_path}/p.json"]) == 0
    buffers = json.loads((tmp_path / "p.json").read_text())["buffers"]
    assert [(it["role"], it["binding"]) for it in buffers] == [("input", 0), ("status", 1)]
