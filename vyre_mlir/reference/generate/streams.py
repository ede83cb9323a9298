"""Templates in which each invocation works alone, along its part of a buffer."""

import numpy as np

from vyre_mlir import ir
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.freeform import COMMUTATIVE
from vyre_mlir.reference.generate.terms import APPROXIMATE, F32, I32, U32, Local, TermMaker


def _affine(draft: Draft, index: Expr, count: int) -> Expr:
    """Mostly the index itself, and otherwise some other one-to-one function of it."""
    if draft.chance(0.6):
        return index
    offset, stride = draft.one_of(1, 2, 3, 4, 8), draft.one_of(2, 3, 4)
    return draft.one_of(index + offset, index - offset, index * stride + 1, (count - 1) - index)


def elementwise(draft: Draft) -> list[Node]:
    """out[f(i)] = g(a[h(i)], ...), perhaps in place, and perhaps for several i in a loop."""
    width, count = draft.line(), draft.size(20_000)
    type, share = draft.one_of(U32, U32, I32, F32, F32), draft.one_of(1, 1, 1, 1, 2, 4)
    out = draft.output(type, count)
    body: list[Node] = []
    step, global_id = ir.Var("step"), Expr.gid_x()
    position = global_id if share == 1 else global_id * share + step
    if share > 1 and draft.chance(0.5):
        draft.grid = (-(-count // (width * share)), 1, 1)
        position = global_id + step * (draft.grid[0] * width)
    else:
        draft.cover(count)
    index = draft.let(body, "i", position)
    target, work, terms = _affine(draft, index, count), list[Node](), TermMaker(draft)
    for _ in range(draft.one_of(1, 1, 2, 3)):
        element = DataType.U8 if type == U32 and draft.chance(0.1) else type
        length = max(0, count + draft.one_of(0, 0, 0, 0, -1, -5, 3))
        source = draft.input(element, draft.contents(element, length))
        value = Expr.cast(type, Expr.load(source, _affine(draft, index, count)))
        terms.variables.append(Local(draft.let(work, "x", value), type))
    if draft.chance(0.25):
        terms.variables.append(Local(draft.let(work, "old", Expr.load(out, target)), type))
    result = terms.any(type)
    for local in terms.variables:
        result = draft.one_of(result + local.var, result - local.var, result * local.var)
    if type == F32 and draft.chance(0.3):
        result = ir.UnOp(draft.one_of(*APPROXIMATE), result)
    store = Node.store(out, target, result)
    work.append(Node.if_then(terms.condition(), [store]) if draft.chance(0.2) else store)
    limit = draft.one_of(*[draft.length(out, count)] * 4, Expr.u32(max(1, count - 3)))
    body += work if draft.chance(0.2) else draft.guard(index, limit, work)
    return body if share == 1 else [Node.loop_for(step.name, 0, share, body)]


def window(draft: Draft) -> list[Node]:
    """Each position looks at its neighbours: a search for a needle, or a weighted stencil."""
    draft.line()
    count, span = draft.size(10_000), draft.one_of(1, 2, 3, 4, 5, 8, 9, 16)
    draft.cover(count)
    type = draft.one_of(U32, U32, F32)
    data = [draft.reals(n) if type == F32 else draft.words(n, 2) for n in (count, span)]
    text, needle = (draft.input(type, each) for each in data)
    out, index, k = draft.output(type, count), Expr.gid_x(), ir.Var("k")
    place = draft.one_of(index + k, index + k, index + k - span // 2, index + k * 2, index - k)
    seen, wanted = Expr.load(text, place), Expr.load(needle, k)
    work: list[Node] = []
    if type == U32 and draft.chance(0.7):
        total = draft.let(work, "found", 1)
        step = total & Expr.select(seen.eq(wanted), 1, 0)
    else:
        total = draft.let(work, "total", 0.0 if type == F32 else 0)
        step = total + seen * wanted
    work.append(Node.loop_for("k", 0, draft.length(needle, span), [Node.assign(total.name, step)]))
    work.append(Node.store(out, index, total))
    length = draft.length(text, count)
    if draft.chance(0.5):
        return [Node.if_then(Expr.le(span, length).and_(index.le(length - span)), work)]
    return draft.guard(index, length, work)


def automaton(draft: Draft) -> list[Node]:
    """Each position runs a state machine over the symbols just before it."""
    draft.line()
    count, reach = draft.size(10_000), draft.one_of(2, 5, 8, 16)
    states, symbols = draft.size(64), draft.one_of(4, 7, 256)
    draft.cover(count)
    text = draft.input(U32, draft.words(count, symbols))
    table = draft.input(U32, draft.words(states * symbols, states))
    accept = draft.input(U32, draft.noise(states))
    out, index = draft.output(U32, count), Expr.gid_x()
    work: list[Node] = []
    state = draft.let(work, "state", 0)
    start = draft.one_of(
        Expr.select(index.lt(reach - 1), 0, index + 1 - reach),
        (index + 1).saturating_sub(reach),
        index + 1 - reach,  # Wraps at the first positions, whose loops are then empty.
    )
    move = Expr.load(table, state * symbols + Expr.load(text, ir.Var("k")))
    work.append(Node.loop_for("k", start, index + 1, [Node.assign(state.name, move)]))
    work.append(Node.store(out, index, Expr.load(accept, state)))
    return draft.guard(index, draft.length(text, count), work)


def hash_chain(draft: Draft) -> list[Node]:
    """A serial recurrence over a buffer, in one invocation or in a few."""
    draft.line(1, 1, 4, 64)
    count, chains = draft.size(1500), draft.one_of(1, 1, 1, 3)
    element = draft.one_of(U32, U32, DataType.U8)
    source = draft.input(element, draft.contents(element, count + draft.one_of(0, 0, -1)))
    in_place = draft.chance(0.3)
    out, global_id, k = (
        draft.output(U32, count * chains if in_place else chains),
        Expr.gid_x(),
        ir.Var("k"),
    )
    work: list[Node] = []
    state = draft.let(work, "state", global_id + 0x811C_9DC5)
    item: Expr = Expr.cast(U32, Expr.load(source, draft.one_of(k, k, k + global_id, state % count)))
    steps: list[Node] = []
    if in_place:  # The loop loads what it has just stored, so its loads cannot be hoisted.
        item += Expr.load(out, (k - draft.one_of(1, 2, 5)) * chains + global_id)
        steps.append(Node.store(out, k * chains + global_id, state))
    mixed = draft.one_of(
        (state ^ item & 255) * 16_777_619, state * 31 + item, state.rotate_left(5) ^ item
    )
    steps.insert(0, Node.assign(state.name, mixed))
    work.append(Node.loop_for("k", draft.one_of(0, 0, 1, 3), draft.length(source, count), steps))
    work.append(Node.store(out, global_id, state))
    return [Node.if_then(global_id.eq(0) if chains == 1 else global_id.lt(chains), work)]


def traversal(draft: Draft) -> list[Node]:
    """One step of a breadth-first search: each node of the frontier marks its neighbours."""
    draft.line()
    nodes = draft.size(4000)
    draft.cover(nodes)
    ends = np.cumsum(draft.noise(nodes + 1) % 6, dtype=np.uint32)
    offsets = draft.input(U32, ends)
    targets = draft.input(U32, draft.words(int(ends[-1]), nodes))
    words = -(-nodes // 32)
    frontier = draft.input(U32, draft.noise(words))
    out, node = draft.output(U32, words, atomic=True), Expr.gid_x()
    visit: list[Node] = []
    target = draft.let(visit, "target", Expr.load(targets, ir.Var("edge")))
    op = draft.one_of(ir.AtomicOp.OR, draft.one_of(*COMMUTATIVE))
    mark = Node.let_bind("unused", ir.Atomic(op, out, target >> 5, None, 1 << (target & 31)))
    visit.append(Node.if_then(target.lt(nodes), [mark]))
    edges = Node.loop_for("edge", Expr.load(offsets, node), Expr.load(offsets, node + 1), visit)
    is_active = (Expr.load(frontier, node >> 5) & 1 << (node & 31)).ne(0)
    return draft.guard(node, nodes, [Node.if_then(is_active, [edges])])
