"""The native nodes in the interpreter and the race checker."""

import json

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node, ir
from vyre_mlir.ir import AtomicOp, messages
from vyre_mlir.program import Bindings, prepare
from vyre_mlir.reference import bounds
from vyre_mlir.reference.contention import depends_on_order

ME = Expr.gid_x()
SIGNED = Expr.cast(DataType.I32, ME)
UNKNOWN = ir.U32_MAX


def program(*body, size=(4, 1, 1), **elements):
    """Statement `n` is on line `n` of `k.py`. Each keyword declares a buffer."""
    buffers = [
        BufferDecl.read_write(name, n, element)
        for n, (name, element) in enumerate((elements or {"x": DataType.U32}).items())
    ]
    placed = [node.with_origin(ir.Origin("k.py", n, 5)) for n, node in enumerate(body, 1)]
    return vy.Program.wrapped(buffers, size, placed)


def at(index, checked=True):
    return ir.Index("x", (ir.as_expr(index),), (Expr.buf_len("x"),), checked)


def four():
    return {"x": np.arange(4, dtype=np.uint32)}


def fault_of(faulty, grid=1):
    with pytest.raises(vy.KernelFault) as caught:
        vy.interpret(faulty, four(), grid)
    return caught.value


def test_an_index_is_row_major_and_misses_if_any_axis_does():
    row, column = ME / 4, Expr.cast(DataType.I32, ME % 4) - Expr.i32(1)
    index = ir.Index("a", (row, column), (Expr.u32(3), Expr.u32(2)), checked=False)
    found = vy.interpret(program(Node.store("x", ME, index)), {"x": bytes(64)}, 4)["x"]
    assert found.view(np.int32).tolist() == [-1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, *[-1] * 4]


def test_a_negative_index_is_out_of_range_of_the_largest_extent():
    index = ir.Index("a", (Expr.i32(-2),), (Expr.u32(ir.U32_MAX),))
    assert "index -2 is out of range" in fault_of(program(Node.let_bind("at", index))).cause


def test_an_index_within_the_length_of_packed_elements_may_still_miss():
    packed = program(Node.let_bind("a", Expr.load("x", at(7))), x=DataType.I4)
    assert vy.interpret(packed, {"x": b"abcd"}, 1)["x"].tobytes() == b"abcd"


def test_a_failed_index_names_its_place_its_array_and_its_thread():
    error = fault_of(program(Node.barrier(), Node.store("x", at(SIGNED - Expr.i32(1)), 0)))
    assert error.cause == "index -1 is out of range for `x`, whose length is 4, in thread 0"
    assert (error.place, error.fix) == ("k.py:2:5", messages.INDEX_FIX)

    index = ir.Index("{a}", (Expr.gid_y(), ME), (Expr.u32(3), Expr.u32(8)))
    error = fault_of(program(Node.let_bind("at", index), size=(4, 2, 1)), (2, 2))
    assert error.cause == (
        "index (3, 0) is out of range for `{a}`, whose shape is (3, 8), in thread (0, 3)"
    )


def test_a_failure_shows_its_values():
    values = (SIGNED - Expr.i32(9), Expr.f32(0.1), ME.eq(6), ME)
    fail = ir.Fail("{} {} {} {:#04x}", values, "mend it").with_origin(ir.Origin("k.py", 7, 9))
    error = fault_of(program(Node.if_then(ME.eq(6).and_(Expr.gid_z().eq(1)), [fail])), (2, 1, 2))
    assert str(error) == "k.py:7:9: -3 0.1 True 0x06, in thread (6, 0, 1). Fix: mend it."


def narrowed(value, element):
    if element.kind is ir.TypeKind.BF16:
        bits = int(np.float32(value).view(np.uint32))
        value = np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16 & ir.U32_MAX)
        return value.view(np.float32)
    held = np.array(value).astype(DTYPES[element])[()]
    return (
        held
        if held.dtype.kind != "f"
        else np.float32(held * (abs(held) >= 2.0**-126 or held != held))
    )


DTYPES = {
    DataType.U8: np.uint8, DataType.I8: np.int8, DataType.U16: np.uint16, DataType.I16: np.int16,
    DataType.U32: np.uint32, DataType.I32: np.int32, DataType.F16: np.float16,
    DataType.BF16: np.uint16, DataType.F32: np.float32,
}  # fmt: skip
FLOATS = (DataType.F16, DataType.BF16, DataType.F32)
ONE_UPDATE = {
    AtomicOp.ADD: lambda old, value, _: old + value,
    AtomicOp.MIN: lambda old, value, _: value if value < old else old,
    AtomicOp.MAX: lambda old, value, _: value if value > old else old,
    AtomicOp.EXCHANGE: lambda old, value, _: value,
    AtomicOp.COMPARE_EXCHANGE: lambda old, value, expected: (
        value if repr(old.item()) == repr(expected.item()) else old
    ),
    AtomicOp.AND: lambda old, value, _: old & value,
    AtomicOp.OR: lambda old, value, _: old | value,
    AtomicOp.XOR: lambda old, value, _: old ^ value,
}


@pytest.mark.parametrize("element", DTYPES, ids=str)
@pytest.mark.parametrize("edges", [False, True])
def test_updates_give_what_they_would_one_after_another(element, edges):
    random = np.random.default_rng(edges)
    wide = {"f": DataType.F32, "b": DataType.F32, "i": DataType.I32, "u": DataType.U32}
    kind = wide[str(element)[0]]
    pool = [0, 1, 2, 3, 100] + [-1, 127, -128, 300, 70_000, -(2**31)] * edges
    if element in FLOATS:
        pool = [0.0, 1.0, 0.1, -3.3, 1e3] + [-0.0, np.nan, np.inf, 1.3e-38, -1.2e-38, 1e-9] * edges
    values, expected = random.choice(pool, (2, 64)).astype(DTYPES[kind])
    places = random.integers(0, 6, 64).astype(np.uint32)  # The last is out of bounds.
    for op, step in ONE_UPDATE.items():
        if element in FLOATS and op in ir.native.BITWISE_UPDATES:
            continue
        compared = Expr.load("e", ME) if op is AtomicOp.COMPARE_EXCHANGE else None
        update = ir.Update(op, "x", Expr.load("at", ME), compared, Expr.load("v", ME))
        held, olds = [DTYPES[kind](0)] * 5, np.zeros(64, DTYPES[kind])
        with np.errstate(all="ignore"):
            for n in np.flatnonzero(places < 5):
                olds[n] = held[places[n]]
                held[places[n]] = narrowed(step(olds[n], values[n], expected[n]), element)
        body = Node.store("v", ME, update)
        inputs = {"x": np.zeros(5, DTYPES[element]).tobytes(), "at": places}
        updating = program(body, size=(8, 1, 1), x=element, at=DataType.U32, v=kind, e=kind)
        found = vy.interpret(updating, inputs | {"v": values, "e": expected}, 8)
        final = np.frombuffer(found["x"].tobytes(), DTYPES[element])
        if element == DataType.BF16:
            final = (final.astype(np.uint32) << 16).view(np.float32)
        for ours, right in (found["v"], olds), (final, np.array(held)):
            assert list(map(float.hex, map(float, ours))) == [float(it).hex() for it in right], op


def test_a_float_sum_keeps_the_order_of_the_threads():
    terms = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    add = Node.let_bind("old", ir.Update(AtomicOp.ADD, "s", Expr.u32(0), None, Expr.load("v", ME)))
    summing = program(add, size=(100, 1, 1), s=DataType.F32, v=DataType.F32)
    assert vy.interpret(summing, {"s": bytes(4), "v": terms}, 1000)["s"][0] == terms.cumsum()[-1]
    assert depends_on_order(summing, {"s": bytes(4), "v": terms}, 1)


def test_each_workgroup_updates_its_own_array():
    add = ir.Update(AtomicOp.ADD, "tile", Expr.u32(0), None, SIGNED)
    body = [Node.let_bind("old", add), Node.barrier(), Node.store("x", ME, Expr.load("tile", 0))]
    shared = program(*body, x=DataType.I32)
    tile = BufferDecl.workgroup("tile", 1, DataType.I32)
    shared = shared.with_rewritten_buffers([*shared.buffers(), tile])
    assert vy.interpret(shared, {"x": bytes(32)}, 2)["x"].tolist() == [6] * 4 + [22] * 4
    assert vy.find_races(shared, {"x": bytes(32)}, 2) == []


def test_an_update_races_only_with_a_plain_access_to_its_own_element():
    add = Node.let_bind("old", ir.Update(AtomicOp.ADD, "x", Expr.u32(1), None, Expr.u32(1)))
    for element, races in (0, 0), (1, 1), (2, 0):
        both = program(add, Node.store("x", element, Expr.cast(DataType.U8, 7)), x=DataType.U8)
        assert len(vy.find_races(both, {"x": bytes(4)}, 1)) == races


@pytest.mark.parametrize(
    "node",
    [
        Node.let_bind("a", at(1.0)),
        Node.let_bind("a", ir.Index("x", (ME,), (SIGNED,))),
        Node.let_bind("a", ir.Update(AtomicOp.ADD, "x", ME, None, SIGNED)),
        ir.Print("{}", (Expr.f64(1),)),
        ir.Print("{:d}", (Expr.f32(1),)),
        ir.Fail("{:.3}", (ME,)),
    ],
    ids=ir.format_statement,
)
def test_an_operand_of_the_wrong_kind_is_refused_at_its_line(node):
    with pytest.raises(vy.CompileError, match=r"k\.py:1:5"):
        vy.interpret(program(node), four(), 1)
    with pytest.raises(vy.ValidationError, match=r"k\.py:1:5"):
        vy.to_mlir(program(node))


def test_prints_come_in_thread_order_even_from_a_run_that_faults(capsys):
    lines = [ir.Print("{},{} ", (ME, Expr.gid_y())), ir.Print("{:.1f}\n", (Expr.f32(2),))]
    vy.interpret(program(*lines, size=(1, 2, 1)), four(), 2)
    assert capsys.readouterr().out == "0,0 2.0\n1,0 2.0\n0,1 2.0\n1,1 2.0\n"
    fault_of(program(ir.Print("{}", (ME,)), ir.Fail("no")))
    assert capsys.readouterr().out == "0123"
    vy.interpret_ranks(
        program(ir.Print("{}", (Expr.load("x", ME),))), [four(), {"x": bytes(16)}], 1
    )
    assert capsys.readouterr().out == "01230000"


def test_only_the_first_prints_in_thread_order_are_shown(capsys):
    loop = Node.loop_for("k", 0, 300, [ir.Print("{} {}\n", (ME, Expr.var("k")))])
    vy.interpret(program(loop, size=(64, 1, 1)), four(), 64)
    *lines, rest = capsys.readouterr().out.splitlines()
    assert lines == [f"{n // 300} {n % 300}" for n in range(messages.MAX_PRINTS)]
    assert rest == f"... and {300 * 4096 - messages.MAX_PRINTS:,} more prints"


def test_the_checks_print_nothing(capsys):
    for check in vy.find_races, vy.check_memory:
        check(program(ir.Print("hello")), four(), 1)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("counts", "grid"),
    [
        ([(9, 3, 1)], (3, 2, 1)),
        ([(9, 0, 1)], (0, 0, 0)),
        ([(UNKNOWN, 0, 1)], (0, 0, 0)),
        ([(9, 1, 1), (1, 3, 5), (0, 99, 1)], (3, 2, 5)),
    ],
)
def test_the_grid_covers_the_threads(counts, grid):
    asking = program(*(ir.Threads("n", 1 + 3 * k) for k in range(len(counts))), size=(4, 2, 1))
    uniform = BufferDecl.uniform("n", 1, DataType.U32)
    bindings = Bindings.of(prepare(asking.with_rewritten_buffers([*asking.buffers(), uniform])))
    inputs = {"x": bytes(4 * 128), "n": np.append(7, counts).astype(np.uint32)}
    assert bindings.bind(inputs)[2] == grid
    assert bindings.bind(inputs, 2)[2] == (2, 1, 1)
    with pytest.raises(vy.InputError, match="too few for the three counts"):
        bindings.bind(inputs | {"n": bytes(12)})


def test_check_memory_gives_the_line_of_each_access_out_of_bounds():
    body = [
        Node.let_bind("a", Expr.load("x", ME + 2)),
        Node.store("x", ME, Expr.load("x", ME)),
        Node.block([Node.let_bind("b", Expr.atomic_add("x", 9, 1))]),
    ]
    report = vy.check_memory(program(*body), four(), 1)
    assert report.out_of_bounds == (2, 0, 4)
    assert report.failed_indices == []
    first, second = report.strays
    assert str(first) == (
        "k.py:1:5: load: index 4 is out of range for `x`, whose length is 4, in thread 2, "
        "and 1 more"
    )
    assert (second.action, second.origin, second.count) == ("atomic", None, 4)
    assert str(first) in str(report)
    assert "k.py:1:5" in json.dumps(report.to_dict())


def test_check_memory_reports_every_failed_index_but_no_padding():
    body = [
        Node.let_bind("padded", Expr.load("x", ME + 2) + Expr.load("x", at(ME + 2, False))),
        Node.let_bind("next", Expr.load("x", at(ME + 1))),
        Node.let_bind("far", at(ME + 4)),
        Node.store("x", Expr.var("far"), 1),
    ]
    report = vy.check_memory(program(*body), four(), 1)
    assert [(each.origin.line, each.count) for each in report.failed_indices] == [(2, 1), (3, 4)]
    assert report.strays == report.failed_indices
    assert (report.out_of_bounds, report.is_complete) == ((1, 4, 0), True)
    with pytest.raises(vy.KernelFault, match=r"k\.py:2:5"):
        vy.find_races(program(*body), four(), 1)


def test_check_memory_ends_a_run_that_a_failed_index_has_derailed(monkeypatch):
    monkeypatch.setattr(bounds, "MAX_FAILURES", 50)
    stray = Node.let_bind("a", Expr.load("x", at(9)))
    for body in [Node.forever([stray])], [stray, ir.Fail("a is zero")]:
        report = vy.check_memory(program(*body), four(), 1)
        assert (len(report.failed_indices), report.is_complete) == (1, False)
    with pytest.raises(vy.KernelFault, match="a is zero"):
        vy.check_memory(program(ir.Fail("a is zero")), four(), 1)
