"""64-bit numbers, conversions and local arrays in the interpreter, against Python's own numbers."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import vyre_mlir as vy
from tests.reference.test_native import ME, program
from vyre_mlir import BufferDecl, DataType, Expr, Node, ir
from vyre_mlir.ir import AtomicOp, MathOp
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.reference.contention import depends_on_order

U32, I32, F32 = DataType.U32, DataType.I32, DataType.F32
U64, I64, F64 = ir.WIDE_TYPES
LEAST, GREATEST = -(2**63), 2**63 - 1
LONGS = (0, 1, -1, 7, -7, 63, 2**32 + 5, -(2**53) - 1, LEAST, GREATEST)
DOUBLES = (0.0, -0.0, 0.1, -2.5, 1 + 2**-52, 5e-324, 1e-310, 1.7e308, math.inf, math.nan)


def computed(function, source, target, *columns):
    """What `function` gives for each row of `columns`, whose elements have the type `source`."""
    names = "abc"[: len(columns)]
    load = Expr.load if source not in ir.WIDE_TYPES else lambda *at: ir.wide_load(source, *at)
    value = function(*(load(name, ME) for name in names))
    count, elements = len(columns[0]), dict.fromkeys(names, source)
    whole = program(Node.store("out", ME, value), size=(count, 1, 1), out=target, **elements)
    assert vy.from_mlir(vy.to_mlir(whole)).parts() == whole.parts()
    inputs = {
        name: np.array(it, numpy_dtype(source)) for name, it in zip(names, columns, strict=True)
    }
    return vy.interpret(whole, inputs | {"out": np.zeros(count, numpy_dtype(target))}, 1)[
        "out"
    ].tolist()


def pairs(numbers):
    return zip(*[(a, b) for a in numbers for b in numbers], strict=True)


def truncated(a, b):
    return int(Fraction(a, b))


@pytest.mark.parametrize(
    ("built", "exact"),
    [
        *((each, each) for each in (operator.add, operator.sub, operator.mul, operator.xor)),
        (Expr.min, min),
        (Expr.shr, lambda a, b: a >> b % 64),
        (Expr.shl, lambda a, b: a << b % 64),
        (Expr.abs_diff, lambda a, b: abs(a - b)),
        (Expr.saturating_sub, lambda a, b: min(max(a - b, LEAST), GREATEST)),
        (lambda a, b: ir.Convert(I64, a.lt(b)), operator.lt),
        (
            lambda a, b: a.clz() + b.popcount(),
            lambda a, b: 64 - (a % 2**64).bit_length() + (b % 2**64).bit_count(),
        ),
        (
            lambda a, b: a / (b | ir.wide_literal(I64, 2)).min(ir.wide_literal(I64, -2)),
            lambda a, b: truncated(a, min(b | 2, -2)),
        ),
    ],
)
def test_signed_64_bit_operators_wrap_pythons_result(built, exact):
    left, right = pairs(LONGS)
    expected = [(exact(a, b) - LEAST) % 2**64 + LEAST for a, b in zip(left, right, strict=True)]
    assert computed(built, I64, I64, left, right) == expected


@pytest.mark.parametrize("operands", [(1, 0), (LEAST, -1)])
def test_a_signed_64_bit_division_without_a_result_faults(operands):
    with pytest.raises(vy.KernelFault, match="least i64"):
        computed(Expr.rem, I64, I64, *zip(operands))


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul])
def test_doubles_keep_every_bit_and_their_subnormals(function):
    left, right = pairs(DOUBLES)
    assert repr(computed(function, F64, F64, left, right)) == repr([*map(function, left, right)])


def test_vyres_operators_still_round_an_f64_element_to_an_f32():
    whole = program(
        Node.let_bind("v", Expr.load("x", 0).max(Expr.load("x", 0))),
        Node.store("x", 0, Expr.var("v")),
        x=F64,
    )
    assert vy.interpret(whole, {"x": np.array([0.1])}, 1)["x"].item() == float(np.float32(0.1))


def test_an_fma_of_doubles_rounds_once():
    a, b = (1 + 2**-52, 1e308, -1e-200, 1e308, -0.0), (1 - 2**-52, 2.0, 1e-200, 1e308, 1.0)
    c = (-1.0, -1e308, 0.0, -math.inf, -0.0)
    assert repr(computed(Expr.fma, F64, F64, a, b, c)) == repr(
        [-(2**-104), 1e308, -0.0, -math.inf, -0.0]
    )


def test_a_double_rounds_its_ties_away_from_zero():
    given = 0.49999999999999994, -0.5, 2.5, 2.0**52 + 1, -0.25, math.inf
    assert repr(computed(Expr.round, F64, F64, given)) == repr(
        [0.0, -1.0, 3.0, 2.0**52 + 1, -0.0, math.inf]
    )


@pytest.mark.parametrize(
    ("source", "target", "given", "expected"),
    [
        (F64, I64, (2.0**63, -1e30, math.nan, -2.9), (GREATEST, LEAST, 0, -2)),
        (F64, I64, (2.0**63 - 1024,), (2**63 - 1024,)),
        (F64, U64, (2.0**64, -1.0, 2.0**63, math.inf), (2**64 - 1, 0, 2**63, 2**64 - 1)),
        (F32, I32, (3e9, -3e9, math.nan), (2**31 - 1, -(2**31), 0)),
        (I32, U64, (-1, 5), (2**64 - 1, 5)),
        (I64, U32, (-1, 2**32 + 5), (2**32 - 1, 5)),
        (U64, F64, (2**64 - 1, 2**53 + 1), (2.0**64, 2.0**53)),
        (F64, F32, (1e-40, 1e39), (0.0, math.inf)),
        # The first of each lies just past a tie, on which rounding twice would land.
        (I64, F32, (2**60 + 2**36 + 1, 2**60 + 2**36), (2.0**60 + 2**37, 2.0**60)),
        (U64, F32, (2**63 + 2**39 + 1,), (2.0**63 + 2**40,)),
        (F64, DataType.F16, (1 + 2**-11 + 2**-40, 1 + 2**-11, 1e300), (1 + 2**-10, 1.0, math.inf)),
        (F64, DataType.BF16, (-1 - 2**-8 - 2**-40, 1 + 2**-8, 1e300), (-1 - 2**-7, 1.0, math.inf)),
    ],
)  # fmt: skip
def test_a_conversion_wraps_saturates_or_rounds_once(source, target, given, expected):
    assert computed(lambda x: ir.Convert(target, x), source, target, given) == list(expected)


@pytest.mark.parametrize(
    ("word", "real", "given", "expected"),
    [
        (U32, F32, (0x8000_0001, 0xFFC0_1234, 2**23), (0x8000_0000, 0x7FC0_0000, 2**23)),
        (U64, F64, (2**63 + 1, 2**64 - 1), (2**63 + 1, 0x7FF8 << 48)),
    ],
)  # fmt: skip
def test_a_bit_cast_sees_one_nan_and_no_f32_subnormal(word, real, given, expected):
    assert computed(lambda x: ir.Bitcast(word, ir.Bitcast(real, x)), word, word, given) == list(
        expected
    )


@pytest.mark.parametrize("op", MathOp)
def test_each_function_is_that_of_the_math_module(op):
    operands = [(0.75, 1e-9, 3.5), (-2.0, 0.5, 1.25)][: op.arity]
    expected = list(map(getattr(math, str(op)), *operands))
    for element, error in (F64, 1e-15), (F32, 2e-7):
        found = computed(lambda *each: ir.Math(op, each), element, element, *operands)
        assert found == pytest.approx(expected, rel=error, abs=0)


def test_updates_and_messages_take_64_bit_values(capsys):
    long, real = ir.wide_literal(I64, -(2**40)), ir.wide_literal(F64, 1 / 3)
    whole = program(
        Node.let_bind("a", ir.Update(AtomicOp.MIN, "n", ME, None, long)),
        Node.let_bind("b", ir.Update(AtomicOp.ADD, "x", Expr.u32(0), None, real)),
        ir.Print("{} {} {};", (Expr.var("a"), Expr.var("b"), ir.GridSize(0))),
        size=(1, 1, 1),
        n=I64,
        x=F64,
    )
    inputs = {"n": np.array([5, LEAST]), "x": np.zeros(1)}
    found = vy.interpret(whole, inputs, 2)
    assert (found["n"].tolist(), found["x"].item()) == ([-(2**40), LEAST], 2 / 3)
    assert capsys.readouterr().out == f"5 0.0 2;{LEAST} {1 / 3} 2;"
    assert depends_on_order(whole, inputs, 2) and not vy.find_races(whole, inputs, 2)


@pytest.mark.parametrize("index", [2**32 + 1, -(2**32) + 1])
def test_a_64_bit_index_is_compared_by_value(index):
    position = ir.Index("x", (ir.wide_literal(I64, index),), (Expr.buf_len("x"),))
    with pytest.raises(vy.KernelFault, match=f"index {index} is out of range"):
        vy.interpret(program(Node.store("x", position, 1)), {"x": bytes(16)}, 1)


def counting():
    """Twice, each thread counts in an array of its own, and adds up what it finds there."""
    count = Node.store("t", ME % 3, Expr.load("t", ME % 3) + ME + Expr.buf_len("t"))
    total = Node.store("x", ME, Expr.load("x", ME) + Expr.load("t", 0) + Expr.load("t", 3))
    return Node.loop_for("k", 0, 2, [ir.Local("t", U32, 3), count, total])


def test_a_local_array_is_private_and_starts_as_zeros_each_time():
    whole, inputs = program(counting()), {"x": bytes(32)}
    assert vy.interpret(whole, inputs, 2)["x"].tolist() == [6, 0, 0, 12, 0, 0, 18, 0]
    assert not vy.find_races(whole, inputs, 2)
    assert vy.Program.from_lossless(whole.to_lossless()).parts() == whole.parts()


def test_each_expansion_of_a_call_has_its_own_local_array():
    body = [
        ir.Local("t", F64, 2),
        Node.store("t", 1, ir.Convert(F64, Expr.load("v", 0)) * ir.wide_literal(F64, 0.1)),
        Node.store("r", 0, ir.wide_load(F64, "t", Expr.u32(1))),
    ]
    buffers = [BufferDecl.read("v", 0, U32), BufferDecl.output("r", 1, F64).with_count(1)]
    tenth = vy.Program.wrapped(buffers, (1, 1, 1), body).with_entry_op_id("tenth")
    caller = program(Node.store("t", 0, Expr.call("tenth", [1]) + Expr.call("tenth", [2])), t=F64)
    found = vy.interpret(caller, {"t": np.zeros(1)}, 1, registry=vy.Registry.of([tenth]))
    assert found["t"].item() == 0.1 + 0.2


def test_a_barrier_needs_only_to_be_uniform_when_it_runs():
    def run(*trips):
        loop = Node.loop_for("k", 0, Expr.load("x", ME), [Node.barrier()])
        return vy.interpret(program(ir.Remark(""), loop), {"x": np.uint32(trips)}, 2)

    run(2, 2, 2, 2, 0, 0, 0, 0)
    with pytest.raises(vy.KernelFault, match="only part of a workgroup"):
        run(2, 2, 2, 2, 3, 3, 2, 3)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (Node.let_bind("a", ir.wide_literal(F64, 1)), "f64 arithmetic"),
        (Node.let_bind("a", ir.Bitcast(F32, ME)), "bit cast"),
        (Node.let_bind("a", ir.Math(MathOp.ERF, (Expr.f32(1),))), "erf"),
        (Node.let_bind("a", ir.GridSize(0)), "size of the launch"),
        (Node.let_bind("a", Expr.u64(1) + Expr.u64(2)), "V084"),
        (Node.let_bind("a", ir.Index("x", (Expr.u64(2**32),), (ME,), False)), "64 bits"),
        (ir.Local("t", U32, 1), "local array"),
        (
            Node.if_then(Expr.load("x", 0), [Node.barrier().with_origin(ir.Origin("k.py", 2, 5))]),
            "V010",
        ),
    ],
)
def test_the_wire_refuses_what_vyre_cannot_say_with_its_line(node, cause):
    with pytest.raises(vy.WireError, match=cause) as caught:
        program(ir.Remark(""), node).to_wire()
    assert "k.py:2:5" in str(caught.value)


@pytest.mark.parametrize(
    "value",
    [
        ir.wide_literal(F64, 1) + Expr.f64(1),
        ir.wide_literal(I64, 1) + Expr.u64(1),
        ir.Convert(F32, Expr.f64(1)),
        ir.Convert(DataType.F16, ME),
        ir.Bitcast(U64, ME),
        ir.Bitcast(U32, Expr.bool(True)),
        ir.Math(MathOp.HYPOT, (Expr.f32(1), ir.wide_literal(F64, 1))),
        Expr.cast(U32, ir.wide_literal(I64, 1)),
        Expr.load("x", ir.wide_literal(I64, 1)),
        Expr.select(ir.wide_literal(F64, 1), 1, 2),
        ir.wide_literal(F64, 1).subgroup_add(),
    ],
    ids=ir.format_expr,
)
def test_the_interpreter_and_the_dialect_refuse_the_same_kinds(value):
    whole = program(Node.let_bind("a", value))
    with pytest.raises(vy.CompileError, match=r"k\.py:1:5"):
        vy.interpret(whole, {"x": bytes(16)}, 1)
    with pytest.raises(vy.ValidationError, match=r"k\.py:1:5"):
        vy.to_mlir(whole)
