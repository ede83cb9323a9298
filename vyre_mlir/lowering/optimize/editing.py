"""Moving and copying code within a stage."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import run_passes
from vyre_mlir.lowering import build
from vyre_mlir.lowering.optimize.effects import is_pure, is_unused
from vyre_mlir.lowering.walk import body, children, nested, producer, terminator

Renaming = dict[ir.Value, ir.Value]

# Ops with no operands but buffers, which stand once, at the top of their stage.
HEADER = (
    *("arith.constant", "vyre.binding", "vyre.shared", "vyre.extent"),
    *("vyre.lane", "vyre.group", "vyre.grid", "vyre.launched"),
)


def tidy(stage: ir.Operation) -> None:
    """Fold, merge and drop dead code. Every handle to an op inside the stage goes stale."""
    for op in reversed(nested(stage, *HEADER[1:])):
        if op != (first := body(stage).operations[0].operation):
            op.move_before(first)
    run_passes(stage, ("cse", "canonicalize", "cse"))


def statements(block: ir.Block) -> list[ir.Operation]:
    """A block's ops without its terminator."""
    return children(block)[:-1]


def yielded(block: ir.Block) -> list[ir.Value]:
    return list(terminator(block).operands)


def operands_within(op: ir.Operation) -> list[ir.Value]:
    """The operands of `op` and of all that it contains."""
    return [value for each in (nested(op) if len(op.regions) else [op]) for value in each.operands]


def rename(op: ir.Operation, renaming: Mapping[ir.Value, ir.Value]) -> None:
    for each in nested(op) if len(op.regions) else [op]:
        operands = each.operands
        for position, value in enumerate(operands):
            if value in renaming:
                operands[position] = renaming[value]


def copy(op: ir.Operation, renaming: Renaming) -> ir.Operation:
    """Copy an op to the insertion point, and add its results to the renaming."""
    twin = op.clone().operation
    rename(twin, renaming)
    renaming.update(zip(op.results, twin.results, strict=True))
    return twin


def move_here(ops: Iterable[ir.Operation]) -> None:
    point = ir.InsertionPoint.current
    for op in ops:
        point.insert(op.detach_from_parent())


def erase_unused(block: ir.Block) -> None:
    """Drop dead code, and leave the handles to other ops valid."""
    for op in reversed(statements(block)):
        if is_pure(op) and all(map(is_unused, op.results)):
            op.erase()
            continue
        for region in op.regions:
            for inner in region.blocks:
                erase_unused(inner)


def ancestors(op: ir.Operation) -> list[ir.Operation]:
    """The ops between `op` and its stage, from the inside out."""
    parent = op.parent.operation
    return [] if parent.name == "func.func" else [parent, *ancestors(parent)]


def is_inside(value: ir.Value, op: ir.Operation) -> bool:
    """Whether a value is defined in one of the regions of `op`."""
    owner = producer(value)
    holder = (owner.parent if owner else value.owner.owner).operation
    return holder.name != "func.func" and op in (holder, *ancestors(holder))


def slice_of(
    values: Iterable[ir.Value], stop: Callable[[ir.Value], bool]
) -> list[ir.Operation] | None:
    """The ops that compute `values` from those where `stop` holds, each after its operands.

    None if the way back meets a block argument or an op with regions.
    """
    ordered: dict[ir.Operation, None] = {}
    pending = [(value, False) for value in values]
    while pending:
        value, ready = pending.pop()
        op = producer(value)
        if ready:
            ordered[op] = None
        elif not stop(value) and op not in ordered:
            if op is None or len(op.regions):
                return None
            pending += [(value, True), *((operand, False) for operand in op.operands)]
    return list(ordered)


def to_word(value: ir.Value) -> ir.Value:
    if value.type == build.int_type(1):
        return build.convert("extui", value, build.int_type())
    return build.as_bits(value)


def from_word(word: ir.Value, type: ir.Type) -> ir.Value:
    if type == build.int_type(1):
        return build.compare("ne", word, 0)
    return build.convert("bitcast", word, type)


def carry_more(op: ir.Operation, initial: Sequence[ir.Value]) -> ir.Operation:
    """Give an `scf.for` or `scf.if` more results, which for now just pass `initial` through."""
    types = [value.type for value in (*op.results, *initial)]
    is_loop = op.name == "scf.for"
    operands = [*op.operands, *(initial if is_loop else ())]
    attributes = {name: op.attributes[name] for name in op.attributes}
    with ir.InsertionPoint(op), op.location:
        wider = build.create(op.name, operands, types, attributes, len(op.regions))
        for old, new in zip(op.regions, wider.regions, strict=True):
            if len(old.blocks):
                old.blocks[0].append_to(new)
            else:
                with ir.InsertionPoint(new.blocks.append()):
                    build.create("scf.yield")
            block = new.blocks[0]
            passed = [block.add_argument(v.type, op.location) if is_loop else v for v in initial]
            end = terminator(block)
            with ir.InsertionPoint(end):
                build.create("scf.yield", [*end.operands, *passed])
            end.erase()
    for result, same in zip(op.results, wider.results, strict=False):
        result.replace_all_uses_with(same)
    op.erase()
    return wider
