"""Several ranks in one process, against NumPy."""

import numpy as np
import pytest

from tests.reference.programs import ME, program, words
from vyre_mlir import InputError, KernelFault, ValidationError, ir
from vyre_mlir.ir import BufferDecl, CollectiveOp, DataType, Expr, Node
from vyre_mlir.reference import interpret_ranks

U32, SUM = DataType.U32, CollectiveOp.SUM
NUMBERS = {
    f"{letter}{8 * size}": f"{letter.lower()}{size}" for letter in "UI" for size in (1, 2, 4, 8)
}
NUMBERS |= {"F32": "f4", "F64": "f8"}
FOLDS = dict(
    zip(
        CollectiveOp,
        (np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
        strict=True,
    )
)
REDUCTIONS = [(n, op) for n in NUMBERS for op in FOLDS if not (n[0] == "F" and "BIT" in op.name)]


def exchange(node, parts, count, element=U32, **options):
    """What `node` leaves in `b`, of `count` zeros at first, where `a` holds each rank's part."""
    inputs = [{"a": part, "b": np.zeros(count, part.dtype)} for part in parts]
    results = interpret_ranks(program([node], a=element, b=element), inputs, **options)
    return [result[ir.named_buffers(node)[-1]].tolist() for result in results]


@pytest.mark.parametrize(("name", "op"), REDUCTIONS)
def test_reductions_agree_with_numpy(name, op):
    element, dtype = getattr(DataType, name), NUMBERS[name]
    for ranks in (1, 2, 4):
        parts = np.random.default_rng(ranks).integers(-120, 120, (ranks, 12)).astype(dtype)
        total = FOLDS[op].reduce(parts, dtype=dtype)
        assert exchange(ir.AllReduce("a", op), parts, 1, element) == [total.tolist()] * ranks
        shares = exchange(ir.ReduceScatter("a", "b", op), parts, 12 // ranks, element)
        assert shares == total.reshape(ranks, -1).tolist()


def test_gather_and_broadcast_move_any_element():
    parts = np.arange(6, dtype=np.float16).reshape(3, 2)
    assert exchange(ir.AllGather("a", "b"), parts, 6, DataType.F16) == [list(range(6))] * 3
    assert exchange(ir.Broadcast("a", 2), parts, 1, DataType.F16) == [[4, 5]] * 3


def test_a_group_counts_its_own_ranks():
    parts, groups = words(1, 2, 4, 8).reshape(4, 1), {7: [[2, 0], [1, 3]]}
    assert exchange(ir.AllReduce("a", SUM, 7), parts, 1, groups=groups) == [[5], [10], [5], [10]]
    assert exchange(ir.Broadcast("a", 0, 7), parts, 1, groups=groups) == [[4], [2], [4], [2]]
    assert exchange(ir.AllGather("a", "b", 7), parts, 2, groups=groups)[0] == [4, 1]
    assert exchange(ir.AllGather("a", "b", 7), parts[:1], 1, groups={7: [[0]]}) == [[1]]


def test_a_collective_separates_stages_and_variables_cross_it():
    body = [
        Node.let_bind("own", Expr.load("out", ME)),
        Node.store("out", ME, ir.Var("own") * 10),
        Node.block([ir.AllReduce("out", SUM)]),
        Node.store("out", ME, Expr.load("out", ME) + ir.Var("own")),
    ]
    results = interpret_ranks(program(body), [{"out": words(1, 2)}, {"out": words(3, 4)}])
    assert [result["out"].tolist() for result in results] == [[41, 62], [43, 64]]


@pytest.mark.parametrize(
    ("node", "element", "error", "message"),
    [
        (
            Node.if_then(1, [Node.block([ir.AllReduce("a", SUM)])]),
            U32,
            ValidationError,
            "never reach",
        ),
        (Node.loop_for("i", 0, 2, [ir.Broadcast("a", 0)]), U32, ValidationError, "never reach"),
        (ir.AllReduce("a", SUM, 3), U32, ValidationError, "group 3 has no communicator"),
        (ir.Broadcast("a", 2), U32, ValidationError, "root below 2"),
        (ir.AllReduce("a", CollectiveOp.BIT_OR), DataType.F32, ValidationError, "no bit_or of f32"),
        (ir.AllReduce("a", SUM), DataType.F16, ValidationError, "no sum of f16"),
        (ir.AllGather("a", "b"), U32, InputError, "'b' has 8 bytes. Fix: give it 16"),
        (ir.ReduceScatter("a", "b", SUM), U32, InputError, "'a' has 8 bytes. Fix: give it 16"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(node, element, error, message):
    code = program([Node.trap(0, "ran"), node], a=element, b=element)
    with pytest.raises(error, match=message):
        interpret_ranks(code, [{"a": bytes(8), "b": bytes(8)}] * 2)


def test_ranks_must_agree_on_lengths_and_may_not_write_a_read_only_buffer():
    code = program([ir.AllReduce("out", SUM)])
    with pytest.raises(InputError, match=r"\[4, 8\] bytes"):
        interpret_ranks(code, [{"out": bytes(4)}, {"out": bytes(8)}])
    with pytest.raises(ValidationError, match="read-only"):
        interpret_ranks(
            code.with_rewritten_buffers([BufferDecl.read("out", 0, U32)]), [{"out": bytes(4)}] * 2
        )


@pytest.mark.parametrize("groups", [{0: [[0, 1]]}, {1: [[0]]}, {1: [[0, 1], [1]]}, {1: [0, 1]}])
def test_a_group_must_split_all_the_ranks(groups):
    with pytest.raises(InputError, match="each of the 2 ranks once"):
        interpret_ranks(program([Node.barrier()]), [{"out": b""}] * 2, groups=groups)


def test_a_failure_names_its_rank():
    code = program(
        [Node.if_then(Expr.load("out", 0), [Node.trap(0, "t")]), ir.AllReduce("out", SUM)]
    )
    with pytest.raises(KernelFault, match=r"^rank 2: "):
        interpret_ranks(code, [{"out": words(rank == 2)} for rank in range(4)])
    with pytest.raises(InputError, match=r"^rank 1: "):
        interpret_ranks(code, [{"out": words(0)}, {}])
