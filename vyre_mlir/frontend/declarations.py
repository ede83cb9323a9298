"""Turning the translator's assignments into Vyre's scoped declarations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.types import Kind
from vyre_mlir.ir import BinaryOp, Expr, Node

_ZEROS: dict[Kind, Expr] = {Kind.BOOL: Expr.bool(False), Kind.F32: Expr.f32(0.0)}

# The way to a statement: its index in each enclosing list, with the choice of list in between.
Path = tuple[int, ...]


def drop_unread(body: Sequence[Node]) -> tuple[Node, ...]:
    """Remove the assignments that nothing reads: mostly flags that no jump needed."""
    read = {item.name for item in ir.walk(body) if isinstance(item, ir.Var)}

    def needed(node: Node) -> list[Node]:
        if isinstance(node, ir.Assign) and node.name not in read:
            return [node] if any(map(_has_effect, ir.walk([node.value]))) else []
        return [node]

    return ir.rewrite(body, node=needed)


def _has_effect(item: ir.Item) -> bool:
    may_fault = isinstance(item, ir.BinOp) and item.op is BinaryOp.DIV
    return may_fault or isinstance(item, ir.Atomic)


def declare(body: Sequence[Node], kinds: Mapping[str, Kind]) -> tuple[Node, ...]:
    """Give each variable a Let in the innermost list that holds all its uses."""
    first_use: dict[str, Path] = {}  # Cut down to the statement in that list.
    for path, node in _with_paths(body, ()):
        names = [item.name for item in ir.walk(ir.operands(node)) if isinstance(item, ir.Var)]
        for name in [*names, node.name] if isinstance(node, ir.Assign) else names:
            if name in kinds:
                first = first_use.setdefault(name, path)
                while first[:-1] != path[: len(first) - 1]:
                    first = first[:-2]
                first_use[name] = first
    due: dict[Path, list[str]] = defaultdict(list)
    for name, path in first_use.items():
        due[path].append(name)

    def rebuild(statements: Sequence[Node], prefix: Path) -> tuple[Node, ...]:
        result: list[Node] = []
        for index, node in enumerate(statements):
            path = (*prefix, index)
            for name in due.get(path, ()):
                if isinstance(node, ir.Assign) and node.name == name:
                    node = ir.Let(name, node.value, origin=node.origin)
                else:
                    zero = _ZEROS.get(kinds[name], Expr.u32(0))
                    result.append(ir.Let(name, zero, origin=node.origin))
            inner: dict[str, Any] = {
                field: rebuild(getattr(node, field), (*path, arm))
                for arm, field in enumerate(node.layout.bodies)
            }
            result.append(replace(node, **inner) if inner else node)
        return tuple(result)

    return rebuild(body, ())


def _with_paths(statements: Sequence[Node], prefix: Path) -> Iterator[tuple[Path, Node]]:
    for index, node in enumerate(statements):
        yield (*prefix, index), node
        for arm, inner in enumerate(ir.bodies(node)):
            yield from _with_paths(inner, (*prefix, index, arm))
