"""The processes that run one kernel, and how they learn of each other's failures."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import DeviceError, InputError
from vyre_mlir.ir import WORLD
from vyre_mlir.runtime.device import Device, DeviceLike, devices
from vyre_mlir.runtime.mpi.failures import Failure, joint_error, name_ranks

Communicator: TypeAlias = Any  # An `mpi4py.MPI.Intracomm`.
Groups: TypeAlias = Mapping[int, Communicator]
T = TypeVar("T")

# MPI spins while it waits, on a core that a slower rank may need. So after a moment we sleep
# instead, each time for a small share of the wait so far.
_SPIN_SECONDS, _SLEEP_SHARE, _LONGEST_SLEEP = 1e-3, 0.01, 0.01


@functools.cache
def mpi() -> Any:
    """mpi4py's `MPI`. The first call starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError means that it found no library.
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f"MPI cannot be loaded: {reason}", fix="install vyre-mlir[mpi], or run on one rank"
        ) from None
    return MPI


@contextlib.contextmanager
def reporting_mpi_errors() -> Iterator[None]:
    try:
        yield
    except mpi().Exception as error:
        reason = str(error).partition("\n")[0].removesuffix(", error stack:")
        raise DeviceError(
            f"MPI failed: {reason}",
            fix="free no communicator that a kernel uses, or else start the ranks again",
        ) from None


def _check_communicator(comm: object, what: str) -> None:
    if not isinstance(comm, mpi().Intracomm) or not comm:
        found = "a null communicator" if isinstance(comm, mpi().Intracomm) else repr(comm)
        raise InputError(
            f"{what} is {found}",
            fix="give an intracommunicator of mpi4py, such as MPI.COMM_WORLD, or MPI.COMM_SELF on "
            "a rank that stands alone",
        )


class Ranks:
    """The ranks of a communicator. All must call the same methods, in the same order."""

    def __init__(self, comm: Communicator, groups: Groups | None = None) -> None:
        _check_communicator(comm, "`comm`")
        self.comm = comm
        with self.together():
            members = self._members(groups if groups is not None else {})
        self.groups: Groups = {WORLD: comm, **(groups or {})}
        self._check_agreement(members)
        machine = comm.Split_type(mpi().COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        machine.Free()

    @contextlib.contextmanager
    def together(self, step: int = 0) -> Iterator[None]:
        """Leave this block only once every rank has. If it failed on any, raise that on all.

        `step` tells this block from others, so that ranks which are out of step are found.
        """
        try:
            yield
        except Exception as error:
            self._meet(step, error)
        else:
            self._meet(step, None)

    def first_on_each_machine(self, work: Callable[[], T]) -> T:
        """Do the work on one rank of each machine, which fills the cache, and then on the rest."""
        for is_my_turn in (self.local_rank == 0, self.local_rank != 0):
            with self.together():
                if is_my_turn:
                    result = work()
        return result

    def any(self, flag: bool) -> bool:
        """Whether the flag is set on any rank."""
        return bool(self._greatest(flag)[0])

    def gather(self, value: T) -> list[T] | None:
        """Every rank's value on rank 0, and None on the others. Its pickle may have any size."""
        from mpi4py.util import pkl5

        values: list[T] | None = pkl5.Intracomm(self.comm).gather(value)
        return values

    def own_device(self, best: Device, asked: DeviceLike, target: Target) -> Device:
        """This rank's share of the machine's devices that are like `best`, unless one is named."""
        if isinstance(asked, Device) or asked == best.name:
            return best
        alike = [it for it in devices() if it.is_gpu == best.is_gpu and not it.target.lack(target)]
        return alike[self.local_rank % len(alike)]

    def _meet(self, step: int, error: Exception | None) -> None:
        failed, highest, lowest_negated = self._greatest(error is not None, step, -step)
        if failed:
            raise joint_error(self.comm.allgather(error and Failure.of(error)), error) from error
        if highest != -lowest_negated:
            steps = self.comm.allgather(step)
            strays = [rank for rank, other in enumerate(steps) if other != steps[0]]
            raise InputError(
                f"{name_ranks(strays)} called a different kernel from rank 0",
                fix="compile and run the same kernels in the same order on every rank",
            )

    def _greatest(self, *numbers: int) -> list[int]:
        """The greatest of each number over the ranks."""
        values, start = np.array(numbers, np.int64), time.perf_counter()
        request = self.comm.Iallreduce(mpi().IN_PLACE, values, mpi().MAX)
        while not request.Test():
            if (waited := time.perf_counter() - start) > _SPIN_SECONDS:
                time.sleep(min(_SLEEP_SHARE * waited, _LONGEST_SLEEP))
        return list(map(int, values))

    def _members(self, groups: Groups) -> dict[int, list[int]]:
        """Each group's ranks, by their numbers in `comm`."""
        if not isinstance(groups, Mapping) or not all(type(id) is int and id > 0 for id in groups):
            raise InputError(
                f"`groups` is {groups!r}",
                fix="give a dict from group ids to communicators, without group 0, which is `comm`",
            )
        members = {}
        for id, comm in groups.items():
            _check_communicator(comm, f"group {id}")
            members[id] = comm.group.Translate_ranks(None, self.comm.group)
            if mpi().UNDEFINED in members[id]:
                raise InputError(
                    f"group {id} has processes that `comm` lacks", fix="split it from `comm`"
                )
        return members

    def _check_agreement(self, members: Mapping[int, Sequence[int]]) -> None:
        """Refuse ranks that map one group id to different communicators, which would deadlock."""
        own = {id: hash(tuple(ranks)) for id, ranks in members.items()}
        theirs = self.comm.allgather(own)
        with self.together():
            for id, ranks in members.items():
                if strays := [rank for rank in ranks if theirs[rank].get(id) != own[id]]:
                    raise InputError(
                        f"group {id} is not the same communicator on {name_ranks(strays)}",
                        fix="map it alike on all its ranks",
                    )
