"""Chooses, for thread coarsening, how many invocations each thread takes and which ones."""

from dataclasses import dataclass

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.affine import QUOTIENTS, REMAINDERS, Affine, Forms, divisor_of
from vyre_mlir.lowering.analysis.cost import INSTRUCTIONS
from vyre_mlir.lowering.analysis.dataflow import LOOPS, control_values
from vyre_mlir.lowering.analysis.effects import (
    ACCESSES,
    INDEX,
    SUBGROUP_OPS,
    WORDS,
    is_workgroup_memory,
)
from vyre_mlir.lowering.analysis.ranges import is_word
from vyre_mlir.lowering.analysis.uniformity import varying_data
from vyre_mlir.lowering.kernel import most_groups, target_of, threads_of, workgroup_bytes
from vyre_mlir.lowering.optimize.geometry import (
    THREADS,
    WARP,
    ThreadIds,
    threads_to_fill_device,
    total_threads,
)
from vyre_mlir.lowering.optimize.widen import QUAD
from vyre_mlir.lowering.walk import nested

_LARGEST_STAGE = 400  # Several copies of more instructions than this would run out of registers.
_LONG_LOOP = 256  # A loop that costs this many instructions is worth a tile of several rows.
_ACCUMULATING_THREADS = 1024  # The larger the workgroups, the fewer totals there are to merge.
_LONGEST_ROW = 1 << 16
_SHARED_BYTES_PER_THREAD = 128  # With more, workgroup memory limits how many threads a GPU holds.


@dataclass(frozen=True)
class Tiling:
    """How invocations map to threads, when they are seen as a matrix with rows of `row_length`.

    Each thread takes a tile of `rows` by `width` invocations. A workgroup is a block of such tiles,
    `across` of them wide and `down` of them high.
    """

    across: int
    down: int = 1
    rows: int = 1
    width: int = 1
    row_length: int = 0  # By default, a row is as wide as a workgroup.

    def __post_init__(self) -> None:
        if not self.row_length:
            object.__setattr__(self, "row_length", self.across * self.width)

    @property
    def threads(self) -> int:
        return self.across * self.down

    @property
    def invocations(self) -> int:
        return self.rows * self.width


# The new tiling, or None to leave the stage alone; and any reason that tiles are no larger.
Choice = tuple[Tiling | None, str]


def _divisions_of_id(
    stage: ir.Operation, flat: Affine, forms: Forms, *names: str
) -> dict[ir.Value, int]:
    """Each quotient or remainder of the global id by a constant, with that constant."""
    ops = [op for op in nested(stage, *names) if is_word(op.result)]
    return {op.result: d for op in ops if forms(op.operands[0]) == flat and (d := divisor_of(op))}


def _has_ragged_loops(stage: ir.Operation) -> bool:
    """Whether a loop's length depends on each invocation's data, so that it cannot be jammed."""
    data = varying_data(stage)
    return any(
        op.name == "scf.while" or not data.isdisjoint(control_values(op))
        for op in nested(stage, *LOOPS)
    )


def _obstacle(stage: ir.Operation) -> str | None:
    if INSTRUCTIONS.size(stage) > _LARGEST_STAGE:
        return "the code is too long"
    return "a loop's length depends on each one's data" if _has_ragged_loops(stage) else None


def _resized_workgroups(stage: ir.Operation) -> Tiling | None:
    """One invocation for each thread, if the workgroups are tiny, or too few for the device."""
    target, threads, total = target_of(stage), threads_of(stage), total_threads(stage)
    per_unit = 1 << max(total // target.compute_units, 1).bit_length() - 1
    wanted = min(max(per_unit, WARP), THREADS, target.max_threads)
    are_too_few = (
        wanted < threads
        and total < threads_to_fill_device(stage)
        and INSTRUCTIONS.cost(stage) >= 16 * _LONG_LOOP
    )
    are_too_small = 2 * threads < wanted and most_groups(stage) > 1
    return Tiling(wanted) if are_too_few or are_too_small or threads > target.max_threads else None


def independent_tiling(stage: ir.Operation, ids: ThreadIds) -> Choice:
    """The choice for a stage whose invocations do not cooperate."""
    target = target_of(stage)
    # A tile of up to this many invocations still leaves enough threads to fill the device.
    spare = total_threads(stage) // (threads_to_fill_device(stage) * 3 // 4)
    if not target.is_simt or spare < QUAD:
        return _resized_workgroups(stage), ""
    if obstacle := _obstacle(stage):
        return _resized_workgroups(stage), obstacle
    forms, flat = Forms(), ids.flat(threads_of(stage))
    threads = min(THREADS, target.max_threads)

    # Code that divides its id into a row and a column, and loops at length, is like a matrix
    # product. Neighbours in a row share some loads, and neighbours in a column share the others.
    lengths = _divisions_of_id(stage, flat, forms, *QUOTIENTS).values()
    length = next((d for d in lengths if 2 * WARP <= d <= _LONGEST_ROW), 0)
    if length and any(INSTRUCTIONS.cost(loop) >= _LONG_LOOP for loop in nested(stage, "scf.for")):
        if spare >= 2 * QUAD * QUAD and length % (WARP * QUAD) == 0:
            return Tiling(WARP // 2, threads // WARP, 2 * QUAD, 2 * QUAD, length), ""
        across = WARP if length >= WARP * QUAD else WARP // 2
        return Tiling(across, threads // 2 // across, min(spare // QUAD, QUAD), QUAD, length), ""

    # Other code gains only if neighbours access neighbouring words, which can be merged.
    columns = [ids.local, *_divisions_of_id(stage, flat, forms, *REMAINDERS)]
    indices = [forms(op.operands[INDEX]) for op in nested(stage, *ACCESSES)]
    if not any(index.weight(column) == 1 for index in indices for column in columns):
        return _resized_workgroups(stage), "neighbours do not access neighbouring words"
    if nested(stage, "vyre.write", *LOOPS) or INSTRUCTIONS.size(stage) * QUAD > _LARGEST_STAGE:
        return Tiling(threads, width=QUAD), ""

    # Code that only accumulates will get few workgroups from `vyre-privatize-atomics`, so each
    # thread needs more loads in flight.
    rows = min(spare // QUAD, QUAD)
    if spare >= 4 * QUAD * rows * _ACCUMULATING_THREADS // THREADS:
        threads = min(_ACCUMULATING_THREADS, target.max_threads)
    return Tiling(threads, rows=rows, width=QUAD), ""


def cooperative_tiling(stage: ir.Operation, ids: ThreadIds) -> Choice:
    """The choice for a stage whose invocations must stay in their workgroups."""
    threads = threads_of(stage)
    has_spare_threads = total_threads(stage) >= 2 * QUAD * threads_to_fill_device(stage)
    if not target_of(stage).is_simt or not has_spare_threads:
        return None, ""
    if nested(stage, *SUBGROUP_OPS):
        return None, "subgroup operations need a thread for each"
    if obstacle := _obstacle(stage):
        return None, obstacle
    fewest = max(WARP, workgroup_bytes(stage) // _SHARED_BYTES_PER_THREAD)
    sizes = (2 * QUAD, QUAD) if nested(stage, *LOOPS) or threads > 2 * THREADS else (QUAD,)
    size = next((n for n in sizes if threads % n == 0 and threads // n >= fewest), None)
    if size is None:
        return None, "the workgroup would be too small"
    # Four neighbouring words for each thread cause bank conflicts, unless one load takes them.
    forms = Forms()
    shared = [op for op in nested(stage, *ACCESSES) if is_workgroup_memory(op.operands[WORDS])]
    indices = [forms(op.operands[INDEX]) for op in shared]
    is_unaligned = any(index.weight(ids.local) and index.offset % QUAD for index in indices)
    width = 1 if is_unaligned else QUAD
    return Tiling(threads // size, rows=size // width, width=width), ""
