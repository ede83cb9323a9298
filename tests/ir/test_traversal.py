from tests.ir.arbitrary import arbitrary_program
from vyre_mlir import ir
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program

A, B, C = map(ir.Var, "abc")


def test_the_walk_is_in_evaluation_order():
    node = Node.if_then_else(
        Expr.atomic_compare_exchange("x", A, B, C), [Node.trap(A, "t")], [Node.return_()]
    )
    names = [getattr(item, "name", type(item).__name__) for item in ir.walk([node])]
    assert names == ["If", "Atomic", "a", "b", "c", "Trap", "a", "Return"]
    assert list(ir.walk_nodes([node])) == [node, *node.then, *node.otherwise]


def test_a_rewrite_visits_all_that_the_walk_does():
    for seed in range(100):
        entry, seen = arbitrary_program(seed).entry(), []

        def note(item, seen=seen):
            seen.append(item)
            return item

        assert ir.rewrite(entry, expr=note, node=lambda node: [note(node)]) == entry
        assert sorted(map(hash, seen)) == sorted(map(hash, ir.walk(entry)))


def test_a_rewrite_goes_bottom_up_splices_statements_and_keeps_origins():
    origin = ir.Origin("kernel.py", 1, 2)
    block = Node.block([Node.barrier(), Node.let_bind("x", A + A).with_origin(origin)])
    (result,) = ir.rewrite(
        [block],
        expr=lambda expr: {A: B, B + B: C}.get(expr, expr),
        node=lambda node: [] if isinstance(node, ir.Barrier) else [node],
    )
    assert result == Node.block([Node.let_bind("x", C)])
    assert result.body[0].origin == origin


def test_a_program_prints_as_pseudo_code():
    buffers = [
        BufferDecl.read("my x", 0, DataType.F32),
        BufferDecl.output("y", 1, DataType.F32).with_count(8),
    ]
    value = (Expr.load("my x", A) + 0.1) * Expr.cast(DataType.F32, Expr.i32(-2)).exp()
    body = [
        Node.let_bind("a", Expr.gid_x()),
        Node.if_then_else(
            A.lt(Expr.buf_len("y")), [Node.store("y", A, value)], [Node.loop_("i", 0, A + 1, [])]
        ),
    ]
    assert str(Program.wrapped(buffers, (8, 1, 1), body)).splitlines() == [
        "program workgroup_size(8, 1, 1):",
        "    read_only 'my x': f32[] binding=0",
        "    read_write y: f32[8] binding=1 output",
        "    region vyre.program.root:",
        "        let a = gid(0)",
        "        if a < len(y):",
        "            y[a] = ('my x'[a] + 0.1) * exp(f32(-2i))",
        "        else:",
        "            for i in 0..(a + 1):",
        "                pass",
    ]
