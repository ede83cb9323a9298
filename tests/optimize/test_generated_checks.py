"""No pass loses or invents a fault, in generated programs whose indices are only just in range."""

import dataclasses
import itertools
import random

import numpy as np
import pytest

import vyre_mlir as vy
from tests.differential.trial import allowed_ulps, varied
from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of, element_index
from vyre_mlir.analysis.grid import GridRule
from vyre_mlir.ir import BufferDecl, DataType, Effect, Expr, Node
from vyre_mlir.ir.traversal import map_operands, rewrite, rewrite_expr
from vyre_mlir.reference.compare import differences
from vyre_mlir.reference.generate import generate
from vyre_mlir.runtime.device import find_device

U32_MAX = 2**32 - 1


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
    buffers = [*program.buffers(), declare("limits", 100, DataType.U32)]
    return program.with_rewritten_entry(entry).with_rewritten_buffers(buffers), next(numbers)


def with_grid(sample):
    """The buffer of limits must not count towards the default grid."""
    sizes = {each.name: each.static_byte_len() or 0 for each in sample.program.buffers()}
    sizes |= {name: len(data) for name, data in sample.inputs.items()}
    grid = sample.grid or GridRule.of(sample.program.parts()).grid(sizes)
    return dataclasses.replace(sample, grid=grid)


def tightest_limits(sample):
    """For each access, 1 more than its greatest index, or 0 if it is never reached."""

    def measure(number, index):
        limit = Expr.min(index, U32_MAX - 1) + 1
        return [Node.let_bind(f"limit{number}", Expr.atomic_max("limits", number, limit))], index

    program, count = with_limits(sample.program, BufferDecl.read_write, measure)
    inputs = sample.inputs | {"limits": np.zeros(count + 1, np.uint32)}
    return vy.interpret(program, inputs, sample.grid)["limits"]


def assert_exact(seed, device):
    sample = with_grid(generate(seed))
    limits = tightest_limits(sample)

    def check(number, index):
        checked = ir.Index(f"access{number}", (index,), (Expr.load("limits", number),))
        return [], index if limits[number] == U32_MAX else checked

    program, _ = with_limits(sample.program, BufferDecl.read, check)
    grid = sample.grid
    target = varied(find_device(device).target, sample)
    kernel = vy.compile(program, device, target=target, cache=False)
    inputs = sample.inputs | {"limits": limits}
    expected, found = vy.interpret(program, inputs, grid), kernel.run(inputs, grid)
    assert differences(program, expected, found, allowed_ulps(program)) == []

    reached = [number for number, limit in enumerate(limits) if 0 < limit < U32_MAX]
    for number in random.Random(seed).sample(reached, min(len(reached), 8)):
        tighter = limits - np.uint32(np.arange(len(limits)) == number)
        with pytest.raises(vy.KernelFault, match=f"index {tighter[number]} .* `access{number}`"):
            kernel.run(inputs | {"limits": tighter}, grid)


@pytest.mark.parametrize("seed", [19, 23, 47])
def test_a_fault_is_raised_exactly_when_an_index_is_out_of_range(device, seed):
    assert_exact(seed, device)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(113, 141))
def test_more_faults_are_raised_exactly(device, seed):
    assert_exact(seed, device)
