import functools

import pytest

from vyre_mlir import ir
from vyre_mlir.analysis.validation.issues import RULES
from vyre_mlir.errors import ValidationError
from vyre_mlir.ir import (
    Access,
    AtomicOp,
    BinaryOp,
    BufferDecl,
    DataType,
    Expr,
    MemoryOrdering,
    Node,
)
from vyre_mlir.program import Program, Registry, Signature, validate

U32, F32 = DataType.U32, DataType.F32
LANE, GROUP, V = Expr.local_x(), Expr.workgroup_x(), Expr.var("v")
SIGNED, FLOAT, TRUE, WIDE = Expr.i32(1), Expr.f32(1), Expr.bool(True), Expr.u64(1)
BARRIER, STOP = Node.barrier(), Node.return_()
BUFFERS = [
    BufferDecl.read("in", 0, U32),
    BufferDecl.read_write("rw", 1, U32).with_count(4),
    BufferDecl.read_write("floats", 2, F32),
    BufferDecl.read_write("raw", 3, DataType.BYTES),
    BufferDecl.workgroup("shared", 4, U32),
]
NEW = BufferDecl.read("new", 9, U32)
OUT = BufferDecl.output("out", 8, U32).with_count(1)
REGISTRY = Registry()
REGISTRY.register("f", signature=Signature([("x", "u32")]))
REGISTRY.register("g", signature=Signature([("x", "buffer<F32>")]))
REGISTRY.register("misspelt", signature=Signature([("x", "float")]))


def let(value):
    return Node.let_bind("v", value)


def loop(*body):
    return Node.loop_("i", 0, 4, body)


def nest(wrap, core, times):
    return functools.reduce(lambda inner, _: wrap(inner), range(times), core)


def atomic(op, expected):
    return ir.Atomic(op, "rw", LANE, expected, LANE)


def program_of(items):
    if isinstance(items, Program):
        return items
    items = items if isinstance(items, list) else [items]
    buffers = [item for item in items if isinstance(item, BufferDecl)]
    nodes = [
        let(item) if isinstance(item, Expr) else item for item in items if isinstance(item, ir.Item)
    ]
    return Program.wrapped(BUFFERS + buffers, (8, 1, 1), nodes)


def codes(items, **options):
    report = validate(program_of(items), registry=REGISTRY, **options)
    for issue in report.errors + report.warnings:
        assert str(issue).startswith(f"{issue.code}: ") and "Fix: " in str(issue)
    return " ".join(issue.code for issue in report.errors + report.warnings)


# The codes expected, in order, and what goes into the program beside BUFFERS.
CASES = {
    "V008": [let(1), Node.block([let(2)])],
    "V009": Expr.atomic_add("in", 0, 1),
    "V010": Node.if_then(LANE, [Node.block([BARRIER])]),
    "V011": loop(Node.assign("i", 1)),
    "V012": Expr.cast(DataType.U8, FLOAT),
    "V013": Expr.load("raw", 0),
    "V013 V014": Expr.atomic_add("raw", 0, 1),
    "V016": Expr.call("nowhere", []),
    "V018": nest(lambda node: Node.block([node, Node.block([])]), BARRIER, 64),
    "V019": [Node.block([])] * 100_000,
    "V020": Expr.call("f", []),
    "V021": Expr.call("misspelt", [1]),
    "V022 V022": [OUT, BufferDecl.output("two", 7, U32).with_count(1), Expr.call("f", [FLOAT])],
    "V023": Expr.cast(DataType.BYTES, 1),
    "V025": Expr.atomic_add("shared", 0, 1),
    "V028 V028": Expr.fma(1, FLOAT, 1),
    "V029": Expr.select(FLOAT, 1, SIGNED),
    "V032": [let(1), let(2)],
    "V033": nest(Expr.bitnot, Expr.var("unexamined"), 129),
    "V035": Expr.cast(DataType.U8, 1),
    "V036 V066": Node.store("rw", 4, Expr.var("nowhere")),
    "V041 V047": Expr.subgroup_xor(FLOAT),
    "V042 V027 V057": Expr.atomic_add_ordered("rw", SIGNED, SIGNED, MemoryOrdering.GRID_SYNC),
    "V043": Node.barrier_with_ordering(MemoryOrdering.RELAXED),
    "V044": FLOAT / Expr.cast(F32, -0.0),
    "V045": [let(1), Node.assign("v", FLOAT)],
    "V046 V046 V046": ir.AllGather("shared", "floats"),
    "V051": Expr.buffer_ref("in"),
    "V052": Expr.call("g", [Expr.buffer_ref("nowhere")]),
    "V053": Expr.call("g", [FLOAT]),
    "V054": Expr.call("g", [Expr.buffer_ref("in")]),
    "V055": loop(BARRIER, Node.if_then(LANE, [STOP])),
    "V058": atomic(AtomicOp.COMPARE_EXCHANGE, FLOAT),
    "V059": atomic(AtomicOp.COMPARE_EXCHANGE, None),
    "V060": atomic(AtomicOp.COMPARE_EXCHANGE_WEAK, LANE),
    "V063 V121 V122": Node.store("in", FLOAT, FLOAT),
    "V064 V065 V067 V061": Node.store(
        "a", Expr.load("b", Expr.buf_len("c")), Expr.atomic_or("d", 0, 1)
    ),
    "V068": ir.LocalId(3),
    "V070 V083": NEW.with_linear_type(ir.LinearType.LINEAR).with_shape_predicate(ir.AtLeast(1)),
    "V084 V085": Expr.saturating_add(WIDE, WIDE),
    "V086 V088": Expr.abs_diff(SIGNED, 1),
    "V087 V087": TRUE + TRUE,
    "V089": FLOAT % 2,
    "V090": SIGNED % 2,
    "V091 V092 V093": FLOAT & TRUE,
    "V094": LANE << SIGNED,
    "V095": LANE.and_(FLOAT),
    "V096": LANE.lt(SIGNED),
    "V097": ir.BinOp(BinaryOp.BALLOT, LANE, LANE),
    "V098": -SIGNED,
    "V099": -TRUE,
    "V100": FLOAT.not_(),
    "V101": ~FLOAT,
    "V102": abs(SIGNED),
    "V103": ir.UnOp(ir.UnaryOp.UNPACK4_LOW, FLOAT),
    "V104": ir.UnOp(ir.OpaqueOp(2**31), LANE),
    "V105 V106 V106": Program.from_raw_parts([], (0, 1, 0), []),
    "V107 V108": BUFFERS[0],
    "V109": BufferDecl.workgroup("empty", 0, U32),
    "V110 V130": BufferDecl.output("out", 8, DataType.TENSOR),
    "V112": [STOP, STOP, BARRIER],
    "V115": [ir.Region("op#self-exclusive", None, ())] * 2,
    "V116": [Expr.atomic_add("rw", 0, 1), Node.store("rw", 1, 1)],
    "V117 V128": [Node.async_load(""), Node.async_wait("")],
    "V119": Node.assign("in", 1),
    "V120": Node.assign("nowhere", 1),
    "V123": Node.if_then(FLOAT, []),
    "V124 V125": Node.loop_("i", SIGNED, FLOAT, []),
    "V126 V127": Node.indirect_dispatch("nowhere", 2),
    "N001 N001": [
        ir.Update(AtomicOp.XOR, "floats", LANE, None, FLOAT)
        + ir.Update(AtomicOp.ADD, "raw", LANE, None, FLOAT)
    ],
    "N002": ir.Threads("in", 0),
    "N003": ir.Local("in", U32, 2),
    "N003 V064": [ir.Block((ir.Local("t", U32, 2),) * 2), Node.store("t", 0, 1)],
    "V065 V065": [
        ir.Local("t", U32, 2),
        ir.Barrier(MemoryOrdering.GRID_SYNC),
        Expr.load("t", 0) + Expr.load("t", 1),
    ],
    "N004": [ir.Local("t", U32, 2), ir.Update(AtomicOp.ADD, "t", LANE, None, LANE)],
    "N005": ir.Local("t", U32, 2**14 + 1),
}


@pytest.mark.parametrize("expected", CASES)
def test_each_rule_gives_its_code(expected):
    assert codes(CASES[expected]) == expected


def test_every_rule_has_a_case():
    elsewhere = {"V030", "V031", "V034"}  # With the extensions, and with the options.
    assert set(" ".join(CASES).split()) == set(RULES) - elsewhere


@pytest.mark.parametrize(
    "items",
    [
        nest(Expr.bitnot, LANE, 128),
        nest(lambda node: Node.block([node]), BARRIER, 63),
        [Node.block([let(1)]), let(2)],
        [Node.if_then(LANE, [STOP]), BARRIER],
        [let(GROUP), Node.if_then(V, [BARRIER]), Node.assign("v", LANE)],
        [Expr.atomic_add("rw", 0, 1), BARRIER, Node.store("rw", 1, 1)],
        [Expr.atomic_add("rw", 0, 1), Node.block([Node.store("rw", 1, 1)])],
        Node.store("rw", 1, Expr.atomic_add("rw", 0, 1)),
        [Expr.call("f", [1]), Node.assign("v", FLOAT)],
        Node.trap(Expr.var("unchecked"), "t"),
        Expr.call("g", [Expr.buffer_ref("floats")]),
        [BufferDecl.storage("w", 9, Access.WRITE_ONLY, U32), Expr.load("w", 0)],
    ],
)
def test_near_misses_are_valid(items):
    assert codes(items) == ""


def test_options_turn_their_rules_on_and_off():
    assert codes(Expr.subgroup_size(), supports_subgroup_ops=True) == ""
    assert codes(ir.Broadcast("rw", 1), supports_distributed_collectives=True) == ""
    assert codes([*CASES["V008"], let(3)], allow_shadowing=True) == "V032"
    assert codes(Expr.cast(F32, Expr.cast(U32, 1)), cast_targets=[U32]) == "V034"


LEAVE_ON_FLAG = Node.if_then(Expr.load("rw", 0), [STOP])
LEAVE_ON_V = Node.if_then(V, [STOP])
WRITE = Node.store("rw", LANE, 1)


@pytest.mark.parametrize(
    ("body", "safe"),
    [
        ([Node.if_then(LANE, [STOP]), Node.block([BARRIER])], True),
        ([Node.if_then(GROUP, [BARRIER]), Node.if_then(GROUP, [STOP])], False),
        ([BARRIER, Node.if_then(Expr.var("i"), [STOP])], True),
        ([WRITE, BARRIER, LEAVE_ON_FLAG], True),
        ([BARRIER, WRITE, LEAVE_ON_FLAG], False),
        ([BARRIER, Node.if_then(GROUP, [WRITE]), LEAVE_ON_FLAG], False),
        ([BARRIER, Node.if_then(GROUP, [WRITE, BARRIER]), LEAVE_ON_FLAG], True),
        ([BARRIER, Node.store("shared", LANE, 1), LEAVE_ON_FLAG], True),
        ([Node.barrier_with_ordering(MemoryOrdering.RELEASE), LEAVE_ON_FLAG], False),
        ([Node.barrier_with_ordering(MemoryOrdering.GRID_SYNC), LEAVE_ON_FLAG], False),
        ([BARRIER, let(LANE), Node.assign("v", 1), LEAVE_ON_V], True),
        ([BARRIER, let(LANE), Node.if_then(GROUP, [Node.assign("v", 1)]), LEAVE_ON_V], False),
        ([BARRIER, Node.loop_("v", 0, GROUP, [LEAVE_ON_V])], True),
        ([BARRIER, Node.loop_("v", 0, LANE, [STOP])], False),
    ],
)
def test_a_loop_with_a_barrier_must_be_left_by_all_or_none(body, safe):
    assert codes(loop(*body)) == ("" if safe else "V055")


def test_an_issue_points_at_its_statement():
    store = Node.store("floats", LANE, LANE + 1)
    (issue,) = validate(program_of([BARRIER, Node.if_then_else(LANE, [], [store])])).errors
    assert (issue.phase, issue.statement, issue.origin) == ("node", store, None)
    assert str(issue) == (
        "V121: buffer 'floats' holds f32 but the value is u32, in `floats[local_id(0)] = "
        "local_id(0) + 1` at entry[0].body[1].otherwise[0]. Fix: cast the value."
    )
    with pytest.raises(ValidationError, match=r"at kernel\.py:12:4") as caught:
        program_of([store.with_origin(ir.Origin("kernel.py", 12, 4))] * 25).validate()
    assert len(caught.value.issues) == 25
    assert str(caught.value).endswith("and 15 more")
