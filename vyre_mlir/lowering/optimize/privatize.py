"""Privatisation of atomics: each workgroup accumulates into its own copy of a small buffer."""

import dataclasses

from vyre_mlir.dialect.kernel_ops import FLOAT_KINDS
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.effects import MASK, accumulation_kind, word_bytes
from vyre_mlir.lowering.analysis.ranges import Facts
from vyre_mlir.lowering.convert.elements import Operator
from vyre_mlir.lowering.editing import move_here, tidy
from vyre_mlir.lowering.kernel import (
    binding_of,
    extents_of,
    most_groups,
    remark,
    stages,
    target_of,
    threads_of,
)
from vyre_mlir.lowering.optimize.geometry import (
    code_of,
    count_groups,
    gather_ids,
    relaunch,
    threads_cooperate,
    threads_to_fill_device,
    total_threads,
)
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.walk import at_end, at_start, before, body, nested, users

_PASS = "vyre-privatize-atomics"
_GROUPS_PER_UNIT = 2  # How many workgroups a compute unit needs to stay busy.
_MERGES_PER_UNIT = 64  # Many more atomics on one word would delay a GPU's loads.
_GUESSED_BINS = (
    1024  # For a buffer sized at run time. Later words are updated in the buffer itself.
)


def _updates_of(words: ir.Value) -> list[ir.Operation]:
    return [op for op in users(words) if op.name == "vyre.update"]


def _bins_for(stage: ir.Operation, binding: ir.Operation) -> int:
    """How many words at the start of a buffer get a private copy."""
    facts, unit = Facts(stage), word_bytes(binding.result)
    declared = binding_of(binding).bytes // unit
    reach = max(map(facts.reach, _updates_of(binding.result)))
    room = target_of(stage).max_shared_bytes // 2 // unit
    return max(min(reach, declared or (reach if reach <= room else _GUESSED_BINS)), 1)


def _groups_for(stage: ir.Operation, bins: int) -> int:
    """As many workgroups as the device runs at once, or more if merging their bins is cheap.

    A GPU spreads many short workgroups evenly, while a few long ones leave it half idle at the end.
    """
    target = target_of(stage)
    operators = map(Operator.of, nested(stage, "vyre.update"))
    are_cheap = target.is_simt and all(operator.is_native for operator in operators)
    affordable = target.compute_units * _MERGES_PER_UNIT // bins if are_cheap else 0
    # Each workgroup keeps at least two turns, so that `vyre-hoist-atomics` has a loop to work on.
    two_turns_each = -(-most_groups(stage) // 2)
    return max(target.compute_units * _GROUPS_PER_UNIT, min(affordable, two_turns_each))


def _take_turns(stage: ir.Operation, groups: int) -> None:
    """Launch only `groups` workgroups, each of which loops over several of the original ones."""
    extent = extents_of(stage)[0]
    if most_groups(stage) <= groups or extent.times != 1:
        return
    old, code = gather_ids(stage).group, code_of(stage)

    def run_group(group: ir.Value) -> None:
        old.replace_all_uses_with(group)
        move_here(code)

    with at_end(body(stage)):
        count = count_groups(extent)
        if target_of(stage).is_simt:
            build.loop(build.group(), count, run_group, step=groups)
        else:  # A CPU core reads memory fastest in order, so it takes consecutive workgroups.
            share = build.div_up(count, groups)
            first = build.mul(build.group(), share)
            end = build.add(build.min_(first, build.sub(count, share)), share)
            build.loop(first, end, run_group)
    fewer = dataclasses.replace(extent, least=min(extent.least, groups), most=groups)
    relaunch(stage, threads_of(stage), fewer)


def _privatize(stage: ir.Operation, words: ir.Value, operator: Operator, count: int) -> None:
    kind, threads = operator.kind, threads_of(stage)
    identity = build.identity(kind, words)
    on_bins = Operator(kind, is_partial=kind in FLOAT_KINDS)
    updates = [op for op in _updates_of(words) if Operator.of(op) == operator]

    def clear(index: ir.Value, exists: ir.Value) -> None:
        build.write(bins, index, identity, exists)

    def merge(index: ir.Value, exists: ir.Value) -> None:
        # No bounds check is needed: a bin past the end of the buffer still holds the identity.
        total = build.read(bins, index, exists)
        changed = build.and_(exists, build.compare("ne", total, identity))
        operator.emit(words, index, total, changed)

    with at_start(body(stage)):
        bins = build.shared(count, dirty=True, wide=build.is_wide(words))
        build.for_each_word(count, threads, clear)
        build.sync()
    for op in updates:
        _, index, mask, value = op.operands
        with before(op):
            private = build.less(index, count)
            on_bins.emit(bins, index, value, build.and_(mask, private))
            op.operands[MASK] = build.and_(mask, build.not_(private))
    with at_end(body(stage)), updates[0].location:
        build.sync()
        build.for_each_word(count, threads, merge)


def _small_accumulators(stage: ir.Operation) -> list[tuple[ir.Value, Operator, int]]:
    """The buffers to privatise, each with its operator and its number of bins.

    A bin is a whole word, so a buffer of narrow elements has bins for each position in its words.
    """
    room, found = target_of(stage).max_shared_bytes // 2, []
    for binding in nested(stage, "vyre.binding"):
        if accumulation_kind(binding.result, stage):
            operators = dict.fromkeys(map(Operator.of, _updates_of(binding.result)))
            count = _bins_for(stage, binding)
            if (size := count * len(operators) * word_bytes(binding.result)) <= room:
                found += [(binding.result, operator, count) for operator in operators]
                room -= size
            else:
                name = binding_of(binding).name
                remark(stage, _PASS, f"{name!r} is too long for workgroup memory")
    return found


@named_pass(_PASS)
def privatize_atomics(module: ir.Operation) -> None:
    """Gives each workgroup a private copy of a small buffer of accumulators, and merges it once.

        atomic_add(bins[k], 1)    =>    private = workgroup memory; barrier
                                        atomic_add(private[k], 1); barrier
                                        atomic_add(bins[b], private[b]) for each bin b

    This is right when the stage touches the buffer only through atomics of one commutative kind,
    and uses none of their results. Fewer workgroups are launched, so there is less to merge.
    Floats are added in another order, and as `f32` even if the elements are narrower.
    """
    for stage in stages(module):
        is_busy = total_threads(stage) * 8 >= threads_to_fill_device(stage)
        if not is_busy or threads_cooperate(stage) or nested(stage, "vyre.launched"):
            continue
        if accumulators := _small_accumulators(stage):
            _take_turns(stage, _groups_for(stage, sum(count for *_, count in accumulators)))
            for words, operator, count in accumulators:
                _privatize(stage, words, operator, count)
                remark(stage, _PASS, f"{count:,} accumulators live in workgroup memory")
            tidy(stage)
            fold_stage(stage)
