"""What statements and expressions have in common: their children, equality, hash and `repr`.

No function here recurses without a bound or visits a shared subtree twice. They are therefore safe
on a tree of any depth, and on one that sharing makes exponentially large.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

from vyre_mlir.ir.effects import UNDECLARED, Behaviour

T = TypeVar("T")
ItemT = TypeVar("ItemT", bound="Item")

_REPR_ITEMS = 100


@dataclass(frozen=True, slots=True)
class FieldGroups:
    """The names of a kind's fields, grouped into plain values, expressions and statement lists."""

    attributes: tuple[str, ...]
    operands: tuple[str, ...]
    bodies: tuple[str, ...]


class Item:
    """A statement or an expression. Equality is structural and exact: floats compare by bits."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]
    __dataclass_fields__: ClassVar[dict[str, Any]]
    field_groups: ClassVar[FieldGroups]
    buffer_fields: ClassVar[tuple[str, ...]]
    behaviour: ClassVar[Behaviour] = UNDECLARED

    def own_behaviour(self) -> Behaviour:
        """What this item does itself. A kind overrides this if that depends on a field's value."""
        return self.behaviour

    def attributes(self) -> tuple[object, ...]:
        """The fields that are not children: names, operators, literal values."""
        return tuple([getattr(self, name) for name in self.field_groups.attributes])

    def children(self) -> list[Item]:
        """The operands in evaluation order, then the statements of each body."""
        found: list[Item] = []
        for name in self.field_groups.operands + self.field_groups.bodies:
            child = getattr(self, name)
            if type(child) is tuple:
                found += child
            elif child is not None:
                found.append(child)
        return found

    def signature(self) -> tuple[object, ...]:
        """Everything that distinguishes this item from another one with the same children."""
        lengths = [len(getattr(self, name)) for name in self.field_groups.bodies]
        return (type(self), *self.attributes(), *lengths)

    def __eq__(self, other: object) -> bool:
        return equal([self], [other]) if isinstance(other, Item) else NotImplemented

    def __hash__(self) -> int:
        hashes: list[int] = fold([self], lambda item, below: hash((item.signature(), *below)))
        return hashes[0]

    def __repr__(self) -> str:
        return _describe(self, iter(range(_REPR_ITEMS)))


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def kind(cls: type[ItemT]) -> type[ItemT]:
    """Declare a kind of statement or expression.

    The class becomes a frozen dataclass. Fields annotated with `Expr` are its operands and those
    annotated with `tuple[Node, ...]` its bodies. Its `behaviour` attribute declares its effects.
    """
    cls = dataclass(frozen=True, slots=True, eq=False, repr=False)(cls)
    declared = {each.name: str(each.type) for each in fields(cls) if each.compare}
    operands = tuple(name for name in declared if declared[name] in _OPERAND_ANNOTATIONS)
    bodies = tuple(name for name in declared if declared[name] == "tuple[Node, ...]")
    attributes = tuple(name for name in declared if name not in operands + bodies)
    cls.field_groups = FieldGroups(attributes, operands, bodies)
    # A subclass may do more than its base, so it does not inherit the base's declaration.
    does = cls.behaviour = vars(cls).get("behaviour", UNDECLARED)
    buffers = (does.reads, does.writes, does.updates, does.mentions)
    cls.buffer_fields = tuple(name for name in attributes if name in buffers)
    return cls


_OPERAND_ANNOTATIONS = ("Expr", "Expr | None", "tuple[Expr, ...]")


def snake_name(kind: type[Item]) -> str:
    """The name of a kind in lower case with underscores, such as `async_load`."""
    return re.sub(r"\B(?=[A-Z])", "_", kind.__name__).lower()


def fold(roots: Sequence[Item], combine: Callable[[Item, list[T]], T]) -> list[T]:
    """Compute `combine(item, its children's results)` bottom-up, once for each shared subtree."""
    done: dict[int, T] = {}
    pending: list[tuple[Item, list[Item] | None]] = [(root, None) for root in roots]
    while pending:
        item, children = pending.pop()
        if children is not None:
            done[id(item)] = combine(item, [done[id(child)] for child in children])
        elif id(item) not in done:
            children = item.children()
            pending.append((item, children))
            pending += [(child, None) for child in children]
    return [done[id(root)] for root in roots]


def equal(
    left: Sequence[Item],
    right: Sequence[Item],
    signature: Callable[[Item], object] = operator.methodcaller("signature"),
) -> bool:
    """Whether two lists of trees have the same shape and equal signatures throughout."""
    seen: set[tuple[int, int]] = set()
    pending = [(left, right)]
    while pending:
        these, those = pending.pop()
        if len(these) != len(those):
            return False
        for this, that in zip(these, those, strict=True):
            if (pair := (id(this), id(that))) not in seen:
                seen.add(pair)
                if signature(this) != signature(that):
                    return False
                pending.append((this.children(), that.children()))
    return True


def _describe(value: object, budget: Iterator[int]) -> str:
    """`repr`, cut short once `budget` runs out."""
    if isinstance(value, Item):
        if next(budget, None) is None:
            return "..."
        parts = (getattr(value, name) for name in value.__match_args__)
        return f"{type(value).__name__}({_describe_all(parts, budget)})"
    if isinstance(value, tuple):
        return f"({_describe_all(value, budget)}{',' * (len(value) == 1)})"
    return repr(value)


def _describe_all(values: Iterable[object], budget: Iterator[int]) -> str:
    parts: list[str] = []
    for value in values:
        parts.append(_describe(value, budget))
        if parts[-1] == "...":
            break
    return ", ".join(parts)
