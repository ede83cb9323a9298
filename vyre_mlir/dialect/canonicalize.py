"""Vyre's canonical form, as rewrite patterns. A pattern returns True where it does not match."""

import bisect
from dataclasses import dataclass

from vyre_mlir import ir as model
from vyre_mlir import wire
from vyre_mlir.dialect import statement_ops
from vyre_mlir.dialect.buffers import buffer_decl
from vyre_mlir.dialect.effects import Order, order_of
from vyre_mlir.dialect.exporter import MAX_REPEATED, item_for
from vyre_mlir.dialect.expression_ops import Constant
from vyre_mlir.dialect.mlir import ir, rewrite
from vyre_mlir.dialect.operator_ops import OPERATORS, Binary
from vyre_mlir.dialect.passes import ANY_OP, named_pass
from vyre_mlir.dialect.source_op import Expression, Statement


@named_pass("vyre-canonicalize", anchor=ANY_OP)
def canonicalize(module: ir.Operation, *, keep_effects: bool = False) -> None:
    """Sorts buffers, dissolves blocks that declare nothing, and orders commutative operands.

        block { store(out, 0, 1 + x) }   =>   store(out, 0, x + 1)

    The result is the form that a fingerprint is taken of. That form only identifies a program and
    is not a safe rewrite, because swapping two operands also swaps the atomics in them. With
    `keep-effects`, which the compile pipeline sets, operands stay in place if either writes memory.
    """
    patterns = rewrite.RewritePatternSet()
    patterns.add(statement_ops.Buffer, _SortBuffers())
    patterns.add(statement_ops.Block, flatten_block)
    order_operands = _OrderOperands(keep_effects)
    for operator in wire.COMMUTATIVE | wire.LITERAL_COMMUTATIVE:
        patterns.add(OPERATORS[operator], order_operands)
    # One walk is enough, because it meets operands before their users and inner blocks before outer
    # ones. The greedy driver would also remove dead code, which the canonical form keeps.
    rewrite.walk_and_apply_patterns(module, patterns.freeze())


@named_pass("vyre-simplify", anchor=ANY_OP)
def simplify(module: ir.Operation) -> None:
    """Folds literals, applies identities, and removes code that does nothing or never runs.

        if 2 + 2 == 4 { store(out, i + 0, x * 1) }   =>   store(out, i, x)

    The result is still a program: it gives the same outputs and faults on the same grid, and
    upstream's validator accepts it if it accepted the original. So an If that holds a barrier
    stays, and dead code stays if it holds an atomic. Floats keep every bit, so `x + 0.0` stays too.
    Run `cse` first to let it see that two expressions are the same.
    """
    from vyre_mlir.dialect.simplify import patterns  # It loads NumPy and the interpreter.

    rewrite.apply_patterns_and_fold_greedily(module, patterns())


def flatten_block(op: statement_ops.Block, rewriter: rewrite.PatternRewriter) -> bool | None:
    """block { a; b } -> a; b, if neither is a let or a var."""
    *inside, _ = op.body.blocks[0].operations
    if any(each.models is model.Let for each in inside):
        return True
    for each in inside:
        each.move_before(op)
    rewriter.erase_op(op)
    return None


class _SortBuffers:
    """buffer b; buffer a -> buffer a; buffer b, if a's key is the smaller."""

    def __init__(self) -> None:
        self.sorted: dict[ir.Operation, list[tuple[bytes, ir.Operation]]] = {}

    def __call__(self, op: statement_ops.Buffer, rewriter: rewrite.PatternRewriter) -> bool | None:
        earlier = self.sorted.setdefault(op.operation.parent, [])
        key = wire.buffer_key(buffer_decl(op))
        place = bisect.bisect(earlier, key, key=lambda entry: entry[0])
        earlier.insert(place, (key, op))
        if place + 1 == len(earlier):
            return True
        op.move_before(earlier[place + 1][1])
        return None


@dataclass(frozen=True, slots=True)
class _Operand:
    """The expression that computes a value. Its wire bytes are the key for ordering operands."""

    expr: model.Expr
    writes: bool = False
    size: int = 1
    height: int = 1


class _OrderOperands:
    """a op b -> b op a, if only a is a literal, or else if b's key is the smaller.

    It holds for every type. `add`, `mul`, `min` and `max` compare keys only when both operands are
    literals.
    """

    def __init__(self, keep_effects: bool) -> None:
        self.keep_effects = keep_effects
        self.known: dict[ir.Value, _Operand] = {}
        self.statement_of: dict[ir.Operation, ir.Operation] = {}

    def __call__(self, op: Binary, rewriter: rewrite.PatternRewriter) -> bool | None:
        operator, (lhs, rhs) = op.fixed["op"], op.operands
        if not isinstance(lhs.owner, Constant) and operator in wire.LITERAL_COMMUTATIVE:
            return True
        left, right = self.operand(lhs), self.operand(rhs)
        writes = left.writes or right.writes
        if (writes and self.keep_effects) or not wire.should_swap(operator, left.expr, right.expr):
            return True
        op.operands[0], op.operands[1] = rhs, lhs
        if writes:
            self.evaluate_last(lhs, op)
        return None

    def operand(self, root: ir.Value) -> _Operand:
        pending = [root]
        while pending:
            value = pending[-1]
            op = value.owner
            operands = list(op.operands) if isinstance(op, Expression) else []
            if missing := [each for each in operands if each not in self.known]:
                pending += missing
            elif pending.pop() not in self.known:
                self.known[value] = _summarize(value, [self.known[each] for each in operands])
        return self.known[root]

    def evaluate_last(self, root: ir.Value, user: ir.Operation) -> None:
        """Move the ops that compute `root` to just before `user`, so that effects follow the swap.

        Only ops that have no other use and that belong to the same statement as `user` are moved.
        """
        if user not in self.statement_of:
            for op in reversed(list(user.operation.block.operations)):
                if not isinstance(op, Expression):
                    statement = op
                self.statement_of[op] = statement
        pending, following = [root], user
        while pending:
            op = (value := pending.pop()).owner
            if not isinstance(op, Expression) or sum(1 for _ in value.uses) > 1:
                continue
            if self.statement_of.get(op) == self.statement_of[user]:
                op.move_before(following)
                pending, following = pending + list(op.operands), op


def _summarize(value: ir.Value, below: list[_Operand]) -> _Operand:
    op = value.owner
    if isinstance(op, ir.Block):
        op = op.owner
    if isinstance(op, statement_ops.Buffer):
        return _Operand(model.BufferRef(op.attributes["name"].value), size=0, height=0)
    if isinstance(op, Statement):
        return _Operand(model.Var(op.attributes["name"].value if "name" in op.attributes else ""))
    writes = order_of(op) is Order.WRITES or any(each.writes for each in below)
    size = 1 + sum(each.size for each in below)
    height = 1 + max((each.height for each in below), default=0)
    if height > model.MAX_NESTING or (size > MAX_REPEATED and sum(1 for _ in value.uses) > 1):
        # The exporter would bind such a value to a variable.
        return _Operand(model.Var(""), writes)
    # The key needs only the kind and the payload, so no decoder is called.
    if op.models is model.OpaqueExpr:
        return _Operand(model.OpaqueExpr(_Unread(**op.fields())), writes)
    return _Operand(item_for(op, [each.expr for each in below]), writes, size, height)


@dataclass(frozen=True, slots=True)
class _Unread(model.ExprExtension):
    """An extension that has not been decoded."""

    kind: str
    payload: bytes

    def extension_kind(self) -> str:
        return self.kind

    def wire_payload(self) -> bytes:
        return self.payload

    def result_type(self) -> None:
        return None
