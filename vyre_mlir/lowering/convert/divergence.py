"""Finds the control flow that must become predication.

Every lane of a workgroup has to reach a barrier or a subgroup op together. So an If or a Loop that
holds one stays a branch only if all lanes surely agree on it.
"""

from collections import defaultdict
from enum import IntEnum

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.ir import Effect
from vyre_mlir.lowering.convert.survey import Survey, enclosing, is_running_flag
from vyre_mlir.lowering.walk import body, users


class Disagreement(IntEnum):
    """Which lanes of a workgroup may disagree on a value, or on whether a statement runs."""

    NONE = 0
    RETURNED = 1  # Only the lanes that have returned differ from the rest.
    ANY = 2


class Divergence:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._disagreements: defaultdict[ir.Value | ir.Operation, Disagreement] = defaultdict(
            lambda: Disagreement(0)
        )
        self._pending: list[ir.Value] = []
        # The Ifs and Loops that hold a barrier or a subgroup op.
        self.lockstep = {
            statement
            for op in survey.having(Effect.SYNCHRONIZES | Effect.CROSSES_LANES)
            for statement in enclosing(op)
        }
        if self.lockstep and survey.invocations > 1:
            self._propagate()

    def of(self, statement: ir.Operation) -> Disagreement:
        """The level of an If's condition or of a Loop's bounds."""
        return self._disagreements[statement]

    def around(self, op: ir.Operation) -> Disagreement:
        """Which lanes may fail to reach `op`."""
        return max(map(self.of, enclosing(op)), default=Disagreement.NONE)

    def _propagate(self) -> None:
        survey = self._survey
        # Lanes that race with a store would see different words at one index.
        racing = survey.readers_of_written()
        for op in (*survey.having(Effect.VARIES | Effect.CROSSES_LANES), *racing):
            for result in op.results:
                self._widen(result, Disagreement.ANY)
        while self._pending:
            value = self._pending.pop()
            for op in users(value):
                self._visit(op, value, self._disagreements[value])

    def _visit(self, op: ir.Operation, operand: ir.Value, level: Disagreement) -> None:
        if op.name == "vyre.assign":
            self._widen_variable(op.operands[0], level)
        elif op.name in ("vyre.if", "vyre.loop"):
            if op.name == "vyre.loop" and op.operands[0] == operand:
                self._widen(body(op).arguments[0], level)
            if level > self._disagreements[op]:
                self._disagreements[op] = level
                for variable in self._survey.assigned[op]:
                    if isinstance(variable, ir.Value):
                        self._widen_variable(variable, level)
        else:
            for result in op.results:
                self._widen(result, level)

    def _widen_variable(self, variable: ir.Value, level: Disagreement) -> None:
        self._widen(variable, Disagreement.RETURNED if is_running_flag(variable) else level)

    def _widen(self, value: ir.Value, level: Disagreement) -> None:
        if level > self._disagreements[value]:
            self._disagreements[value] = level
            self._pending.append(value)
