"""Hoists atomics out of loops, by accumulating their operands in a register."""

from collections import defaultdict

from vyre_mlir.dialect.base import SideEffect
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import backward_slice
from vyre_mlir.lowering.analysis.effects import (
    INDEX,
    WORDS,
    accumulation_kind,
    is_speculatable,
    ops_with,
)
from vyre_mlir.lowering.convert.elements import Operator
from vyre_mlir.lowering.editing import Renaming, add_results, copy, tidy
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.walk import (
    after,
    before,
    blocks,
    definition,
    erase,
    is_inside,
    nested,
    results_of,
    statements,
    terminator,
)

_PASS = "vyre-hoist-atomics"


def _accumulate(block: ir.Block, updates: list[ir.Value], kind: str, total: ir.Value) -> ir.Value:
    """Add to `total` the operand of each atomic in `block` whose result is in `updates`."""
    identity = build.REDUCTIONS[kind][1]
    for op in statements(block):
        if not any(result in updates for result in results_of(op, "vyre.update")):
            continue
        if op.name == "vyre.update":
            _, _, mask, value = op.operands
            with before(op):
                total = build.combine(kind, total, build.select(mask, value, identity))
        else:
            total = _accumulate_through(op, updates, kind, total)
    return total


def _accumulate_through(
    op: ir.Operation, updates: list[ir.Value], kind: str, total: ir.Value
) -> ir.Value:
    """Pass the total into a loop or a branch, accumulate there, and return what comes out."""
    op = add_results(op, [total])
    for block in blocks(op):
        operands = terminator(block).operands
        last = len(operands) - 1
        operands[last] = _accumulate(block, updates, kind, operands[last])
    return op.results[len(op.results) - 1]


def _hoist_from(loop: ir.Operation) -> bool:
    """Hoist the atomics on one word whose index is loop-invariant, and say if there were any."""
    by_word: dict[tuple[ir.Value, ir.Value, Operator], list[ir.Operation]] = defaultdict(list)
    for op in nested(loop, "vyre.update"):
        by_word[op.operands[WORDS], op.operands[INDEX], Operator.of(op)].append(op)
    for (words, index, operator), updates in by_word.items():
        index_ops = backward_slice([index], lambda value: not is_inside(value, loop))
        kind = accumulation_kind(words, loop)
        if kind and index_ops is not None and all(map(is_speculatable, index_ops)):
            identity, copies = build.REDUCTIONS[kind][1], Renaming()
            with before(loop):
                for op in index_ops:
                    copy(op, copies)
                start = build.constant(identity)
            total = _accumulate_through(loop, [op.result for op in updates], kind, start)
            with after(definition(total)):
                # If no atomic ran, the index may be out of bounds, and the total is the identity.
                changed = build.compare("ne", total, identity)
                operator.emit(words, copies.get(index, index), total, changed)
            for op in updates:
                erase(op)
            return True
    return False


@named_pass(_PASS)
def hoist_atomics(module: ir.Operation) -> None:
    """Replaces the atomics that a loop makes on one word by a sum in a register and one atomic.

        for j: atomic_add(out[0], x[j])    =>    for j: total += x[j]
                                                 atomic_add(out[0], total)

    This is right when the atomics are commutative, no atomic on the buffer has its result used,
    and the loop neither has a barrier nor touches the buffer in another way. Floats are added in
    another order, and as `f32` even if the elements are narrower.
    """
    for stage in stages(module):
        hoisted = 0
        while any(
            _hoist_from(loop)
            for loop in reversed(nested(stage, "scf.for"))
            if not nested(loop, "scf.while") and not ops_with(loop, SideEffect.CONVERGE)
        ):
            hoisted += 1
        if hoisted:
            remark(stage, _PASS, f"{hoisted} atomics in loops became sums in registers")
            tidy(stage)
