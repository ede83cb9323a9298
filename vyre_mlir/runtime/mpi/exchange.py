"""Performs one collective on flat arrays of the host, however long they are."""

from collections.abc import Iterator
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from vyre_mlir import ir
from vyre_mlir.program.collectives import Collective
from vyre_mlir.runtime.mpi.operators import operator_for
from vyre_mlir.runtime.mpi.ranks import Communicator, mpi

# The most that one call moves. Before MPI 4 a count is a C int, and a library may also hold a
# call's total of bytes in one. This is well below that, as a piece may need a copy.
MOST_BYTES = 1 << 28

Data = NDArray[Any]


def exchange(comm: Communicator, node: Collective, source: Data, target: Data) -> None:
    """Every rank must give the same lengths, so that all of them cut the same pieces."""
    match node:
        case ir.Broadcast():
            for (piece,) in _pieces(target):
                comm.Bcast(piece, node.root)
        case ir.AllReduce():
            for (piece,) in _pieces(target):
                comm.Allreduce(mpi().IN_PLACE, piece, operator_for(node.op, target.dtype))
        case ir.AllGather():
            for rows, own in _pieces(target.reshape(comm.size, len(source)), source):
                _all_gather(comm, own, rows)
        case ir.ReduceScatter():
            for rows, own in _pieces(source.reshape(comm.size, len(target)), target):
                _reduce_scatter(comm, operator_for(node.op, target.dtype), rows, own)
        case _:
            assert_never(node)


def _pieces(*arrays: Data) -> Iterator[list[Data]]:
    """Views that cut the arrays alike along their last axis. The first array is the largest."""
    step = max(1, MOST_BYTES // max(1, arrays[0][..., :1].nbytes))
    for start in range(0, arrays[0].shape[-1], step):
        yield [array[..., start : start + step] for array in arrays]


def _all_gather(comm: Communicator, own: Data, rows: Data) -> None:
    received = rows if rows.flags.c_contiguous else np.empty(rows.shape, rows.dtype)
    comm.Allgather(mpi().IN_PLACE if np.may_share_memory(own, received) else own, received)
    if received is not rows:
        rows[...] = received


def _reduce_scatter(comm: Communicator, operator: object, rows: Data, own: Data) -> None:
    sent = np.ascontiguousarray(rows)
    comm.Reduce_scatter_block(
        mpi().IN_PLACE if np.may_share_memory(sent, own) else sent, own, operator
    )
