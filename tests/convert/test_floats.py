"""Roundings happen where the program says, and the sign of zero survives."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, LID, agree, assign, cast, let, load, loop, program, store, var
from vyre_mlir.ir import DataType, Expr

F32 = DataType.F32


def bits(array):
    return array.view(np.uint32).tolist()


def test_a_multiply_and_an_add_are_never_fused_and_fma_always_is(device):
    a, b, c = (load(name, GID) for name in "abc")
    subject = program(
        store("apart", GID, a * b + c),
        store("fused", GID, Expr.fma(a, b, c)),
        read=dict.fromkeys("abc", F32),
        change={"apart": F32, "fused": F32},
    )
    x = 1 + np.arange(1, 256, 2, dtype=np.float32) * np.float32(2.0**-12)
    inputs = {"a": x, "b": x, "c": -(x * x), "apart": 0 * x, "fused": 0 * x}
    out = vy.compile(subject, device).run(inputs)
    assert not out["apart"].any()
    assert out["fused"].all()
    assert out["fused"].tolist() == (x.astype(float) ** 2 - (x * x)).tolist()


def test_sums_are_not_reassociated(device):
    x = load("x", GID)
    subject = program(store("x", GID, (x + 1e10) - 1e10), change={"x": F32})
    assert not agree(subject, device, {"x": np.ones(64, np.float32)})["x"].any()


def test_the_two_zeros_stay_apart_through_mlir_text_and_cse(device):
    x = load("x", 0)
    values = [Expr.f32(0.0), Expr.f32(-0.0), x + 0.0, x + -0.0, x * 0.0, x * -0.0, 0.0 - x, -x]
    stores = [store("out", n, value) for n, value in enumerate(values)]
    subject = vy.from_mlir(
        vy.to_mlir(program(*stores, size=1, read={"x": F32}, change={"out": F32}))
    )
    out = vy.compile(subject, device).run({"x": np.float32([-0.0]), "out": bytes(32)}, 1)["out"]
    assert np.signbit(out).tolist() == [False, True, False, True, True, False, False, False]
    assert not out.any()


@pytest.mark.parametrize("optimize", [False, pytest.param(True, marks=pytest.mark.long)])
def test_special_values_survive_an_operand_that_a_driver_knows_to_be_zero(device, optimize):
    x, k = load("x", GID), var("k")
    zeros = [
        *map(Expr.f32, (0.0, -0.0, 1e-40)),
        load("x", 2**31),
        load("cell", 0),
        cast(F32, LID >> 8),
        Expr.select(LID.gt(100), 1.0, 0.0),
        (cast(F32, LID >> 8) + 0.5).floor(),
        Expr.f32(1e-30) * 1e-30,
    ]
    values = [value for zero in zeros for value in (x + zero, x - zero, zero - x, zero * x)]
    values += [var("sum"), var("product"), var("weighted")]
    step = [
        assign("sum", var("sum") + x),
        assign("product", var("product") * x),
        assign("weighted", var("weighted") + x * cast(F32, k)),
    ]
    subject = program(
        store("cell", 0, 0.0),
        *(let(name, 0.0) for name in ("sum", "product", "weighted")),
        loop("k", 0, 2, step),
        *(store("out", GID * len(values) + n, value) for n, value in enumerate(values)),
        size=8,
        read={"x": F32},
        change={"cell": F32, "out": F32},
    )
    specials = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, -1.0, 1e-40, -1e-40])
    inputs = {"x": specials, "cell": bytes(4), "out": bytes(32 * len(values))}
    out = agree(subject, device, inputs, grid=1, optimize=optimize)["out"].reshape(8, -1)
    assert bits(out[1, :4]) == [0, 2**31, 0, 2**31]  # -0.0 + 0.0, -0.0 - 0.0, and so on.
    assert np.isnan(out[2:5, 3]).all()


def test_the_cache_tells_the_two_zeros_apart(device):
    plus, minus = (program(store("x", 0, zero), size=1, change={"x": F32}) for zero in (0.0, -0.0))
    assert plus.fingerprint() == minus.fingerprint()
    for subject, expected in [(plus, 0), (minus, 2**31)] * 2:
        assert bits(vy.compile(subject, device).run({"x": np.float32([1])})["x"]) == [expected]


def test_folded_constants_are_flushed_and_their_nans_are_canonical(device):
    tiny, huge = Expr.f32(1e-30), Expr.f32(np.inf)
    values = [tiny * 1e-10, tiny * -1e-10, (tiny * 1e-10) * 1e20, huge * 0.0, -(huge - huge)]
    values += [load("x", 0) * 0.0, load("x", 1) * 1.0, load("x", 2) + -0.0]
    stores = [store("out", n, value) for n, value in enumerate(values)]
    subject = program(*stores, size=1, read={"x": F32}, change={"out": F32})
    x = np.uint32([0x7F80_0000, 0xFF80_0001, 0x8000_0001]).tobytes()
    out = agree(subject, device, {"x": x, "out": bytes(32)}, grid=1)["out"]
    assert bits(out) == [0, 2**31, 0, *[0x7FC0_0000] * 4, 2**31]


def test_subnormals_count_as_zero_in_every_step_even_where_a_compiler_can_fold_them(device):
    """Flushing may be left to the hardware, but LLVM does not flush what it folds. It can fold a
    load of what was just stored, a load that is out of bounds, and a product with 1."""
    x, y, k = load("x", GID), load("y", GID), var("k")
    values = [
        x * y * 1e30,
        (x - y) * 1e30,
        Expr.fma(x, 1e30, x * y),
        x * Expr.select(GID.lt(3), 1.0, 2.0),
        load("known", GID) * 1e-10 * 1e30,
        (load("x", GID + 2**31) + 1e-30) * 1e-10 * 1e30,
        Expr.select(GID.lt(3), 1e-30, x) * 1e-10 * 1e30,
        var("dot"),
        var("dot") * 1e30,
        var("fading") * 1e30,
    ]
    step = [assign("dot", var("dot") + x * load("y", k)), assign("fading", var("fading") * 1e-10)]
    subject = program(
        store("known", GID, 1e-30),
        let("dot", 0.0),
        let("fading", 1.0),
        loop("k", 0, 4, step),
        *(store("out", GID + 8 * n, value) for n, value in enumerate(values)),
        size=8,
        read={"x": F32, "y": F32},
        change={"known": F32, "out": F32},
    )
    inputs = {
        "x": np.float32([1e-40, -1e-30, 1.5e-38, -1e-40, 1e-30, 2e-38, 1, -1]),
        "y": np.float32([1e-10, 1e-10, 1.4e-38, -1e-40, 1, 3e-38, 1e-40, 0]),
    }
    agree(subject, device, inputs | {"known": bytes(32), "out": bytes(32 * len(values))}, grid=1)


def test_on_the_cpu_a_product_may_round_up_to_the_least_normal():
    subject = program(store("x", GID, load("x", GID) * 0.5), change={"x": F32})
    out = agree(subject, "cpu", {"x": np.uint32([0x00FF_FFFF, 0x00FF_FFFE]).tobytes()})["x"]
    assert bits(out) == [0x0080_0000, 0]
