"""Finds the statements whose accesses are out of bounds, and the checked indices that fail."""

from collections import Counter
from dataclasses import replace

import numpy as np

from vyre_mlir import ir
from vyre_mlir.ir import messages
from vyre_mlir.reference.invocations import Invocations
from vyre_mlir.reference.memory import BufferState
from vyre_mlir.reference.races import Action
from vyre_mlir.reference.reports import OutOfBounds, StrayAccess
from vyre_mlir.reference.values import Value, spread

# A search that has left its array may never end, so a run stops after this many failed indices.
# Invocations that fail together count once.
MAX_FAILURES = 10_000


class BoundsLog:
    """Counts the accesses of one run that miss their buffer, for each statement."""

    def __init__(self, program: tuple[ir.Node, ...]) -> None:
        self.failures = 0
        self._totals: Counter[Action] = Counter()
        self._strays: dict[tuple[int, str, str], StrayAccess] = {}
        self._numbers = {id(node): number for number, node in enumerate(ir.walk_nodes(program))}
        # A program with native nodes checks every index but those of its padded loads.
        self._pads_loads = ir.has_native_nodes(program)
        self._checked_variables = {
            node.name
            for node in ir.walk_nodes(program)
            if isinstance(node, ir.Let | ir.Assign) and _is_checked(node.value)
        }

    def note_index(self, statement: ir.Node, index: ir.Index, cause: str, count: int) -> bool:
        """Note that a checked index failed in `count` invocations. Says whether to go on."""
        self._add(StrayAccess("index", index.array, statement, cause, count))
        self.failures += 1
        return self.failures < MAX_FAILURES

    def note_access(
        self,
        statement: ir.Node,
        action: Action,
        operand: ir.Expr,
        buffer: BufferState,
        index: Value,
        active: Invocations,
    ) -> None:
        """Note an access at `index`, which is the value of `operand`."""
        index = spread(index, len(active))
        misses = np.flatnonzero(index >= buffer.count)
        is_checked = _is_checked(operand) or (
            isinstance(operand, ir.Var) and operand.name in self._checked_variables
        )
        if not len(misses) or (action is Action.LOAD and self._pads_loads and not is_checked):
            return
        self._totals[action] += len(misses)
        if is_checked:  # An index that failed has been noted already, with its axes.
            misses = misses[index[misses] != ir.U32_MAX]
        if len(misses):
            name, verb = buffer.declaration.name, action.name.lower()
            cause = messages.fill(
                messages.index_template(name, 1), [index[misses[0]], buffer.count]
            )
            cause = messages.in_thread(f"{verb}: {cause}", active.thread(misses[0]))
            self._add(StrayAccess(verb, name, statement, cause, len(misses)))

    def totals(self) -> OutOfBounds:
        return OutOfBounds(*(self._totals[action] for action in Action))

    def strays(self) -> list[StrayAccess]:
        """The strays in the order of their statements."""
        return [self._strays[key] for key in sorted(self._strays)]

    def _add(self, stray: StrayAccess) -> None:
        key = self._numbers[id(stray.statement)], stray.action, stray.buffer
        first = self._strays.get(key)
        self._strays[key] = replace(first, count=first.count + stray.count) if first else stray


def _is_checked(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Index) and expr.checked
