"""MPI's operator for each reduction. It is one of our own where libraries differ in the result."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.ir import CollectiveOp
from vyre_mlir.runtime.mpi.ranks import mpi

_BUILT_IN = {
    CollectiveOp.SUM: "SUM",
    CollectiveOp.MIN: "MIN",
    CollectiveOp.MAX: "MAX",
    CollectiveOp.BIT_AND: "BAND",
    CollectiveOp.BIT_OR: "BOR",
    CollectiveOp.BIT_XOR: "BXOR",
}


@functools.cache
def operator_for(op: CollectiveOp, dtype: np.dtype[Any]) -> object:
    if op is CollectiveOp.SUM and dtype.itemsize < 4:
        # Open MPI's vector code saturates these sums, which must wrap.
        return _created(dtype, lambda new, kept: np.add(new, kept, out=kept))
    if op in (CollectiveOp.MIN, CollectiveOp.MAX) and (dtype.kind == "f" or dtype == np.uint64):
        # MPI leaves open what these make of a NaN or of zeros of both signs, and Open MPI 4.1.4
        # compares unsigned longs as signed.
        return _created(dtype, functools.partial(_keep_extreme, is_min=op is CollectiveOp.MIN))
    return getattr(mpi(), _BUILT_IN[op])


def _created(
    dtype: np.dtype[Any], combine: Callable[[NDArray[Any], NDArray[Any]], object]
) -> object:
    """`combine` leaves its result in its second argument."""

    def on_memory(new: memoryview, kept: memoryview, _: object) -> None:
        with np.errstate(all="ignore"):  # An exception here would abort every rank.
            combine(np.frombuffer(new, dtype), np.frombuffer(kept, dtype))

    return mpi().Op.Create(on_memory, commute=True)


def _keep_extreme(new: NDArray[Any], kept: NDArray[Any], *, is_min: bool) -> None:
    wins = new < kept if is_min else new > kept
    if kept.dtype.kind == "f":
        wins |= (new == kept) & (np.signbit(new) == is_min)
        kept[np.isnan(new) | np.isnan(kept)] = np.nan
    np.copyto(kept, new, where=wins)
