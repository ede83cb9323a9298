"""Turns a thread's accesses to neighbouring bytes and halves into accesses to whole words."""

import itertools
from collections import defaultdict
from functools import reduce

from vyre_mlir.artifact.versions import WORD
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.affine import QUOTIENTS, REMAINDERS, Affine, divisor_of
from vyre_mlir.lowering.analysis.effects import ACCESSES, MASK, STORED, WORDS, is_pure
from vyre_mlir.lowering.analysis.polynomials import Polynomials
from vyre_mlir.lowering.analysis.ranges import is_word
from vyre_mlir.lowering.convert.elements import Operator
from vyre_mlir.lowering.editing import tidy
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD
from vyre_mlir.lowering.walk import (
    before,
    blocks,
    body,
    children,
    erase,
    is_unused,
    known,
    nested,
    producer,
    setting,
)

_PASS = "vyre-merge-narrow"


def _split_shifts(block: ir.Block, forms: Polynomials, quotients: dict[object, ir.Value]) -> int:
    """Rewrite `(16t + 6) >> 2` as `(16t >> 2) + 1`, and `(16t + 6) & 3` as 2. Both hold if it wraps."""
    quotients, count = dict(quotients), 0
    for op in children(block):
        count += sum(_split_shifts(inner, forms, quotients) for inner in blocks(op))
        if op.name not in (*QUOTIENTS, *REMAINDERS) or not is_word(op.result):
            continue
        divisor, form = divisor_of(op) or 0, forms(op.operands[0])
        grain = min(forms.alignment(Affine(form.weights)), QUAD * divisor)
        if divisor.bit_count() != 1 or not 1 < divisor <= grain:
            continue
        rest, count = form.offset % grain, count + 1
        with before(op):
            if op.name in REMAINDERS:
                op.result.replace_all_uses_with(build.constant(rest % divisor))
                continue
            if (key := (form.terms, form.offset - rest, divisor)) not in quotients:
                quotients[key] = build.div(build.sub(op.operands[0], rest), divisor)
            op.result.replace_all_uses_with(build.add(quotients[key], rest // divisor))
    return count


def _stored_bits(clear: ir.Operation, placed: ir.Value) -> int:
    """The bits that `and (placed | kept)` and then `or placed` store, as a narrow store does."""
    op, number = producer(clear.operands[STORED]), known(clear.operands[STORED])
    if op and op.name == "arith.ori" and op.operands[0] == placed:
        kept = known(op.operands[1])
    else:
        kept = None if number is None or known(placed) is None else number & ~(known(placed) or 0)
    return WORD - 1 - kept if kept else 0


def _merge_word(atomics: list[ir.Operation]) -> bool:
    """Replace the atomics on one word by a store, if together they leave none of its old bits."""
    kinds = [setting(op, "kind") for op in atomics]
    pairs = itertools.combinations(zip(kinds, atomics, strict=True), 2)
    pieces = (
        _stored_bits(clear, fill.operands[STORED])
        for (first, clear), (second, fill) in pairs
        if (first, second) == ("and", "or")
    )
    if reduce(int.__or__, pieces, 0) != WORD - 1:
        return False
    with before(atomics[-1]):
        word = build.constant(0)
        for kind, op in zip(kinds, atomics, strict=True):
            word = build.combine(kind, word, op.operands[STORED])
        words, index, mask, _ = atomics[-1].operands
        build.write(words, index, word, mask)
    for op in atomics:
        erase(op)
    return True


def _merge_stores(block: ir.Block) -> int:
    """Only the accesses of a buffer's own pieces may come between those that are merged."""
    pending: dict[ir.Value, dict[object, list[ir.Operation]]] = defaultdict(
        lambda: defaultdict(list)
    )
    words: list[list[ir.Operation]] = []
    for op in children(block):
        is_half = op.name == "vyre.update" and Operator.of(op) in (Operator("and"), Operator("or"))
        if is_half and is_unused(op.result):
            atomics = pending[op.operands[WORDS]][tuple(op.operands[: MASK + 1])]
            words += [] if atomics else [atomics]
            atomics.append(op)
        elif op.name in ACCESSES:
            pending.pop(op.operands[WORDS], None)
        elif not is_pure(op):
            pending.clear()
    return sum(map(_merge_word, words))


@named_pass(_PASS)
def merge_narrow(module: ir.Operation) -> None:
    """Loads and stores whole words where a thread has all of their bytes or halves.

        out[4t + c] = v[c], as two atomics, for c in 0..3    =>    word[t] = v[0] | v[1] << 8 | ...

    The place of each element in its word becomes a constant, so the loads of one word merge. A word
    that a thread stores whole needs no atomics: no other thread can use any part of it without a
    race.
    """
    for stage in stages(module):
        if _split_shifts(body(stage), Polynomials(), {}):
            tidy(stage)
        holders = dict.fromkeys(op.block for op in nested(stage, "vyre.update"))
        if count := sum(map(_merge_stores, holders)):
            remark(stage, _PASS, f"{count} words of narrow elements are stored whole")
            tidy(stage)
