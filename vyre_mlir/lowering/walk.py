"""Reading and editing IR: the few steps that every pass takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from vyre_mlir.dialect.mlir import ir

Rule = Callable[[ir.Operation], ir.Value | Sequence[ir.Value] | None]


def plain(attribute: ir.Attribute) -> Any:
    """The Python value of an attribute."""
    if isinstance(attribute, ir.ArrayAttr):
        return [plain(item) for item in attribute]
    if isinstance(attribute, ir.DictAttr):
        return {item.name: plain(item.attr) for item in attribute}
    return attribute.value


def setting(op: ir.Operation, name: str, default: Any = None) -> Any:
    """The Python value of an op's attribute."""
    attributes = op.attributes
    return plain(attributes[name]) if name in attributes else default


def body(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def children(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def nested(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """`root` and the ops in it, each after those that it contains; only of `names` if any."""
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or op.name in names:
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def producer(value: ir.Value) -> ir.Operation | None:
    """The op of which `value` is a result; None for a block argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def definition(value: ir.Value) -> ir.Operation:
    """As `producer`, for a value that is known to be a result."""
    op = producer(value)
    assert op is not None
    return op


def users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def known(value: ir.Value) -> int | None:
    """The value of a scalar integer constant, as an unsigned number."""
    op = producer(value)
    if op is None or op.name != "arith.constant" or not isinstance(value.type, ir.IntegerType):
        return None
    return int(op.attributes["value"].value) % (1 << int(value.type.width))


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Build in front of `op`, at its location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def at_start(block: ir.Block) -> Iterator[None]:
    with ir.InsertionPoint.at_block_begin(block), block.owner.location:
        yield


def replace(op: ir.Operation, values: Iterable[ir.Value] = ()) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def rewrite_each(root: ir.Operation, rules: Mapping[str, Rule]) -> None:
    """Replace each op that has a rule by the values that the rule builds; None keeps the op."""
    for op in nested(root, *rules):
        with before(op):
            values = rules[op.name](op)
        if values is not None:
            replace(op, [values] if isinstance(values, ir.Value) else values)
