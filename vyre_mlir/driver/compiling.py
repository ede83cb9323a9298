"""`vy.compile` and `vy.compile_many`: from programs to kernels."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal, overload

from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.profiles import TargetLike, find_target
from vyre_mlir.artifact.target import Target
from vyre_mlir.driver.jobs import Job, Settings, compile_all, compile_one
from vyre_mlir.driver.kernels import kernel_of, on_ranks
from vyre_mlir.driver.own_passes import Passes, own_passes
from vyre_mlir.driver.placing import find_device_to_run
from vyre_mlir.errors import InputError, VyreError
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.runtime.device import DeviceLike, find_device_for
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.runtime.mpi.ranks import Communicator, Groups, Ranks
from vyre_mlir.support.cores import core_count
from vyre_mlir.support.progress import with_progress


def _choose_target(
    program: Program,
    device: DeviceLike,
    target: TargetLike | None,
    registry: Registry | None,
    options: Options,
    cache: bool,
) -> tuple[DeviceLike, Settings]:
    """The device, and what to compile for. For a `target`, "auto" is resolved only at a run."""

    def inlined(_: Target) -> Iterator[Program]:
        with contextlib.suppress(VyreError):  # The job reports a program that is not valid.
            yield prepare(program, registry, ranks=None if options.ranked else 1)

    if target is None:
        device = find_device_to_run(device, inlined)
        return device, Settings(device.target, options, registry, cache)
    described = find_target(target)
    if device != "auto":
        device = find_device_for(described, device)
    return device, Settings(described, options, registry, cache)


def _finished_kernel(job: Job, device: DeviceLike) -> Kernel:
    assert job.artifact
    made = kernel_of(job.artifact, device, job.prepared, job.key)
    made.program = job.program
    return made


def compile(
    program: Program,
    device: DeviceLike = "auto",
    *,
    target: TargetLike | None = None,
    registry: Registry | None = None,
    fast_math: bool = False,
    optimize: bool = True,
    cache: bool = True,
    passes: Passes = None,
    comm: Communicator | None = None,
    groups: Groups | None = None,
    ranked: bool = False,
) -> Kernel:
    """Compile a program for a device of this machine, or for a `target` that need not be here.

    `registry` holds the operations that the program calls. `fast_math` relaxes floats only.
    `passes` maps points of the pipeline to passes that run there: see docs/mlir.md.

    With `comm`, every rank of that MPI communicator must make this call, and must also take part
    in each run. `comm` is group 0 of the collectives, and `groups` maps other ids to communicators.
    `ranked` compiles the same code without MPI, to be saved and then loaded on ranks.
    """
    is_alone = comm is None and groups is None
    is_ranked = bool(ranked) or not is_alone
    options = Options(bool(fast_math), bool(optimize), is_ranked, passes=own_passes(passes))

    def make() -> Kernel:
        found, settings = _choose_target(program, device, target, registry, options, cache)
        job = Job(program, settings)
        compile_one(job)
        return _finished_kernel(job, found)

    return make() if is_alone else on_ranks(make, device, Ranks(comm, groups))


@overload
def compile_many(
    programs: Iterable[Program],
    device: DeviceLike = ...,
    *,
    target: TargetLike | None = ...,
    registry: Registry | None = ...,
    fast_math: bool = ...,
    optimize: bool = ...,
    cache: bool = ...,
    passes: Passes = ...,
    jobs: int | None = ...,
    return_errors: Literal[False] = ...,
) -> list[Kernel]: ...


@overload
def compile_many(
    programs: Iterable[Program],
    device: DeviceLike = ...,
    *,
    target: TargetLike | None = ...,
    registry: Registry | None = ...,
    fast_math: bool = ...,
    optimize: bool = ...,
    cache: bool = ...,
    passes: Passes = ...,
    jobs: int | None = ...,
    return_errors: Literal[True],
) -> list[Kernel | VyreError]: ...


def compile_many(
    programs: Iterable[Program],
    device: DeviceLike = "auto",
    *,
    target: TargetLike | None = None,
    registry: Registry | None = None,
    fast_math: bool = False,
    optimize: bool = True,
    cache: bool = True,
    passes: Passes = None,
    jobs: int | None = None,
    return_errors: bool = False,
) -> list[Kernel] | list[Kernel | VyreError]:
    """As `compile`, for many programs at once, on `jobs` cores: by default, all.

    The first failure stops the rest, unless `return_errors` puts each error in its kernel's place.
    """
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise InputError(f"`jobs` is {jobs!r}", fix="give a whole number from 1 up, or None")
    if not isinstance(programs, Iterable):
        raise InputError(f"`programs` is one {type(programs).__name__}", fix="pass a list")
    options = Options(bool(fast_math), bool(optimize), passes=own_passes(passes))
    programs, target = list(programs), None if target is None else find_target(target)
    chosen = [_choose_target(it, device, target, registry, options, cache) for it in programs]
    work = [Job(it, settings) for it, (_, settings) in zip(programs, chosen, strict=True)]
    results: dict[int, Kernel | VyreError] = {}
    with contextlib.closing(compile_all(work, jobs or core_count())) as finished:
        for number, error in with_progress(finished, "compiling", len(work)):
            if error and not return_errors:
                raise error.within(f"program {number}") from error.__cause__
            results[number] = error or _finished_kernel(work[number], chosen[number][0])
    return [results[number] for number in range(len(work))]
