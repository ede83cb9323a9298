"""Chooses how many lanes each thread takes, and which, from the target's description."""

from dataclasses import dataclass

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.kernel import most_groups, target_of, threads_of
from vyre_mlir.lowering.optimize.affine import Affine, Forms
from vyre_mlir.lowering.optimize.effects import (
    ACCESSES,
    INDEX,
    LOOPS,
    SUBGROUP_OPS,
    WORDS,
    cost,
    is_shared,
    size,
)
from vyre_mlir.lowering.optimize.geometry import (
    THREADS,
    WARP,
    Ids,
    full_device,
    runs_on_gpu,
    total_threads,
)
from vyre_mlir.lowering.optimize.guards import QUOTIENTS, REMAINDERS, divisor_of
from vyre_mlir.lowering.optimize.ranges import is_word
from vyre_mlir.lowering.optimize.variance import lane_data
from vyre_mlir.lowering.optimize.widen import QUAD
from vyre_mlir.lowering.walk import nested, setting

_LARGEST = 400  # Instructions, beyond which several copies would crowd the registers.
_LONG_LOOP = 256
_ACCUMULATING_THREADS = 1024  # The larger the workgroups, the fewer totals there are to merge.
_LONGEST_ROW = 1 << 16
_SHARED_BYTES_A_THREAD = 128


@dataclass(frozen=True)
class Layout:
    """Lanes seen as rows of `row_length`. A thread takes a tile of `rows` by `width` of them, and
    a workgroup has `across` threads side by side and `down` one below another."""

    across: int
    down: int = 1
    rows: int = 1
    width: int = 1
    row_length: int = 0

    def __post_init__(self) -> None:
        if not self.row_length:
            object.__setattr__(self, "row_length", self.across * self.width)

    @property
    def threads(self) -> int:
        return self.across * self.down

    @property
    def lanes(self) -> int:
        return self.rows * self.width


def _row_lengths(
    stage: ir.Operation, flat: Affine, forms: Forms, *names: str
) -> dict[ir.Value, int]:
    """The results of dividing the flat id by a constant, with that constant."""
    ops = [op for op in nested(stage, *names) if is_word(op.result)]
    return {op.result: d for op in ops if forms(op.operands[0]) == flat and (d := divisor_of(op))}


def _has_unruly_loops(stage: ir.Operation) -> bool:
    """Whether a loop's trips follow each lane's data, so that lanes cannot go in step."""
    data = lane_data(stage)
    return any(
        op.name == "scf.while" or not data.isdisjoint(list(op.operands)[:3])
        for op in nested(stage, *LOOPS)
    )


def _obstacle(stage: ir.Operation) -> str | None:
    if size(stage) > _LARGEST:
        return "the code is too long"
    return "loops run for as long as each lane's data says" if _has_unruly_loops(stage) else None


def _plain_layout(stage: ir.Operation) -> Layout | None:
    """One lane a thread, in workgroups that are neither tiny nor too few for the device."""
    target, threads, total = target_of(stage), threads_of(stage), total_threads(stage)
    share = 1 << max(total // target.compute_units, 1).bit_length() - 1
    wanted = min(max(share, WARP), THREADS, target.max_threads)
    too_few = wanted < threads and total < full_device(stage) and cost(stage) >= 16 * _LONG_LOOP
    too_small = 2 * threads < wanted and most_groups(stage) > 1
    return Layout(wanted) if too_few or too_small or threads > target.max_threads else None


def free_layout(stage: ir.Operation, ids: Ids) -> tuple[Layout | None, str]:
    """For a stage whose lanes never meet: the new layout, if any, and why it is no wider."""
    spare = total_threads(stage) // (full_device(stage) * 3 // 4)
    if not runs_on_gpu(stage) or spare < QUAD:
        return _plain_layout(stage), ""
    if obstacle := _obstacle(stage):
        return _plain_layout(stage), obstacle
    forms, flat = Forms(), ids.flat(threads_of(stage))
    threads = min(THREADS, target_of(stage).max_threads)
    lengths = _row_lengths(stage, flat, forms, *QUOTIENTS).values()
    length = next((d for d in lengths if 2 * WARP <= d <= _LONGEST_ROW), 0)
    if length and any(cost(loop) >= _LONG_LOOP for loop in nested(stage, "scf.for")):
        if spare >= 2 * QUAD * QUAD and length % (WARP * QUAD) == 0:
            return Layout(WARP // 2, threads // WARP, 2 * QUAD, 2 * QUAD, length), ""
        across = WARP if length >= WARP * QUAD else WARP // 2
        return Layout(across, threads // 2 // across, min(spare // QUAD, QUAD), QUAD, length), ""
    units = [ids.lane, *_row_lengths(stage, flat, forms, *REMAINDERS)]
    indices = [forms(op.operands[INDEX]) for op in nested(stage, *ACCESSES)]
    if not any(index.weight(unit) == 1 for index in indices for unit in units):
        return _plain_layout(stage), "no buffer is accessed in the order of the lanes"
    if nested(stage, "vyre.write", *LOOPS) or size(stage) * QUAD > _LARGEST:
        return Layout(threads, width=QUAD), ""
    # A thread that only accumulates will take turns, and needs more loads under way in each.
    rows = min(spare // QUAD, QUAD)
    if spare >= 4 * QUAD * rows * _ACCUMULATING_THREADS // THREADS:
        threads = min(_ACCUMULATING_THREADS, target_of(stage).max_threads)
    return Layout(threads, rows=rows, width=QUAD), ""


def workgroup_layout(stage: ir.Operation, ids: Ids) -> tuple[Layout | None, str]:
    """The same for a stage with barriers, whose workgroups must keep their lanes."""
    threads = threads_of(stage)
    if not runs_on_gpu(stage) or total_threads(stage) < 2 * QUAD * full_device(stage):
        return None, ""
    if nested(stage, *SUBGROUP_OPS):
        return None, "subgroup operations tie lanes to threads"
    if obstacle := _obstacle(stage):
        return None, obstacle
    shared_bytes = sum(4 * setting(op, "count") for op in nested(stage, "vyre.shared"))
    fewest = max(WARP, shared_bytes // _SHARED_BYTES_A_THREAD)
    counts = (2 * QUAD, QUAD) if nested(stage, *LOOPS) or threads > 2 * THREADS else (QUAD,)
    lanes = next((n for n in counts if threads % n == 0 and threads // n >= fewest), None)
    if lanes is None:
        return None, "the workgroup would be too small"
    # A thread's neighbouring lanes meet in the same banks unless they are read as whole quads.
    forms = Forms()
    shared = [op for op in nested(stage, *ACCESSES) if is_shared(op.operands[WORDS])]
    indices = [forms(op.operands[INDEX]) for op in shared]
    skewed = any(index.weight(ids.lane) and index.offset % QUAD for index in indices)
    width = 1 if skewed else QUAD
    return Layout(threads // lanes, rows=lanes // width, width=width), ""
