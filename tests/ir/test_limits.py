"""Programs built in Python can be of any depth, size and shape. None may crash or hang."""

import copy
import functools
import pickle

import numpy as np
import pytest

from vyre_mlir import ir
from vyre_mlir.errors import InputError, ValidationError, VyreError
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.ir.limits import check_limits
from vyre_mlir.program import (
    Bindings,
    Program,
    Registry,
    inline_calls,
    prepare,
    tolerance,
    validate,
)

X, STOP, U32 = Expr.gid_x(), Node.return_(), DataType.U32
SERVICES = [
    Program.to_wire, Program.to_text, Program.to_lossless, Program.canonicalized, Program.stats,
    Program.canonical_wire_hash, Program.peak_intensity, Program.validate, str, pickle.dumps,
    prepare, tolerance, Bindings.of, functools.partial(inline_calls, registry=None),
]  # fmt: skip


def nest(wrap, core, times):
    return functools.reduce(lambda inner, _: wrap(inner), range(times), core)


def program_of(item):
    return Program.wrapped(
        [], (1, 1, 1), [item if isinstance(item, Node) else Node.let_bind("v", item)]
    )


HUGE = {
    "deep expression": (lambda: nest(lambda e: e + 1, X, 20_000), "V033"),
    "deep statements": (lambda: nest(lambda n: Node.if_then(X, [n]), STOP, 20_000), "V018"),
    "shared expression": (lambda: nest(lambda e: e ^ e, X, 100), "V019"),
    "shared statements": (lambda: nest(lambda n: Node.block([n, n]), STOP, 60), "V019"),
    "shared long name": (lambda: nest(lambda e: e + e, Expr.var("v" * 2**20), 15), "V019"),
}


@pytest.mark.parametrize(("build", "code"), HUGE.values(), ids=HUGE)
def test_a_huge_program_is_refused_by_every_service(build, code):
    program = program_of(build())
    for service in SERVICES:
        with pytest.raises(VyreError, match=r"more than [\d,]+ .*Fix:"):
            service(program)
    assert [issue.code for issue in validate(program).errors] == [code]


@pytest.mark.long
@pytest.mark.parametrize("build", [build for build, _ in HUGE.values()][:4], ids=list(HUGE)[:4])
def test_a_huge_program_still_compares_hashes_and_shows(build):
    one, other = program_of(build()), program_of(build())
    assert one == other == copy.deepcopy(one)
    assert hash(one.entry()) == hash(other.entry())
    assert one.fingerprint() == other.fingerprint() != Program().fingerprint()
    assert len(repr(one.entry())) < 10_000
    assert len(ir.describe(one.entry()[0].body[0])) < 200


@pytest.mark.parametrize(
    "buffer",
    [
        BufferDecl.read("a", 0, nest(lambda inner: DataType.vec(inner, 1), U32, 5000)),
        BufferDecl.read("a", 0, U32).with_shape_predicate(nest(ir.Not, ir.AtLeast(0), 5000)),
        BufferDecl.read("a", 0, U32).with_shape_predicate(nest(lambda p: p & p, ir.AtLeast(0), 30)),
    ],
)
def test_a_huge_declaration_is_refused_too(buffer):
    program = Program().with_rewritten_buffers([buffer])
    for service in [*SERVICES, Program.fingerprint, Program().structural_eq]:
        with pytest.raises(VyreError, match="Fix:"):
            service(program)


@pytest.mark.parametrize(
    ("wrap", "core"),
    [
        (lambda e: e & 1, X),
        (lambda e: Expr.select(e, 1, 2), X),
        (lambda e: Expr.fma(e, 1, 2), X),
        (lambda e: Expr.call("f", [e]), X),
        (lambda e: Expr.atomic_compare_exchange("a", 0, e, 1), X),
        (Expr.subgroup_add, X),
        (lambda n: Node.block([n]), STOP),
        (lambda n: Node.loop_("i", 0, 1, [Node.barrier(), n]), STOP),
    ],
)
def test_the_deepest_program_allowed_fits_pythons_stack(wrap, core):
    program = program_of(nest(wrap, core, ir.MAX_NESTING - 3))
    program.check_limits()
    assert program.canonicalized().canonical_wire_hash() == program.fingerprint()
    assert Program.from_lossless(program.to_lossless()).parts() == program.parts()
    assert ir.rewrite(program.entry(), expr=lambda expr: expr) == program.entry()
    assert {"V018", "V033"} & {issue.code for issue in validate(program).errors}
    assert str(program) and program.stats().node_count > 1
    with pytest.raises(ValidationError):
        prepare(program, Registry())


def test_the_deepest_valid_program_prepares_and_can_be_stored():
    deepest = Node.let_bind("v", nest(lambda e: Expr.cast(U32, e), X, 128))
    program = prepare(program_of(nest(lambda n: Node.if_then(X, [n]), deepest, 63)))
    assert Program.from_lossless(program.to_lossless()).parts() == program.parts()


def test_what_the_wire_can_hold_stays_usable_past_the_limit_for_python(monkeypatch):
    built = program_of(nest(lambda e: e + e, X, 7))
    data, expected = built.to_wire(), built.with_entry_op_id("named").fingerprint()
    monkeypatch.setattr(check_limits, "__defaults__", (100,))
    with pytest.raises(InputError, match="more than 100 "):
        Program(built.parts()).check_limits()
    named = Program.from_wire(data).with_entry_op_id("named")
    assert named.fingerprint() == pickle.loads(pickle.dumps(named)).fingerprint() == expected
    with pytest.raises(InputError, match="entry_op_id is 7"):
        named.with_entry_op_id(7).to_wire()


def test_a_program_too_long_to_run_is_refused_before_it_is_validated(monkeypatch):
    monkeypatch.setattr("vyre_mlir.analysis.validate", None)
    monkeypatch.setattr("vyre_mlir.program.preparation.MAX_INSTRUCTIONS", 100)
    with pytest.raises(ValidationError, match=r"V019.*100,000"):
        prepare(program_of(Node.block([Node.block([])] * 100_000)))
    with pytest.raises(ValidationError, match="128 instructions, over the limit of 100"):
        prepare(program_of(nest(lambda e: e + e, X, 7)))


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        (Expr.u32(2**32), r"LitU32\.value is 4294967296.*0 to 4294967295"),
        (Expr.u32(10**5000), r"LitU32\.value is"),
        (Expr.i32(1.5), r"LitI32\.value is 1\.5"),
        (Expr.var("\ud800"), "valid Unicode"),
        (ir.BinOp("+", X, X), r"BinOp\.op is '\+'"),
        (ir.UnOp(ir.BinaryOp.ADD, X), "UnaryOp"),
        (ir.Block([STOP]), "a tuple"),
        (Node.block([X]), "Node"),
        (Expr.cast("u32", X), "DataType"),
        (Expr.cast(DataType.vec(U32, 256), X), "out of range"),
        (Node(), "not one of the IR's kinds"),
    ],
)
def test_a_field_of_the_wrong_type_or_range_is_named(item, complaint):
    program = program_of(item)
    for service in (Program.to_wire, Program.fingerprint, prepare, str):
        with pytest.raises(InputError, match=complaint):
            service(program)
    assert len(validate(program).errors) == 1


def test_numpy_integers_count_as_integers():
    def build(number):
        output = BufferDecl.output("out", number(0), U32).with_count(number(4))
        store = Node.store("out", number(1), Expr.u32(number(7)))
        return Program.wrapped([output], [number(1)] * 3, [store]).to_wire()

    assert build(np.int64) == build(int)
