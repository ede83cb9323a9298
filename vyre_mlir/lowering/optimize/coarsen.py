"""Thread coarsening: each of the device's threads runs several of the program's invocations."""

from collections.abc import Callable
from functools import partial

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.affine import Affine, atom
from vyre_mlir.lowering.editing import move_here, tidy
from vyre_mlir.lowering.kernel import extents_of, remark, stages, threads_of
from vyre_mlir.lowering.optimize.geometry import (
    ThreadIds,
    code_of,
    count_groups,
    gather_ids,
    is_launch_fixed,
    relaunch,
    rescaled,
    substitute_form,
    threads_cooperate,
)
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.optimize.interior import Interior
from vyre_mlir.lowering.optimize.jam import jam
from vyre_mlir.lowering.optimize.tilings import Tiling, cooperative_tiling, independent_tiling
from vyre_mlir.lowering.optimize.unroll import unroll_short_loops
from vyre_mlir.lowering.walk import at_end, body, nested

_PASS = "vyre-coarsen"
_TILE_LOOP = "vyre.tile_loop"  # Marks a loop over a thread's invocations, until it is jammed.
_UNROLLED_SIZE = 320  # The most instructions that a fully unrolled loop may become.


def _loop_over_tile(tiling: Tiling, each: Callable[[ir.Value, ir.Value], None]) -> ir.Operation:
    """Build the loops over the rows and columns of a thread's tile, and return the outer one."""
    loops = []

    def row(number: ir.Value) -> None:
        loops.append(number.owner.owner.operation)
        build.loop(0, tiling.width, partial(each, number))

    build.loop(0, tiling.rows, row)
    return loops[0]


def _mark_for_jamming(tile: ir.Operation) -> None:
    for loop in (tile, *(op for op in body(tile).operations if op.name == "scf.for")):
        loop.attributes[_TILE_LOOP] = ir.UnitAttr.get()


def _jam_tiles(stage: ir.Operation) -> None:
    fold_stage(stage, split_divisions=True)
    unroll_short_loops(stage, _UNROLLED_SIZE, keep=_TILE_LOOP)
    # Jamming the outer loop first leaves the accesses of each row next to each other.
    while loops := [op for op in nested(stage, "scf.for") if _TILE_LOOP in op.attributes]:
        jam(loops[-1])
    tidy(stage)
    fold_stage(stage, split_divisions=True)


def _within_workgroup(stage: ir.Operation, ids: ThreadIds, tiling: Tiling) -> None:
    """Each workgroup keeps its invocations, and runs them on fewer threads."""
    code = code_of(stage)

    def run_invocation(row: ir.Value, column: ir.Value) -> None:
        weights = {row: tiling.row_length, build.lane(): tiling.width, column: 1}
        ids.local.replace_all_uses_with(Affine(weights).emit())
        move_here(code)

    with at_end(body(stage)):
        _mark_for_jamming(_loop_over_tile(tiling, run_invocation))
    relaunch(stage, tiling.threads, extents_of(stage)[0])


def _across_workgroups(stage: ir.Operation, ids: ThreadIds, tiling: Tiling) -> None:
    """Deal the invocations out to new workgroups.

    The code gets two versions. A thread whose whole tile is in the interior of the data runs the
    jammed one. A thread at an edge runs its invocations one by one, with all their guards.
    """
    threads, code = threads_of(stage), code_of(stage)
    interior = Interior(stage, ids.flat(threads))
    groups_across = -(-tiling.row_length // (tiling.across * tiling.width))
    with at_end(body(stage)):
        total = build.mul(count_groups(extents_of(stage)[0]), threads)
        group, local = build.group(), build.lane()
        top = {build.div(group, groups_across): tiling.down, build.div(local, tiling.across): 1}
        left = {build.rem(group, groups_across): tiling.across, build.rem(local, tiling.across): 1}

        def locate(row: Affine, column: Affine) -> tuple[ir.Value, ir.Value]:
            """The global id at a place in the tile, and whether that invocation exists."""
            row, column = Affine(top) * tiling.rows + row, Affine(left) * tiling.width + column
            flat = (row * tiling.row_length + column).emit()
            in_row = build.less(column.emit(), tiling.row_length)
            return flat, build.and_(in_row, build.less(flat, total))

        def run_invocation(row: ir.Value, column: ir.Value) -> None:
            flat, exists = locate(atom(row), atom(column))
            old_group, old_local = build.div(flat, threads), build.rem(flat, threads)
            build.branch(exists, lambda: move_here(code))
            substitute_form(stage, ids.flat(threads), flat)
            ids.group.replace_all_uses_with(old_group)
            ids.local.replace_all_uses_with(old_local)

        last, is_whole = locate(Affine({}, tiling.rows - 1), Affine({}, tiling.width - 1))
        is_interior = build.and_(is_whole, interior.test(locate(Affine(), Affine())[0], last))
        tile = _loop_over_tile(tiling, run_invocation)
        if tiling.invocations > 1:
            build.branch(
                is_interior,
                lambda: _mark_for_jamming(tile.clone().operation),
                lambda: move_here([tile]),
            )
    covered = tiling.down * tiling.rows * tiling.row_length
    relaunch(stage, tiling.threads, rescaled(stage, covered, groups_across))


def _coarsen(stage: ir.Operation) -> None:
    if is_launch_fixed(stage):
        return
    cooperates = threads_cooperate(stage)
    choose = cooperative_tiling if cooperates else independent_tiling
    tiling, obstacle = choose(stage, gather_ids(stage))
    if obstacle:
        remark(stage, _PASS, f"each thread keeps one invocation, because {obstacle}")
    if tiling is None:
        return
    if tiling.invocations > 1:
        unroll_short_loops(stage, _UNROLLED_SIZE, keep=_TILE_LOOP)
    tidy(stage)
    (_within_workgroup if cooperates else _across_workgroups)(stage, gather_ids(stage), tiling)
    tidy(stage)
    _jam_tiles(stage)
    is_tiled = tiling.invocations > 1
    tile = f"{tiling.rows} by {tiling.width} invocations" if is_tiled else "one invocation"
    remark(stage, _PASS, f"{tile} for each thread, in workgroups of {tiling.threads}")


@named_pass(_PASS)
def coarsen(module: ir.Operation) -> None:
    """Gives each thread a tile of invocations, which compute what they have in common only once.

        if i < n: y[i] = a * x[i]    =>    if 4t + 3 < n: y[4t + c] = a * x[4t + c], for c in 0..3
                                           else: the original code, for each of the four

    This is always right, because between barriers the invocations of a program without races may
    run in any order. Without barriers they can also move to workgroups of a better size, and one
    test of a tile's corners replaces the guards of all its invocations.
    """
    for stage in stages(module):
        _coarsen(stage)
