"""Merges accesses to neighbouring words into 128-bit ones."""

from collections import defaultdict

from vyre_mlir.artifact.plan import Role
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import binding_of, remark, stages
from vyre_mlir.lowering.optimize.affine import Affine, Forms
from vyre_mlir.lowering.optimize.editing import tidy
from vyre_mlir.lowering.optimize.effects import (
    ACCESSES,
    ATOMICS,
    EFFECTS,
    INDEX,
    LOADS,
    MASK,
    STORED,
    WORDS,
    is_shared,
    is_wide,
)
from vyre_mlir.lowering.optimize.geometry import runs_on_gpu
from vyre_mlir.lowering.optimize.variance import results_of
from vyre_mlir.lowering.walk import before, children, definition, nested, setting, users

_PASS = "vyre-widen-accesses"
QUAD = 4

# Each access with its index, in program order.
Run = list[tuple[ir.Operation, Affine]]


def _has_quads(words: ir.Value) -> bool:
    """Workgroup memory has one type, so it must be whole quads, on whose parts no atomic works."""
    if not is_shared(words):
        return True
    is_plain = all(op.name not in ATOMICS for op in users(words))
    return is_plain and setting(definition(words), "count") % QUAD == 0


def _runs(block: ir.Block, forms: Forms, buffers: set[ir.Value]) -> list[Run]:
    """Accesses of one kind to one aligned quad, that can all move to one place."""
    runs: dict[tuple[object, ...], Run] = defaultdict(list)
    # A buffer's accesses may pass each other only within an epoch: a series of loads, or of stores
    # under one mask that are a constant distance apart.
    epochs: dict[ir.Value, tuple[int, object]] = {}
    for position, op in enumerate(children(block)):
        if op.name in ("vyre.write", *LOADS) and not is_wide(op):
            words, mask, form = op.operands[WORDS], op.operands[MASK], forms(op.operands[INDEX])
            series = (mask, form.terms) if op.name == "vyre.write" else None
            if words not in epochs or epochs[words][1] != series:
                epochs[words] = position, series
            if words in buffers and all(w % QUAD == 0 for w in form.weights.values()):
                epoch = -1 if op.name == "vyre.fetch" else epochs[words][0]
                any_mask = epoch < 0 and binding_of(definition(words)).role is Role.INPUT
                key = epoch, words, None if any_mask else mask, form.terms, form.offset // QUAD
                runs[key].append((op, form))
        elif op.name != "vyre.fetch" and nested(op, *EFFECTS):
            epochs.clear()
    return list(runs.values())


def _quad_index(op: ir.Operation, form: Affine) -> ir.Value:
    return build.sub(op.operands[INDEX], form.offset % QUAD)


def _merge_loads(run: Run) -> bool:
    """If one word of an aligned quad may be loaded then all may: buffers are padded to quads."""
    first = run[0][0]
    if len({form.offset for _, form in run}) < 2:
        return False
    words, _, mask = first.operands
    masks_differ = any(op.operands[MASK] != mask for op, _ in run)
    with before(first):
        index = _quad_index(*run[0])
        if masks_differ:
            mask = build.less(index, build.div_up(build.extent(words, unit=1), 4))
        quad = build.emit(first.name, ir.VectorType.get([QUAD], index.type), words, index, mask)
    for op, form in run:
        with before(op):
            word = build.element(quad, form.offset % QUAD)
            kept = build.select(op.operands[MASK], word, 0) if masks_differ else word
        op.result.replace_all_uses_with(kept)
    return True


def _merge_stores(run: Run) -> bool:
    stored = {form.offset % QUAD: op.operands[STORED] for op, form in run}
    if len(stored) < QUAD:
        return False
    last = run[-1][0]
    with before(last):
        quad = build.vector([stored[position] for position in range(QUAD)])
        build.write(last.operands[WORDS], _quad_index(*run[-1]), quad, last.operands[MASK])
    return True


@named_pass(_PASS)
def widen_accesses(module: ir.Operation) -> None:
    """Turns accesses to the words of an aligned quad into one `vector<4xi32>` access.

    It is right when the indices differ by constants, their shared part is a multiple of 4, and
    nothing between them can touch those words. Only loads from an input may differ in their masks.
    """
    for stage in filter(runs_on_gpu, stages(module)):
        forms, merged, count = Forms(), [], 0
        buffers = set(filter(_has_quads, results_of(stage, "vyre.binding", "vyre.shared")))
        blocks = {op.block: None for op in nested(stage, *ACCESSES)}
        for run in [run for block in blocks for run in _runs(block, forms, buffers)]:
            if (_merge_stores if run[0][0].name == "vyre.write" else _merge_loads)(run):
                merged += [op for op, _ in run]
                count += 1
        for op in merged:
            op.erase()
        if merged:
            remark(stage, _PASS, f"{len(merged)} accesses became {count} of 128 bits")
            tidy(stage)
