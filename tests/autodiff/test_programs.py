"""Adjoints of what only a program can say, and the checks of a run's arguments."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.autodiff.kit import machine_for, pull_back
from vyre_mlir import BufferDecl, DataType, Expr, Node, Program, ir
from vyre_mlir.autodiff import GradientError, Interpreter, differentiate, rules

F32, i = DataType.F32, Expr.gid_x()
x, v = Expr.load("x", i), Expr.var("v")


def program(*statements, element=F32, size=4):
    buffers = [BufferDecl.read("x", 0, element), BufferDecl.read_write("t", 1, element)]
    buffers.append(BufferDecl.output("y", 2, element).with_count(4))
    return Program.wrapped(buffers, (size, 1, 1), statements)


def gradient(subject, cotangent, machine=None, grid=1, dtype="f4"):
    values = {"x": np.array([1, 2, 3, 4], dtype), "t": np.zeros(4, dtype)}
    return pull_back(subject, values, ["x"], {"y": cotangent}, machine, grid)["x"].tolist()


def test_every_operator_on_floats_has_a_rule():
    from vyre_mlir.analysis.operators import OPERATORS

    floats = {op for op, row in OPERATORS.items() if "f32" in row.takes and not row.gives}
    handled = {*rules._RULES, *rules._STEPS, ir.BinaryOp.MIN, ir.BinaryOp.MAX}
    assert floats | set(ir.MathOp) <= handled


def test_stages_pass_cotangents_through_memory_and_variables(device):
    stages = program(
        Node.let_bind("v", x),
        Node.if_then(i.eq(3), [Node.return_()]),
        Node.store("t", i, v * v),
        Node.barrier_with_ordering(ir.MemoryOrdering.GRID_SYNC),
        Node.store("y", i, v * Expr.load("t", 3 - i)),
        size=2,
    )
    assert gradient(stages, [1, 10, 100, 1000], machine_for(device), 2) == [8000, 1290, 520, 1000]


def test_lanes_that_took_another_branch_get_their_share_of_a_subgroup_operation():
    first = program(Node.if_then(i.eq(0), [Node.store("y", 0, (x * x).subgroup_add())]))
    assert gradient(first, [1, 5, 5, 5]) == [2, 4, 6, 8]


def test_a_product_over_lanes_with_a_zero():
    product = program(Node.store("y", i, (x - 2.0).subgroup_mul()))
    assert gradient(product, [1, 0, 0, 1]) == [0, -4, 0, 0]


def test_accesses_out_of_bounds_pass_nothing():
    strays = program(
        Node.store("t", i + 2, x),
        Node.store("y", i, Expr.load("t", i + 2).reciprocal().min(1e9) * Expr.load("x", i + 1)),
    )
    assert gradient(strays, [1, 1, 0, 1]) == [-2, 0.25, 0.5, 0]


def test_vyres_own_operators_on_f64_elements():
    rounded = program(Node.store("y", i, x), element=DataType.F64)
    assert gradient(rounded, [0.1, 0, 0, 0], dtype="f8") == [0.1, 0, 0, 0]


def test_an_asynchronous_copy_is_refused():
    copy = program(Node.async_load_ext("x", "y", 0, 16, "tag"), Node.async_wait("tag"))
    with pytest.raises(GradientError, match="async_load"):
        differentiate(copy, ["x"], ["y"])


def test_arguments_that_do_not_fit_are_named():
    square, ones = program(Node.store("y", i, x * x)), np.ones(4, "f4")
    with pytest.raises(vy.InputError, match=r"'z' cannot be an input.*'x', 't', 'y'"):
        differentiate(square, ["z"], ["y"])
    adjoint = differentiate(square, ["x"], ["y"])
    for values, cotangents, cause in [
        ({"x": 4, "t": 4}, {"x": ones, "y": ones.copy()}, "no data for 'x'"),
        ({"x": ones, "t": 4}, {"x": ones[:3], "y": ones}, "cotangent of 'x'"),
        ({"x": ones.copy(), "t": 4}, {"x": ones, "y": ones}, "the same cotangent"),
    ]:
        with pytest.raises(vy.InputError, match=cause):
            adjoint.run(Interpreter(), values, cotangents, (1, 1, 1))
