"""Errors about programs keep their cause, place and fix apart as they pass between layers."""

import pickle

import pytest

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node, Program
from vyre_mlir.dialect.attributes import IllFormed

OUT = BufferDecl.output("out", 0, DataType.U32).with_count(1)
ORIGIN = vy.Origin("kernel.py", 3)
UNSIZED = Program.wrapped([OUT.with_count(0)], (1, 1, 1), [])


def program_of(node):
    return Program.wrapped([OUT], (1, 1, 1), [node.with_origin(ORIGIN)])


def too_deep():
    value = Expr.u32(1)
    for _ in range(300):
        value = -value
    return program_of(Node.store("out", 0, value))


MIXED = program_of(Node.store("out", 0, Expr.u32(1) + 1.0))
MISTYPED_TEXT = vy.to_mlir(program_of(Node.store("out", 0, 1))).replace("1 : ui32", "1.0 : f32")
REFUSALS = {
    "bytes": (lambda: Program.from_wire(b"VYRE\6"), "", "export the program again"),
    "text": (lambda: Program.from_text("rubbish"), "", "export it again"),
    "lossless": (lambda: Program.from_lossless(b""), "", "store it again"),
    "writing": (UNSIZED.to_text, "", "size it with"),
    "limit": (lambda: too_deep().to_wire(), "", "split long expressions"),
    "validator": (MIXED.validate, "", "cast one"),
    "verifier": (lambda: vy.to_mlir(MIXED), str(ORIGIN), "cast"),
    "parser": (lambda: vy.from_mlir(MISTYPED_TEXT, file="a.mlir"), "a.mlir:", "change its type"),
    "importer": (lambda: vy.to_mlir(program_of(Node.assign("x", 0))), str(ORIGIN), "declare it"),
    "interpreter": (
        lambda: vy.interpret_ranks(program_of(Node.trap(7, "tag")), [{}]),
        f"rank 0: `trap(7, tag=tag)` at {ORIGIN}",
        "give the program inputs",
    ),
}


@pytest.mark.parametrize(("refuse", "place", "fix"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_has_its_fields_and_keeps_them_when_pickled(refuse, place, fix):
    with pytest.raises(vy.VyreError) as caught:
        refuse()
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.place.startswith(place) and error.fix.startswith(fix)
        assert error.cause and "Fix" not in error.cause and str(error) == str(caught.value)


def test_an_issue_and_a_broken_rule_of_the_dialect_have_a_cause_and_a_fix():
    (issue,) = vy.validate(too_deep()).errors
    assert (issue.code, issue.cause) == ("V033", "the program nests more than 200 levels deep")
    assert issue.fix == "split long expressions with `Node.let_bind`"
    problem = pickle.loads(pickle.dumps(IllFormed("is wrong", fix="mend it")))
    assert (problem.cause, problem.fix) == ("is wrong", "mend it")
    assert str(problem) == "is wrong. Fix: mend it."


def test_the_fingerprint_of_an_unwritable_program_is_that_of_earlier_releases():
    """The hash covers the text of the refusal, so rewording that would change it."""
    illegal = DataType.quantized(DataType.F32, *[vy.ir.Quantization(vy.ir.Granularity.ABSENT)] * 2)
    quantized = program_of(Node.let_bind("x", Expr.cast(illegal, 1)))
    found = [each.fingerprint().hex()[:16] for each in (UNSIZED, too_deep(), quantized)]
    assert found == ["742931ded6669d1e", "a810df283c8f3c40", "90b9fa6a52e1ed7d"]
