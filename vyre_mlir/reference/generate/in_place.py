"""Templates that keep their state in memory or modulo a constant, where others use a variable."""

from vyre_mlir import ir
from vyre_mlir.ir import Expr, Node
from vyre_mlir.reference.generate.draft import Draft
from vyre_mlir.reference.generate.freeform import COMMUTATIVE
from vyre_mlir.reference.generate.terms import F32, I32, U32


def _trips(draft: Draft, most: int, row: Expr) -> Expr:
    """A loop's bound, which may be known only at run time, and may be zero for some invocations."""
    bounds = draft.input(U32, draft.noise(3) % (most + 1))
    return draft.one_of(
        Expr.u32(most), Expr.u32(most), Expr.load(bounds, 0), Expr.load(bounds, row % 4)
    )


def accumulate(draft: Draft) -> list[Node]:
    """A loop updates the invocation's own elements: sums, extrema, and where those were found."""
    draft.line()
    count, length, type = draft.size(300), draft.size(40), draft.one_of(F32, F32, F32, U32, I32)
    draft.cover(count)
    row, k, fields = Expr.gid_x(), ir.Var("k"), draft.one_of(1, 1, 2, 3)
    source = draft.input(type, draft.contents(type, count + length))
    out, places = draft.output(type, count * fields), draft.output(U32, count)
    before, steps, item = list[Node](), list[Node](), Expr.load(source, row + k)
    for field in range(fields):
        # An index that moves with the counter meets the fixed ones in some iterations.
        index = row * fields + (k % fields if draft.chance(0.1) else field)
        old, is_better = Expr.load(out, index), item.gt(Expr.load(out, index))
        if draft.chance(0.4):
            first = draft.one_of(Expr.cast(type, 0), Expr.load(source, row))
            before.append(Node.store(out, row * fields + field, first))
        new = draft.one_of(old + item, old * item, old.max(item), old.min(item), item, old)
        store, take = Node.store(out, index, new), Node.store(out, index, item)
        steps += draft.one_of(
            [store],
            [store],
            [store, Node.store(places, row, Expr.load(places, row) + Expr.select(is_better, k, 1))],
            [Node.if_then(draft.one_of((row % 3).eq(0), (k % 5).eq(4), row.lt(count)), [store])],
            [Node.if_then(is_better, [take, Node.store(places, row, k)])],
            [Node.loop_for(draft.fresh("j"), 0, _trips(draft, 3, row), [store])],
        )
    work = [*before, Node.loop_for(k.name, 0, _trips(draft, length, row), steps)]
    return work if draft.chance(0.3) else draft.guard(row, draft.length(places, count), work)


def local_arrays(draft: Draft) -> list[Node]:
    """Each invocation fills its slice of a workgroup array, and weighs rows by functions of it."""
    width, count = draft.line(1, 7, 32, 64), draft.size(200)
    length, columns = draft.one_of(2, 3, 8, 16), draft.size(12)
    draft.cover(count)
    row, j, d = Expr.gid_x(), ir.Var("j"), ir.Var("d")
    source = draft.input(F32, draft.contents(F32, count + length * columns))
    out = draft.output(F32, count * columns)
    slices = draft.shared(F32, width * length + draft.one_of(0, 0, 0, 5, -1))
    own = Expr.local_x() * length
    filled = length - draft.one_of(0, 0, 0, 1)
    fill = Node.loop_for(
        j.name, 0, filled, [Node.store(slices, own + j, Expr.load(source, row + j))]
    )
    work: list[Node] = []
    total = draft.let(work, "total", 0.0)
    is_shared = draft.chance(0.15)  # Then the last word that is read is the neighbour's.
    word = Expr.load(slices, own + j + int(is_shared))
    weight = draft.one_of(word.abs().sqrt(), 1.0 / word, word / Expr.cast(F32, d + 1))
    step = Node.assign(total.name, total + weight * Expr.load(source, j * columns + d))
    work += [Node.loop_for(j.name, 0, length, [step]), Node.store(out, row * columns + d, total)]
    if not is_shared and draft.chance(0.2):
        work.append(Node.store(slices, own + d % length, total))
    return [fill, *[Node.barrier()] * is_shared, Node.loop_for(d.name, 0, columns, work)]


def checksum(draft: Draft) -> list[Node]:
    """Running sums modulo a constant, by a few invocations that may all do the same."""
    draft.line(1, 32, 64)
    count, length = draft.one_of(1, 1, 3, 40), draft.size(3000)
    row = draft.one_of(Expr.gid_x(), Expr.u32(0))
    modulus, k = draft.one_of(3, 255, 65521, 65521, 1_000_003, 2**31 - 1), ir.Var("k")
    source = draft.input(U32, draft.one_of(draft.noise(length), draft.noise(length) | 0xFFFFF))
    out, tally = draft.output(U32, 2 * count), draft.output(U32, 4, atomic=True)
    work: list[Node] = []
    low, high = (draft.let(work, "sum", draft.one_of(0, 1, 2, modulus - 1, modulus)) for _ in "ab")
    item = Expr.load(source, k) & draft.one_of(1, 0xFF, 0xFF, 0xFFFF, 0xFFFFF)
    following = draft.one_of(high + low, high + low, high + item * 3, high * 2 + low, high ^ low)
    steps: list[Node] = [
        Node.assign(low.name, (low + item) % modulus),
        Node.assign(high.name, following % draft.one_of(modulus, modulus, modulus, 251)),
    ]
    if draft.chance(0.3):
        update = ir.Atomic(draft.one_of(*COMMUTATIVE), tally, item % 4, None, k)
        steps.append(Node.let_bind("unused", update))
    work.append(Node.loop_for(k.name, draft.one_of(0, 0, 5), _trips(draft, length, row), steps))
    work += [Node.store(out, row * 2, low), Node.store(out, row * 2 + 1, high)]
    return draft.guard(Expr.gid_x(), draft.length(out, 2 * count) // 2, work)
