"""Arithmetic, conversions, atomics and messages on 64-bit numbers, against the interpreter."""

import itertools
import math
import re

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, LID, agree, barrier, let, load, program, store, var, when
from vyre_mlir.analysis import kinds
from vyre_mlir.ir import (
    AtomicOp,
    BinaryOp,
    BinOp,
    Bitcast,
    Convert,
    DataType,
    Expr,
    Index,
    Math,
    MathOp,
    Print,
    UnaryOp,
    UnOp,
    Update,
    wide_literal,
    wide_load,
)
from vyre_mlir.runtime.device import find_device

U32, I32, F32 = DataType.U32, DataType.I32, DataType.F32
U64, I64, F64 = DataType.U64, DataType.I64, DataType.F64
DTYPES = {U64: np.uint64, I64: np.int64, F64: np.float64}
LEAST_NORMAL, ULP = 2.0**-1022, 2.0**-52
INEXACT = [op for op in UnaryOp if re.fullmatch("(exp|log)2?|a?(sin|cos|tan)h?", str(op))]
INTEGERS = [0, 1, 2, -1, -7, 63, 65, 2**31, 2**32 - 1, 2**53 + 1, -(2**60) - 2**36 - 1, 2**63 - 1]
REALS = [
    *(0.0, -0.0, 0.5, 1.0, -1.5, 2.5, 0.1, 3.0, 1 - ULP / 2, 1 + ULP, 2.0**52 - 0.5, -(2.0**63)),
    *(5e-324, -3 * 5e-324, LEAST_NORMAL * (1 - ULP), LEAST_NORMAL, -1.5 * LEAST_NORMAL, 1e-160),
    *(1e160, 1.7976931348623157e308, math.inf, -math.inf, math.nan),
]


def pairs_of(edges, dtype):
    a, b = np.array(list(itertools.product(edges, repeat=2)), dtype).T
    return {"a": a.copy(), "b": b.copy()}


def as_bits(value, kind):
    return Bitcast(U64, value) if kind == kinds.DOUBLE else Convert(U64, value)


def agree_on(results, device, elements, inputs, **options):
    """Each of `results` is an expression for a U64, which every thread stores."""
    stores = [store("out", GID * len(results) + n, x) for n, x in enumerate(results)]
    subject = program(*stores, read=elements, change={"out": U64})
    count = len(next(iter(inputs.values())))
    inputs = {**inputs, "out": np.zeros(count * len(results), np.uint64)}
    grid = -(-count // 64)
    expected = vy.interpret(subject, inputs, grid)["out"].reshape(count, -1)
    actual = vy.compile(subject, device, **options).run(inputs, grid)["out"].reshape(count, -1)
    if (found := find_device(device)).target.is_simt and not found.is_gpu:
        # Vulkan in software flushes subnormal doubles, as the manual says.
        reals = [it for it in inputs.values() if it.dtype == float]
        if len(reals) == len(inputs) - 1:
            are_real = [isinstance(it, Bitcast) for it in results]
            reals += list(expected[:, are_real].view(float).T)
        rows = ~np.any([(it != 0) & (abs(it) <= LEAST_NORMAL) for it in reals], axis=0)
        assert np.mean(rows) > 0.3
        actual = np.where(np.reshape(rows, (-1, 1)), actual, expected)
    wrong = [
        f"{results[n]} of {[it[row] for it in inputs.values()][:-1]} "
        f"is {actual[row, n]:#x}, not {expected[row, n]:#x}"
        for row, n in np.argwhere(expected != actual)
    ]
    assert not wrong, "\n".join([f"{len(wrong)} are wrong", *wrong[:12]])


def every_operator(kind, a, b, *, without=()):
    binary = {op: kinds.binary_kind(op, kind, kind) for op in BinaryOp if op not in without}
    unary = {op: kinds.unary_kind(op, kind) for op in UnaryOp if op not in without}
    return [
        as_bits(BinOp(op, a, b) if op in binary else UnOp(op, a), result)
        for op, result in (binary | unary).items()
        if result not in (None, kinds.ANY)
    ]


def test_every_operator_on_signed_wide_integers(device):
    a, b = (wide_load(I64, name, GID) for name in "ab")
    zero, minus_one, three = (wide_literal(I64, n) for n in (0, -1, 3))
    divisor = Expr.select(b.eq(zero).or_(b.eq(minus_one)), three, b)
    results = every_operator(kinds.I64, a, b, without=(BinaryOp.DIV, BinaryOp.MOD))
    results += [Convert(U64, BinOp(op, a, divisor)) for op in (BinaryOp.DIV, BinaryOp.MOD)]
    assert len(results) > 30
    agree_on(results, device, {"a": I64, "b": I64}, pairs_of([*INTEGERS, -(2**63)], np.int64))


def hard_reals(count):
    """Operands of every size, whose products, quotients and sums often come near the ends."""
    random = np.random.default_rng(5)
    exponents = random.choice([0, 1, 2, 30, 60, 500, 511, 1000, 1023, 1024, 1500, 2046], (3, count))
    fractions = random.integers(0, 2**52, (3, count)) >> random.choice([0, 0, 26, 50], (3, count))
    fractions = np.where(random.random((3, count)) < 0.2, 2**52 - 1 - fractions, fractions)
    return (exponents << 52 | fractions).view(float) * random.choice([-1, 1], (3, count))


@pytest.mark.parametrize("fast_math", [False, pytest.param(True, marks=pytest.mark.long)])
def test_every_exact_operator_on_doubles(device, fast_math):
    a, b, c = (wide_load(F64, name, GID) for name in "abc")
    zero, third = wide_literal(F64, 0.0), wide_literal(F64, 1 / 3)
    reals = [Expr.fma(a, b, c), a * b + c, Math(MathOp.COPYSIGN, (a, b))]
    reals += [a * zero, a + zero, zero - a, a.div(third), a.div(wide_literal(F64, 4.0))]
    results = every_operator(kinds.DOUBLE, a, b, without=INEXACT)
    results += [Bitcast(U64, x) for x in reals]
    edges, hard = pairs_of(REALS, float), hard_reals(4000)
    with np.errstate(all="ignore"):
        hard[2, ::2] = -hard[0, ::2] * hard[1, ::2]  # The Fma then gives the product's error.
    edges["c"] = np.resize(REALS[1:], len(edges["a"]))
    inputs = {name: np.r_[edges[name], row] for name, row in zip("abc", hard, strict=True)}
    agree_on(results, device, dict.fromkeys("abc", F64), inputs, fast_math=fast_math)


def conversions(sources):
    def bits(value, target):
        is_word = target.min_bytes() <= 4
        return Convert(U64, Bitcast(U32, value)) if is_word else Bitcast(U64, value)

    return [bits(Convert(to, x), to) for x, targets in sources for to in targets]


def test_conversions_round_once_and_saturate(device):
    numbers, halves = (U32, I32, F32, U64, I64, F64), (DataType.F16, DataType.BF16)
    whole, real = wide_load(I64, "a", GID), wide_load(F64, "b", GID)
    integers = [whole, Convert(U64, whole), Convert(I32, whole), Convert(U32, whole), GID.lt(9)]
    sources = [(x, numbers) for x in integers]
    sources += [(x, numbers + halves) for x in (real, Convert(F32, real))]
    ties = [1 + 2.0**-24, 1 + 2.0**-11, 1 + 2.0**-8, 65520.0, 2.0**-25, 2.0**-126 - 2.0**-150]
    limits = [2.0**31, 2.0**31 + 1, 2.0**32, 2.0**63, 2.0**64, 2.0**128 - 2.0**103, 2.0**-126]
    near = np.outer([*ties, *limits], [1, 1 + ULP, 1 - ULP, -1, -1 - ULP, ULP - 1])
    reals = np.r_[REALS, near.ravel()]
    wholes = np.resize([*INTEGERS, -(2**63), -(2**10) - 1, -(2**39) - 1], len(reals))
    agree_on(conversions(sources), device, {"a": I64, "b": F64}, {"a": wholes, "b": reals})


def test_wide_atomics_in_storage_and_in_workgroup_memory(device):
    """Sums of whole numbers are exact in any order."""
    entry, change, shared, inputs = [], {}, {}, {}
    for element, dtype in DTYPES.items():
        name, tile = str(element), f"tile_{element}"
        value = Convert(element, wide_load(I64, "x", GID))
        ops = [AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX, *[AtomicOp.XOR] * (element != F64)]
        for n, op in enumerate(ops):
            entry += [
                let(f"{name}_{n}_{k}", Update(op, buffer, index, None, value))
                for k, (buffer, index) in enumerate(
                    [(name, Expr.u32(n)), (name, GID % 3 + 4 * n + 4), (tile, LID % 2 + 2 * n)]
                )
            ]
        own, one = GID + 28, Convert(element, Expr.u32(1))
        entry += [
            let(f"{name}_old", Update(AtomicOp.EXCHANGE, name, own, None, value)),
            let(f"{name}_new", Update(AtomicOp.COMPARE_EXCHANGE, name, own, value, value + one)),
            store(name, GID + 156, var(f"{name}_old") + var(f"{name}_new")),
            barrier,
            when(GID.lt(8), store(name, GID + 20, wide_load(element, tile, LID))),
        ]
        change[name], shared[tile], inputs[name] = element, (8, element), np.ones(284, dtype)
    x = np.random.default_rng(0).integers(-(2**44), 2**44, 128)
    subject = program(*entry, read={"x": I64}, change=change, shared=shared)
    agree(subject, device, {"x": x, **inputs}, grid=2)


def test_the_old_values_of_one_contended_word_are_all_different(device):
    step = wide_literal(F64, 2.0**40 + 1)
    ticket = store("out", GID, Update(AtomicOp.ADD, "total", Expr.u32(0), None, step))
    subject = program(ticket, change={"total": F64, "out": F64})
    got = vy.compile(subject, device).run({"total": np.zeros(1), "out": np.zeros(640)}, 10)
    assert np.sort(np.r_[got["out"], got["total"]]).tolist() == [
        n * (2**40 + 1) for n in range(641)
    ]


def test_messages_show_wide_values_in_full(device, capsys):
    whole, real = wide_load(I64, "a", GID), wide_load(F64, "b", GID)
    subject = program(
        Print("{} {} {} {}\n", (whole, GID, real, Convert(U64, whole))),
        store("out", Index("out", (whole,), (Expr.u32(4),)), load("out", 1)),
        size=2,
        read={"a": I64, "b": F64},
        change={"out": U32},
    )
    kernel, out = vy.compile(subject, device), np.arange(4, dtype=np.uint32)
    assert (
        kernel.run({"a": np.int64([3, 2]), "b": np.r_[0.1 + 0.2, 1], "out": out}, 1)["out"][3] == 1
    )
    assert capsys.readouterr().out == "3 0 0.30000000000000004 3\n2 1 1.0 2\n"
    with pytest.raises(vy.KernelFault, match=f"{2 - 2**40}"):
        kernel.run({"a": np.int64([2 - 2**40]), "b": np.r_[0.0], "out": out}, 1)
