from dataclasses import dataclass

import pytest
from blake3 import blake3

from tests.ir.arbitrary import Marker
from vyre_mlir import ir
from vyre_mlir.errors import InputError, WireError
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.program import Program, validate


@dataclass
class Custom(ir.ExprExtension):
    kind: str
    payload: bytes = b"\7"
    label: str = "custom"
    type: DataType | None = DataType.U32
    problem: str | None = None

    def extension_kind(self):
        return self.kind

    def wire_payload(self):
        return self.payload

    def debug_identity(self):
        return self.label

    def result_type(self):
        return self.type

    def validate_extension(self):
        return self.problem


def holding(expr):
    return Program.wrapped([], (1, 1, 1), [Node.let_bind("x", expr), Node.opaque(Marker(b"hi"))])


def test_wide_literals_are_eight_exact_bytes():
    literal = Expr.i64(-2).extension
    assert literal.extension_kind() == "vyre.literal.i64"
    assert literal.wire_payload() == b"\xfe" + b"\xff" * 7
    assert literal.stable_fingerprint() == blake3(b"vyre.literal.i64\xfe" + b"\xff" * 7).digest()
    assert (literal.debug_identity(), literal.result_type(), literal.cse_safe()) == (
        "i64(-2)",
        DataType.I64,
        True,
    )
    for expr in (Expr.u64(2**64 - 1), Expr.f64(-0.0), Expr.f64(5e-324)):
        assert Program.from_wire(holding(expr).to_wire()).parts() == holding(expr).parts()
    with pytest.raises(InputError, match="not a u64"):
        Expr.u64(-1)


def test_extensions_are_equal_by_kind_and_fingerprint_alone():
    assert Expr.opaque(Custom("k")) == Expr.opaque(Custom("k", label="other"))
    assert Expr.opaque(Custom("k")) != Expr.opaque(Custom("k", b"\1"))


def test_decoding_needs_a_registered_decoder_that_accepts_the_payload(monkeypatch):
    program = holding(Expr.opaque(Custom("tests.custom")))
    with pytest.raises(WireError, match=r"'tests\.custom' has no decoder"):
        Program.from_wire(program.to_wire())
    monkeypatch.setitem(ir.EXPR_DECODERS, "tests.custom", lambda payload: {}[payload])
    with pytest.raises(WireError, match="rejects its payload"):
        Program.from_wire(program.to_wire())
    monkeypatch.setitem(ir.EXPR_DECODERS, "tests.custom", lambda data: Custom("tests.custom", data))
    assert Program.from_wire(program.to_wire()) == program


def test_a_kind_cannot_be_taken_over():
    with pytest.raises(InputError, match="already has a decoder"):
        ir.register_expr_extension("vyre.literal.u64", Custom)


def test_a_stored_extension_without_a_decoder_survives_but_is_invalid():
    program = holding(Expr.opaque(Custom("tests.unregistered")))
    loaded = Program.from_lossless(program.to_lossless())
    assert loaded.to_lossless() == program.to_lossless()
    assert not validate(program).errors
    assert "no decoder" in str(validate(loaded).errors[-1])


def test_a_stored_extension_that_decodes_to_something_else_is_refused(monkeypatch):
    monkeypatch.setitem(ir.EXPR_DECODERS, "tests.custom", lambda _: Custom("tests.custom", b""))
    with pytest.raises(WireError, match="other content"):
        Program.from_lossless(holding(Expr.opaque(Custom("tests.custom"))).to_lossless())


def test_each_broken_promise_of_an_extension_is_an_error():
    class Broken(Marker):
        def extension_kind(self):
            return ""

        def validate_extension(self):
            return "bad. Fix: mend it."

    expr = Expr.opaque(Custom("", label="", type=None, problem="bad. Fix: mend it."))
    program = Program.wrapped([], (1, 1, 1), [Node.let_bind("x", expr), Node.opaque(Broken())])
    assert [issue.code for issue in validate(program).errors] == ["V030"] * 4 + ["V031"] * 3
