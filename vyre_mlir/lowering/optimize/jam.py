"""Unroll-and-jam: interleaves the iterations of a loop op by op, and fuses their inner loops.

Each iteration is one invocation, and has a renaming from the loop's values to its own copies.
"""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import control_values
from vyre_mlir.lowering.analysis.effects import ATOMICS
from vyre_mlir.lowering.analysis.loops import trip_count
from vyre_mlir.lowering.editing import Renaming, copy
from vyre_mlir.lowering.walk import (
    before,
    blocks,
    body,
    erase,
    nested,
    operands_within,
    statements,
    yielded,
)


def _for_each(values: list[ir.Value], iterations: list[Renaming]) -> list[ir.Value]:
    """The first iteration's copies of the values, then the second's, and so on."""
    return [renaming.get(value, value) for renaming in iterations for value in values]


def _deal_out(old: list[ir.Value], new: list[ir.Value], iterations: list[Renaming]) -> None:
    """Record `new`, which is ordered as by `_for_each`, as the iterations' copies of `old`."""
    for number, renaming in enumerate(iterations):
        renaming.update(zip(old, new[number * len(old) :], strict=False))


def _fuse(op: ir.Operation, iterations: list[Renaming]) -> None:
    """Build one `scf.if` or `scf.for` for all the iterations, with the results of each."""
    control, results = control_values(op), list(op.results)
    initial = list(op.operands)[len(control) :]
    fused = build.create(
        op.name,
        _for_each(control, iterations[:1]) + _for_each(initial, iterations),
        [result.type for result in results] * len(iterations),
        dict(op.attributes),
        len(op.regions),
    )
    for old, region in zip(blocks(op), fused.regions, strict=False):
        counter, carried = list(old.arguments)[:1], list(old.arguments)[1:]
        new = region.blocks.append(*(value.type for value in counter + carried * len(iterations)))
        arguments = list(new.arguments)
        _deal_out(counter, arguments[:1] * len(iterations), iterations)
        _deal_out(carried, arguments[1:], iterations)
        with ir.InsertionPoint(new):
            _jam_block(old, iterations)
            build.create("scf.yield", _for_each(yielded(old), iterations))
    _deal_out(results, list(fused.results), iterations)


def _can_fuse(op: ir.Operation, iterations: list[Renaming]) -> bool:
    if op.name not in ("scf.if", "scf.for"):
        return False
    variants = {tuple(_for_each(control_values(op), [each])) for each in iterations}
    # Control flow around a barrier is uniform, even where its operands are different values.
    return len(variants) == 1 or bool(nested(op, "vyre.sync"))


def _jam_block(block: ir.Block, iterations: list[Renaming]) -> None:
    for op in statements(block):
        if _can_fuse(op, iterations):
            _fuse(op, iterations)
            continue
        # Iterations with the same operands can share one copy, unless each must do its own atomic.
        inputs, has_atomics = operands_within(op), bool(nested(op, *ATOMICS))
        copies: dict[tuple[ir.Value | None, ...], ir.Operation] = {}
        for renaming in iterations:
            key = tuple(map(renaming.get, inputs))
            if key in copies and not has_atomics:
                renaming.update(zip(op.results, copies[key].results, strict=True))
            else:
                copies[key] = copy(op, renaming)


def jam(loop: ir.Operation) -> None:
    """Replace a loop that counts from 0 to a constant, and whose iterations are invocations."""
    counter = body(loop).arguments[0]
    with before(loop):
        numbers = range(trip_count(loop) or 0)
        _jam_block(body(loop), [{counter: build.constant(number)} for number in numbers])
    erase(loop)
