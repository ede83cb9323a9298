"""Moves atomics whose results nobody uses to workgroup memory, or to a register."""

import dataclasses
from collections import defaultdict
from functools import partial

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import (
    binding_of,
    extents_of,
    most_groups,
    remark,
    stages,
    target_of,
    threads_of,
)
from vyre_mlir.lowering.optimize.editing import (
    Renaming,
    carry_more,
    copy,
    is_inside,
    move_here,
    slice_of,
    statements,
    tidy,
)
from vyre_mlir.lowering.optimize.effects import (
    COLLECTIVE,
    INDEX,
    MASK,
    WORDS,
    accumulation_kind,
    is_speculatable,
)
from vyre_mlir.lowering.optimize.geometry import (
    code_of,
    count_groups,
    for_each_word,
    full_device,
    gather_ids,
    launch,
    runs_on_gpu,
    total_threads,
)
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.walk import at_start, before, body, nested, terminator, users

_PRIVATIZE, _HOIST = "vyre-privatize-atomics", "vyre-hoist-atomics"
_GROUPS_A_UNIT = 2
_MERGES_A_UNIT = 64  # Many more atomics on one word would hold up a GPU's loads.
_GUESSED_BINS = 1024  # For a buffer sized at run time. Words past these take the ordinary way.


def _bins_for(stage: ir.Operation, binding: ir.Operation) -> int:
    facts, declared = Facts(stage), binding_of(binding).bytes // 4
    updates = [op for op in users(binding.result) if op.name == "vyre.update"]
    reach = 1 + max(
        facts.at(op).assuming(op.operands[MASK]).range(op.operands[INDEX])[1] for op in updates
    )
    room = target_of(stage).max_shared_bytes // 8
    return max(min(reach, declared or (reach if reach <= room else _GUESSED_BINS)), 1)


def _groups_for(stage: ir.Operation, bins: int) -> int:
    """As many workgroups as the device holds, or more where merging their bins is cheap.

    A GPU deals short workgroups out evenly, while long ones leave it half idle at the end.
    """
    units = target_of(stage).compute_units
    affordable = units * _MERGES_A_UNIT // bins if runs_on_gpu(stage) else 0
    # With two turns each there is a loop, in which a thread's atomics can become one.
    return max(units * _GROUPS_A_UNIT, min(affordable, -(-most_groups(stage) // 2)))


def _take_turns(stage: ir.Operation, groups: int) -> None:
    """Launch only so many workgroups, and let each run several in turn."""
    extent = extents_of(stage)[0]
    if most_groups(stage) <= groups or extent.times != 1:
        return
    old, code = gather_ids(stage).group, code_of(stage)

    def run_group(group: ir.Value) -> None:
        old.replace_all_uses_with(group)
        move_here(code)

    with before(terminator(body(stage))):
        count = count_groups(extent)
        if runs_on_gpu(stage):
            build.loop(build.group(), count, run_group, step=groups)
        else:  # A core reads memory fastest in order.
            share = build.div_up(count, groups)
            first = build.mul(build.group(), share)
            end = build.add(build.min_(first, build.sub(count, share)), share)
            build.loop(first, end, run_group)
    fewer = dataclasses.replace(extent, least=min(extent.least, groups), most=groups)
    launch(stage, threads_of(stage), fewer)


def _privatize(stage: ir.Operation, words: ir.Value, kind: str, count: int) -> None:
    identity, threads = build.REDUCTIONS[kind][1], threads_of(stage)
    updates = [op for op in users(words) if op.name == "vyre.update"]

    for_each_bin = partial(for_each_word, count, threads)

    def merge(index: ir.Value, exists: ir.Value) -> None:
        # Only a word that is in bounds can have left the identity.
        total = build.read(bins, index, exists)
        changed = build.and_(exists, build.compare("ne", total, identity))
        build.update(kind, words, index, total, changed)

    with at_start(body(stage)):
        bins = build.shared(count, dirty=True)
        for_each_bin(lambda index, exists: build.write(bins, index, identity, exists))
        build.sync()
    for op in updates:
        _, index, mask, value = op.operands
        with before(op):
            private = build.less(index, count)
            build.update(kind, bins, index, value, build.and_(mask, private))
            op.operands[MASK] = build.and_(mask, build.not_(private))
    with before(terminator(body(stage))):
        build.sync()
        for_each_bin(merge)


def _small_accumulators(stage: ir.Operation) -> list[tuple[ir.Value, str, int]]:
    room, found = target_of(stage).max_shared_bytes // 8, []
    for binding in nested(stage, "vyre.binding"):
        if kind := accumulation_kind(binding.result, stage):
            if (count := _bins_for(stage, binding)) <= room:
                found.append((binding.result, kind, count))
                room -= count
            else:
                name = binding_of(binding).name
                remark(stage, _PRIVATIZE, f"{name!r} is too long for workgroup memory")
    return found


@named_pass(_PRIVATIZE)
def privatize_atomics(module: ir.Operation) -> None:
    """Gives each workgroup its own copy of a small buffer of accumulators, and merges it once.

    It is right when the stage touches the buffer only by atomics of one commutative kind, and
    uses none of their results.
    """
    for stage in stages(module):
        busy = total_threads(stage) * 8 >= full_device(stage)
        if not busy or nested(stage, "vyre.shared", "vyre.launched", *COLLECTIVE):
            continue
        if accumulators := _small_accumulators(stage):
            _take_turns(stage, _groups_for(stage, sum(count for *_, count in accumulators)))
            for words, kind, count in accumulators:
                _privatize(stage, words, kind, count)
                remark(stage, _PRIVATIZE, f"{count:,} accumulators live in workgroup memory")
            tidy(stage)
            fold_stage(stage)


def _accumulate(block: ir.Block, updates: list[ir.Value], kind: str, total: ir.Value) -> ir.Value:
    """Fold the atomics with these results into `total`, through a block; give the final total."""
    name, identity = build.REDUCTIONS[kind]
    for op in statements(block):
        if not any(each.result in updates for each in nested(op, "vyre.update")):
            continue
        if op.name == "vyre.update":
            _, _, mask, value = op.operands
            with before(op):
                total = build.emit(name, total.type, total, build.select(mask, value, identity))
        else:
            total = _thread_through(op, updates, kind, total)
    return total


def _thread_through(
    op: ir.Operation, updates: list[ir.Value], kind: str, total: ir.Value
) -> ir.Value:
    op = carry_more(op, [total])
    for block in (region.blocks[0] for region in op.regions):
        operands = terminator(block).operands
        operands[len(operands) - 1] = _accumulate(block, updates, kind, operands[len(operands) - 1])
    return op.results[len(op.results) - 1]


def _is_outside(loop: ir.Operation, value: ir.Value) -> bool:
    return not is_inside(value, loop)


def _hoist_from(loop: ir.Operation) -> bool:
    """Hoist one family of atomics that share a word which no iteration changes."""
    families: dict[tuple[ir.Value, ir.Value], list[ir.Operation]] = defaultdict(list)
    for op in nested(loop, "vyre.update"):
        families[op.operands[WORDS], op.operands[INDEX]].append(op)
    for (words, index), updates in families.items():
        recipe = slice_of([index], partial(_is_outside, loop))
        kind = accumulation_kind(words, loop)
        if kind and recipe is not None and all(map(is_speculatable, recipe)):
            identity, copies = build.REDUCTIONS[kind][1], Renaming()
            with before(loop):
                for op in recipe:
                    copy(op, copies)
                start = build.constant(identity)
            total = _thread_through(loop, [op.result for op in updates], kind, start)
            with ir.InsertionPoint.after(total.owner), total.location:
                changed = build.compare("ne", total, identity)
                build.update(kind, words, copies.get(index, index), total, changed)
            for op in updates:
                op.erase()
            return True
    return False


@named_pass(_HOIST)
def hoist_atomics(module: ir.Operation) -> None:
    """Turns the atomics that a loop makes on one word into a sum in a register, and one atomic.

    It is right when their kind is commutative, no atomic on the buffer has its result used, and
    the loop has no barrier and touches the buffer in no other way.
    """
    for stage in stages(module):
        hoisted = 0
        while any(
            _hoist_from(loop)
            for loop in reversed(nested(stage, "scf.for"))
            if not nested(loop, "scf.while", *COLLECTIVE)
        ):
            hoisted += 1
        if hoisted:
            remark(stage, _HOIST, f"{hoisted} atomics in loops became sums in registers")
            tidy(stage)
