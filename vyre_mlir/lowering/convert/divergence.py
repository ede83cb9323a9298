"""Finds the control flow that must become predication.

Every lane of a workgroup has to reach a barrier or a subgroup op together. So an If or a Loop that
holds one stays a branch only if all lanes surely agree on it.
"""

from collections import defaultdict
from enum import IntEnum

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.convert.survey import SUBGROUP_OPS, Survey, enclosing, is_running_flag
from vyre_mlir.lowering.walk import body, users

_PER_LANE = (
    *("vyre.invocation_id", "vyre.local_id", "vyre.subgroup_local_id"),
    *("vyre.atomic", "vyre.opaque", *SUBGROUP_OPS),
)


class Spread(IntEnum):
    """Which lanes of a workgroup may disagree on a value, or on whether a statement runs."""

    NONE = 0
    RETURNED = 1  # Only the lanes that have returned differ from the rest.
    ANY = 2


class Divergence:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._spreads: defaultdict[ir.Value | ir.Operation, Spread] = defaultdict(lambda: Spread(0))
        self._pending: list[ir.Value] = []
        # The Ifs and Loops that hold a barrier or a subgroup op.
        self.lockstep = {
            statement
            for op in survey.named("vyre.barrier", *SUBGROUP_OPS)
            for statement in enclosing(op)
        }
        if self.lockstep and survey.threads > 1:
            self._propagate()

    def of(self, statement: ir.Operation) -> Spread:
        """The spread of an If's condition or of a Loop's bounds."""
        return self._spreads[statement]

    def around(self, op: ir.Operation) -> Spread:
        """Which lanes may fail to reach `op`."""
        return max(map(self.of, enclosing(op)), default=Spread.NONE)

    def _propagate(self) -> None:
        survey = self._survey
        # Lanes that race with a store would see different words at one index.
        racing = [op for op in survey.named("vyre.load") if op.operands[0] in survey.written]
        for op in (*survey.named(*_PER_LANE), *racing):
            self._widen(op.result, Spread.ANY)
        while self._pending:
            value = self._pending.pop()
            for op in users(value):
                self._visit(op, value, self._spreads[value])

    def _visit(self, op: ir.Operation, operand: ir.Value, spread: Spread) -> None:
        if op.name == "vyre.assign":
            self._widen_variable(op.operands[0], spread)
        elif op.name in ("vyre.if", "vyre.loop"):
            if op.name == "vyre.loop" and op.operands[0] == operand:
                self._widen(body(op).arguments[0], spread)
            if spread > self._spreads[op]:
                self._spreads[op] = spread
                for variable in self._survey.assigned[op]:
                    if isinstance(variable, ir.Value):
                        self._widen_variable(variable, spread)
        else:
            for result in op.results:
                self._widen(result, spread)

    def _widen_variable(self, variable: ir.Value, spread: Spread) -> None:
        self._widen(variable, Spread.RETURNED if is_running_flag(variable) else spread)

    def _widen(self, value: ir.Value, spread: Spread) -> None:
        if spread > self._spreads[value]:
            self._spreads[value] = spread
            self._pending.append(value)
