"""Templates that reduce many values to a few: sums, histograms, trees and scans."""

from collections.abc import Callable

from vyre_mlir import ir
from vyre_mlir.ir import AtomicOp, DataType, Expr, MemoryOrdering, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.freeform import COMMUTATIVE
from vyre_mlir.reference.generate.terms import F32, I32, U32

Fold = Callable[[Expr, Expr], Expr]

_GRID_BARRIER = ir.Barrier(MemoryOrdering.GRID_SYNC)


def _larger(a: Expr, b: Expr) -> Expr:
    return Expr.select(b.gt(a), b, a)


def _fold(draft: Draft, type: DataType) -> Fold:
    """Usually a sum; otherwise another operator, which need not be associative."""
    folds: list[Fold] = [Expr.min, Expr.max, Expr.sub, Expr.mul, _larger, lambda a, b: b - a]
    if type == U32:
        folds += [Expr.bitxor, Expr.bitor, Expr.bitand, Expr.saturating_add, lambda a, b: a * 3 + b]
    return Expr.add if draft.chance(0.5) else draft.one_of(*folds)


def _values(draft: Draft, type: DataType, count: int) -> str:
    return draft.input(type, draft.reals(count) if type == F32 else draft.contents(type, count))


def _number(type: DataType, value: int) -> Expr:
    return {U32: Expr.u32, I32: Expr.i32, F32: Expr.f32}[type](value)


def _sweep(
    draft: Draft,
    local_id: Expr,
    sharers: int,
    count: int,
    limit: Expr,
    work: Callable[[Expr], list[Node]],
) -> Node:
    """A loop that divides the indices below `limit` among `sharers` invocations."""
    chunk, chunks = ir.Var(draft.fresh("chunk")), -(-count // sharers)
    body: list[Node] = []
    interleaved, blocked = chunk * sharers + local_id, local_id * chunks + chunk
    index = draft.let(body, "i", blocked if draft.chance(0.2) else interleaved)
    body.append(Node.if_then(index.lt(limit), work(index)))
    return Node.loop_for(
        chunk.name, 0, draft.one_of(Expr.u32(chunks), (limit + (sharers - 1)) // sharers), body
    )


def narrow_loop(draft: Draft) -> list[Node]:
    """A long loop that one workgroup or one invocation runs while the rest of the grid is idle."""
    width = draft.line()
    sharers = draft.one_of(width, width, width, 1)
    count = draft.size(min(sharers * 1100, 70_000))
    draft.cover(count)
    source, local_id = _values(draft, U32, count), Expr.local_x()
    limit, op = draft.length(source, count), draft.one_of(AtomicOp.ADD, draft.one_of(*COMMUTATIVE))
    style = draft.one_of("atomic", "atomic", "sum", "store", "recurrence", "ticket")
    slots = {"atomic": draft.one_of(1, 1, 5), "sum": 1}.get(style, count)
    out = draft.output(U32, slots, atomic=True)
    head: list[Node] = []
    body: list[Node] = []
    total, fold = draft.let(body, "total", draft.one_of(0, 0, 7)), _fold(draft, U32)

    def work(index: Expr) -> list[Node]:
        value = Expr.load(source, index)
        if style == "atomic":
            slot = Expr.u32(0) if slots == 1 else value % slots
            return [Node.let_bind("unused", ir.Atomic(op, out, slot, None, value))]
        if style == "store":
            return [Node.store(out, index, value * 3 + index)]
        step = Node.assign(total.name, fold(total, value))
        if style == "recurrence":
            return [step, Node.store(out, index, total)]
        if style == "ticket":  # The old value is used, so the atomic cannot become a sum.
            taken = Node.let_bind("old", ir.Atomic(op, out, local_id, None, value))
            return [taken, Node.assign(total.name, total * 3 + ir.Var("old"))]
        return [step]

    body.append(_sweep(draft, local_id, sharers, count, limit, work))
    if style in ("sum", "ticket"):
        if draft.chance(0.5):
            body.append(Node.store(draft.output(U32, sharers), local_id, total))
        else:
            merged = draft.output(U32, 1, atomic=True) if style == "ticket" else out
            draft.let(body, "unused", ir.Atomic(op, merged, Expr.u32(0), None, total))
    chosen = draft.one_of(0, 0, 0, 1)
    if style == "atomic" and draft.chance(0.5):
        reset = Node.if_then(
            Expr.gid_x().eq(chosen * width), [Node.store(out, 0, draft.one_of(0, 9))]
        )
        head = [reset, Node.barrier()]
    is_chosen = Expr.gid_x().eq(chosen * width) if sharers == 1 else Expr.workgroup_x().eq(chosen)
    if style == "atomic" and not head and draft.chance(0.3):
        is_chosen = Expr.workgroup_x().lt(2).and_(local_id.lt(sharers))
    return [*head, Node.if_then(is_chosen, body)]


def scatter_histogram(draft: Draft) -> list[Node]:
    """Each value updates its bin atomically."""
    draft.line()
    count, bins = draft.size(70_000), draft.one_of(256, draft.size(300), draft.size(10_000))
    draft.cover(count)
    source, index = draft.input(U32, draft.words(count, bins + 1)), Expr.gid_x()
    out = draft.output(U32, bins, atomic=True)
    work: list[Node] = []
    slot = draft.let(work, "bin", Expr.load(source, index))
    weight = draft.one_of(Expr.u32(1), Expr.u32(1), index, slot * 0x9E37_79B9 + index)
    first, second = (
        Node.let_bind("unused", ir.Atomic(op, out, slot, None, weight))
        for op in (
            draft.one_of(AtomicOp.ADD, draft.one_of(*COMMUTATIVE)),
            draft.one_of(*COMMUTATIVE),
        )
    )
    guarded = Node.if_then(slot.lt(draft.length(out, bins)), [first])
    work.append(
        draft.one_of(first, guarded, guarded, Node.if_then_else(slot & 1, [first], [second]))
    )
    body = draft.guard(index, draft.length(source, count), work)
    if draft.chance(0.2):
        copy = Node.store(draft.output(U32, bins), index, Expr.load(out, (bins - 1) - index))
        body += [_GRID_BARRIER, copy]
    return body


def gather_histogram(draft: Draft) -> list[Node]:
    """A histogram with an invocation for each bin, which searches all the values."""
    draft.line()
    count, bins = draft.size(2100), draft.one_of(256, draft.size(600))
    draft.cover(bins)
    type = draft.one_of(U32, U32, U32, I32, F32)
    source, slot, k = draft.input(U32, draft.words(count, bins + 1)), Expr.gid_x(), ir.Var("k")
    out, value = draft.output(type, bins), Expr.load(source, k)
    work: list[Node] = []
    total, fold = draft.let(work, "total", _number(type, draft.one_of(0, 0, 5))), _fold(draft, type)
    matches = draft.one_of(value.eq(slot), value.eq(slot), value.le(slot), (value >> 1).eq(slot))
    weight = draft.one_of(_number(type, 1), Expr.cast(type, k))
    step = draft.one_of(
        Node.assign(total.name, fold(total, Expr.select(matches, weight, _number(type, 0)))),
        Node.if_then(matches, [Node.assign(total.name, fold(total, weight))]),
    )
    work.append(Node.loop_for("k", draft.one_of(0, 0, 3), draft.length(source, count), [step]))
    result = draft.one_of(total, total, total * total, total + Expr.load(out, slot))
    work.append(Node.store(out, slot, result))
    return draft.guard(slot, draft.length(out, bins), work)


def _halve(draft: Draft, shared: str, fold: Fold, active: Expr | None) -> list[Node]:
    """Fold workgroup memory into its first element, with a barrier after each round."""
    width, local_id = draft.workgroup_size[0], Expr.local_x()

    def merge(stride: Expr) -> list[Node]:
        folded = fold(Expr.load(shared, local_id), Expr.load(shared, local_id + stride))
        store = Node.if_then((local_id + stride).lt(width), [Node.store(shared, local_id, folded)])
        condition = local_id.lt(stride) if active is None else active.and_(local_id.lt(stride))
        return [Node.if_then(condition, [store]), Node.barrier()]

    rounds = (width - 1).bit_length()
    if draft.chance(0.4):
        turn = ir.Var(draft.fresh("round"))
        return [Node.loop_for(turn.name, 0, rounds, merge((1 << rounds) >> turn + 1))]
    return [node for n in reversed(range(rounds)) for node in merge(Expr.u32(1 << n))]


def tree(draft: Draft) -> list[Node]:
    """Each workgroup folds its values in workgroup memory."""
    width, count, type = draft.line(), draft.size(20_000), draft.one_of(U32, U32, I32, F32)
    draft.cover(count)
    source, shared, local_id = (
        _values(draft, type, count),
        draft.shared(type, width),
        Expr.local_x(),
    )
    fill = Node.store(shared, local_id, Expr.load(source, Expr.gid_x()))
    body = [*draft.guard(Expr.gid_x(), draft.length(source, count), [fill]), Node.barrier()]
    body += _halve(draft, shared, _fold(draft, type), None)
    total = Expr.load(shared, 0)
    if type == U32 and draft.chance(0.5):
        last: Node = Node.let_bind(
            "unused", Expr.atomic_add(draft.output(U32, 1, atomic=True), 0, total)
        )
    else:
        last = Node.store(draft.output(type, -(-count // width)), Expr.workgroup_x(), total)
    return [*body, Node.if_then(local_id.eq(0), [last])]


def scan(draft: Draft) -> list[Node]:
    """A running total within each workgroup, and perhaps a second stage that joins them."""
    width, type = draft.line(4, 7, 32, 48, 64, 256), draft.one_of(U32, U32, F32)
    count = draft.size(40 * width)
    draft.cover(count)
    source, out, fold = _values(draft, type, count), draft.output(type, count), _fold(draft, type)
    front, back = draft.shared(type, width), draft.shared(type, width)
    local_id, index, group = Expr.local_x(), Expr.gid_x(), Expr.workgroup_x()
    body: list[Node] = [Node.store(front, local_id, Expr.load(source, index)), Node.barrier()]
    swaps = draft.chance(0.5)
    for stride in (1 << n for n in range((width - 1).bit_length())):
        mine = Expr.load(front, local_id)
        joined = Node.store(back, local_id, fold(mine, Expr.load(front, local_id - stride)))
        body += [
            Node.store(back, local_id, mine),
            Node.if_then(local_id.ge(stride), [joined]),
            Node.barrier(),
        ]
        if swaps:
            front, back = back, front
        else:
            body += [Node.store(front, local_id, Expr.load(back, local_id)), Node.barrier()]
    body.append(Node.store(out, index, Expr.load(front, local_id - draft.one_of(0, 0, 1))))
    if draft.chance(0.5):
        totals = draft.output(type, -(-count // width))
        last = Node.store(totals, group, Expr.load(front, local_id))
        body += [Node.if_then(local_id.eq(width - 1), [last]), _GRID_BARRIER]
        carry = draft.let(body, "carry", Expr.load(out, index))
        step = Node.assign(carry.name, fold(carry, Expr.load(totals, ir.Var("k"))))
        body += [Node.loop_for("k", 0, group, [step]), Node.store(out, index, carry)]
    return body


def normalise(draft: Draft) -> list[Node]:
    """RMS norm, layer norm or softmax, with one workgroup for each row."""
    width, rows = draft.line(7, 32, 64, 100, 256, 256), draft.one_of(1, 1, 1, 3, 8)
    style = draft.one_of("rms", "centre", "softmax")
    # Each term of a softmax's sum is approximate, so that sum is kept short.
    count = draft.size(32 * width if style == "softmax" else min(300 * width, 70_000 // rows))
    source, out = _values(draft, F32, rows * count), draft.output(F32, rows * count)
    if rows > 1:
        draft.grid = (rows + draft.one_of(0, 2), 1, 1)
    local_id, row = Expr.local_x(), Expr.workgroup_x()
    active = row.eq(0) if rows == 1 else row.lt(rows)
    limit = draft.length(source, count) if rows == 1 else Expr.u32(count)
    body: list[Node] = []

    def place(index: Expr) -> Expr:
        return index if rows == 1 else row * count + index

    def reduce(term: Callable[[Expr], Expr], fold: Fold, start: float) -> Expr:
        shared, work = draft.shared(F32, width), list[Node]()
        total = draft.let(work, "total", start)

        def step(index: Expr) -> list[Node]:
            return [Node.assign(total.name, fold(total, term(Expr.load(source, place(index)))))]

        work += [
            _sweep(draft, local_id, width, count, limit, step),
            Node.store(shared, local_id, total),
        ]
        body.extend([Node.if_then(active, work), Node.barrier()])
        body.extend(_halve(draft, shared, fold, active))
        return Expr.load(shared, 0)

    if style == "softmax":
        shift = reduce(lambda x: x, draft.one_of(Expr.max, _larger), -3.4e38)
        scale: Expr = 1.0 / reduce(lambda x: (x - shift).exp(), Expr.add, 0.0)
    else:
        shift = (
            reduce(lambda x: x, Expr.add, 0.0) / float(count) if style == "centre" else Expr.f32(0)
        )
        scale = (reduce(lambda x: x * x, Expr.add, 0.0) / float(count) + 1e-5).inverse_sqrt()

    def apply(index: Expr) -> list[Node]:
        centred = Expr.load(source, place(index)) - shift
        return [
            Node.store(
                out, place(index), (centred.exp() if style == "softmax" else centred) * scale
            )
        ]

    return [*body, Node.if_then(active, [_sweep(draft, local_id, width, count, limit, apply)])]
