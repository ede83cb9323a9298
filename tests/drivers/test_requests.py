"""The SPIR-V asks for all that it needs, and for nothing that its target lacks."""

import dataclasses
import subprocess

import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, LID, barrier, let, load, program, store
from vyre_mlir.artifact.profiles import PROFILES
from vyre_mlir.ir import DataType, Expr
from vyre_mlir.reference.generate.hazards import hazards

U32, F32 = DataType.U32, DataType.F32
BASELINE = PROFILES["vulkan-baseline"]


def assembly(subject, **fields):
    (binary,) = vy.compile(subject, target=dataclasses.replace(BASELINE, **fields)).spirv()
    subprocess.run(["spirv-val", "--target-env", "vulkan1.3", "-"], input=binary, check=True)
    return subprocess.check_output(["spirv-dis", "-"], input=binary).decode()


@pytest.mark.tool("spirv-val")
def test_floats_ask_to_be_rounded_to_nearest_where_a_device_takes_the_request():
    subject = program(store("x", GID, load("x", GID) * 3.0), change={"x": F32})
    assert "RoundingModeRTE 32" in assembly(subject)
    assert "RoundingModeRTE" not in assembly(subject, rounding_mode=False)


@pytest.mark.tool("spirv-val")
@pytest.mark.parametrize(
    "later", [let("old", Expr.atomic_add("x", LID ^ 1, 1)), store("x", LID ^ 1, LID)]
)
def test_a_store_is_made_visible_to_whatever_follows_a_barrier(later):
    subject = program(store("x", LID, 7), barrier, later, change={"x": U32})
    assert "Coherent" in assembly(subject)


@pytest.mark.tool("spirv-val")
def test_a_target_without_64_bit_integers_gets_none():
    subject = next(it.program for it in hazards() if it.name == "driver::wide_integers")
    assert "Int64" in assembly(subject)
    assert "Int64" not in assembly(subject, int64=False)


def test_a_refusal_says_how_much_memory_stands_in_for_subgroups():
    total = let("total", Expr.subgroup_add(load("tile", LID)))
    body = store("tile", LID, LID), barrier, total, store("x", GID, Expr.var("total"))
    subject = program(*body, size=256, change={"x": U32}, shared={"tile": (8192, U32)})
    with pytest.raises(vy.CompileError, match=r"33,792 bytes .* of which 1,024 stand in for subg"):
        vy.compile(subject, target="vulkan-baseline", optimize=False)
