import pytest

from tests.ir.arbitrary import Marker
from vyre_mlir import ir
from vyre_mlir.errors import InputError, ValidationError
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.program import InlineError, Program, Registry, inline_calls, prepare, tolerance

U32 = DataType.U32
RESULT = BufferDecl.output("result", 9, U32).with_count(1)
X, LANE = Expr.load("x", 0), Expr.gid_x()


def operation(*body, parameters="x", result=RESULT):
    """A callee. Its parameters are declared in reverse, since only their bindings count."""
    buffers = [BufferDecl.read(name, binding, U32) for binding, name in enumerate(parameters)]
    nodes = [Node.store("result", 0, item) if isinstance(item, Expr) else item for item in body]
    return Program.wrapped([*buffers[::-1], result], (1, 1, 1), nodes)


def caller(*body):
    buffers = [BufferDecl.read_write("data", 0, U32)]
    nodes = [Node.store("data", LANE, item) if isinstance(item, Expr) else item for item in body]
    return Program.wrapped(buffers, (8, 1, 1), nodes)


def lines(program):
    text = str(program).replace("_vyre_inl", "_").splitlines()[3:]
    return [line.strip() for line in text if "region" not in line]


def call(op_id, *args):
    return Expr.call(op_id, args)


def test_variables_are_renamed_and_parameters_replaced():
    body = [
        Node.let_bind("sum", Expr.buf_len("y") + Expr.buf_len("result")),
        Node.loop_(
            "i",
            0,
            Expr.buf_len("x"),
            [Node.assign("sum", Expr.load("x", Expr.var("i")) - Expr.load("y", 5))],
        ),
        Node.if_then(Expr.atomic_add("x", 0, Expr.load("other", 0)), [Node.return_()]),
        Expr.var("sum"),
    ]
    registry = Registry.of({"f": operation(*body, parameters="xy")})
    program = caller(call("f", Expr.buffer_ref("data"), Expr.var("sum") * 2))
    assert lines(inline_calls(program, registry)) == [
        "let _0_result = 0",
        "let _0_sum = 1 + 1",
        "for _0_i in 0..len(data):",
        "_0_sum = data[_0_i] - (sum * 2)",
        "if atomic_add(data[0], other[0]):",
        "return",
        "_0_result = _0_sum",
        "data[gid(0)] = _0_result",
    ]


def test_calls_are_hoisted_in_evaluation_order_arguments_first():
    registry = Registry.of(
        {"f": operation(X + 1), "g": operation(Node.let_bind("t", X), call("f", Expr.var("t") + X))}
    )
    program = caller(Expr.select(LANE, call("g", call("f", 7)), call("f", 8)))
    assert lines(inline_calls(program, registry)) == [
        "let _0_result = 0",
        "_0_result = 7 + 1",
        "let _1_result = 0",
        "let _1_t = _0_result",
        "let _2_result = 0",
        "_2_result = (_1_t + x[0]) + 1",  # As upstream, a nested Call sees no parameters.
        "_1_result = _2_result",
        "let _3_result = 0",
        "_3_result = 8 + 1",
        "data[gid(0)] = select(gid(0), _1_result, _3_result)",
    ]


@pytest.mark.parametrize(
    ("element", "zero"),
    [
        (DataType.I32, Expr.i32(0)),
        (DataType.BOOL, Expr.bool(False)),
        (DataType.BF16, Expr.f32(0)),
        (DataType.U64, Expr.u32(0)),
    ],
)
def test_the_result_starts_as_a_zero_of_its_type(element, zero):
    registry = Registry.of({"f": operation(X, result=BufferDecl.output("result", 9, element))})
    assert inline_calls(caller(call("f", 1)), registry).entry()[0].body[0].value == zero


def test_inlined_statements_keep_their_origin_or_take_the_calls():
    here, there = ir.Origin("caller.py", 1), ir.Origin("callee.py", 2)
    registry = Registry.of({"f": operation(Node.store("result", 0, X).with_origin(there))})
    program = caller(Node.let_bind("v", call("f", 1)).with_origin(here))
    nodes = ir.walk_nodes(inline_calls(program, registry).entry()[0].body)
    assert [node.origin for node in nodes] == [here, here, there, here]


def chain(length, calls_each):
    registry = Registry.of({"f0": operation(Expr.u32(1), parameters="")})
    for level in range(1, length + 1):
        registry.register(
            f"f{level}", operation(*[call(f"f{level - 1}")] * calls_each, parameters="")
        )
    return registry


SECOND_OUTPUT = BufferDecl.output("second", 8, U32)


@pytest.mark.parametrize(
    ("library", "kind", "complaint"),
    [
        ({}, "InlineUnknownOp", "no body"),
        ({"f": operation(call("f", 1))}, "InlineCycle", "'f' -> 'f'"),
        (
            {"f": operation(call("g", 1)), "g": operation(call("f", 1))},
            "InlineCycle",
            "'f' -> 'g' -> 'f'",
        ),
        ({"f": operation(X, parameters="xy")}, "InlineArgCountMismatch", "takes 2 arguments"),
        (
            {"f": operation(X, result=BufferDecl.read_write("result", 9, U32))},
            "InlineNoOutput",
            "0 output",
        ),
        ({"f": operation(Node.barrier())}, "InlineNoOutput", "never stores"),
        (
            {"f": operation(X).with_rewritten_buffers([*operation(X).buffers(), SECOND_OUTPUT])},
            "InlineOutputCountMismatch",
            "2 output",
        ),
        ({"f": operation(Expr.local_x())}, "Lowering", "uses LocalId"),
        ({"f": operation(Expr.subgroup_add(X))}, "Lowering", "uses SubgroupReduce"),
        ({"f": operation(X, Node.opaque(Marker()))}, "Lowering", "uses OpaqueNode"),
    ],
)
def test_each_error_has_upstreams_name_and_points_at_the_call(library, kind, complaint):
    with pytest.raises(InlineError, match=complaint) as caught:
        prepare(caller(call("f", 1)), Registry.of(library))
    assert caught.value.kind == kind
    assert "`data[gid(0)] = call f(1)`" in str(caught.value)


def test_some_calls_are_not_inlined_and_so_cannot_run():
    registry = Registry.of({"f": operation(X)})
    for program in (caller(Expr.subgroup_add(call("f", 1))), caller(Node.trap(call("f", 1), "t"))):
        assert inline_calls(program, registry) == program
        with pytest.raises(InlineError, match="bind its result with a Let"):
            prepare(program, registry)
    assert inline_calls(caller(call("g")), registry, complete=False) == caller(call("g"))
    with pytest.raises(InlineError, match="extension statement"):
        inline_calls(caller(call("f", 1), Node.opaque(Marker())), registry)


def test_growth_is_refused_before_it_happens():
    assert prepare(caller(call("f6")), chain(6, 2)).stats().region_count == 2**7
    with pytest.raises(InlineError, match="more than 1,048,576"):
        inline_calls(caller(call("f50")), chain(50, 2))
    with pytest.raises(InlineError, match="nest more than 64"):
        inline_calls(caller(call("f2000")), chain(2000, 1))
    with pytest.raises(InlineError, match="nest more than 64"):  # Each link is known by then.
        inline_calls(caller(call("f40"), call("f80")), chain(80, 1))
    with pytest.raises(ValidationError, match=r"nest.* more than"):
        prepare(caller(call("f63")), chain(63, 1))


def test_an_argument_used_many_times_cannot_explode_either():
    wide, deep = X, X
    for _ in range(12):
        wide = wide + wide
    for _ in range(120):
        deep = ~deep
    for body, limit in ((wide, "4,194,304"), (deep, "200 levels")):
        argument = ir.rewrite_expr(body, lambda expr: LANE if type(expr) is ir.Load else expr)
        with pytest.raises(InlineError, match=limit):
            inline_calls(caller(call("f", argument)), Registry.of({"f": operation(body)}))


def test_a_registry_holds_its_own_copies_under_distinct_ids():
    program = operation(X).with_entry_op_id("f")
    registry = Registry.of([program])
    program.entry_mut().clear()
    assert registry["f"].program.entry()
    with pytest.raises(InputError, match="already registered"):
        registry.register("f")
    with pytest.raises(InputError, match="with_entry_op_id"):
        Registry.of([operation(X)])
    with pytest.raises(InputError, match=r"Registry\.of"):
        prepare(caller(), {"f": program})


def test_the_tolerance_counts_callees_and_the_registered_figure():
    registry = Registry.of({"f": operation(X.exp())})
    registry.register("loose", tolerance=1000)
    assert [tolerance(caller(call("f", 1)), each) for each in (None, registry)] == [4, 128]
    assert tolerance(caller().with_entry_op_id("loose"), registry) == 1000
