"""Finds the operations that some results need, and removes the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.ssa import Block, Branch, Custom, Loop, Op, Value


class Dependences:
    """What each value, branch and loop needs in order to run.

    A load needs every write to its buffer, unless the buffer is `given`.
    """

    def __init__(self, ops: Sequence[Op], given: Collection[str] = ()) -> None:
        self._needs: dict[Op | str, list[Op | str]] = defaultdict(list)
        for op, path in ssa.walk(ops):
            needs = self._needs[op]
            needs += [path[-1][0]] if path else []
            match op:
                case Value():
                    needs += op.operands
                    if op.buffer and op.buffer not in given:
                        self._note_access(op)
                case Branch(condition, arms, results):
                    needs.append(condition)
                    for at, result in enumerate(results):
                        self._needs[result] += [op, *(arm.yields[at] for arm in arms)]
                case Custom(arguments, primals, results):
                    for result, primal in zip(results, primals, strict=True):
                        self._needs[result] += [primal, *arguments]
                case Loop():
                    needs += [op.start, op.stop, *([op.running.inside] if op.running else [])]
                    self._needs[op.counter].append(op)
                    for each in op.carried:
                        self._needs[each.final].append(each.inside)
                        self._needs[each.inside] += [op, each.initial, each.next]

    def _note_access(self, access: Value) -> None:
        if not access.reads:
            self._needs[access.buffer].append(access)
        # An atomic may read what a local array's declaration or another write left.
        if not isinstance(access.item, ir.Local):
            self._needs[access].append(access.buffer)

    def closure(self, roots: Iterable[Op], cut: Collection[Op] = ()) -> set[Op | str]:
        """The roots and all that they need. What is `cut` needs nothing."""
        found: set[Op | str] = set()
        pending: list[Op | str] = list(roots)
        while pending:
            if (op := pending.pop()) not in found:
                found.add(op)
                pending += () if op in cut else self._needs.get(op, ())
        return found


def writes_to(ops: Sequence[Op], buffers: Collection[str]) -> list[Value]:
    return [each for each in ssa.values_in(ops) if each.writes and each.buffer in buffers]


def keep(ops: Sequence[Op], live: Collection[Op | str]) -> list[Op]:
    """The live operations, and the barriers between them."""
    kept: list[Op] = []
    for op in ops:
        if op not in live:
            if ssa.ends_stage(op):
                kept.append(op)
            elif ssa.has_barrier([op]) and not (kept and _is_barrier(kept[-1])):
                kept += _barriers_of(op)
        elif isinstance(op, Branch):
            used = [at for at, result in enumerate(op.results) if result in live]
            a, b = (Block(keep(it.ops, live), [it.yields[at] for at in used]) for it in op.arms)
            kept.append(replace(op, arms=(a, b), results=[op.results[at] for at in used]))
        elif isinstance(op, Loop):
            carried = [each for each in op.carried if each.inside in live]
            kept.append(replace(op, body=Block(keep(op.body.ops, live)), carried=carried))
        else:
            kept.append(op)
    return kept


def _is_barrier(op: Op) -> bool:
    return isinstance(op, Value) and isinstance(op.item, ir.Barrier)


def _barriers_of(op: Op) -> list[Op]:
    """One barrier stands for all those of a dead branch or loop."""
    return [next(each for each in ssa.values_in([op]) if _is_barrier(each))]


def prune(ops: Sequence[Op], roots: Iterable[Op], given: Collection[str] = ()) -> list[Op]:
    return keep(ops, Dependences(ops, given).closure(roots))


def used_values(ops: Sequence[Op], *, with_checked_positions: bool = True) -> set[Value]:
    """The values that some operation takes."""
    used: set[Value] = set()
    for op, _ in ssa.walk(ops):
        match op:
            case Value():
                used.update(op.operands[op.in_range and not with_checked_positions :])
            case Branch(condition, (then, otherwise)):
                used.update([condition], then.yields, otherwise.yields)
            case Loop():
                used.update([op.start, op.stop], *((it.initial, it.next) for it in op.carried))
    return used
