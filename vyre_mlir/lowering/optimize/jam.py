"""Unroll-and-jam: interleaves copies of some code op by op, and fuses their inner loops.

Each copy has a renaming from the original values to its own. What is the same in all of them is
built only once.
"""

from collections.abc import Iterable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import control_values, dependents
from vyre_mlir.lowering.analysis.effects import ATOMICS
from vyre_mlir.lowering.analysis.loops import trip_count
from vyre_mlir.lowering.editing import Renaming, copy
from vyre_mlir.lowering.walk import (
    before,
    blocks,
    body,
    erase,
    nested,
    operands_within,
    results_of,
    statements,
    yielded,
)


class Jam:
    """Builds copies of the body of `loop`, one for each of the values of its counter."""

    def __init__(self, loop: ir.Operation, counters: Iterable[ir.Value]) -> None:
        counter = body(loop).arguments[0]
        self.copies: list[Renaming] = [{counter: value} for value in counters]
        self._differing = dependents([counter, *results_of(loop, *ATOMICS)])

    def _owners(self, models: list[ir.Value]) -> list[tuple[int, list[Renaming]]]:
        """For each value of a fused op: the position of its model, and the copies that it serves."""
        return [
            (position, owners)
            for position, model in enumerate(models)
            for owners in (
                [[it] for it in self.copies] if model in self._differing else [self.copies]
            )
        ]

    def _fuse(self, op: ir.Operation) -> None:
        """Build one `scf.if` or `scf.for` for all the copies, with the results of each."""
        control, results = control_values(op), list(op.results)
        owners = self._owners(results)

        def passed(values: list[ir.Value]) -> list[ir.Value]:
            return [copies[0].get(values[n], values[n]) for n, copies in owners if values]

        def receive(old: list[ir.Value], new: list[ir.Value]) -> None:
            for (position, copies), value in zip(owners, new, strict=False):
                for renaming in copies:
                    renaming[old[position]] = value

        operands = [self.copies[0].get(it, it) for it in control] + passed(
            list(op.operands)[len(control) :]
        )
        types = [results[position].type for position, _ in owners]
        fused = build.create(op.name, operands, types, dict(op.attributes), len(op.regions))
        for old, region in zip(blocks(op), fused.regions, strict=False):
            arguments = list(old.arguments)
            new = region.blocks.append(*([arguments[0].type, *types] if arguments else ()))
            for renaming in self.copies:
                renaming.update(zip(arguments[:1], new.arguments, strict=False))
            receive(arguments[1:], list(new.arguments)[1:])
            with ir.InsertionPoint(new):
                self.build(statements(old))
                build.create("scf.yield", passed(yielded(old)))
        receive(results, list(fused.results))

    def _can_fuse(self, op: ir.Operation) -> bool:
        if op.name not in ("scf.if", "scf.for"):
            return False
        # Control flow around a barrier is uniform, even where its operands are different values.
        return self._differing.isdisjoint(control_values(op)) or bool(nested(op, "vyre.sync"))

    def build(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            if self._can_fuse(op):
                self._fuse(op)
                continue
            is_alike = self._differing.isdisjoint((*operands_within(op), *op.results))
            if is_alike and not (len(op.regions) and nested(op, *ATOMICS)):
                results = dict(zip(op.results, copy(op, self.copies[0]).results, strict=True))
                for renaming in self.copies[1:]:
                    renaming.update(results)
            else:
                for renaming in self.copies:
                    copy(op, renaming)


def jam(loop: ir.Operation) -> None:
    """Replace a loop that counts from 0 to a constant, and whose iterations are invocations."""
    with before(loop):
        counters = [build.constant(number) for number in range(trip_count(loop) or 0)]
        Jam(loop, counters).build(statements(body(loop)))
    erase(loop)
