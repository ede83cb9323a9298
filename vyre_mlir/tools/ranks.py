"""`vyre-mlir run` as one of the processes that mpiexec has started."""

import contextlib
import importlib.util
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from vyre_mlir.errors import DeviceError, InputError
from vyre_mlir.runtime.mpi.ranks import Ranks, mpi

# Where MPICH, Intel MPI and Slurm, and Open MPI, say how many processes they started.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_PMIX = "PMIX_RANK"  # A launcher that uses only PMIx sets this, and gives no count.
_MARK = "{rank}"


def launched_ranks() -> Ranks | None:
    """All the processes that mpiexec started. Without mpiexec it is None, and loads no MPI."""
    size = next(filter(None, map(os.environ.get, _SIZES)), None)
    if size is None and _PMIX not in os.environ:
        return None
    if size == "1" and not importlib.util.find_spec("mpi4py"):
        return None
    world = mpi().COMM_WORLD
    if size not in (None, str(world.size)):
        raise DeviceError(
            f"mpiexec started {size} processes, but MPI sees {world.size}",
            fix="use the mpiexec of the MPI library that mpi4py loads",
        )
    return Ranks(world)


@contextlib.contextmanager
def telling_other_ranks(arguments: Sequence[str] | None) -> Iterator[None]:
    """Share an error in the arguments of `run`, since the other ranks would wait for ever."""
    try:
        yield
    except InputError:
        is_run = "run" in (sys.argv[1:] if arguments is None else arguments)[:1]
        ranks = launched_ranks() if is_run else None
        with ranks.together() if ranks else contextlib.nullcontext():
            raise


def options_of_rank(options: Namespace, rank: int) -> Namespace:
    """`{rank}` in a path becomes the number. Only rank 0 writes an output that lacks it."""

    def own(path: str) -> str:
        return path.replace(_MARK, str(rank))

    paths = {
        "program": own(options.program),
        "input": list(map(own, options.input)),
        "output": [own(path) for path in options.output if rank == 0 or _MARK in path],
    }
    return Namespace(**vars(options) | paths)
