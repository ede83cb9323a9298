"""Generic walks and rewrites, which work on every kind of statement and expression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from vyre_mlir.ir.expressions import Expr
from vyre_mlir.ir.statements import Node
from vyre_mlir.ir.tree import Item, ItemT


def operands(item: Item) -> list[Expr]:
    """The expressions directly in a statement or expression, in evaluation order."""
    if item.field_groups.bodies:
        return [getattr(item, name) for name in item.field_groups.operands]
    return cast("list[Expr]", item.children())


def bodies(node: Node) -> list[tuple[Node, ...]]:
    """The statement lists directly in a statement."""
    return [getattr(node, name) for name in node.field_groups.bodies]


def named_buffers(item: Item) -> list[str]:
    """The buffers that an item names in its own fields, leaving out those of its children."""
    return [getattr(item, name) for name in item.buffer_fields]


def walk(items: Sequence[Item]) -> Iterator[Item]:
    """Every statement and expression in pre-order; a statement's operands precede its bodies."""
    pending = list(reversed(items))
    while pending:
        item = pending.pop()
        yield item
        pending += reversed(item.children())


def walk_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """Every statement, in pre-order."""
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        yield node
        for name in reversed(node.field_groups.bodies):
            pending += reversed(getattr(node, name))


def map_operands(item: ItemT, change: Callable[[Expr], Expr]) -> ItemT:
    """`item` with `change` applied to each direct operand, in evaluation order."""
    changed: dict[str, Any] = {}
    for name in item.field_groups.operands:
        old = getattr(item, name)
        if type(old) is tuple:
            changed[name] = tuple(map(change, old))
        elif old is not None and (new := change(old)) is not old:
            changed[name] = new
    return replace(item, **changed) if changed else item


def map_bodies(node: Node, change: Callable[[tuple[Node, ...]], tuple[Node, ...]]) -> Node:
    """`node` with `change` applied to each statement list directly in it."""
    changed: dict[str, Any] = {}
    for name in node.field_groups.bodies:
        changed[name] = change(getattr(node, name))
    return replace(node, **changed) if changed else node


def rewrite_expr(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to every subexpression, children first."""

    def visit(expr: Expr) -> Expr:
        return change(map_operands(expr, visit))

    return visit(root)


def rewrite(
    nodes: Sequence[Node],
    *,
    expr: Callable[[Expr], Expr] | None = None,
    node: Callable[[Node], Iterable[Node]] | None = None,
) -> tuple[Node, ...]:
    """Rewrite statements bottom-up.

    `expr` gives the replacement of each expression, and `node` gives any number of statements to
    replace each statement.
    """

    def visit(body: Sequence[Node]) -> tuple[Node, ...]:
        result: list[Node] = []
        for statement in body:
            if expr is not None:
                statement = map_operands(statement, lambda operand: rewrite_expr(operand, expr))
            statement = map_bodies(statement, visit)
            result += [statement] if node is None else node(statement)
        return tuple(result)

    return visit(nodes)
