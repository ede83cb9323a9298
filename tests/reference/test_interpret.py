"""What the corpus cannot show: the additions, the faults, extensions and large grids."""

import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

from tests.reference.programs import GRID_BARRIER, LANE, ME, out, program, words
from vyre_mlir import CompileError, InputError, KernelFault, ir
from vyre_mlir.ir import AtomicOp, BufferDecl, DataType, Expr, Node, Var
from vyre_mlir.program import Program, Registry
from vyre_mlir.reference import interpret

U32, I32, F32 = DataType.U32, DataType.I32, DataType.F32
X = Var("x")

ONE_AT_A_TIME = {
    AtomicOp.ADD: lambda old, expected, value: (old + value) % 2**32,
    AtomicOp.AND: lambda old, expected, value: old & value,
    AtomicOp.OR: lambda old, expected, value: old | value,
    AtomicOp.XOR: lambda old, expected, value: old ^ value,
    AtomicOp.MIN: lambda old, expected, value: min(old, value),
    AtomicOp.MAX: lambda old, expected, value: max(old, value),
    AtomicOp.LRU_UPDATE: lambda old, expected, value: max(old, value),
    AtomicOp.EXCHANGE: lambda old, expected, value: value,
    AtomicOp.FETCH_NAND: lambda old, expected, value: ~(old & value) % 2**32,
    AtomicOp.COMPARE_EXCHANGE: lambda old, expected, value: value if old == expected else old,
    AtomicOp.COMPARE_EXCHANGE_WEAK: lambda old, expected, value: value if old == expected else old,
}


@pytest.mark.parametrize("op", AtomicOp)
def test_contended_atomics_take_turns_in_invocation_order(op):
    random = np.random.default_rng(1)
    index, expected, value = random.integers(0, 6, (3, 300), np.uint32)
    compared = Expr.load("expected", ME) if op.name.startswith("COMPARE") else None
    atomic = ir.Atomic(op, "cells", Expr.load("index", ME), compared, Expr.load("value", ME))
    inputs = {"cells": words(1, 2, 3, 4, 5), "index": index, "expected": expected, "value": value}
    code = program([Node.store("value", ME, atomic)], 50, **dict.fromkeys(inputs, U32))
    results = interpret(code, inputs)

    cells, found = [1, 2, 3, 4, 5], []
    for place, *operands in zip(index.tolist(), expected.tolist(), value.tolist(), strict=True):
        found.append(cells[place] if place < 5 else 0)
        if place < 5:
            cells[place] = ONE_AT_A_TIME[op](cells[place], *operands)
    assert (results["cells"].tolist(), results["value"].tolist()) == (cells, found)


def test_fma_rounds_once_even_where_binary64_would_round_twice():
    # The exact sum lies just above a tie of binary32, by less than binary64 can hold.
    a, b, c = 1 + 2**-12, 1 + 2**-12, 2**-80
    assert Fraction(a) * Fraction(b) == 1 + Fraction(1, 2**11) + Fraction(1, 2**24)
    body = [Node.store("out", ME, Expr.fma(a, b, Expr.load("out", ME)))]
    result = interpret(program(body, out=F32), {"out": np.array([c, 0, -c], np.float32)})
    assert result["out"].tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11, 1 + 2**-11]


def test_exp_is_within_one_place_of_the_true_value():
    x = np.linspace(-87, 88.7, 200_001, dtype=np.float32)
    body = [Node.store("out", ME, Expr.load("out", ME).exp())]
    result = interpret(program(body, 64, out=F32), {"out": x})["out"]
    assert (np.abs(result - np.exp(x.astype(float))) < np.spacing(result)).all()


@pytest.mark.parametrize(
    ("literal", "element", "expected"),
    [
        (Expr.u64(2**63 + 5), DataType.U64, np.uint64(2**63 + 5)),
        (Expr.i64(-5), DataType.I64, np.int64(-5)),
        (Expr.f64(0.1), DataType.F64, np.float64(0.1)),
    ],
)
def test_wide_literals_are_stored_whole(literal, element, expected):
    code = program([Node.store("out", ME, literal)], out=element)
    assert interpret(code, {"out": bytes(8)})["out"].tobytes() == expected.tobytes()


def test_subgroup_operations_on_i32_are_signed():
    signed = Expr.cast(I32, LANE) - Expr.i32(2)
    assert out([Node.store("out", ME, signed.subgroup_min())]) == [2**32 - 2] * 4
    assert out([Node.store("out", ME, signed.subgroup_max())]) == [1] * 4


def test_a_subgroup_operand_counts_lanes_that_have_returned():
    leave = Node.if_then(LANE.ge(2), [Node.return_()])
    total = Node.store("out", ME, X.subgroup_add())
    assert out([Node.let_bind("x", LANE + 1), leave, total]) == [10, 10, 0, 0]
    with pytest.raises(KernelFault, match="'x' is needed in an invocation that never bound it"):
        out([leave, Node.let_bind("x", LANE + 1), total])


def test_every_caller_repeats_an_atomic_in_a_subgroup_operand():
    call = Node.let_bind("x", Expr.atomic_add("out", 0, 1).subgroup_add())
    assert out([Node.if_then(LANE.lt(3), [call])])[0] == 3 * 4


def test_variables_cross_a_grid_barrier_in_every_batch():
    count = 100_000
    body = [
        Node.let_bind("x", ME * 3),
        Node.block([Node.store("out", ME, ME), GRID_BARRIER]),
        Node.assign("x", X + Expr.load("out", (count - 1) - ME)),
        GRID_BARRIER,
        Node.store("out", ME, X),
    ]
    assert out(body, count, 100) == [2 * i + count - 1 for i in range(count)]


@pytest.mark.parametrize(
    ("counts", "grid", "runs"), [((3, 2, 1), None, 24), ((3, 0, 1), None, 0), ((3, 2, 1), 5, 20)]
)
def test_indirect_dispatch_gives_the_grid_unless_the_caller_does(counts, grid, runs):
    body = [Node.indirect_dispatch("counts", 4), Node.let_bind("x", Expr.atomic_add("out", 0, 1))]
    inputs = {"out": words(0), "counts": words(99, *counts)}
    assert interpret(program(body, out=U32, counts=U32), inputs, grid)["out"][0] == runs


@pytest.mark.parametrize("count", [65_535, 65_536, 200_001])
@pytest.mark.parametrize("axis", range(3))
def test_a_long_grid_runs_every_workgroup_once(axis, count):
    grid = [count if each == axis else 1 for each in range(3)]
    body = [Node.let_bind("x", Expr.atomic_add("out", ir.WorkgroupId(axis), 1))]
    result = interpret(program(body, 1), {"out": np.zeros(count + 1, np.uint32)}, grid)["out"]
    assert (result[:-1] == 1).all() and result[-1] == 0


def test_memory_does_not_grow_with_the_grid():
    shared = [BufferDecl.workgroup("tile", 2**16, U32)]
    body = [Node.store("tile", LANE, ME), Node.store("out", ME, Expr.load("tile", LANE))]
    tracemalloc.start()
    interpret(program(body, 256, shared), {"out": words(0)}, 4000)  # 1 GB of tiles in all.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_a_loop_ends_once_its_flag_is_false_or_all_its_lanes_have_returned():
    step = [Node.store("out", ME, Var("__forever__")), Node.assign("x", Var("__forever__").lt(ME))]
    flagged = [Node.let_bind("x", Expr.bool(True)), Node.forever([Node.if_then(X, step)])]
    leave = Node.if_then(Var("__forever__").ge(ME), [Node.return_()])
    assert out(flagged) == out([Node.block([Node.forever([step[0], leave])])]) == [0, 1, 2, 3]


def test_lanes_of_one_variable_can_hold_different_kinds():
    minus_one = Expr.i32(-1) & Expr.i32(-1)  # An I32, which the validator takes for a U32.
    body = [
        Node.let_bind("x", Expr.u32(2**32 - 1)),
        Node.if_then(ME & 1, [Node.assign("x", minus_one)]),
        Node.store("out", ME, Expr.cast(U32, X.lt(X ^ X))),
    ]
    assert out(body) == [0, 1, 0, 1]


@pytest.mark.parametrize("size", range(10))
def test_a_load_of_bytes_runs_to_the_end_and_a_store_is_clipped_there(size):
    data = bytes(range(1, size + 1))
    body = [
        Node.store("out", ME, Expr.load("text", ME)),
        Node.if_then(ME.eq(0), [Node.store("copy", 2, Expr.load("text", 1))]),
    ]
    code = program(body, 10, out=U32, text=DataType.BYTES, copy=DataType.BYTES)
    results = interpret(code, {"out": bytes(40), "text": data, "copy": bytes(size)})
    assert results["out"].tolist() == [int.from_bytes(data[i : i + 4], "little") for i in range(10)]
    assert results["copy"].tobytes() == (bytes(2) + data[1:])[:size]


def test_an_assignment_changes_neither_a_copy_of_the_variable_nor_the_callers_array():
    body = [
        Node.let_bind("x", Expr.load("out", ME)),
        Node.if_then(ME.eq(0), [Node.assign("x", 7)]),
        Node.let_bind("y", X),
        Node.if_then(ME.eq(1), [Node.assign("x", 9)]),
        Node.store("out", ME, X * 10 + Var("y")),
    ]
    given = words(1, 2, 3, 4)
    assert interpret(program(body), {"out": given})["out"].tolist() == [77, 92, 33, 44]
    assert given.tolist() == [1, 2, 3, 4]


def test_a_barrier_may_depend_on_the_iteration_but_not_on_the_lane():
    guarded = Node.if_then(X.eq(1), [Node.barrier(), Node.store("out", ME, 5)])
    assert out([Node.block([Node.loop_for("x", 0, 3, [guarded])])]) == [5] * 4
    # The validator takes `x` for uniform, since only constants are assigned to it.
    body = [Node.let_bind("x", 0), Node.if_then(LANE.eq(2), [Node.assign("x", 1)]), guarded]
    with pytest.raises(KernelFault, match="only part of a workgroup"):
        out(body)


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        (Node.trap(ME + 40, 'a "tag"'), KernelFault, r"\(2, 0, 0\).*a \"tag\".*address 42"),
        (Node.let_bind("x", Expr.i32(7) / Expr.cast(I32, ME - 2)), KernelFault, "7 by 0"),
        (Node.let_bind("x", Expr.load("out", Expr.i32(-3))), KernelFault, "index is -3"),
        (Node.let_bind("x", Expr.mulhi(1.0, 2.0)), CompileError, "mul_high .* f32 and f32"),
        (Node.trap(Expr.load("absent", 0), "t"), CompileError, "no buffer 'absent'"),
        (Node.trap(ir.LocalId(7), "t"), CompileError, "axis 7"),
    ],
)
def test_a_fault_names_its_statement_and_where_that_came_from(statement, error, message):
    located = statement.with_origin(ir.Origin("kernel.py", 12, 4))
    with pytest.raises(error, match=f"kernel.py:12:4.*{message}.*Fix:") as caught:
        out([Node.if_then(ME.eq(2), [located])])
    assert ir.format_statement(statement) in str(caught.value)


def test_a_workgroup_past_the_limit_is_refused():
    with pytest.raises(InputError, match="limit"):
        out([Node.barrier()], width=2**31)


def test_an_output_too_large_for_any_machine_is_refused():
    huge = BufferDecl.output("huge", 0, DataType.vec(DataType.vec(U32, 255), 255))
    with pytest.raises(InputError, match=r"'huge' takes .* more than this machine has"):
        interpret(Program.wrapped([huge.with_count(2**32 - 1)], (1, 1, 1), []), {})


def test_subgroup_operations_cannot_repeat_an_atomic_without_bound(monkeypatch):
    monkeypatch.setattr("vyre_mlir.reference.subgroups._MAX_MEMBERS", 32**3)
    twice = Expr.atomic_add("out", 0, 1).subgroup_add().subgroup_add()
    assert out([Node.let_bind("x", twice)], width=32)[0] == 32**3
    with pytest.raises(CompileError, match="limit of 32,768"):
        out([Node.let_bind("x", twice.subgroup_add())], width=32)


def test_calls_resolve_in_the_registry():
    buffers = [BufferDecl.read("a", 0, U32), BufferDecl.output("b", 1, U32).with_count(1)]
    double = Program.wrapped(buffers, (1, 1, 1), [Node.store("b", 0, Expr.load("a", 0) * 2)])
    registry = Registry()
    registry.register("double", double)
    code = program([Node.store("out", ME, Expr.call("double", [ME]))])
    assert interpret(code, {"out": bytes(16)}, registry=registry)["out"].tolist() == [0, 2, 4, 6]


class Mute(ir.ExprExtension):
    def extension_kind(self):
        return "test.mute"

    def result_type(self):
        return U32


@dataclass
class Computed(Mute):
    interpret: object


class Stamp(ir.NodeExtension):
    def extension_kind(self):
        return "test.stamp"

    def interpret(self, ids, buffers):
        buffers["out"].view(np.uint32)[ids.invocation[0]] = 10 + ids.workgroup[0]


def test_extensions_run_in_the_active_invocations():
    square = Node.store("out", ME, Expr.opaque(Computed(lambda ids: ids.local[0] ** 2)))
    body = [Node.if_then_else(ME & 1, [square], [Node.opaque(Stamp())])]
    assert out(body, 8) == [10, 1, 10, 9, 11, 1, 11, 9]


def test_an_extension_is_refused_by_name_without_a_hook_or_with_a_wrong_result():
    with pytest.raises(CompileError, match=r"'test\.mute' cannot be interpreted"):
        out([Node.if_then(0, [Node.store("out", ME, Expr.opaque(Mute()))])])
    with pytest.raises(CompileError, match=r"'test\.mute' gave .* shape \(3,\)"):
        out([Node.store("out", ME, Expr.opaque(Computed(lambda ids: [1, 2, 3])))])


def test_the_interpreter_loads_nothing_of_the_compiler():
    script = (
        "import sys, vyre_mlir.reference.shrink, vyre_mlir.reference.compare; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    foreign = ("torch_mlir", "iree", "vyre_mlir.dialect", "vyre_mlir.lowering")
    assert [
        name for name in loaded if name.startswith((*foreign, "vyre_mlir.analysis.kinds"))
    ] == []
