"""Makes a failing program small enough to read."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.errors import VyreError
from vyre_mlir.program import Program
from vyre_mlir.reference.generate import Sample
from vyre_mlir.reference.generate.freeform import COMMUTATIVE
from vyre_mlir.reference.run import find_races

Body = tuple[ir.Node, ...]

_CONSTANTS = (ir.Expr.u32(1), ir.Expr.f32(1), ir.Expr.i32(1), ir.Expr.bool(True))


def shrink(sample: Sample, still_fails: Callable[[Sample], bool], attempts: int = 200) -> Sample:
    """Drop statements, operands and buffers for as long as the sample still fails.

    `still_fails` is called at most `attempts` times, and only on samples that the interpreter
    runs without a fault or a race.
    """
    position, has_shrunk = 0, False
    while attempts:
        for place, candidate in enumerate(_smaller(sample)):
            if place < position or not _is_sound(candidate):
                continue
            attempts -= 1
            position = place + 1
            if still_fails(candidate):
                sample, position, has_shrunk = candidate, place, True
            break
        else:
            if not has_shrunk:
                break
            position, has_shrunk = 0, False
    return sample


def _is_sound(sample: Sample) -> bool:
    try:
        return not find_races(sample.program, sample.inputs, sample.grid)
    except VyreError:
        return False


def _smaller(sample: Sample) -> Iterator[Sample]:
    program = sample.program
    (root,) = ir.bodies(program.entry()[0]) if len(program.entry()) == 1 else (program.entry(),)
    edits = [_without_a_statement] + [_with_a_simpler_operand] * (not _has_ordered_atomics(program))
    for edit in edits:
        for body in _edited(root, edit):
            yield replace(sample, program=program.with_rewritten_wrapped_entry(body))
    used = {name for item in ir.walk(root) for name in ir.named_buffers(item)}
    for unused in (buffer for buffer in program.buffers() if buffer.name not in used):
        buffers = [buffer for buffer in program.buffers() if buffer is not unused]
        inputs = {name: data for name, data in sample.inputs.items() if name != unused.name}
        yield replace(sample, program=program.with_rewritten_buffers(buffers), inputs=inputs)


def _has_ordered_atomics(program: Program) -> bool:
    """Whether some atomic may not commute, or has its result used.

    Simplifying its index could make two invocations meet at one word. The result would then depend
    on their order, and the race checker does not report that.
    """
    items = list(ir.walk(program.entry()))
    read = {item.name for item in items if isinstance(item, ir.Var)}
    unread = [item.value for item in items if isinstance(item, ir.Let) and item.name not in read]
    return any(
        isinstance(item, ir.Update)
        or (isinstance(item, ir.Atomic) and (item.op not in COMMUTATIVE or item not in unread))
        for item in items
    )


def _edited(body: Body, edit: Callable[[ir.Node], Iterator[Body]]) -> Iterator[Body]:
    """Every way to apply `edit` to one statement, from the last, on which no other depends."""
    for position, node in reversed(list(enumerate(body))):
        before, after = body[:position], body[position + 1 :]
        yield from (before + nodes + after for nodes in edit(node))
        for field in node.field_groups.bodies:
            for inner in _edited(getattr(node, field), edit):
                yield (*before, replace(node, **{field: inner}), *after)  # type: ignore[arg-type]


def _without_a_statement(node: ir.Node) -> Iterator[Body]:
    yield ()
    yield from filter(None, ir.bodies(node))


def _with_a_simpler_operand(node: ir.Node) -> Iterator[Body]:
    return ((variant,) for variant in _operand_variants(node))


def _operand_variants(item: ir.tree.ItemT) -> Iterator[ir.tree.ItemT]:
    for field in item.field_groups.operands:
        operand = getattr(item, field)
        if isinstance(operand, ir.Expr) and not isinstance(operand, ir.LITERALS):
            is_bound = isinstance(item, ir.Loop)  # Part of a bound might be an enormous number.
            parts = [] if is_bound else [*ir.operands(operand), *_operand_variants(operand)]
            yield from (replace(item, **{field: simpler}) for simpler in (*_CONSTANTS, *parts))
