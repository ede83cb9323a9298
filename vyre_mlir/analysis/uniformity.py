"""Finds the branches and loops in which the invocations of a program may take different paths."""

from __future__ import annotations

from collections.abc import Sequence

from vyre_mlir import ir
from vyre_mlir.analysis.effects import own_effects
from vyre_mlir.ir import Effect, Expr, Node


class Divergence:
    """Which values of `body` may differ between invocations. Variable names must be unique.

    By default a load from a uniform index and the result of a subgroup reduction are uniform,
    which holds among the lanes of one subgroup. With `pessimistic` they vary, as upstream's
    validator assumes when it checks a barrier.

    Unlike the validator, this analysis also follows control dependence: a variable varies if it is
    assigned under a varying condition. The flag of a `break` is such a variable, and taking it for
    uniform would accept a barrier that some invocations never reach.
    """

    def __init__(self, body: Sequence[Node], *, pessimistic: bool = False) -> None:
        self._pessimistic = pessimistic
        self._varying: set[str] = set()
        self._locals = ir.local_arrays(body).keys()
        known = -1
        while known != len(self._varying):
            known = len(self._varying)
            self._propagate(body, False)

    def varies(self, expr: Expr) -> bool:
        if isinstance(expr, ir.Var):
            return expr.name in self._varying
        effects = own_effects(expr)
        if effects.has(Effect.VARIES) or (self._pessimistic and effects.reads):
            return True
        if self._locals & effects.reads:
            return True
        if effects.has(Effect.CROSSES_LANES):
            return self._pessimistic
        return any(map(self.varies, ir.operands(expr)))

    def diverges(self, node: Node) -> bool:
        """Whether the statement has a body, and a condition or a bound that varies."""
        return bool(ir.bodies(node)) and any(map(self.varies, ir.operands(node)))

    def _propagate(self, body: Sequence[Node], divergent: bool) -> None:
        for node in body:
            inside = divergent or self.diverges(node)
            if isinstance(node, ir.Let | ir.Assign) and (divergent or self.varies(node.value)):
                self._varying.add(node.name)
            elif isinstance(node, ir.Loop) and inside:
                self._varying.add(node.var)
            for inner in ir.bodies(node):
                self._propagate(inner, inside)
