import dataclasses
import math

import numpy as np
import pytest

from vyre_mlir import ir
from vyre_mlir.errors import InputError
from vyre_mlir.ir import (
    Access,
    AtomicOp,
    BinaryOp,
    BufferDecl,
    DataType,
    Expr,
    MemoryKind,
    MemoryOrdering,
    Node,
    UnaryOp,
)

A, B, C = map(ir.Var, "abc")
U32 = DataType.U32
RENAMED = {
    "mod": "rem", "mul_high": "mulhi", "bit_and": "bitand", "bit_or": "bitor", "bit_xor": "bitxor",
    "and": "and_", "or": "or_", "bit_not": "bitnot", "logical_not": "not_",
}  # fmt: skip


def test_each_operator_has_a_builder_of_its_name():
    # Vyre's API has a builder for the operators before its four wave operators.
    for op in list(BinaryOp)[: list(BinaryOp).index(BinaryOp.SHUFFLE)]:
        assert getattr(Expr, RENAMED.get(op.value, op.value))(A, B) == ir.BinOp(op, A, B)
    for op in UnaryOp:
        if not op.value.startswith("unpack"):
            assert getattr(Expr, RENAMED.get(op.value, op.value))(A) == ir.UnOp(op, A)
    for op in ir.SubgroupReduceOp:
        assert (
            getattr(Expr, f"subgroup_{op}")(A)
            == Expr.subgroup_reduce(op, A)
            == ir.SubgroupReduce(op, A)
        )
    for op in list(AtomicOp)[:7]:
        expected = ir.Atomic(op, "x", A, None, B, MemoryOrdering.SEQ_CST)
        assert getattr(Expr, f"atomic_{op}")("x", A, B) == expected


@pytest.mark.parametrize(
    ("prefix", "kind"),
    [
        ("gid", ir.InvocationId),
        ("workgroup", ir.WorkgroupId),
        ("parallel_region", ir.WorkgroupId),
        ("local", ir.LocalId),
        ("invocation_local", ir.LocalId),
    ],
)
def test_id_builders_name_their_axis(prefix, kind):
    assert [getattr(Expr, f"{prefix}_{axis}")() for axis in "xyz"] == [kind(0), kind(1), kind(2)]


def test_builders_make_exactly_the_node_named():
    zero, body, relaxed = ir.LitU32(0), (ir.Return(),), MemoryOrdering.RELAXED
    for built, expected in [
        (Expr.add(Expr.u32(1), Expr.u32(2)), ir.BinOp(BinaryOp.ADD, ir.LitU32(1), ir.LitU32(2))),
        (Expr.is_first_workgroup(), ir.BinOp(BinaryOp.EQ, ir.WorkgroupId(0), zero)),
        (Expr.select(A, B, C), ir.Select(A, B, C)),
        (Expr.fma(A, B, C), ir.Fma(A, B, C)),
        (Expr.call("f", [A, Expr.buffer_ref("x")]), ir.Call("f", (A, ir.BufferRef("x")))),
        (
            Expr.cast(U32, Expr.load("x", Expr.buf_len("y"))),
            ir.Cast(U32, ir.Load("x", ir.BufLen("y"))),
        ),
        (
            Expr.subgroup_shuffle(A, Expr.subgroup_local_id()),
            ir.SubgroupShuffle(A, ir.SubgroupLocalId()),
        ),
        (Expr.subgroup_ballot(Expr.subgroup_size()), ir.SubgroupBallot(ir.SubgroupSize())),
        (
            Expr.atomic_add_ordered("x", A, B, relaxed),
            ir.Atomic(AtomicOp.ADD, "x", A, None, B, relaxed),
        ),
        (
            Expr.atomic_compare_exchange("x", A, B, C),
            ir.Atomic(AtomicOp.COMPARE_EXCHANGE, "x", A, B, C),
        ),
        (Node.assign("a", Expr.bool(True)), ir.Assign("a", ir.LitBool(True))),
        (Node.if_then(A, [Node.return_()]), ir.If(A, body, ())),
        (Node.if_then_else(A, [], body), ir.If(A, (), body)),
        (Node.loop_("i", A, B, [Node.block(body)]), ir.Loop("i", A, B, (ir.Block(body),))),
        (Node.forever(body), ir.Loop("__forever__", zero, ir.LitU32(0xFFFF_FFFF), body)),
        (Node.barrier(), Node.barrier_with_ordering(MemoryOrdering.SEQ_CST)),
        (Node.indirect_dispatch("x", 8), ir.IndirectDispatch("x", 8)),
        (Node.async_load("t"), ir.AsyncLoad("__legacy_src__", "__legacy_dst__", zero, zero, "t")),
        (Node.async_store("x", "y", A, B, "t"), ir.AsyncStore("x", "y", A, B, "t")),
        (Node.async_wait("t"), ir.AsyncWait("t")),
        (Node.trap(A, "t"), ir.Trap(A, "t")),
        (Node.resume("t"), ir.Resume("t")),
        (Node.call("f", [A, B]), ir.Region("f", None, (ir.Let("arg0", A), ir.Let("arg1", B)))),
    ]:
        assert built == expected
        assert hash(built) == hash(expected)


def test_python_operators_keep_their_operands_in_order():
    built = [A + B, A - B, A * B, A / B, A // B, A % B, A & B, A | B, A ^ B, A << B, A >> B]
    names = ["add", "sub", "mul", "div", "div", "mod", "bit_and", "bit_or", "bit_xor", "shl", "shr"]
    assert built == [ir.BinOp(BinaryOp(name), A, B) for name in names]
    assert [-A, ~A, abs(A)] == [Expr.negate(A), Expr.bitnot(A), Expr.abs(A)]
    assert ir.BinOp(BinaryOp.SUB, ir.LitU32(1), A) == 1 - A == np.uint32(1) - A
    assert [(A + -1).right, (A + 0.5).right] == [ir.LitI32(-1), ir.LitF32(0x3F00_0000)]


def test_a_python_comparison_cannot_pass_for_a_condition():
    with pytest.raises(InputError, match=r"Expr\.eq"):
        Node.if_then(A == 0, [])
    with pytest.raises(InputError, match="no truth value"):
        bool(A.lt(B))


def test_float_literals_round_to_binary32_and_compare_by_bits():
    assert Expr.f32(0.1).value == float(np.float32(0.1))
    assert [Expr.f32(1e39).value, Expr.f32(-(10**400)).value] == [math.inf, -math.inf]
    assert Expr.f32(0.0) != Expr.f32(-0.0)
    assert Expr.f32(math.nan) == Expr.f32(math.nan)


def test_equality_tells_the_arms_of_an_if_apart_and_ignores_origins():
    stop = Node.return_()
    assert ir.If(A, (stop,), ()) != ir.If(A, (), (stop,))
    assert stop.with_origin(ir.Origin("kernel.py", 3, 4)) == stop


def test_buffer_constructors_and_modifiers_set_only_what_they_name():
    output = BufferDecl.output("out", 2, U32)
    assert output == BufferDecl("out", 2, Access.READ_WRITE, MemoryKind.GLOBAL, U32, 0, True, True)
    assert BufferDecl.workgroup("w", 64, U32) == BufferDecl(
        "w", 0, Access.WORKGROUP, MemoryKind.SHARED, U32, 64
    )
    assert BufferDecl.read("r", 0, U32).kind is MemoryKind.READONLY
    assert BufferDecl.uniform("u", 0, U32).kind is MemoryKind.UNIFORM
    for field, value in {
        "count": 7,
        "pipeline_live_out": False,
        "output_byte_range": (0, 4),
        "kind": MemoryKind.PUSH,
        "hints": ir.MemoryHints(1),
        "bytes_extraction": True,
        "linear_type": ir.LinearType.AFFINE,
        "shape_predicate": ir.AtLeast(1),
    }.items():
        assert getattr(output, f"with_{field}")(value) == dataclasses.replace(
            output, **{field: value}
        )


def test_buffer_queries():
    output, shared = BufferDecl.output("out", 0, DataType.I4), BufferDecl.workgroup("w", 1, U32)
    assert [output.static_byte_len(), output.with_count(5).static_byte_len()] == [None, 3]
    with pytest.raises(InputError, match="'out' has no size"):
        output.require_static_readback_size()
    output.with_output_byte_range(range(0)).require_static_readback_size()
    assert shared.has_static_element_count() and not output.has_static_element_count()
    assert not shared.with_kind(MemoryKind.PERSISTENT).has_static_element_count()


GROUPS, NO_ZERO = (
    ir.Quantization(ir.Granularity.PER_GROUP, 32),
    ir.Quantization(ir.Granularity.ABSENT),
)


@pytest.mark.parametrize(
    ("data_type", "text", "sizes"),
    [
        (DataType.BOOL, "bool", (4, 32, 4)),
        (DataType.NF4, "nf4", (1, 4, 1)),
        (DataType.BYTES, "bytes", (1, 8, 0)),
        (DataType.VEC4_U32, "vec4<u32>", (16, 128, 16)),
        (DataType.array(16), "array<16B>", (16, None, 0)),
        (DataType.handle(42), "handle<0x0000002a>", (4, 32, 4)),
        (DataType.vec(DataType.I4, 4), "vec<i4;4>", (4, 16, 4)),
        (DataType.tensor_shaped(DataType.F32, [2, 3]), "tensor<f32;2x3>", (None, None, 0)),
        (DataType.sparse_bsr(DataType.F32, 2, 4), "sparse_bsr<f32;2x4>", (None, None, 0)),
        (DataType.device_mesh([2, 4]), "device_mesh<2x4>", (4, 32, 0)),
        (
            DataType.quantized(DataType.I4, GROUPS, NO_ZERO),
            "quantized<i4;scale:per_group(size=32);zp:absent>",
            (1, 4, 1),
        ),
        (DataType.opaque(0x8000_0001), "opaque<0x80000001>", (None, None, 0)),
    ],
)
def test_types_know_their_spelling_and_sizes(data_type, text, sizes):
    assert str(data_type) == text
    assert (data_type.size_bytes(), data_type.bit_width(), data_type.min_bytes()) == sizes
    data_type.validate_layout()


@pytest.mark.parametrize(
    "data_type",
    [
        DataType.array(0),
        DataType.sparse_csr(DataType.vec(U32, 0)),
        DataType.tensor_shaped(U32, [2, 0]),
        DataType.device_mesh([]),
        DataType.quantized(U32, GROUPS, NO_ZERO),
        DataType.quantized(DataType.I8, GROUPS, ir.Quantization(ir.Granularity.PER_GROUP, 0)),
    ],
)
def test_degenerate_layouts_are_refused(data_type):
    with pytest.raises(InputError, match="Fix:"):
        data_type.validate_layout()


@pytest.mark.parametrize(
    ("predicate", "counts", "non_empty"),
    [
        (ir.AtLeast(4), [4, 5], True),
        (ir.AtMost(1), [0, 1], False),
        (ir.Exactly(0), [0], False),
        (ir.MultipleOf(0), [], False),
        (ir.MultipleOf(2), [0, 2, 4], False),
        (ir.ModEquals(3, 1), [1, 4], True),
        (ir.ModEquals(0, 1), [], False),
        (ir.AffineRange(-2, 10, 2, 6), [2, 3, 4], True),
        (ir.AtLeast(1) & ir.AtMost(2), [1, 2], True),
        (ir.AtLeast(5) | ir.AtMost(0), [0, 5], False),
        (~ir.AtMost(3), [4, 5], False),
    ],
)
def test_shape_predicates(predicate, counts, non_empty):
    assert [count for count in range(6) if predicate.holds(count)] == counts
    assert predicate.proves_non_empty() == non_empty


def test_an_opaque_id_is_fnv1a_with_the_top_bit_set():
    assert [ir.opaque_id("a"), ir.opaque_id("foobar")] == [0xE40C_292C, 0xBF9C_F968]
    assert all(ir.opaque_id(name) >> 31 for name in "abcdefghijklmnopqrstuvwxyz0123456789")
