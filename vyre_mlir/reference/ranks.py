"""Interprets a program on several ranks in one process, with MPI's meaning for each collective."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from vyre_mlir import ir
from vyre_mlir.errors import InputError, KernelFault
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.program.collectives import (
    Collective,
    check_collectives,
    check_groups,
    check_lengths,
    collectives,
    ends,
    unit,
)
from vyre_mlir.reference.expressions import Observers
from vyre_mlir.reference.prints import PrintLog
from vyre_mlir.reference.run import Grid, Inputs, Run
from vyre_mlir.reference.values import Value

Partition: TypeAlias = Sequence[Sequence[int]]

_REDUCTIONS: dict[ir.CollectiveOp, np.ufunc] = {
    ir.CollectiveOp.SUM: np.add,
    ir.CollectiveOp.MIN: np.minimum,
    ir.CollectiveOp.MAX: np.maximum,
    ir.CollectiveOp.BIT_AND: np.bitwise_and,
    ir.CollectiveOp.BIT_OR: np.bitwise_or,
    ir.CollectiveOp.BIT_XOR: np.bitwise_xor,
}


def interpret_ranks(
    program: Program,
    inputs: Sequence[Inputs],
    grid: Grid = None,
    *,
    groups: Mapping[int, Partition] | None = None,
    registry: Registry | None = None,
) -> list[dict[str, Value]]:
    """Run the program once for each entry of `inputs`; returns the outputs of each rank.

    Group 0 holds all the ranks. `groups` splits them into communicators for any other group id,
    as `MPI_Comm_split` would: `{1: [[0, 2], [1, 3]]}`.
    """
    partitions = _partitions(inputs, groups or {})
    program = prepare(program, registry, ranks=None)
    check_collectives(program)
    check_groups(program, {id: min(map(len, parts)) for id, parts in partitions.items()})

    runs, logs = [], [PrintLog() for _ in inputs]
    for rank, data in enumerate(inputs):
        with _on_rank(rank):
            runs.append(Run(program, data, grid, Observers(prints=logs[rank])))
    for node in collectives(program):
        for members in partitions[node.group]:
            check_lengths(program, node, [runs[rank].sizes for rank in members])

    try:
        for pause, *_ in zip(*(_stages(rank, run) for rank, run in enumerate(runs)), strict=True):
            if isinstance(pause, Collective):
                for members in partitions[pause.group]:
                    _exchange(program, pause, [runs[rank] for rank in members])
    finally:
        for log in logs:
            log.show()
    return [run.outputs() for run in runs]


def _partitions(inputs: Sequence[Inputs], groups: Mapping[int, Partition]) -> dict[int, Partition]:
    if not isinstance(inputs, Sequence) or not inputs:
        raise InputError("there are no ranks", fix="pass a list with the inputs of each rank")
    world = list(range(len(inputs)))
    for id, parts in groups.items():
        is_nested = all(isinstance(part, Sequence) and part for part in parts)
        if id == ir.WORLD or not is_nested or sorted(r for part in parts for r in part) != world:
            raise InputError(
                f"group {id} cannot be {parts}",
                fix="leave group 0 alone, and for any other give "
                f"lists that hold each of the {len(world)} ranks once between them",
            )
    return {ir.WORLD: [world], **groups}


@contextmanager
def _on_rank(rank: int) -> Iterator[None]:
    try:
        yield
    except (InputError, KernelFault) as error:
        raise error.within(f"rank {rank}") from None


def _stages(rank: int, run: Run) -> Iterator[ir.Node]:
    with _on_rank(rank):
        yield from run.stages()


def _reduced(op: ir.CollectiveOp, sources: Sequence[Value]) -> Value:
    """Min and Max take −0.0 to be less than 0.0, and give the quiet NaN if they meet any NaN."""
    result: Value = functools.reduce(_REDUCTIONS[op], sources)
    if result.dtype.kind != "f" or op is ir.CollectiveOp.SUM or len(sources) == 1:
        return result
    sign = functools.reduce(_REDUCTIONS[op], (np.copysign(1, each) for each in sources))
    return np.where(np.isnan(result), np.nan, np.copysign(result, sign))


def _exchange(program: Program, node: Collective, members: list[Run]) -> None:
    kind = unit(program, node)
    sources, targets = (
        [m.buffers[name].bytes().view(kind) for m in members] for name in ends(node)
    )
    if isinstance(node, ir.Broadcast):
        result = sources[node.root]
    elif isinstance(node, ir.AllGather):
        result = np.concatenate(sources)
    else:
        with np.errstate(all="ignore"):
            result = _reduced(node.op, sources)
    is_scattered = isinstance(node, ir.ReduceScatter)
    shares = np.split(result, len(members)) if is_scattered else [result] * len(members)
    for target, share in zip(targets, shares, strict=True):
        target[:] = share
