"""Faults on data name their statement, and cost nothing where they cannot happen."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, agree, cast, let, load, loop, program, store, var, when, words
from vyre_mlir.artifact.plan import Role
from vyre_mlir.ir import DataType, Expr, Node

U32, I32 = DataType.U32, DataType.I32
TAG = 'a "tag" {detail}\n%s ../é'

CHOICE, SIGNED = load("choice", 0), load("signed", 0)
START, WAIT = Node.async_load_ext("choice", "out", 0, 4, "t"), Node.async_wait("t")
FAULTS = {
    "signed division of -7 by zero": store("out", 0, SIGNED // (SIGNED - SIGNED)),
    "-2147483648 by -1": store("out", 0, Expr.i32(-(2**31)) % (SIGNED + Expr.i32(6))),
    "the index into 'choice' is -7": let("x", load("choice", SIGNED)),
    "not in the range of U32": let("x", cast(U32, cast(DataType.U64, SIGNED))),
    f"Trap {TAG!r} was reached, with address 41.": Node.trap(41, TAG),
    "Resume 'r' was reached": Node.resume("r"),
    "no copy tagged 't' is pending": WAIT,
}


def test_each_fault_is_raised_with_its_place_only_when_it_is_reached(device):
    arms = [
        when(CHOICE.eq(line).and_(GID.eq(70)), node.with_origin(vy.Origin("k.py", line, 1)))
        for line, node in enumerate(FAULTS.values(), 1)
    ]
    subject = program(*arms, read={"choice": U32, "signed": I32}, change={"out": U32})

    def inputs(choice):
        return {"choice": np.uint32([choice]), "signed": np.int32([-7]), "out": words(128)}

    kernel = vy.compile(subject, device)
    for line, words_of_it in enumerate(FAULTS, 1):
        with pytest.raises(vy.KernelFault, match=rf"k\.py:{line}:1: .*Fix:") as caught:
            kernel.run(inputs(line))
        assert words_of_it in str(caught.value)
    agree(subject, device, inputs(0))


@pytest.mark.parametrize(
    ("entry", "message"), [([START], "still pending"), ([START, START, WAIT], "already pending")]
)
def test_a_copy_must_be_waited_for_once(entry, message):
    kernel = vy.compile(program(*entry, size=1, read={"choice": U32}, change={"out": U32}), "cpu")
    with pytest.raises(vy.KernelFault, match=message):
        kernel.run({"choice": words(1), "out": words(1)})


def test_a_trap_ends_an_endless_loop(device):
    trap = when(var("k").eq(GID), Node.trap(5, "stop"))
    endless = loop("j", 0, 2**32 - 1, [loop("k", 0, 2**32 - 1, [trap])])
    with pytest.raises(vy.KernelFault, match="'stop'"):
        vy.compile(program(endless, change={"out": U32}), device).run({"out": words(64)})


def test_a_program_that_cannot_fault_has_no_status_buffer():
    subject = program(
        store("out", GID, SIGNED // Expr.i32(3)),
        loop("k", 0, CHOICE, [START, WAIT, store("out", 1, CHOICE // load("choice", Expr.i32(1)))]),
        read={"choice": U32, "signed": I32},
        change={"out": U32},
    )
    stages = vy.compile(subject, "cpu").artifact.plan.stages
    assert {binding.role for stage in stages for binding in stage.bindings} == {Role.INPUT}
