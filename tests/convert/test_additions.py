"""Programs that upstream's reference refuses, but that we run because their meaning is obvious."""

import numpy as np

import vyre_mlir as vy
from tests.convert.kit import GID, LID, agree, cast, let, load, program, store, var, words
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node

U32, I32, U64 = DataType.U32, DataType.I32, DataType.U64


def test_indirect_dispatch_takes_the_grid_from_a_buffer(device):
    ran = Expr.atomic_add("ran", Expr.workgroup_x() + 4 * Expr.workgroup_y(), 1)
    subject = program(
        Node.indirect_dispatch("counts", 4),
        let("old", ran),
        read={"counts": U32},
        change={"ran": U32},
    )
    kernel = vy.compile(subject, device)

    def invocations(*counts):
        return kernel.run({"counts": np.uint32([9, *counts]), "ran": words(8)})["ran"].tolist()

    assert invocations(3, 2, 2) == [128, 128, 128, 0] * 2
    assert invocations(1, 1, 1) == [64] + [0] * 7
    assert invocations(3, 0, 1) == [0] * 8


def test_subgroups_take_signed_operands(device):
    x = load("x", GID)
    values = [Expr.subgroup_min(x), Expr.subgroup_max(x), Expr.subgroup_add(x)]
    values += [Expr.subgroup_shuffle(x, LID % 32 ^ 1)]
    stores = [store("out", GID + 64 * n, value) for n, value in enumerate(values)]
    subject = program(*stores, read={"x": I32}, change={"out": I32})
    inputs = {"x": np.arange(-40, 24, dtype=np.int32), "out": bytes(1024)}
    out = agree(subject, device, inputs, grid=1)["out"]
    assert out[::32].tolist() == [-40, -8, -9, 23, -784, 240, -39, -7]


def test_wide_literals_keep_every_bit_and_a_byte_range_may_split_them(device):
    buffers = [
        BufferDecl.output("wide", 0, U64).with_count(2).with_output_byte_range((3, 13)),
        BufferDecl.read_write("double", 1, DataType.F64),
    ]
    entry = [
        let("ones", cast(U64, Expr.i64(-1))),
        store("wide", 0, Expr.u64(0x0807_0605_0403_0201)),
        store("wide", 1, var("ones")),
        store("double", 0, Expr.f64(0.1)),
    ]
    out = agree(vy.Program.wrapped(buffers, (1, 1, 1), entry), device, {"double": bytes(8)}, grid=1)
    assert out["wide"].tobytes() == bytes([4, 5, 6, 7, 8, *[255] * 5])
    assert out["double"].tolist() == [0.1]
