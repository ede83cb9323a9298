"""Operators and casts over edge values, including the kinds that upstream's corpus cannot reach."""

import itertools

import numpy as np
import pytest

from tests.convert.kit import (
    GID,
    agree,
    assign,
    cast,
    let,
    load,
    loop,
    program,
    store,
    untyped,
    var,
    when,
)
from vyre_mlir.analysis import kinds
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.source_op import SourceOp
from vyre_mlir.ir import BinaryOp, BinOp, DataType, Expr, UnaryOp, UnOp
from vyre_mlir.lowering.convert.conversion import RULES

U32, I32, U64, F32, F64 = DataType.U32, DataType.I32, DataType.U64, DataType.F32, DataType.F64
EDGES = [0, 1, 2, 31, 33, 46341, 65536, 2**31 - 1, 2**31, 2**32 - 7, 2**32 - 1]
WIDE_EDGES = [*EDGES, 64, 2**32, 2**63, 2**63 + 5, 0x0123_4567_89AB_CDEF, 2**64 - 1]


def test_every_source_op_has_a_lowering():
    names = {op.OPERATION_NAME for op in Vyre.operations if issubclass(op, SourceOp)}
    assert names - RULES.keys() == {"vyre.program"}
    assert RULES.keys() <= names


def unchecked(value):
    """The validator types WrappingSub as U32, so every operator accepts it."""
    return value.wrapping_sub(value.wrapping_sub(value))


@pytest.mark.parametrize(
    ("element", "kind", "dtype", "edges"),
    [
        (I32, kinds.I32, np.uint32, EDGES),
        pytest.param(U64, kinds.U64, np.uint64, WIDE_EDGES, marks=pytest.mark.long),
    ],
    ids=["i32", "u64"],
)
def test_signed_and_wide_operators_are_exact(device, element, kind, dtype, edges):
    a, b = (unchecked(load(name, GID)) for name in "ab")
    divides = (BinaryOp.DIV, BinaryOp.MOD) if element == I32 else ()
    results = [
        *(BinOp(op, a, b) for op in BinaryOp if op not in divides and _gives(op, kind, kind)),
        *(UnOp(op, a) for op in UnaryOp if _gives(op, kind)),
    ]
    stores = [store("out", GID * len(results) + n, cast(U64, x)) for n, x in enumerate(results)]
    subject = program(*stores, read={"a": element, "b": element}, change={"out": U64})
    pairs = np.array(list(itertools.product(edges, repeat=2)), dtype)
    out = np.zeros(len(pairs) * len(results), np.uint64)
    inputs = {"a": pairs[:, 0].tobytes(), "b": pairs[:, 1].tobytes(), "out": out}
    assert len(results) > 30
    agree(subject, device, inputs)


def _gives(op, *operands):
    kind = (kinds.binary_kind if len(operands) == 2 else kinds.unary_kind)(op, *operands)
    return kind not in (None, kinds.ANY)


@pytest.mark.long
def test_every_half_widens_and_every_nearby_float_rounds_as_the_reference_does(device):
    subject = program(
        store("wide", GID * 2, cast(F32, load("f16", GID))),
        store("wide", GID * 2 + 1, cast(F32, load("bf16", GID))),
        store("to_f16", GID, cast(DataType.F16, load("x", GID))),
        store("to_bf16", GID, cast(DataType.BF16, load("x", GID))),
        read={"f16": DataType.F16, "bf16": DataType.BF16, "x": F32},
        change={"wide": F32, "to_f16": DataType.F16, "to_bf16": DataType.BF16},
    )
    halves = np.arange(2**16, dtype=np.uint16).tobytes()
    # Every tie of BF16, every tie within F16's range, and the floats on each side of them.
    ties = np.concatenate([np.arange(2**17) << 15, np.arange(101 << 11, 144 << 11) << 12])
    x = np.add.outer(ties, [-1, 0, 1]).ravel().astype(np.uint32)
    room = {"wide": bytes(2**19), "to_f16": bytes(2 * len(x)), "to_bf16": bytes(2 * len(x))}
    agree(subject, device, {"f16": halves, "bf16": halves, "x": x.view(np.float32), **room})


def test_an_f64_keeps_its_precision_until_an_operator_rounds_it(device):
    x = untyped(load("x", GID))
    subject = program(
        store("same", GID, x),
        store("rounded", GID, x),
        store("whole", GID * 3, cast(U32, x)),
        store("whole", GID * 3 + 1, cast(I32, x)),
        store("whole", GID * 3 + 2, cast(DataType.BOOL, x)),
        store("widened", GID, untyped(load("rounded", GID))),
        read={"x": F64},
        change={"same": F64, "rounded": F32, "whole": U32, "widened": F64},
    )
    least, most = 2.0**-126, float(np.finfo(np.float32).max)
    edges = [0, 1e-320, least - 2.0**-150, least, 0.99, 1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**24 + 1]
    edges += [2.0**31 - 0.5, 2.0**31, 2.0**32 - 0.5, 2.0**32, most, most + 2.0**103, 1e300, np.inf]
    near = [np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf), [np.nan]]
    x = np.concatenate([*near, *map(np.negative, near)])
    sizes = {"same": 8, "rounded": 4, "whole": 12, "widened": 8}
    agree(subject, device, {"x": x} | {name: bytes(n * len(x)) for name, n in sizes.items()})


def test_a_variable_may_change_its_kind_on_some_paths(device):
    signed = load("s", GID) & Expr.i32(-1)  # The validator takes this for a U32.
    subject = program(
        let("v", 0x8000_0000 + GID),
        let("flag", load("flags", GID)),
        loop("k", 0, GID % 3, [assign("v", signed), assign("flag", var("k").eq(1))]),
        store("out", GID, cast(F32, var("v") + var("v"))),
        when(var("flag"), store("seen", GID, var("v"))),
        store("flags", GID, var("flag")),
        read={"s": I32},
        change={"out": F32, "seen": U32, "flags": DataType.BOOL},
    )
    ramp = np.arange(-32, 32, dtype=np.int32)
    agree(
        subject, device, {"s": ramp, "out": bytes(256), "seen": bytes(256), "flags": ramp.tobytes()}
    )
