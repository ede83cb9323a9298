"""The programs of these tests."""

from vyre_mlir import BufferDecl, DataType, Expr, Node, Program, ir

ME, U32, SUM = Expr.gid_x(), DataType.U32, ir.CollectiveOp.SUM
INTEGERS = [getattr(DataType, f"{sign}{bits}") for sign in "UI" for bits in (8, 16, 32, 64)]
FLOATS = [DataType.F32, DataType.F64]


def program(body, *others, width=4, **elements):
    """A program with a ReadWrite buffer of each element given, after the `others`."""
    declared = enumerate(elements.items(), len(others))
    buffers = [BufferDecl.read_write(name, binding, type) for binding, (name, type) in declared]
    return Program.wrapped([*others, *buffers], (width, 1, 1), body)


def trap_if(flag):
    return Node.if_then(Expr.load("traps", 0).eq(flag), [Node.trap(flag, "asked")])


# It traps before the collectives, between them or after them if `traps` holds 1, 2 or 3.
TRAPPING = program(
    [
        trap_if(1),
        Node.store("part", ME, Expr.load("part", ME) + 1),
        ir.AllGather("part", "whole"),
        trap_if(2),
        ir.ReduceScatter("whole", "part", SUM),
        trap_if(3),
    ],
    BufferDecl.read("traps", 0, U32),
    part=U32,
    whole=U32,
)

TOTAL = program([ir.AllReduce("x", SUM)], x=U32)

GROUPED = program(
    [
        ir.AllGather("x", "gathered", 7),
        ir.Broadcast("first", 0, 7),
        ir.AllReduce("x", SUM, 7),
        ir.AllReduce("count", SUM),
    ],
    x=U32,
    gathered=U32,
    first=U32,
    count=U32,
)


def reductions():
    """Both collectives that reduce, with every operator on every type that has it."""
    body, elements = [], {}
    for op in ir.CollectiveOp:
        for element in INTEGERS if "BIT" in op.name else INTEGERS + FLOATS:
            all_, whole, part = (f"{role}_{op}_{element}" for role in ("all", "whole", "part"))
            body += [ir.AllReduce(all_, op), ir.ReduceScatter(whole, part, op)]
            elements |= dict.fromkeys((all_, whole, part), element)
    return program(body, **elements)


def moves(root):
    body, elements = [], {}
    for element in (*INTEGERS, *FLOATS, DataType.F16):
        part, whole, sent = (f"{role}_{element}" for role in ("part", "whole", "sent"))
        body += [ir.AllGather(part, whole), ir.Broadcast(sent, root)]
        elements |= dict.fromkeys((part, whole, sent), element)
    return program(body, **elements)


def sums_around_a_collective(element, zero, term):
    """One thread adds up a term of each element of `x`, before an AllReduce of it and after."""

    def add_up(name, slot):
        added = Expr.var(name) + term(Expr.load("x", Expr.var(f"{name}_i")))
        loop = Node.loop_for(f"{name}_i", 0, 4096, [Node.assign(name, added)])
        alone = [Node.let_bind(name, zero), loop, Node.store("sums", slot, Expr.var(name))]
        return Node.if_then(ME.eq(0), alone)

    return program(
        [add_up("a", 0), ir.AllReduce("x", SUM), add_up("b", 1)], x=element, sums=element
    )


SPREAD = sums_around_a_collective(U32, 0, lambda x: x)
TABULATED = sums_around_a_collective(DataType.F32, 0.0, lambda x: x.exp().sqrt())

CROSSING = program(
    [
        Node.let_bind("own", Expr.load("total", ME)),  # Only the collective writes this buffer.
        Node.store("result", ME, Expr.var("own") * 3),
        Node.if_then((ME % 2).eq(0), [Node.return_()]),
        Node.block([ir.AllReduce("total", SUM)]),
        Node.store(
            "result", ME, Expr.load("result", ME) + Expr.load("total", ME) - Expr.var("own")
        ),
        Node.barrier_with_ordering(ir.MemoryOrdering.GRID_SYNC),
        Node.store("result", ME, Expr.load("result", ME) ^ Expr.var("own")),
        ir.AllReduce("result", ir.CollectiveOp.MAX),
    ],
    total=U32,
    result=U32,
)

OVERWRITING = program(
    [ir.AllGather("out", "seen"), Node.store("out", ME, ME + 1)],
    BufferDecl.output("out", 0, U32).with_count(64),
    seen=U32,
)

INDIRECT = program(
    [Node.indirect_dispatch("grid", 0), Node.store("x", ME, 0), ir.AllReduce("x", SUM)],
    x=U32,
    grid=U32,
)

# A collective moves the same uniform buffer that a stage takes as a push constant.
PUSHING = program(
    [ir.AllGather("k", "all"), Node.store("all", ME, Expr.load("all", ME) * Expr.load("k", 0))],
    BufferDecl.uniform("k", 0, U32).with_count(1),
    all=U32,
)

FAR_ROOT = program([ir.Broadcast("x", 4)], x=U32)
RELOCATED = program([ir.AllReduce("x", SUM).with_origin(ir.Origin("copy.py", 1, 1))], x=U32)


def every_program(ranks):
    named = [value for value in globals().values() if isinstance(value, Program)]
    return [*named, reductions(), moves(ranks - 1)]
