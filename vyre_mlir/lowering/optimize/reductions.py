"""Recognises the integer reductions that a loop carries, and turns them into atomics."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import threads_of
from vyre_mlir.lowering.optimize.affine import Forms
from vyre_mlir.lowering.optimize.cutting import scratch, scratch_name, stage_of
from vyre_mlir.lowering.optimize.domains import Domain, first_thread_can_stand_in
from vyre_mlir.lowering.optimize.editing import is_inside, yielded
from vyre_mlir.lowering.optimize.effects import ATOMICS, STORES
from vyre_mlir.lowering.optimize.geometry import gather_ids
from vyre_mlir.lowering.optimize.ranges import is_word
from vyre_mlir.lowering.optimize.variance import dependents
from vyre_mlir.lowering.walk import (
    at_start,
    before,
    body,
    known,
    nested,
    producer,
    setting,
    terminator,
)

# No atomic multiplies.
_KINDS = {name: kind for kind, (name, _) in build.REDUCTIONS.items() if kind != "mul"}


def _sources(value: ir.Value) -> list[ir.Value] | None:
    """The values of which `value` is one or another, if it only chooses."""
    op = producer(value)
    holder = op or value.owner.owner.operation
    if holder.name == "scf.for":
        position = value.result_number if op else value.arg_number - 1
        return (
            [holder.operands[3 + position], yielded(body(holder))[position]]
            if position >= 0
            else None
        )
    if holder.name == "scf.if":
        return [yielded(body(holder, arm))[value.result_number] for arm in (0, 1)]
    return list(holder.operands)[1:] if holder.name == "arith.select" else None


def _kind(loop: ir.Operation, position: int) -> str | None:
    """The one operator that takes a carried value round the loop, if nothing else sees it."""
    argument = body(loop).arguments[position + 1]
    chain = {value for value in dependents([argument]) if is_inside(value, loop)}
    kinds = set()
    for value in chain - {argument}:
        op = producer(value)
        if op and op.name in _KINDS and sum(operand in chain for operand in op.operands) == 1:
            kinds.add(_KINDS[op.name])
        elif not chain.issuperset(_sources(value) or [None]):
            return None
    for use in (use for value in chain for use in value.uses):
        user, number = use.owner.operation, use.operand_number
        first_passed = {"arith.select": 1, "scf.for": 3, "scf.yield": 0}.get(user.name)
        if user.name not in _KINDS and (first_passed is None or number < first_passed):
            return None
        if user == terminator(body(loop)) and number != position:
            return None
    returns = yielded(body(loop))[position] in chain
    return kinds.pop() if len(kinds) == 1 and returns and is_word(argument) else None


def reduction_kinds(loop: ir.Operation) -> list[str] | None:
    """The kind of each value that the loop carries, if all are integer reductions."""
    kinds = [_kind(loop, position) for position in range(len(loop.results))]
    if not all(kinds) or (kinds and nested(loop, *ATOMICS)):
        return None
    return [kind for kind in kinds if kind]


def _adds_nothing_unless(match: ir.Value, value: ir.Value, total: ir.Value, kind: str) -> bool:
    """Whether `value` is `total` or the identity wherever `match` is false."""
    (name, identity), op = build.REDUCTIONS[kind], producer(value)
    if value == total or known(value) == identity:
        return True
    if op and op.name == name:
        return all(_adds_nothing_unless(match, part, total, kind) for part in op.operands)
    if not op or not len(op.operands) or op.operands[0] != match:
        return False
    if op.name in ("arith.select", "scf.if"):
        return _adds_nothing_unless(match, (_sources(value) or [])[1], total, kind)
    return op.name == "arith.extui" and identity == 0


def find_key(loop: ir.Operation, kind: str, domain: Domain) -> tuple[ir.Value, ir.Value] | None:
    """Where each thread sums the items whose key is its id: that test, and the key."""
    stage = stage_of(loop)
    ids, forms = gather_ids(stage), Forms()
    mine = ids.flat(threads_of(stage)) if domain.groups > 1 else forms(ids.lane)
    varying, total = dependents([ids.lane, ids.group]), body(loop).arguments[1]
    tests = [
        op
        for op in nested(loop)[:-1]
        if any(value in varying and not is_inside(value, loop) for value in op.operands)
    ]
    if (
        len(tests) != 1
        or nested(loop, *STORES)
        or (domain.groups > 1 and domain.lanes != threads_of(stage))
    ):
        return None
    [test] = tests
    if test.name != "arith.cmpi" or setting(test, "predicate") or test.block != body(loop):
        return None
    keys = [value for value in test.operands if value not in varying]
    is_lookup = (
        len(keys) == 1
        and any(forms(value) == mine for value in test.operands)
        and first_thread_can_stand_in(test, [ids.lane, ids.group])
        and _adds_nothing_unless(test.result, yielded(body(loop))[0], total, kind)
    )
    return (test.result, keys[0]) if is_lookup else None


def carry_in_memory(
    loop: ir.Operation, kinds: list[str], domain: Domain, key: tuple[ir.Value, ir.Value] | None
) -> None:
    """Keep each thread's totals in a scratch buffer, to which every iteration adds its own part.

    With a key, one thread's iterations add to the totals of all.
    """
    stage, end = stage_of(loop), terminator(body(loop))
    words = scratch(stage, scratch_name(stage, "totals"), domain.threads * len(kinds))

    def slot(position: int) -> ir.Value:
        thread = build.add(build.mul(build.group(), domain.lanes), build.lane())
        return build.add(thread, position * domain.threads)

    for position, kind in enumerate(kinds):
        with before(loop):
            build.write(words, slot(position), loop.operands[3 + position])
            identity = loop.operands[3 + position] = build.constant(build.REDUCTIONS[kind][1])
        body(loop).arguments[position + 1].replace_all_uses_with(identity)
        with before(end):
            index, mask = (
                (key[1], build.less(key[1], domain.threads)) if key else (slot(position), True)
            )
            build.update(kind, words, index, end.operands[position], mask)
        end.operands[position] = identity
        with ir.InsertionPoint.after(loop), loop.location:
            loop.results[position].replace_all_uses_with(build.read(words, slot(position)))
    if key:
        with at_start(body(loop)):
            key[0].replace_all_uses_with(build.constant(True))
