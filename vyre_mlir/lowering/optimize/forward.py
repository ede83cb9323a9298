"""Keeps in registers what a thread has just stored or read."""

from dataclasses import dataclass

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.optimize.affine import Forms, Terms
from vyre_mlir.lowering.optimize.editing import tidy
from vyre_mlir.lowering.optimize.effects import (
    EFFECTS,
    INDEX,
    MASK,
    STORED,
    STORES,
    WORDS,
    is_wide,
)
from vyre_mlir.lowering.optimize.geometry import gather_ids, runs_on_gpu
from vyre_mlir.lowering.walk import before, body, children, known, nested, users

_PASS = "vyre-forward-memory"


@dataclass
class _Cell:
    """A word whose value the thread knows, and its store if nothing can have seen that yet."""

    value: ir.Value
    store: ir.Operation | None = None


class _Forwarder:
    def __init__(self, stage: ir.Operation) -> None:
        self._own = frozenset({(gather_ids(stage).lane, 1)})
        self._forms = Forms()
        # On the CPU a value crosses a barrier through memory anyway.
        arrays = nested(stage, "vyre.shared") if runs_on_gpu(stage) else []
        self._owned = {op.result for op in arrays if self._is_owned(op.result)}
        self.dead: list[ir.Operation] = []

    def _place(self, op: ir.Operation) -> tuple[Terms, int]:
        form = self._forms(op.operands[INDEX])
        return form.terms, form.offset

    def _is_owned(self, words: ir.Value) -> bool:
        """Whether each lane writes only the word of its number, which then outlasts barriers."""
        return all(self._place(op) == (self._own, 0) for op in users(words) if op.name in STORES)

    def run(self, block: ir.Block) -> None:
        # Words at a constant distance cannot overlap, so each buffer keeps one such family.
        families: dict[ir.Value, dict[Terms, dict[int, _Cell]]] = {}
        for op in children(block):
            if op.name in ("vyre.read", "vyre.write") and not is_wide(op):
                family = families.setdefault(op.operands[WORDS], {})
                (self._read if op.name == "vyre.read" else self._write)(op, family)
                continue
            for region in op.regions:
                for inner in region.blocks:
                    self.run(inner)
            for effect in nested(op, *EFFECTS) if len(op.regions) or op.name in EFFECTS else ():
                if effect.name == "vyre.sync":
                    families = {
                        words: {self._own: {0: _Cell(family[self._own][0].value)}}
                        for words, family in families.items()
                        if words in self._owned and 0 in family.get(self._own, ())
                    }
                else:
                    families.pop(effect.operands[WORDS], None)

    def _read(self, op: ir.Operation, family: dict[Terms, dict[int, _Cell]]) -> None:
        (terms, offset), mask = self._place(op), op.operands[MASK]
        cells = family.setdefault(terms, {})
        if offset in cells:
            with before(op):
                op.result.replace_all_uses_with(build.select(mask, cells[offset].value, 0))
            self.dead.append(op)
            return
        for others in (cells for other, cells in family.items() if other != terms):
            for cell in others.values():
                cell.store = None
        if known(mask) == 1:
            cells[offset] = _Cell(op.result)

    def _write(self, op: ir.Operation, family: dict[Terms, dict[int, _Cell]]) -> None:
        (terms, offset), mask, value = self._place(op), op.operands[MASK], op.operands[STORED]
        cells = family.get(terms, {})
        family.clear()
        family[terms] = cells
        old = cells.pop(offset, None)
        if old and known(mask) != 1:
            with before(op):
                value = build.select(mask, value, old.value)
                if old.store:
                    op.operands[MASK], op.operands[STORED] = build.constant(True), value
        if old and old.store:
            self.dead.append(old.store)
        if known(op.operands[MASK]) == 1:
            cells[offset] = _Cell(value, op)
        elif old:
            cells[offset] = _Cell(value)


def _unread_stores(stage: ir.Operation) -> list[ir.Operation]:
    arrays = [users(op.result) for op in nested(stage, "vyre.shared")]
    return [op for ops in arrays if all(op.name == "vyre.write" for op in ops) for op in ops]


def idle_barriers(stage: ir.Operation) -> list[ir.Operation]:
    """Barriers with no access between them and the last one, or an end of the stage."""
    idle = []
    for block in {op.block for op in nested(stage, "vyre.sync")}:
        at_top = block == body(stage)
        waiting, touched = None, not at_top
        for op in children(block):
            if op.name == "vyre.sync" and not touched:
                idle.append(op)
            elif op.name == "vyre.sync":
                waiting, touched = op, False
            elif nested(op, "vyre.read", *STORES):
                waiting, touched = None, True
        if at_top and waiting:
            idle.append(waiting)
    return idle


def _erase(ops: list[ir.Operation]) -> int:
    for op in ops:
        op.erase()
    return len(ops)


@named_pass(_PASS)
def forward_memory(module: ir.Operation) -> None:
    """Drops reads of known words, stores that nothing can see, and barriers that order nothing.

    It is right in a program without races: between two barriers, no other thread changes a word
    that this one touches. Across a barrier it trusts only workgroup memory in which every lane
    writes its own word alone.
    """
    for stage in stages(module):
        if not nested(stage, "vyre.read", "vyre.sync"):
            continue
        forwarder = _Forwarder(stage)
        forwarder.run(body(stage))
        accesses = _erase(forwarder.dead) + _erase(_unread_stores(stage))
        barriers = _erase(idle_barriers(stage))
        if accesses or barriers:
            remark(stage, _PASS, f"{accesses} accesses and {barriers} barriers were not needed")
        tidy(stage)
