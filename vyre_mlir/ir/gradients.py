"""How a program says that some of its statements have a gradient of their own.

It needs no node of its own, so the wire, MLIR and every device take it as it is. The gradient is
the arm of an If that never runs, between two Regions that name its variables:

    if true:
        y = ...x...                                         # primal
    else:
        region vyre.gradient.cotangents:  g = y             # g is the cotangent of y
        d = ...x...g...                                     # pullback
        region vyre.gradient.gradients:   x = x + d         # d goes to the cotangent of x
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from vyre_mlir.ir.expressions import BinOp, Expr, LitBool, Var
from vyre_mlir.ir.statements import Assign, If, Node, Region

_COTANGENTS, _GRADIENTS = "vyre.gradient.cotangents", "vyre.gradient.gradients"


@dataclass(frozen=True)
class OwnGradient:
    """`primal` assigns results from arguments, all of them variables that are declared before it.

    `cotangents` maps each variable that `pullback` reads to the result whose cotangent it holds.
    These too are declared before. `gradients` maps each argument to its gradient, an expression
    on the variables of `pullback`. Nothing else that `primal` reads or assigns gets a gradient.
    """

    primal: tuple[Node, ...]
    cotangents: Mapping[str, str]
    pullback: tuple[Node, ...]
    gradients: Mapping[str, Expr]

    def statement(self) -> If:
        taken = tuple(Assign(name, Var(result)) for name, result in self.cotangents.items())
        given = tuple(Assign(name, Var(name) + each) for name, each in self.gradients.items())
        dead = (Region(_COTANGENTS, None, taken), *self.pullback, Region(_GRADIENTS, None, given))
        return If(LitBool(True), self.primal, dead)

    @staticmethod
    def of(node: Node) -> OwnGradient | None:
        """What `statement` made this node from, if it did."""
        if not isinstance(node, If) or node.cond != LitBool(True):
            return None
        regions = {it.generator: it for it in node.otherwise if isinstance(it, Region)}
        if _COTANGENTS not in regions or _GRADIENTS not in regions:
            return None
        taken, given = regions[_COTANGENTS], regions[_GRADIENTS]
        cotangents, gradients = {}, {}
        for each in (*taken.body, *given.body):
            match each:
                case Assign(name, Var(result)):
                    cotangents[name] = result
                case Assign(name, BinOp(right=gradient)):
                    gradients[name] = gradient
        pullback = tuple(it for it in node.otherwise if it is not taken and it is not given)
        return OwnGradient(node.then, cotangents, pullback, gradients)
