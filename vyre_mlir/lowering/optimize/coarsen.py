"""Gives each thread several lanes."""

from collections.abc import Callable
from functools import partial

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import extents_of, remark, stages, threads_of
from vyre_mlir.lowering.optimize.affine import Affine, atom
from vyre_mlir.lowering.optimize.editing import move_here, tidy
from vyre_mlir.lowering.optimize.effects import COLLECTIVE
from vyre_mlir.lowering.optimize.geometry import (
    Ids,
    code_of,
    count_groups,
    gather_ids,
    has_own_shape,
    launch,
    rescaled,
    respell,
)
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.interior import Interior
from vyre_mlir.lowering.optimize.jam import jam
from vyre_mlir.lowering.optimize.layouts import Layout, free_layout, workgroup_layout
from vyre_mlir.lowering.optimize.unroll import unroll_short_loops
from vyre_mlir.lowering.walk import before, body, nested, terminator

_PASS = "vyre-coarsen"
_LANES = "vyre.lanes"  # Marks a loop over a thread's lanes until it is jammed.
_UNROLLED_SIZE = 320


def _over_tile(layout: Layout, each: Callable[[ir.Value, ir.Value], None]) -> ir.Operation:
    """Build the two loops over a thread's lanes, and give the outer one."""
    loops = []

    def row(number: ir.Value) -> None:
        loops.append(number.owner.owner.operation)
        build.loop(0, layout.width, partial(each, number))

    build.loop(0, layout.rows, row)
    return loops[0]


def _mark(tile: ir.Operation) -> None:
    for loop in (tile, *(op for op in body(tile).operations if op.name == "scf.for")):
        loop.attributes[_LANES] = ir.UnitAttr.get()


def _jam_lanes(stage: ir.Operation) -> None:
    fold_stage(stage, split_divisions=True)
    unroll_short_loops(stage, _UNROLLED_SIZE, keep=_LANES)
    # The outer loop goes first, which leaves the lanes of a row next to each other.
    while loops := [op for op in nested(stage, "scf.for") if _LANES in op.attributes]:
        jam(loops[-1])
    tidy(stage)
    fold_stage(stage, split_divisions=True)


def _within_workgroup(stage: ir.Operation, ids: Ids, layout: Layout) -> None:
    code = code_of(stage)

    def lane(row: ir.Value, column: ir.Value) -> None:
        weights = {row: layout.row_length, build.lane(): layout.width, column: 1}
        ids.lane.replace_all_uses_with(Affine(weights).emit())
        move_here(code)

    with before(terminator(body(stage))):
        _mark(_over_tile(layout, lane))
    launch(stage, layout.threads, extents_of(stage)[0])


def _across_workgroups(stage: ir.Operation, ids: Ids, layout: Layout) -> None:
    """Threads at the edges take their lanes one by one, with every guard; the rest take a tile."""
    threads, code = threads_of(stage), code_of(stage)
    interior = Interior(stage, ids.flat(threads))
    times = -(-layout.row_length // (layout.across * layout.width))
    with before(terminator(body(stage))):
        total = build.mul(count_groups(extents_of(stage)[0]), threads)
        group, lane = build.group(), build.lane()
        top = {build.div(group, times): layout.down, build.div(lane, layout.across): 1}
        left = {build.rem(group, times): layout.across, build.rem(lane, layout.across): 1}

        def place(row: Affine, column: Affine) -> tuple[ir.Value, ir.Value]:
            """A lane's flat id, and whether the program has that lane."""
            row, column = Affine(top) * layout.rows + row, Affine(left) * layout.width + column
            flat = (row * layout.row_length + column).emit()
            in_row = build.less(column.emit(), layout.row_length)
            return flat, build.and_(in_row, build.less(flat, total))

        def run_lane(row: ir.Value, column: ir.Value) -> None:
            flat, exists = place(atom(row), atom(column))
            old_group, old_lane = build.div(flat, threads), build.rem(flat, threads)
            build.branch(exists, lambda: move_here(code))
            respell(stage, ids.flat(threads), flat)
            ids.group.replace_all_uses_with(old_group)
            ids.lane.replace_all_uses_with(old_lane)

        last, complete = place(Affine({}, layout.rows - 1), Affine({}, layout.width - 1))
        inside = build.and_(complete, interior.test(place(Affine(), Affine())[0], last))
        tile = _over_tile(layout, run_lane)
        if layout.lanes > 1:
            build.branch(inside, lambda: _mark(tile.clone().operation), lambda: move_here([tile]))
    lanes = layout.down * layout.rows * layout.row_length
    launch(stage, layout.threads, rescaled(stage, lanes, times))


def _coarsen(stage: ir.Operation) -> None:
    if has_own_shape(stage):
        return
    bound = bool(nested(stage, "vyre.shared", *COLLECTIVE))
    layout, obstacle = (workgroup_layout if bound else free_layout)(stage, gather_ids(stage))
    if obstacle:
        remark(stage, _PASS, f"one lane a thread, because {obstacle}")
    if layout is None:
        return
    if layout.lanes > 1:
        unroll_short_loops(stage, _UNROLLED_SIZE, keep=_LANES)
    tidy(stage)
    (_within_workgroup if bound else _across_workgroups)(stage, gather_ids(stage), layout)
    tidy(stage)
    _jam_lanes(stage)
    tile = f"{layout.rows} by {layout.width} lanes" if layout.lanes > 1 else "one lane"
    remark(stage, _PASS, f"{tile} a thread, in workgroups of {layout.threads}")


@named_pass(_PASS)
def coarsen(module: ir.Operation) -> None:
    """Gives each thread a tile of lanes, which share their common work, and reshapes workgroups.

    Between barriers, the lanes of a program without races may run in any order, so this is always
    right. Without barriers, lanes also move between workgroups, and one test of a tile's corners
    replaces the guards of all its lanes.
    """
    for stage in stages(module):
        _coarsen(stage)
