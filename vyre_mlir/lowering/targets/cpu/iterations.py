"""Finds lanes in scalar code: the iterations of a loop, as far as they are independent."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.targets.cpu import memory
from vyre_mlir.lowering.targets.cpu.flow import LAUNCH_VALUES, trip_count, work
from vyre_mlir.lowering.targets.cpu.lanes import Slot, lane_loop
from vyre_mlir.lowering.targets.cpu.widths import HOT_WORK
from vyre_mlir.lowering.walk import (
    at_start,
    before,
    body,
    children,
    known,
    nested,
)

_BATCH = 64
_LEAST_TRIPS = 16
_COSTLY = 24  # In ops. A cheaper value is not worth its way through memory.
_MOST_SLOTS = 8


def _is_plain(op: ir.Operation, may_read: bool) -> bool:
    """Whether an op is scalar, and has no effect."""
    if any(isinstance(value.type, ir.VectorType) for value in (*op.operands, *op.results)):
        return False
    if op.name == "vyre.read":
        return may_read
    return bool(op.name.startswith(("arith.", "math.", "scf.", "vyre.fetch", *LAUNCH_VALUES)))


def _independent(loop: ir.Operation) -> tuple[list[ir.Operation], list[ir.Value]]:
    """The ops that need no earlier iteration, and those of their results that are worth keeping."""
    may_read = not any(map(memory.may_write, nested(loop)))
    serial = set(body(loop).arguments[1:])
    ops, costs, wanted = [], dict[ir.Value, int](), dict[ir.Value, None]()
    for op in children(body(loop)):
        parts = nested(op)
        inputs = list(dict.fromkeys(value for part in parts for value in part.operands))
        is_plain = len(op.results) > 0 and all(_is_plain(part, may_read) for part in parts)
        if is_plain and serial.isdisjoint(inputs):
            ops.append(op)
            cost = work(op) + max((costs.get(value, 0) for value in inputs), default=0)
            costs.update(dict.fromkeys(op.results, cost))
        else:
            serial.update(op.results)
            wanted.update((value, None) for value in inputs if costs.get(value, 0) >= _COSTLY)
    return ops, list(wanted)


def _run_ahead(
    ops: list[ir.Operation],
    slots: dict[ir.Value, Slot],
    copies: dict[ir.Value, ir.Value],
    lane: ir.Value,
) -> None:
    for op in ops:
        clone = op.clone().operation
        for part in nested(clone):
            for position, value in enumerate(part.operands):
                if value in copies:
                    part.operands[position] = copies[value]
        copies.update(zip(op.results, clone.results, strict=True))
    for value, slot in slots.items():
        slot.save(lane, copies[value])


def _batch(
    stage: ir.Operation, loop: ir.Operation, ops: list[ir.Operation], wanted: list[ir.Value]
) -> None:
    start, stop, _, *initial = loop.operands
    counter, trips = body(loop).arguments[0], trip_count(loop) or 0
    size = min(_BATCH, trips)
    slots = {value: Slot(stage, value.type, size) for value in wanted}
    followers = [
        (use.owner, use.operand_number, n) for n, x in enumerate(loop.results) for use in x.uses
    ]

    def run_batch(number: ir.Value, *carried: ir.Value) -> list[ir.Value]:
        first = build.add(start, build.mul(number, size))
        count = build.min_(build.sub(stop, first), size) if trips % size else build.constant(size)
        ahead = body(lane_loop(size))
        with at_start(ahead):
            lane = ahead.arguments[0]
            copies = {counter: build.add(first, lane)}
            build.branch(build.less(lane, count), lambda: _run_ahead(ops, slots, copies, lane))
        end = build.add(first, count)
        for position, value in enumerate([first, end, loop.operands[2], *carried]):
            loop.operands[position] = value
        ir.InsertionPoint.current.insert(loop.detach_from_parent())
        with at_start(body(loop)):
            for value, slot in slots.items():
                value.replace_all_uses_with(slot.load(build.sub(counter, first)))
        return list(loop.results)

    with before(loop):
        results = build.loop(0, -(-trips // size), run_batch, initial)
    for user, position, n in followers:
        user.operands[position] = results[n]


@named_pass("vyre-loop-over-iterations")
def loop_over_iterations(module: ir.Operation) -> None:
    """Computes ahead, in a lane loop, what a long scalar loop needs no earlier iteration for.

    The loop then runs in batches, and keeps only its effects and what it carries. Their order does
    not change, so float sums stay exact. This pass follows `vyre-vectorize-lanes`, which has to run
    again after it.
    """
    for stage in stages(module):
        for loop in nested(stage, "scf.for"):
            is_counted = known(loop.operands[2]) == 1 and loop.operands[0].type == build.int_type()
            is_long = (trip_count(loop) or 0) >= _LEAST_TRIPS and "unsignedCmp" in loop.attributes
            if is_counted and is_long and work(loop) >= HOT_WORK // _BATCH:
                ops, wanted = _independent(loop)
                if 0 < len(wanted) <= _MOST_SLOTS:
                    _batch(stage, loop, ops, wanted)
                    remark(stage, "vyre-loop-over-iterations", "a scalar loop runs in SIMD batches")
