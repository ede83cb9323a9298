"""Gives every access of a generated program a checked index that is only just in range."""

import dataclasses
import itertools

import numpy as np

import vyre_mlir as vy
from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of, element_index
from vyre_mlir.analysis.grid import GridRule
from vyre_mlir.ir import BufferDecl, DataType, Effect, Expr, Node
from vyre_mlir.ir.traversal import map_operands, rewrite, rewrite_expr


def with_limits(program, declare, change):
    """`change` takes each index and its number, and gives some statements and a new index."""
    numbers = itertools.count()

    def statement(node):
        # Measuring evaluates each index a second time, and outside any subgroup op.
        indices = [element_index(item) for item in (node, *ir.walk(ir.operands(node)))]
        is_in_lanes = Effect.CROSSES_LANES in effects_of(ir.operands(node)).flags
        if (
            is_in_lanes
            or Effect.COMBINES in effects_of([it for it in indices if it is not None]).flags
        ):
            return [node]
        first = []

        def access(item):
            if (index := element_index(item)) is None:
                return item
            statements, index = change(next(numbers), Expr.cast(DataType.U32, index))
            first.extend(statements)
            return dataclasses.replace(item, index=index)

        node = access(map_operands(node, lambda operand: rewrite_expr(operand, access)))
        return [*first, node]

    entry = rewrite(program.entry(), node=statement)
    count = next(numbers) + 1
    # With a count, a limit can be loaded ahead of the loop that it bounds.
    buffers = [*program.buffers(), declare("limits", 100, DataType.U32).with_count(count)]
    return program.with_rewritten_entry(entry).with_rewritten_buffers(buffers), count


def with_grid(sample):
    """The buffer of limits must not count towards the default grid."""
    sizes = {each.name: each.static_byte_len() or 0 for each in sample.program.buffers()}
    sizes |= {name: len(data) for name, data in sample.inputs.items()}
    grid = sample.grid or GridRule.of(sample.program.parts()).grid(sizes)
    return dataclasses.replace(sample, grid=grid)


def tightest_limits(sample):
    """For each access, 1 more than its greatest index, or 0 if it is never reached."""

    def measure(number, index):
        limit = Expr.min(index, ir.U32_MAX - 1) + 1
        return [Node.let_bind(f"limit{number}", Expr.atomic_max("limits", number, limit))], index

    program, count = with_limits(sample.program, BufferDecl.read_write, measure)
    inputs = sample.inputs | {"limits": np.zeros(count, np.uint32)}
    return vy.interpret(program, inputs, sample.grid)["limits"]


def with_checks(sample):
    """The sample with a new input, `limits`, which holds the extent of each access."""
    sample = with_grid(sample)
    limits = tightest_limits(sample)

    def check(number, index):
        checked = ir.Index(f"access{number}", (index,), (Expr.load("limits", number),))
        return [], index if limits[number] == ir.U32_MAX else checked

    program, _ = with_limits(sample.program, BufferDecl.read, check)
    return dataclasses.replace(sample, program=program, inputs=sample.inputs | {"limits": limits})
