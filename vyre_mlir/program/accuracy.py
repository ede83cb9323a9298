"""How far a device's F32 results may lie from the reference's."""

from __future__ import annotations

from vyre_mlir import ir
from vyre_mlir.program.inlining import inline_calls
from vyre_mlir.program.program import Program
from vyre_mlir.program.registry import Registry

BACKEND_ELEMENTARY_F32_ULP_BUDGET = 4
BACKEND_TRANSCENDENTAL_ULP_BUDGET = 128

_TRANSCENDENTAL = frozenset({
    ir.UnaryOp.EXP, ir.UnaryOp.LOG, ir.UnaryOp.SQRT, ir.UnaryOp.INVERSE_SQRT,
    ir.UnaryOp.SIN, ir.UnaryOp.COS, ir.UnaryOp.TANH, ir.UnaryOp.SINH, ir.UnaryOp.COSH,
})  # fmt: skip


def tolerance(program: Program, registry: Registry | None = None) -> int:
    """The error allowed in F32 results, in ULP.

    With a registry, the program's callees and its own registered tolerance are taken into account.
    """
    registered = 0
    if registry is not None:
        program = inline_calls(program, registry, complete=False)
        if (op_id := program.entry_op_id()) is not None and op_id in registry:
            registered = registry[op_id].tolerance
    items = ir.walk(program.check_limits().entry)
    if any(isinstance(item, ir.UnOp) and item.op in _TRANSCENDENTAL for item in items):
        return max(registered, BACKEND_TRANSCENDENTAL_ULP_BUDGET)
    return max(registered, BACKEND_ELEMENTARY_F32_ULP_BUDGET)
