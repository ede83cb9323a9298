"""Barriers and subgroup ops under every shape of control flow."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import (
    GID,
    GRID_BARRIER,
    GROUP,
    LID,
    agree,
    assign,
    barrier,
    cast,
    let,
    load,
    loop,
    program,
    return_,
    store,
    untyped,
    var,
    when,
    words,
)
from vyre_mlir.ir import DataType, Expr, Node

U32, F32 = DataType.U32, DataType.F32
OUT = {"out": U32}
TILE = {"tile": (64, U32)}


def test_a_barrier_that_the_validator_sees_diverge_is_refused_with_its_place():
    subject = program(when(LID.lt(3), barrier.with_origin(vy.Origin("k.py", 7, 5))), change=OUT)
    with pytest.raises(vy.ValidationError, match=r"(?s)k\.py:7:5.*Fix:") as caught:
        vy.compile(subject, "cpu")
    assert [issue.code for issue in caught.value.issues] == ["V010"]


@pytest.mark.parametrize("shape", ["if", pytest.param("loop", marks=pytest.mark.long)])
def test_a_barrier_whose_divergence_only_the_run_shows_faults_or_gives_the_result(device, shape):
    exchange = [
        store("tile", LID, load("out", GID) + LID),
        barrier.with_origin(vy.Origin("k.py", 7, 5)),
        store("out", GID, load("tile", 63 - LID)),
    ]
    subject = program(
        let("n", 0),
        when(load("wanted", LID), assign("n", 1)),  # The validator still takes `n` to be uniform.
        when(var("n"), *exchange) if shape == "if" else loop("k", 0, var("n"), exchange),
        read={"wanted": U32},
        change=OUT,
        shared=TILE,
    )
    alike = [{"wanted": words(64) + n, "out": words(128)} for n in (0, 1)]
    assert agree(subject, device, *alike, grid=2)["out"][0] == 63
    with pytest.raises(vy.KernelFault, match=r"k\.py:7:5: .*Barrier.*number 40 "):
        wanted = (np.arange(64) != 40).astype(np.uint32)
        vy.compile(subject, device).run({"wanted": wanted, "out": words(128)}, 2)


def test_an_invocation_that_returned_in_an_earlier_stage_is_missed_at_a_barrier():
    hidden = [let("n", 1), when(LID.eq(9), assign("n", 0)), when(var("n"), barrier)]
    subject = program(when(LID.eq(9), return_), GRID_BARRIER, *hidden, change=OUT)
    with pytest.raises(vy.KernelFault, match="number 9 does not"):
        vy.compile(subject, "cpu").run({"out": words(64)})


def test_workgroup_memory_is_zero_after_another_kernel_has_dirtied_it(device):
    def kernel(*first):
        total = loop(
            "k", 0, 16, [assign("sum", var("sum") | load("tile", var("k") * 64 + 63 - LID))]
        )
        body = (*first, barrier, let("sum", 0), total, store("out", GID, var("sum")))
        return vy.compile(program(*body, change=OUT, shared={"tile": (1024, U32)}), device)

    dirty = kernel(loop("j", 0, 16, [store("tile", var("j") * 64 + LID, 0xDEAD)]))
    clean = kernel(when(load("out", GID), store("tile", LID, 1)))
    for _ in range(3):
        assert (dirty.run({"out": words(4096)})["out"] == 0xDEAD).all()
        assert not clean.run({"out": words(4096)})["out"].any()


def test_an_endless_loop_with_barriers_ends_when_its_last_invocation_has_returned(device):
    step = [
        store("tile", LID, load("tile", LID) + 1),
        barrier,
        store("out", GID, load("tile", 0) + load("tile", 63)),
        when(load("tile", LID).gt(LID + GROUP * 40), return_),
        barrier,
    ]
    agree(program(Node.forever(step), change=OUT, shared=TILE), device, {"out": words(128)})


def test_a_loop_that_every_invocation_has_left_before_is_not_entered(device):
    endless = loop("k", 0, Expr.buf_len("out") - 65, [store("out", LID, var("k")), barrier])
    subject = program(when(GID.lt(64), return_), loop("j", 0, 1000, [endless]), change=OUT)
    assert not agree(subject, device, {"out": words(64)})["out"].any()


@pytest.mark.parametrize("size", [45, pytest.param(64, marks=pytest.mark.long)])
def test_a_subgroup_operand_is_evaluated_in_lanes_that_are_elsewhere(device, size):
    x, k = var("x"), var("k")
    subject = program(
        let("x", GID * 3),
        let("sum", 0.0),
        when((LID % 5).eq(0), assign("x", 1000), return_),
        loop("k", LID % 2, LID % 7, [assign("x", x + k + Expr.subgroup_max(x ^ LID) % 11)]),
        when(
            (LID & 1).eq(1),
            assign("x", Expr.subgroup_shuffle(x + load("out", 9999), LID % 34)),
            otherwise=[assign("sum", Expr.subgroup_add(cast(F32, x) * 1e-3))],
        ),
        store("out", GID, x + Expr.subgroup_ballot(x & 1)),
        store("sums", GID, var("sum")),
        size=size,
        change={"out": U32, "sums": F32},
    )
    agree(subject, device, {"out": words(2 * size), "sums": bytes(8 * size)})


def test_an_atomic_in_a_subgroup_operand_is_repeated_for_each_caller(device):
    counted = let("x", Expr.subgroup_add(Expr.atomic_add("out", GID, 1)))
    subject = program(when(LID.lt(5), counted), change=OUT)
    assert agree(subject, device, {"out": words(64)})["out"].tolist() == [5] * 32 + [0] * 32


def test_an_invocation_that_lacks_a_variable_of_a_subgroup_operand_faults(device):
    total = store("out", GID, Expr.subgroup_add(var("x")))
    subject = program(when(LID.lt(load("n", 0)), let("x", LID), total), read={"n": U32}, change=OUT)
    agree(subject, device, {"n": np.uint32([32]), "out": words(64)})
    with pytest.raises(vy.KernelFault, match="number 63 of the workgroup lacks a variable"):
        vy.compile(subject, device).run({"n": np.uint32([63]), "out": words(64)})


def test_variables_outlive_a_grid_barrier_and_workgroup_memory_does_not(device):
    mine = GID + Expr.gid_y() * 24
    subject = program(
        let("old", load("out", mine)),
        let("wide", cast(DataType.U64, var("old")).wrapping_sub(Expr.u64(9))),
        let("odd", (var("old") & 1).eq(1)),
        let("half", cast(F32, var("old")) * 0.5),
        store("out", mine, mine * 7),
        when(Expr.local_y().eq(0), store("tile", LID, 5)),
        when(var("odd"), return_),
        GRID_BARRIER,
        assign("old", var("old") + load("out", 95 - mine) + load("tile", LID)),
        GRID_BARRIER,
        store("out", mine, var("old") + cast(U32, var("odd")) + cast(U32, var("half"))),
        store("wide", mine, untyped(var("wide"))),
        size=(8, 2, 1),
        change={"out": U32, "wide": DataType.U64},
        shared=TILE,
    )
    agree(subject, device, {"out": np.arange(96, dtype=np.uint32), "wide": bytes(768)}, grid=(3, 2))


@pytest.mark.parametrize("size", [45, pytest.param(64, marks=pytest.mark.long)])
def test_with_fast_math_a_subgroup_still_folds_each_of_its_floats_once(device, size):
    # Small integers and powers of two give the same bits in any order.
    x = load("x", GID)
    subject = program(
        store("sums", GID, Expr.subgroup_add(x)),
        store("products", GID, Expr.subgroup_mul(Expr.select(x.gt(500.0), -2.0, 0.5))),
        size=size,
        read={"x": F32},
        change={"sums": F32, "products": F32},
    )
    x = np.random.default_rng(0).integers(1000, size=2 * size).astype(np.float32)
    inputs = {"x": x, "sums": 0 * x, "products": 0 * x}
    got = vy.compile(subject, device, fast_math=True).run(inputs)
    np.testing.assert_equal(got, vy.interpret(subject, inputs))
