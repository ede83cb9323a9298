"""Folds and simplifies a program as a program, so that it can go back to Vyre as wire bytes.

Each pattern returns True where it does not match. None makes a program larger.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from vyre_mlir import wire
from vyre_mlir.dialect import expression_ops, statement_ops
from vyre_mlir.dialect.attributes import write_settings
from vyre_mlir.dialect.effects import Order, behaviour_of, order_of
from vyre_mlir.dialect.folding import (
    DTYPES,
    as_literal,
    evaluate,
    literal_of,
    may_replace,
    plain_type,
)
from vyre_mlir.dialect.mlir import ir, rewrite
from vyre_mlir.dialect.operator_ops import OPERATORS, Binary, Unary
from vyre_mlir.dialect.source_op import Expression
from vyre_mlir.ir import BinaryOp as Op
from vyre_mlir.ir import DataType, Effect, UnaryOp
from vyre_mlir.reference.values import F32, Value, truth

Rewriter: TypeAlias = rewrite.PatternRewriter
# A rule gives what an op's result equals: another value, a number, or None if it does not match.
Rule = Callable[[ir.OpView], ir.Value | Value | None]

_SUMS = (Op.ADD, Op.WRAPPING_ADD)
_SHIFTS = (Op.SHL, Op.SHR, Op.ROTATE_LEFT, Op.ROTATE_RIGHT)
_SWAPPABLE = wire.COMMUTATIVE | wire.LITERAL_COMMUTATIVE

# x op c -> x, for integers and Booleans. Here -1 stands for a word of ones, or for true.
_NEUTRAL = {
    **dict.fromkeys((*_SUMS, Op.SUB, Op.WRAPPING_SUB, Op.BIT_OR, Op.BIT_XOR, Op.OR, *_SHIFTS), 0),
    **dict.fromkeys((Op.SATURATING_ADD, Op.SATURATING_SUB), 0),
    **dict.fromkeys((Op.MUL, Op.DIV, Op.SATURATING_MUL), 1),
    **dict.fromkeys((Op.BIT_AND, Op.AND), -1),
}
# The same for floats. Adding 0.0 is missing, because it turns -0.0 into 0.0.
_NEUTRAL_FLOAT = {Op.SUB: 0, Op.MUL: 1, Op.DIV: 1}
# x op c -> c, for integers and Booleans.
_ABSORBING = {Op.MUL: 0, Op.BIT_AND: 0, Op.AND: 0, Op.BIT_OR: -1, Op.OR: -1}
# x op x -> x, for integers and Booleans.
_IDEMPOTENT = (Op.BIT_AND, Op.BIT_OR, Op.AND, Op.OR, Op.MIN, Op.MAX)
# x op x -> c, for integers and Booleans.
_WITH_ITSELF = {
    **dict.fromkeys((Op.SUB, Op.WRAPPING_SUB, Op.BIT_XOR, Op.ABS_DIFF, Op.NE, Op.LT, Op.GT), 0),
    **dict.fromkeys((Op.EQ, Op.LE, Op.GE), 1),
}
_ASSOCIATIVE = (*_SUMS, Op.MUL, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.MIN, Op.MAX)
_INVOLUTIONS = (UnaryOp.NEGATE, UnaryOp.BIT_NOT, UnaryOp.LOGICAL_NOT, UnaryOp.REVERSE_BITS)

# Upstream reads these from a program's text, whether or not they run, to judge it or to size its
# grid. A grid barrier also changes its meaning when it leaves an If or a Loop.
_MUST_NOT_MOVE = Effect.SYNCHRONIZES | Effect.ASYNCHRONOUS | Effect.SETS_GRID | Effect.UNKNOWN
_MUST_STAY = _MUST_NOT_MOVE | Effect.COMBINES | Effect.CROSSES_LANES


def _equals(number: Value, wanted: int | None) -> bool:
    """The bits are compared, so that -0.0 is not taken for 0."""
    return wanted is not None and number.tobytes() == np.int8(wanted).astype(number.dtype).tobytes()


def _with_literal(op: Binary) -> tuple[ir.Value, Value] | None:
    """The operands of x op c, which may also be written c op x if the operator commutes."""
    for x, c in ((op.lhs, op.rhs), *[(op.rhs, op.lhs)] * (op.fixed["op"] in _SWAPPABLE)):
        if (number := literal_of(c)) is not None:
            return x, number
    return None


def _is_droppable(value: ir.Value) -> bool:
    """Whether nothing is written in computing a value. A subgroup op would repeat such a write."""
    pending, seen = [value], set[ir.Value]()
    while pending:
        if (top := pending.pop()) not in seen and isinstance(op := top.owner, Expression):
            if order_of(op) is Order.WRITES:
                return False
            seen.add(top)
            pending += op.operands
    return True


def fold_literals(op: ir.OpView) -> Value | None:
    """2 + 2 -> 4, for every operator, cast and Fma, unless it would fault."""
    numbers = [number for each in op.operands if (number := literal_of(each)) is not None]
    return evaluate(op, numbers) if len(numbers) == len(op.operands) else None


def apply_identity(op: Binary) -> ir.Value | Value | None:
    """x + 0 -> x and x * 0 -> 0, as the tables above list them."""
    if (found := _with_literal(op)) is None:
        return None
    (x, number), operator = found, op.fixed["op"]
    if _equals(number, (_NEUTRAL_FLOAT if number.dtype == F32 else _NEUTRAL).get(operator)):
        return x
    absorbs = number.dtype != F32 and _equals(number, _ABSORBING.get(operator))
    return number if absorbs and _is_droppable(x) else None


def combine_with_itself(op: Binary) -> ir.Value | Value | None:
    """x & x -> x and x - x -> 0. It does not hold for floats, since x may be a NaN."""
    operator = op.fixed["op"]
    if op.lhs != op.rhs or not isinstance(op.lhs.type, ir.IntegerType):
        return None
    if operator in _WITH_ITSELF:
        return np.array([_WITH_ITSELF[operator]])
    return op.lhs if operator in _IDEMPOTENT else None


def cancel_twice(op: Unary) -> ir.Value | None:
    """~~x -> x, and likewise for the other operators that undo themselves."""
    inner = op.operand.owner
    return inner.operand if type(inner) is type(op) else None


def choose(op: expression_ops.Select) -> ir.Value | None:
    """select(true, a, b) -> a, select(false, a, b) -> b and select(c, a, a) -> a."""
    cond, kept, dropped = op.operands
    if (number := literal_of(cond)) is None:
        return kept if kept == dropped and _is_droppable(cond) else None
    kept, dropped = (kept, dropped) if truth(number).item() else (dropped, kept)
    return kept if _is_droppable(dropped) else None


def skip_cast(op: expression_ops.Cast) -> ir.Value:
    """cast(T, x) -> x. `_pattern` sees to it that x is a T."""
    return op.value


def _constant(number: Value, type: ir.Type) -> ir.Value:
    attributes = write_settings(expression_ops.Constant.settings, {"value": as_literal(number)})
    name = expression_ops.Constant.OPERATION_NAME
    return ir.Operation.create(name, results=[type], attributes=attributes).result


def _pattern(rule: Rule) -> Callable[[ir.OpView, Rewriter], bool | None]:
    """Applies a rule where the result keeps its type, for the validator as well as at run time."""

    def apply(op: ir.OpView, rewriter: Rewriter) -> bool | None:
        if (found := rule(op)) is None:
            return True
        types: dict[ir.Value, DataType | None] = {}
        if (type := plain_type(op.result, types)) is None:
            return True
        if is_number := isinstance(found, np.ndarray):
            found = found.astype(DTYPES[type])
        if not (is_number or plain_type(found, types) == type) or not may_replace(op.result, found):
            return True
        with rewriter.ip, op.location:
            rewriter.replace_op(op, [_constant(found, op.result.type) if is_number else found])
        return None

    return apply


def gather_literals(op: Binary, rewriter: Rewriter) -> bool | None:
    """(x + 1) + 2 -> x + 3, for integers, if nothing else uses x + 1."""
    if (outer := _with_literal(op)) is None or outer[1].dtype == F32:
        return True
    inner = outer[0].owner
    if type(inner) is not type(op) or len(list(outer[0].uses)) > 1:
        return True
    types: dict[ir.Value, DataType | None] = {}
    if (parts := _with_literal(inner)) is None or plain_type(parts[0], types) is None:
        return True
    if (number := evaluate(op, [parts[1], outer[1]])) is None:
        return True
    with rewriter.ip, op.location:
        operands = [parts[0], _constant(number, op.result.type)]
        rewriter.replace_op(op, ir.Operation.create(op.name, [op.result.type], operands))
    return None


def _holds(region: ir.Region, effects: Effect) -> bool:
    inside = [op.operation for block in region.blocks for op in block.operations]
    return any(
        behaviour_of(op).effects & effects or any(_holds(it, effects) for it in op.regions)
        for op in inside
    )


def _statements(region: ir.Region) -> list[ir.OpView]:
    return [op for block in region.blocks for op in list(block.operations)[:-1]]


def _replace_by(op: ir.OpView, kept: int | None, rewriter: Rewriter) -> bool | None:
    """Puts the statements of the region with that number, or none, in the op's place."""
    if any(
        _holds(it, _MUST_NOT_MOVE if n == kept else _MUST_STAY) for n, it in enumerate(op.regions)
    ):
        return True
    statements = [] if kept is None else _statements(op.regions[kept])
    if statements and isinstance(statements[-1], statement_ops.Return):
        return True  # The validator allows nothing to follow a Return in its own list.
    for statement in statements:
        statement.move_before(op)
    rewriter.erase_op(op)
    return None


def take_branch(op: statement_ops.If, rewriter: Rewriter) -> bool | None:
    """if true { a } else { b } -> a, and an If with no statements goes."""
    if (number := literal_of(op.cond)) is not None:
        return _replace_by(op, 0 if truth(number).item() else 1, rewriter)
    return any(map(_statements, op.regions)) or _replace_by(op, None, rewriter)


def drop_idle_loop(op: statement_ops.Loop, rewriter: Rewriter) -> bool | None:
    """A Loop goes if it has no iterations or no statements, unless a bound could fault."""
    if any(str(bound.type) != "ui32" for bound in op.operands):
        return True
    start, end = map(literal_of, op.operands)
    never_runs = start is not None and end is not None and start.item() >= end.item()
    return _replace_by(op, None, rewriter) if never_runs or not _statements(op.body) else True


def drop_empty_block(op: statement_ops.Block, rewriter: Rewriter) -> bool | None:
    """block { } -> nothing."""
    return bool(_statements(op.body)) or _replace_by(op, None, rewriter)


def settle_variable(op: statement_ops.Var, rewriter: Rewriter) -> bool | None:
    """A variable goes if nothing reads it, and becomes a let if nothing assigns to it."""
    users = [use.owner for use in op.result.uses]
    reads = [user for user in users if isinstance(user, expression_ops.Get)]
    if reads and (len(reads) < len(users) or reads[0].result.type != op.value.type):
        return True
    with rewriter.ip, op.location:
        name, attributes = statement_ops.Let.OPERATION_NAME, dict(op.attributes)
        let = ir.Operation.create(name, [op.value.type], [op.value], attributes)
    for user in users:
        rewriter.replace_op(user, [let.result] if reads else [])
    rewriter.erase_op(op)
    return None


def patterns() -> rewrite.FrozenRewritePatternSet:
    found = rewrite.RewritePatternSet()
    for operator, op in OPERATORS.items():
        rules: list[Rule] = [fold_literals]
        rules += [apply_identity, combine_with_itself] if isinstance(operator, Op) else []
        rules += [cancel_twice] if operator in _INVOLUTIONS else []
        for rule in rules:
            found.add(op, _pattern(rule))
        if operator in _ASSOCIATIVE:
            found.add(op, gather_literals)
    for op, pattern in (
        (expression_ops.Fma, _pattern(fold_literals)),
        (expression_ops.Cast, _pattern(fold_literals)),
        (expression_ops.Cast, _pattern(skip_cast)),
        (expression_ops.Select, _pattern(choose)),
        (statement_ops.If, take_branch),
        (statement_ops.Loop, drop_idle_loop),
        (statement_ops.Block, drop_empty_block),
        (statement_ops.Var, settle_variable),
    ):
        found.add(op, pattern)
    return found.freeze()
