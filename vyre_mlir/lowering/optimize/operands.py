"""Stages in workgroup memory the operands that the invocations of a block have in common."""

import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.affine import Affine, atom
from vyre_mlir.lowering.analysis.polynomials import Polynomials
from vyre_mlir.lowering.editing import copy
from vyre_mlir.lowering.kernel import remark
from vyre_mlir.lowering.optimize.chunks import Chunks
from vyre_mlir.lowering.optimize.coarsen import jam_tiles
from vyre_mlir.lowering.optimize.placement import Placement, mask_stores, unplaced_stages
from vyre_mlir.lowering.optimize.prefetch import LOAD_AHEAD
from vyre_mlir.lowering.optimize.scheduling.options import Operand
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD
from vyre_mlir.lowering.spill import reload, spill
from vyre_mlir.lowering.walk import at_start, body, nested

_PASS = "vyre-stage-operands"

Side = int | None  # An axis, or None for the iterations of the chunk.


class _Array:
    """One operand's values for a block of invocations and a chunk of iterations."""

    def __init__(self, operand: Operand, loop: ir.Operation, placement: Placement) -> None:
        self._operand, self._placement, schedule = operand, placement, placement.schedule
        self._counter = body(loop).arguments[0]
        self._sizes: dict[Side, int] = {None: schedule.chunk}
        self._sizes |= {axis: schedule.block[axis] for axis in sorted(operand.axes)}
        # A thread reads quads along a run of its tile, or else along the iterations.
        inner = next((axis for axis in sorted(operand.axes) if schedule.run[axis] > 1), None)
        self._strides, words = dict[Side, int](), 1
        for side in sorted(self._sizes, key=lambda side: side != inner):
            self._strides[side] = words
            # Padding keeps the threads that go across the rows out of each other's banks.
            is_crossed = (
                side == inner and len(self._sizes) > 1 and (inner is None or inner != operand.along)
            )
            words = words * self._sizes[side] + QUAD * is_crossed
        with at_start(body(placement.stage)):
            self._words = build.shared(-(-words // QUAD) * QUAD, dirty=True)
        along, values = operand.along, math.prod(self._sizes.values())
        aligned = Polynomials().trips_alignment(loop) if along is None else schedule.multiple[along]
        self._width = min(
            operand.width, aligned, self._sizes[along], max(values // schedule.workgroup, 1)
        )

    def _address(self, places: dict[Side, Affine]) -> list[tuple[ir.Value, ir.Value]]:
        index = sum((places[side] * stride for side, stride in self._strides.items()), Affine())
        return [(self._words, index.emit())]

    def _deal(self, turn: int) -> dict[Side, Affine]:
        """Where the values start that this thread computes in one of its turns."""
        placement, along, places, below = self._placement, self._operand.along, {}, 1
        number = build.add(placement.lane, turn * placement.schedule.workgroup)
        for side in sorted(self._sizes, key=lambda side: side != along):
            width = self._width if side == along else 1
            count = self._sizes[side] // width
            places[side] = atom(build.rem(build.div(number, below), count)) * width
            below *= count
        return places

    def fill(self, chunks: Chunks, done: ir.Value) -> None:
        """Past the last iteration or invocation, a thread computes the last one's values again."""
        operand, placement = self._operand, self._placement
        turns = -(-math.prod(self._sizes.values()) // self._width // placement.schedule.workgroup)
        for starts in map(self._deal, range(turns)):
            for step in range(self._width):
                renaming, places = {}, {}
                for side, start in starts.items():
                    place, run = (step, self._width) if side == operand.along else (0, 1)
                    places[side] = start + place
                    if side is None:
                        first = build.min_(
                            (start + atom(done)).emit(), build.sub(chunks.trips, run)
                        )
                        renaming[self._counter] = build.add(build.add(first, chunks.start), place)
                    else:
                        coordinate = placement.clamped(side, start, Affine({}, place), run)
                        renaming[placement.coordinates[side]] = coordinate
                for op in operand.ops:
                    copy(op, renaming)
                spill(renaming[operand.value], self._address(places))

    def load(self, slot: ir.Value) -> ir.Value:
        places = {None: atom(slot), **dict(enumerate(map(atom, self._placement.positions)))}
        return reload(self._operand.value.type, self._address(places))


def _stage_loop(loop: ir.Operation, operands: list[Operand], placement: Placement) -> None:
    arrays = {operand.value: _Array(operand, loop, placement) for operand in operands}
    chunks = Chunks(loop, placement.schedule.chunk)

    def run_chunk(done: ir.Value, *carried: ir.Value) -> list[ir.Value]:
        for array in arrays.values():
            array.fill(chunks, done)
        return chunks.consume(
            done,
            carried,
            placement.schedule.unroll,
            lambda slot: {value: array.load(slot) for value, array in arrays.items()},
        )

    chunks.run(run_chunk, LOAD_AHEAD)


@named_pass(_PASS)
def stage_operands(module: ir.Operation) -> None:
    """Has a workgroup compute, once, the operands of a loop that its invocations have in common.

        for k: sum += a[y, k] * b[k, x]    =>    for each chunk of iterations:
                                                     left[k, y] = a[y, k], shared out among threads
                                                     right[k, x] = b[k, x], likewise; barrier
                                                     for k: sum += left[k, y] * right[k, x]; barrier

    An operand is any value that is loaded, needs no earlier iteration and does not depend on every
    axis, so it includes conversions and decoding. Threads load it in the direction in which it lies
    in memory. The loop keeps its order. The pass also gives threads their tiles, as `vyre-coarsen`
    does for a schedule without a `chunk`.
    """
    for stage, schedule in unplaced_stages(module):
        if not schedule.chunk:
            continue
        options = (placement := Placement(stage, schedule)).options
        found = [(loop, options.operands(loop)) for loop in nested(stage, "scf.for")]
        mask_stores([stage], placement.wrap(clamps=options.can_repeat))
        for loop, operands in found:
            if operands:
                _stage_loop(loop, operands, placement)
                remark(stage, _PASS, f"{len(operands)} operands of a loop are in workgroup memory")
        placement.finish()
        jam_tiles(stage)
