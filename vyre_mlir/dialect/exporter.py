"""Converts a `vyre.program` to a `Program` that computes the same results.

An op takes effect where it stands, whereas an expression is evaluated where it is used. So each
value is kept as a pending expression tree until its use. It is bound to a Let only if delaying it
would change what it reads, or if repeating it would repeat an effect or grow the program too much.
IR that came from a program never needs such a Let, and so gives that same program back.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vyre_mlir import ir as model
from vyre_mlir.dialect import expression_ops, native_ops, statement_ops
from vyre_mlir.dialect.attributes import read_settings
from vyre_mlir.dialect.buffers import buffer_decl
from vyre_mlir.dialect.effects import Order, order_of
from vyre_mlir.dialect.expression_ops import passed_values
from vyre_mlir.dialect.locations import describe, origin_of
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.source_op import Expression, SourceOp, Statement
from vyre_mlir.errors import ValidationError
from vyre_mlir.program import Program

MAX_REPEATED = 256  # The size of the largest tree that is written out again at each use.
# The most waiting trees that a tree may move past. Searching further would take quadratic time.
_MAX_PASSED = 64


def export_program(op: ir.Operation) -> Program:
    """The program of a verified `vyre.program`."""
    view = op.operation.opview
    fields = view.fields()
    exporter = _Exporter(model.MAX_NESTING if fields["verbatim"] else statement_ops.WIRE_LEVELS)
    entry = exporter.block(view.body.blocks[0])
    build = Program.from_raw_parts if fields["verbatim"] else Program.wrapped
    program = build(exporter.buffers, fields["workgroup_size"], entry)
    if fields["op_id"] is not None:
        program = program.with_entry_op_id(fields["op_id"])
    return program.with_non_composable_with_self(True) if fields["non_composable"] else program


def extension_of(op: ir.Operation) -> Any:
    """The extension that a `vyre.opaque` or a `vyre.opaque_statement` holds."""
    kind, payload = read_settings(statement_ops.EXTENSION_SETTINGS, op).values()
    decoders = model.EXPR_DECODERS if op.results else model.NODE_DECODERS
    if kind not in decoders:
        raise ValidationError(
            f"no extension is registered for {kind!r}",
            fix="register its decoder first",
            place=describe(op.location),
        )
    try:
        return decoders[kind](payload)
    except Exception as error:  # A decoder may raise anything to reject a payload.
        raise ValidationError(
            f"extension {kind!r} rejects its payload: {error}",
            fix="correct the payload",
            place=describe(op.location),
        ) from None


def item_for(op: SourceOp, operands: Sequence[model.Expr], **more: Any) -> Any:
    """The statement or expression for an op. A handle is passed as a `Var` or a `BufferRef`."""
    if isinstance(op, expression_ops.Get | expression_ops.Argument):
        return operands[0]
    if isinstance(op, expression_ops.Constant):
        return op.fields()["value"]
    if isinstance(op, expression_ops.Opaque | statement_ops.OpaqueStatement):
        return op.models(extension_of(op), **more)
    fields, field_groups = op.fields() | more, op.models.field_groups
    handles = [each.attributes()[0] for each in operands[: op.handle_count]]
    values = op.arrange(operands[op.handle_count :])
    fields.update(
        zip([n for n in field_groups.attributes if n not in fields], handles, strict=True)
    )
    return op.models(**fields, **dict(zip(field_groups.operands, values, strict=True)))


def _users(value: ir.Value) -> list[ir.Operation]:
    """The op of each use of a value. An op that uses it through a `vyre.argument` counts too."""
    found = []
    for use in value.uses:
        op = use.owner
        found += _users(op.result) if isinstance(op, expression_ops.Argument) else [op]
    return found


@dataclass(slots=True)
class _Tree:
    """The expression that computes an SSA value, with what decides whether it needs a Let."""

    expr: model.Expr
    order: Order = Order.FREE
    size: int = 1
    height: int = 1
    uses: int = 0  # The uses that have not been reached yet, counted while the tree waits.
    origin: model.Origin | None = None


class _Exporter:
    def __init__(self, max_level: int) -> None:
        self.max_level = max_level
        self.buffers: list[model.BufferDecl] = []
        self.trees: dict[ir.Value, _Tree] = {}
        # The trees that read or write and have not reached their last use, in the order of their
        # ops.
        self.waiting: dict[ir.Value, _Tree] = {}
        self.writers = 0  # The number of waiting trees that write.
        self.visible: dict[str | model.BufferDecl, None] = {}  # Variables and local arrays.
        self.locals: dict[str, model.BufferDecl] = {}
        self.depth = 0
        self.numbers = itertools.count()
        self.statements: list[model.Node] = []

    def block(self, block: ir.Block) -> tuple[model.Node, ...]:
        self.depth += 1
        if self.depth > model.MAX_NESTING:
            raise ValidationError(
                f"statements nest deeper than {model.MAX_NESTING} levels",
                fix="flatten them",
                place=describe(block.owner.location),
            )
        outer, self.statements = self.statements, []
        declared = len(self.visible)
        for op in block.operations:
            if isinstance(op, expression_ops.Argument):
                continue  # Its users take its operand in its place.
            if isinstance(op, Expression):
                self.expression(op)
            elif isinstance(op, native_ops.Local):
                self.local(op)
            elif isinstance(op, Statement):
                self.statement(op)
            elif isinstance(op, statement_ops.Buffer):
                self.buffers.append(buffer_decl(op))
                self.trees[op.result] = _Tree(model.BufferRef(self.buffers[-1].name))
        while len(self.visible) > declared:
            self.visible.popitem()
        inner, self.statements = self.statements, outer
        self.depth -= 1
        return tuple(inner)

    def declare(self, value: ir.Value, wanted: str | None) -> str:
        """Give a value a variable name that does not shadow any visible one."""
        name = wanted
        while name is None or name in self.visible:
            name = f"{wanted or ''}_{next(self.numbers)}"
        self.visible[name] = None
        self.trees[value] = _Tree(model.Var(name))
        return name

    def local(self, op: native_ops.Local) -> None:
        """Declare an array, and rename it if a buffer or another array could be taken for it."""
        self.settle()
        array = wanted = buffer_decl(op)
        while (
            array in self.visible
            or any(array.name == buffer.name for buffer in self.buffers)
            or self.locals.setdefault(array.name, array) != array
        ):
            array = replace(wanted, name=f"{wanted.name}_{next(self.numbers)}")
        self.visible[array] = None
        self.trees[op.result] = _Tree(model.BufferRef(array.name))
        origin = origin_of(op.location)
        self.statements.append(model.Local(array.name, array.element, array.count, origin=origin))

    def bind(self, value: ir.Value, tree: _Tree) -> None:
        self.statements.append(model.Let(self.declare(value, None), tree.expr, origin=tree.origin))

    def settle(self) -> None:
        """Bind every waiting tree to a Let, so that it is evaluated at this point."""
        for value, tree in self.waiting.items():
            self.bind(value, tree)
        self.waiting, self.writers = {}, 0

    def take(self, operands: Sequence[ir.Value]) -> None:
        """Count a use of each operand, or settle all trees if this use would reorder effects."""
        taken = [value for value in operands if value in self.waiting]
        if self.writers and taken and not self.in_order(taken):
            self.settle()
            return
        for value in taken:
            tree = self.waiting[value]
            tree.uses -= 1
            if not tree.uses:
                self.writers -= tree.order is Order.WRITES
                del self.waiting[value]

    def in_order(self, taken: list[ir.Value]) -> bool:
        """Whether the `taken` trees may be evaluated in that order, after all other trees."""
        passed, missing = [], set(taken)
        for value in itertools.islice(reversed(self.waiting), len(taken) + _MAX_PASSED):
            passed.append(value)
            missing.discard(value)
            if not missing:
                break
        else:
            return False
        if all(self.waiting[value].order is not Order.WRITES for value in passed):
            return True
        return passed[::-1] == taken and all(self.waiting[value].uses == 1 for value in taken)

    def expression(self, op: Expression) -> None:
        values = passed_values(op)
        self.take(values)
        below = [self.trees[value] for value in values]
        counted = below[op.handle_count :]
        tree = _Tree(
            item_for(op, [each.expr for each in below]),
            max([order_of(op), *(each.order for each in below)]),
            1 + sum(each.size for each in counted),
            1 + max((each.height for each in counted), default=0),
        )
        result = op.result
        users = _users(result)
        tree.uses = len(users)
        if tree.order is Order.FREE:
            if not users:
                return
        else:
            tree.origin = origin_of(op.location)
        repeatable = tree.order is not Order.WRITES and tree.size <= MAX_REPEATED
        too_tall = self.depth + tree.height >= self.max_level and any(
            isinstance(user, Expression) for user in users
        )
        if too_tall or not (len(users) == 1 or (users and repeatable)):
            self.settle()
            self.bind(result, tree)
            return
        self.trees[result] = tree
        if tree.order is not Order.FREE:
            self.waiting[result] = tree
            self.writers += tree.order is Order.WRITES

    def statement(self, op: Statement) -> None:
        values = passed_values(op)
        self.take(values)
        declares = op.models is model.Let
        # A read may be delayed past a declaration that writes nothing. This matters because `cse`
        # merges reads across one.
        if not declares or self.writers or self.trees[values[0]].order is Order.WRITES:
            self.settle()
        operands = [self.trees[value].expr for value in values]
        more: dict[str, Any] = {"origin": origin_of(op.location)}
        if declares:
            more["name"] = self.declare(op.result, op.fields()["name"])
        elif isinstance(op, statement_ops.Loop):
            body = op.body.blocks[0]
            more["var"] = self.declare(body.arguments[0], op.fields()["var"])
            more["body"] = self.block(body)
            self.visible.popitem()
        else:
            for field, region in zip(op.models.field_groups.bodies, op.regions, strict=True):
                more[field] = self.block(region.blocks[0]) if region.blocks else ()
        self.statements.append(item_for(op, operands, **more))
