"""What a collective means in a program that runs on a single rank.

The validator, the interpreter and the pass `vyre-expand-collectives` all take it from here.
"""

from vyre_mlir import ir
from vyre_mlir.errors import ValidationError
from vyre_mlir.program.program import Program

_INDEX = ir.Var("__vyre_single_rank_collective_idx")


def on_one_rank(node: ir.Node) -> list[ir.Node]:
    """The statements that stand for `node` when there are no other ranks.

    AllReduce and Broadcast do nothing. In an AllGather or a ReduceScatter, each invocation copies
    the element at its own id if both buffers have one. Any other statement stands for itself.
    """
    if not isinstance(node, ir.COLLECTIVES):
        return [node]
    if node.group != ir.WORLD or (isinstance(node, ir.Broadcast) and node.root != 0):
        raise ValidationError(
            f"{ir.describe(node)} needs more than one rank",
            fix="use group 0 and root 0, or run the program on several ranks",
        )
    if isinstance(node, ir.AllReduce | ir.Broadcast):
        return []
    in_bounds = _INDEX.lt(ir.BufLen(node.input).min(ir.BufLen(node.output)))
    copy = ir.Store(node.output, _INDEX, ir.Load(node.input, _INDEX), origin=node.origin)
    body = (ir.Let(_INDEX.name, ir.Expr.gid_x()), ir.If(in_bounds, (copy,), origin=node.origin))
    return [ir.Block(body)]


def expand_collectives(program: Program) -> Program:
    """The program with each collective replaced by what it does on a single rank."""
    if not program.stats().distributed_collectives():
        return program
    return program.with_rewritten_entry(ir.rewrite(program.entry(), node=on_one_rank))
