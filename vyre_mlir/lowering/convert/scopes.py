"""Takes away structure that has no meaning once names have become SSA values."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering.walk import body, children, nested, terminator


def _hoist_guard(loop: ir.Operation) -> None:
    """loop { if c { ... } }  =  if c { loop { ... } }, for a `c` from outside the loop."""
    if len(body(loop).operations) != 2:
        return
    guard, end = children(body(loop))
    counter = body(loop).arguments[0]
    if guard.name != "vyre.if" or len(guard.regions[1].blocks) or guard.operands[0] == counter:
        return
    # A bound of any other kind can fault, even where the loop would do nothing.
    if all(bound.type == counter.type for bound in loop.operands):
        for op in children(body(guard))[:-1]:
            op.move_before(end)
        guard.move_before(loop)
        loop.move_before(terminator(body(guard)))


@named_pass("vyre-dissolve-scopes")
def dissolve_scopes(module: ir.Operation) -> None:
    """Splices each Block and Region into the list around it, and moves an If that is the whole
    body of a Loop out of it where its condition cannot change."""
    for scope in reversed(nested(module, "vyre.block", "vyre.region")):
        for op in children(body(scope))[:-1]:
            op.move_before(scope)
        scope.erase()
    for loop in nested(module, "vyre.loop"):
        _hoist_guard(loop)
