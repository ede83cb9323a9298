"""Printed kernel IR compiles, and runs as its program does, from the text alone."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import GID, U32, accumulate, affine, awkward, program, words
from tests.runtime.test_own_passes import factor_of, from_another_release
from vyre_mlir import lang as vl
from vyre_mlir.dialect import new_context, run_pipeline
from vyre_mlir.dialect.modules import build_module
from vyre_mlir.dialect.text import bytecode_of, print_module
from vyre_mlir.driver.kernel_ir import is_kernel_ir
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.lowering import named_pipelines  # noqa: F401


def printed(subject, pipeline="vyre-kernel-pipeline", form=print_module):
    with new_context():
        run_pipeline(module := build_module(subject), pipeline)
        return form(module.operation)


def total():
    """Its grid follows its input, because it has an atomic."""
    buffers = [BufferDecl.read("x", 0, U32), BufferDecl.output("sum", 1, U32).with_count(1)]
    return program(buffers, Node.let_bind("old", Expr.atomic_add("sum", 0, Expr.load("x", GID))))


@vy.kernel
def scale(x: vl.Array[vl.f32], by: vl.f32):
    x[vl.global_id()] *= by


def cases():
    x = words(1000)
    yield total(), {"x": x}
    yield affine(), {"x": x, "y": x, "k": np.uint32([2, 0, 7])}
    yield awkward(), {each.name: x[:1] for each in awkward().buffers()}
    yield scale.program, scale.inputs(x.astype(np.float32), 0.5, threads=700)


@pytest.mark.parametrize("is_optimized", [False, pytest.param(True, marks=pytest.mark.long)])
def test_kernel_ir_gives_what_its_program_gives(device, is_optimized):
    pipeline = f"vyre-{device}-pipeline{{stop={'optimized' if is_optimized else 'kernel'}}}"
    for subject, inputs in cases():
        results = vy.compile_kernel_ir(printed(subject, pipeline), device).run(inputs)
        expected = vy.interpret(subject, inputs)
        assert results.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_array_equal(results[name], array, strict=True)


def test_an_edit_takes_effect_and_outlives_saving(monkeypatch):
    text = printed(accumulate())
    assert factor_of(vy.compile_kernel_ir(printed(accumulate(), form=bytecode_of), "cpu")) == 3
    edited = vy.compile_kernel_ir(text.replace("constant 3 :", "constant 9 :"), "cpu")
    again = kernel_from_bytes(from_another_release(edited, monkeypatch), "cpu")
    assert factor_of(edited) == factor_of(again) == 9
    with pytest.raises(vy.KernelFault, match="only the outline"):
        vy.interpret(again.program, {"x": words(4), "y": words(4)})


def test_kernel_ir_is_told_from_every_other_form():
    named = program([BufferDecl.read_write("{vyre.kernel}", 0, DataType.U32)], Node.barrier())
    text = printed(named)
    assert is_kernel_ir(text.encode()) and is_kernel_ir(printed(named, form=bytecode_of))
    others = [named.to_wire(), vy.to_mlir(named).encode(), printed(named, "cse", bytecode_of)]
    assert not any(map(is_kernel_ir, [*others, vy.compile_kernel_ir(text, "cpu").to_bytes()]))


@pytest.mark.parametrize(
    ("pipeline", "edit", "message"),
    [
        ("cse", ("", ""), "holds no kernel"),
        ("vyre-dissolve-scopes, vyre-to-kernel", ("", ""), "missing or damaged"),
        ("vyre-kernel-pipeline", ('outline = "', 'outline = "00'), "missing or damaged"),
        ("vyre-kernel-pipeline, vyre-bind-parameters", ("", ""), "past kernel IR"),
        ("vyre-kernel-pipeline", ('"input"', '"output"'), r"k.mlir:\d+:\d+: .* no output 'x'"),
        ("vyre-vulkan-pipeline{stop=optimized}", ("", ""), "optimised for vulkan-baseline"),
    ],
)
def test_ir_that_cannot_run_is_refused_with_the_reason(pipeline, edit, message):
    text = printed(accumulate(), pipeline).replace(*edit)
    with pytest.raises(vy.VyreError, match=message):
        vy.compile_kernel_ir(text, target="x86-64", file="k.mlir")
