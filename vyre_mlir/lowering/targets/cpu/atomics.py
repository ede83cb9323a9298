"""Atomics on the CPU. A scalar one becomes `llvm` ops, and a vector becomes a few scalar ones."""

from collections.abc import Callable, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.editing import rebuild
from vyre_mlir.lowering.targets.cpu import memory, simd
from vyre_mlir.lowering.walk import definition, is_unused, known, setting

# LLVM's numbers for the operations of `atomicrmw`, and for the relaxed ordering that GPUs use too.
_OPERATIONS = {"exchange": 0, "add": 1, "and": 3, "or": 5, "xor": 6, "max": 9, "min": 10}
_RELAXED = 2
# These often leave the word unchanged, which a load can find out without owning the cache line.
_IDEMPOTENT = ("and", "or", "min", "max")
STAGING_ROWS = 4  # For each lane: the result, the index, and up to two operands.


def combine(kind: str, left: ir.Value, right: ir.Value) -> ir.Value:
    if kind == "exchange":
        return right
    return build.emit(build.REDUCTIONS[kind][0], left.type, left, right)


def _unshared(op: ir.Operation, at: ir.Value) -> ir.Value:
    """A word that no other core can reach needs only a plain load and store."""
    old, new = build.emit("llvm.load", build.int_type(), at), op.operands[3]
    if op.name == "vyre.swap_if":
        new = build.select(build.equal(old, op.operands[3]), op.operands[4], old)
    else:
        new = combine(setting(op, "kind"), old, new)
    build.create("llvm.store", [new, at])
    return old


def _locked(op: ir.Operation, at: ir.Value) -> ir.Value:
    word, value = build.int_type(), op.operands[3]
    if op.name == "vyre.swap_if":
        pair = ir.Type.parse("!llvm.struct<(i32, i1)>")
        orderings = {"success_ordering": _RELAXED, "failure_ordering": _RELAXED}
        both = build.emit("llvm.cmpxchg", pair, at, value, op.operands[4], **orderings)
        return build.emit("llvm.extractvalue", word, both, position=memory.field(0))
    kind = setting(op, "kind")

    def update() -> list[ir.Value]:
        code = _OPERATIONS[kind]
        return [build.emit("llvm.atomicrmw", word, at, value, bin_op=code, ordering=_RELAXED)]

    if kind not in _IDEMPOTENT:
        return update()[0]
    seen = build.emit("llvm.load", word, at, volatile_=ir.UnitAttr.get())
    is_unchanged = build.equal(combine(kind, seen, value), seen)
    return build.branch(is_unchanged, lambda: [seen], update, [word])[0]


def lower_atomic(op: ir.Operation, *, is_alone: bool) -> ir.Value:
    """A scalar `vyre.update` or `vyre.swap_if`. `is_alone` says that no other task is running."""
    words, index, mask = op.operands[:3]
    needs_lock = not is_alone and definition(words).name != "vyre.shared"

    def apply() -> list[ir.Value]:
        return [(_locked if needs_lock else _unshared)(op, memory.address(words, index))]

    if known(mask):
        return apply()[0]
    return build.branch(mask, apply, lambda: [0], [build.int_type()])[0]


def _for_each_lane(mask: ir.Value | None, width: int, visit: Callable[[ir.Value], None]) -> None:
    if mask is None:
        build.loop(0, width, visit)
        return

    def step(bits: ir.Value) -> list[ir.Value]:
        lane = build.emit("math.cttz", bits.type, bits)
        if width != 32:
            lane = build.convert("trunci" if width > 32 else "extui", lane, build.int_type())
        visit(lane)
        return [build.and_(bits, build.sub(bits, 1))]

    build.loop_while(lambda bits: build.compare("ne", bits, 0), step, [simd.mask_bits(mask)])


def lane_by_lane(
    op: ir.Operation,
    words: ir.Value,
    operands: Sequence[ir.Value],
    mask: ir.Value | None,
    staging: ir.Value,
) -> ir.Value:
    """Repeats an atomic for each active lane. `operands` are vectors of its index and values.

    A loop cannot index a register, so they go through the workgroup memory `staging`.
    """
    width = simd.width_of(operands[0])
    rows = [build.constant(n * width) for n in range(len(operands) + 1)]
    zeros = build.constant(0, operands[0].type)
    for row, vector in zip(rows, [zeros, *operands], strict=True):
        memory.store_lanes(staging, row, None, vector)

    def visit(lane: ir.Value) -> None:
        index, *values = (build.read(staging, build.add(row, lane)) for row in rows[1:])
        inputs = [words, index, build.constant(True), *values]
        old = rebuild(op, inputs)[0]
        if not is_unused(op.result):
            build.write(staging, lane, old)

    _for_each_lane(mask, width, visit)
    return memory.load_lanes(staging, rows[0], None, width)


def on_one_word(
    op: ir.Operation, words: ir.Value, index: ir.Value, values: ir.Value, mask: ir.Value | None
) -> ir.Value:
    """Makes one atomic for all the lanes, which have the same index.

    A prefix scan then gives each lane the old value that it would have seen in its turn.
    """
    kind, width = setting(op, "kind"), simd.width_of(values)
    identity = build.constant(build.REDUCTIONS[kind][1], values.type)
    if mask is not None:
        values = build.select(mask, values, identity)
    old = build.update(kind, words, index, simd.reduce(kind, values), simd.any_lane(mask))
    if is_unused(op.result):
        return identity

    def shifted(vector: ir.Value, by: int) -> ir.Value:
        return simd.shuffle(range(width - by, 2 * width - by), identity, vector)

    earlier = shifted(values, 1)
    for level in range(width.bit_length() - 1):
        earlier = combine(kind, earlier, shifted(earlier, 1 << level))
    seen = combine(kind, simd.broadcast(old, width), earlier)
    return seen if mask is None else build.select(mask, seen, 0)
