"""The processes that run one kernel, and how they learn of each other's failures."""

import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import DeviceError, InputError, VyreError
from vyre_mlir.ir import WORLD
from vyre_mlir.runtime.device import Device, DeviceLike, devices

Communicator: TypeAlias = Any  # An `mpi4py.MPI.Intracomm`.
Groups: TypeAlias = Mapping[int, Communicator]
Failure: TypeAlias = tuple[type[VyreError], str]
T = TypeVar("T")

# MPI spins while it waits, on a core that a slower rank may need. So after a moment we nap instead,
# each time for a small share of the wait so far.
_SPIN_SECONDS, _NAP_SHARE, _LONGEST_NAP = 1e-3, 0.01, 0.01
_RANKS_NAMED, _FAILURES_SHOWN = 8, 4


@functools.cache
def mpi() -> Any:
    """mpi4py's `MPI`. The first call starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The latter when it finds no MPI library.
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


def name_ranks(ranks: Sequence[int]) -> str:
    named = ", ".join(f"rank {rank}" for rank in ranks[:_RANKS_NAMED])
    return f"{named} and {len(ranks) - _RANKS_NAMED:,} more" if ranks[_RANKS_NAMED:] else named


def _failure_of(error: Exception) -> Failure:
    """What another process needs to raise the error too."""
    if not isinstance(error, VyreError):
        return VyreError, repr(error)
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == VyreError.__module__)
    return public, str(error)


def joint_error(failures: Sequence[Failure | None]) -> VyreError:
    """An error of the lowest failing rank's class, with a line for each distinct failure."""
    ranks: defaultdict[Failure, list[int]] = defaultdict(list)
    for rank, failure in enumerate(failures):
        if failure:
            ranks[failure].append(rank)
    lines = [f"{name_ranks(found)}: {message}" for (_, message), found in ranks.items()]
    if rest := sorted(rank for found in list(ranks.values())[_FAILURES_SHOWN:] for rank in found):
        lines[_FAILURES_SHOWN:] = [f"{name_ranks(rest)} failed too."]
    kind, _ = next(iter(ranks))
    return kind("\n".join(lines))


def _check_communicator(comm: object, what: str) -> None:
    if not isinstance(comm, mpi().Intracomm) or not comm:
        found = "a null communicator" if isinstance(comm, mpi().Intracomm) else repr(comm)
        raise InputError(
            f"{what} is {found}",
            fix="give an intracommunicator of mpi4py, such as "
            "MPI.COMM_WORLD, or MPI.COMM_SELF on a rank that stands alone",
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
        """Do the work on every rank, but first on one a machine, which fills the cache."""
        for is_my_turn in (self.local_rank == 0, self.local_rank != 0):
            with self.together():
                if is_my_turn:
                    result = work()
        return result

    def any(self, flag: bool) -> bool:
        return bool(self._greatest(flag)[0])

    def own_device(self, best: Device, asked: DeviceLike, target: Target) -> Device:
        """The ranks of a machine share out the devices like `best`, unless `asked` names one."""
        if asked not in ("auto", "vulkan") or best.target.kind == "cpu":
            return best
        alike = [it for it in devices() if it.is_gpu == best.is_gpu and not it.target.lack(target)]
        return alike[self.local_rank % len(alike)]

    def _meet(self, step: int, error: Exception | None) -> None:
        failed, highest, lowest_negated = self._greatest(error is not None, step, -step)
        if failed:
            joint = joint_error(self.comm.allgather(error and _failure_of(error)))
            if isinstance(error, VyreError) and isinstance(error, type(joint)):
                error.args = joint.args  # It keeps its details, such as the validator's issues.
                raise error
            raise joint from error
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
                time.sleep(min(_NAP_SHARE * waited, _LONGEST_NAP))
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
        """A rank would wait for ever for one that means another communicator by a group's id."""
        own = {id: hash(tuple(ranks)) for id, ranks in members.items()}
        theirs = self.comm.allgather(own)
        with self.together():
            for id, ranks in members.items():
                if strays := [rank for rank in ranks if theirs[rank].get(id) != own[id]]:
                    raise InputError(
                        f"group {id} is not the same communicator on {name_ranks(strays)}",
                        fix="map it alike on all its ranks",
                    )
