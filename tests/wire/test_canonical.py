import pytest

from tests.ir.arbitrary import arbitrary_program
from vyre_mlir import ir, wire
from vyre_mlir.errors import WireError
from vyre_mlir.ir import BinaryOp, BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program
from vyre_mlir.wire.writer import assemble

A, B, ONE = ir.Var("a"), ir.Var("b"), Expr.u32(1)


def canonical(*nodes):
    return list(Program.from_raw_parts([], (1, 1, 1), nodes).canonicalized().entry())


@pytest.mark.parametrize(
    ("op", "left", "right", "swaps"),
    [
        (BinaryOp.ADD, ONE, A, True),
        (BinaryOp.ADD, A, ONE, False),
        (BinaryOp.ADD, B, A, False),
        (BinaryOp.EQ, B, A, True),
        (BinaryOp.MUL, ONE, Expr.u32(256), True),  # Keys are little-endian.
        (BinaryOp.MUL, Expr.u64(1), A, False),  # A wide literal is not a literal here.
        (BinaryOp.MUL_HIGH, ONE, A, False),
        (BinaryOp.SUB, ONE, A, False),
    ],
)
def test_which_operands_swap(op, left, right, swaps):
    expected = ir.BinOp(op, right, left) if swaps else ir.BinOp(op, left, right)
    assert canonical(Node.trap(ir.BinOp(op, left, right), "t")) == [Node.trap(expected, "t")]
    assert wire.should_swap(op, left, right) == swaps


def test_only_a_direct_let_keeps_a_block():
    kept = Node.block([Node.let_bind("a", 1)])
    assert canonical(Node.block([Node.block([]), kept, Node.block([Node.return_()])])) == [
        kept,
        Node.return_(),
    ]


def test_buffers_sort_by_the_little_endian_length_of_their_names():
    buffers = [BufferDecl.read(name, 0, DataType.U32) for name in ("aa", "z", "n" * 256)]
    program = Program().with_rewritten_buffers(buffers)
    assert list(program.canonicalized().buffers()) == buffers[::-1]


def test_canonicalising_is_idempotent_and_agrees_with_the_direct_encoder():
    changed = 0
    for seed in range(600):
        program = arbitrary_program(seed)
        once = program.canonicalized()
        assert once.canonicalized().parts() == once.parts()
        try:
            data = program.canonical_wire_bytes()
        except WireError:
            continue
        assert assemble(once.parts(), canonical=False) == data
        changed += once.entry() != program.entry()
    assert changed > 50
