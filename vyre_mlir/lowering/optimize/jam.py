"""Unroll-and-jam: runs the iterations of a loop over lanes side by side, op by op."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.optimize.editing import (
    Renaming,
    copy,
    operands_within,
    statements,
    yielded,
)
from vyre_mlir.lowering.optimize.effects import ATOMICS, constant_trips
from vyre_mlir.lowering.walk import before, body, nested


def _in_each(values: list[ir.Value], lanes: list[Renaming]) -> list[ir.Value]:
    return [lane.get(value, value) for lane in lanes for value in values]


def _share_out(old: list[ir.Value], new: list[ir.Value], lanes: list[Renaming]) -> None:
    for number, lane in enumerate(lanes):
        lane.update(zip(old, new[number * len(old) :], strict=False))


def _jam_control(op: ir.Operation, controls: int, lanes: list[Renaming]) -> None:
    """One `scf.if` or `scf.for` for all the lanes, with the results of each."""
    operands, results = list(op.operands), list(op.results)
    joint = build.create(
        op.name,
        _in_each(operands[:controls], lanes[:1]) + _in_each(operands[controls:], lanes),
        [result.type for result in results] * len(lanes),
        {name: op.attributes[name] for name in op.attributes},
        len(op.regions),
    )
    for region, target in zip(op.regions, joint.regions, strict=True):
        for old in region.blocks:
            counter, carried = list(old.arguments)[:1], list(old.arguments)[1:]
            new = target.blocks.append(*(value.type for value in counter + carried * len(lanes)))
            arguments = list(new.arguments)
            _share_out(counter, arguments[:1] * len(lanes), lanes)
            _share_out(carried, arguments[1:], lanes)
            with ir.InsertionPoint(new):
                _jam_block(old, lanes)
                build.create("scf.yield", _in_each(yielded(old), lanes))
    _share_out(results, list(joint.results), lanes)


def _jam_block(block: ir.Block, lanes: list[Renaming]) -> None:
    for op in statements(block):
        if controls := {"scf.if": 1, "scf.for": 3}.get(op.name):
            steering = {tuple(_in_each(list(op.operands)[:controls], [lane])) for lane in lanes}
            # Control flow around a barrier is uniform, whether or not that shows.
            if len(steering) == 1 or nested(op, "vyre.sync"):
                _jam_control(op, controls, lanes)
                continue
        inputs, counts = operands_within(op), bool(nested(op, *ATOMICS))
        done: dict[tuple[ir.Value | None, ...], ir.Operation] = {}
        for lane in lanes:
            key = tuple(map(lane.get, inputs))
            if key in done and not counts:
                lane.update(zip(op.results, done[key].results, strict=True))
            else:
                done[key] = copy(op, lane)


def jam(loop: ir.Operation) -> None:
    """Replace a loop from 0 whose iterations are lanes. What they have in common is done once."""
    counter = body(loop).arguments[0]
    with before(loop):
        numbers = range(constant_trips(loop) or 0)
        _jam_block(body(loop), [{counter: build.constant(number)} for number in numbers])
    loop.erase()
