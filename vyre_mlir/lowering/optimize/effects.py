"""Analysis: what an op does to which buffers, and roughly what it costs."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.walk import body, children, definition, known, nested, users

LOADS = ("vyre.fetch", "vyre.read")
ATOMICS = ("vyre.update", "vyre.swap_if")
STORES = ("vyre.write", *ATOMICS)
ACCESSES = (*LOADS, *STORES)
SUBGROUP_OPS = ("vyre.exchange", "vyre.combine", "vyre.vote")
COLLECTIVE = ("vyre.sync", *SUBGROUP_OPS)
EFFECTS = ("vyre.read", *STORES, *COLLECTIVE)
LOOPS = ("scf.for", "scf.while")
WORDS, INDEX, MASK, STORED = range(4)  # The operands of an access.

_DIVISIONS = ("arith.divui", "arith.remui", "arith.divsi", "arith.remsi")
_TRANSCENDENTALS = "exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh sqrt rsqrt"
COSTLY = 16
_COSTS = {
    **dict.fromkeys(("arith.constant", "arith.bitcast", "scf.yield", "vyre.binding"), 0),
    **dict.fromkeys(ACCESSES, 4),
    **dict.fromkeys(("arith.divf", *(f"math.{name}" for name in _TRANSCENDENTALS.split())), COSTLY),
}
_USUAL_TRIPS = 16


def is_shared(words: ir.Value) -> bool:
    return bool(definition(words).name == "vyre.shared")


def is_wide(access: ir.Operation) -> bool:
    moved = access.operands[STORED] if access.name == "vyre.write" else access.result
    return isinstance(moved.type, ir.VectorType)


def is_pure(op: ir.Operation) -> bool:
    return op.name not in EFFECTS if not len(op.regions) else not nested(op, *EFFECTS)


def is_speculatable(op: ir.Operation) -> bool:
    """Whether an op may run where the conditions around it are false.

    A load or a division may have lost its guard to one of those conditions.
    """
    if op.name in _DIVISIONS:
        return known(op.operands[1]) is not None
    return op.name != "vyre.fetch" and not len(op.regions) and is_pure(op)


def is_unused(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is None


def accumulation_kind(words: ir.Value, scope: ir.Operation) -> str | None:
    """The kind of atomic, if `scope` only accumulates into a buffer and never looks at it."""
    accesses = [op for op in nested(scope, *ACCESSES) if op.operands[WORDS] == words]
    observed = any(op.name in ATOMICS and not is_unused(op.result) for op in users(words))
    if observed or any(op.name != "vyre.update" for op in accesses):
        return None
    kinds = {str(op.attributes["kind"].value) for op in accesses}
    return kinds.pop() if len(kinds) == 1 and "exchange" not in kinds else None


def constant_trips(loop: ir.Operation) -> int | None:
    """The trip count of an `scf.for` with constant bounds and the step 1."""
    if not counts_by_one(loop):
        return None
    start, stop = map(known, loop.operands[:2])
    return None if start is None or stop is None else max(stop - start, 0)


def counts_by_one(op: ir.Operation) -> bool:
    return op.name == "scf.for" and "unsignedCmp" in op.attributes and known(op.operands[2]) == 1


def block_cost(block: ir.Block) -> int:
    return sum(map(cost, children(block)))


def cost(op: ir.Operation) -> int:
    """About how many instructions one thread spends on an op."""
    if op.name in LOOPS:
        trips = constant_trips(op)
        return (_USUAL_TRIPS if trips is None else trips) * block_cost(body(op, -1))
    inner = sum(block_cost(block) for region in op.regions for block in region.blocks)
    return _COSTS.get(op.name, 1) + inner


def size(op: ir.Operation) -> int:
    """About how many instructions an op compiles to."""
    return sum(_COSTS.get(each.name, 1) for each in nested(op))
