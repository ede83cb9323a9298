"""Turns programs into artifacts, through the cache and on every core. MLIR loads only on a miss."""

import contextlib
import copy
import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.plan import Plan
from vyre_mlir.artifact.saved import Artifact, Recipe
from vyre_mlir.artifact.target import Target
from vyre_mlir.driver import cache
from vyre_mlir.errors import InputError, InternalError, VyreError, needing_the_compiler
from vyre_mlir.ir import OpaqueExpr, OpaqueNode, WideLiteral, walk
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.program.collectives import check_collectives

# Only a miss imports the compiler and what starts processes, so that a hit stays quick.
if TYPE_CHECKING:
    from vyre_mlir.support.workers import Worker


class Settings(NamedTuple):
    """What all the jobs of one call have in common."""

    target: Target
    options: Options
    registry: Registry | None = None
    use_cache: bool = True


@dataclass(eq=False, repr=False)
class Job:
    """One program on its way to an artifact."""

    program: Program
    settings: Settings
    written: bytes = b""
    prepared: Program | None = None
    key: str | None = None
    artifact: Artifact | None = None

    def look_up(self) -> None:
        """Take the artifact from the cache, if it is there."""
        if not isinstance(self.program, Program):
            raise InputError(
                f"a {type(self.program).__name__} is not a program",
                fix="pass a Program, such as load() or from_mlir() returns",
            )
        self.program, settings = copy.copy(self.program), self.settings  # The caller may edit it.
        self.written = self.program.to_lossless()
        if settings.use_cache and cache.is_enabled():
            # Without a registry the key needs only the program, so a hit skips validation.
            inlined = b"" if settings.registry is None else self._prepare().to_lossless()
            self.key = cache.key_of(self.written, inlined, settings.target, settings.options)
            self.artifact = cache.fetch(self.key)

    def compile(self, worker: "Worker") -> None:
        from vyre_mlir.lowering.iree.process import compile_module
        from vyre_mlir.support.workers import WorkerDied

        prepared, target, options = self._prepare(), self.settings.target, self.settings.options
        # An extension's lowering is the user's own code. The cache's key does not cover that code,
        # and a worker process cannot import it.
        self_contained = not _has_extensions(prepared)
        with needing_the_compiler():
            try:
                if self_contained:
                    text, plan = worker.call(_lower, prepared, target, options)
                else:
                    text, plan = _lower(prepared, target, options)
            except WorkerDied as status:
                raise InternalError(
                    f"the process that was lowering the program died, with status {status}",
                    fix="see that there is memory enough, or else report the program",
                ) from None
            module = compile_module(text, target.kind, worker.processes)
        source = Recipe(self.written, prepared.to_lossless(), options)
        self.artifact = Artifact(source, target, plan, module)
        if not self_contained:
            self.key = None
        if self.key:
            cache.store(self.key, self.artifact)

    def _prepare(self) -> Program:
        if self.prepared is None:
            ranked = self.settings.options.ranked
            prepared = prepare(self.program, self.settings.registry, ranks=None if ranked else 1)
            if ranked:
                check_collectives(prepared)
            self.prepared = prepared
        return self.prepared


def _lower(prepared: Program, target: Target, options: Options) -> tuple[str, Plan]:
    from vyre_mlir.lowering.compiler import lower

    return lower(prepared, target, options)


def _has_extensions(program: Program) -> bool:
    return any(
        isinstance(item, OpaqueExpr | OpaqueNode) and not isinstance(item.extension, WideLiteral)
        for item in walk(program.entry())
    )


def compile_one(job: Job) -> None:
    job.look_up()
    if job.artifact is None:
        from vyre_mlir.support.processes import Processes
        from vyre_mlir.support.workers import Worker

        with Processes() as processes:
            job.compile(Worker(processes))
        if job.key:
            cache.trim()


def _attempt(step: Callable[..., None], *arguments: object) -> VyreError | None:
    try:
        step(*arguments)
    except VyreError as error:
        return error.with_traceback(None)
    return None


def compile_all(
    jobs: Sequence[Job], cores: int
) -> Generator[tuple[int, VyreError | None], None, None]:
    """Yields the number of each job as it ends, with its error. Closing it stops all the work."""
    waiting = []
    for number, job in enumerate(jobs):
        error = _attempt(job.look_up)
        if error or job.artifact:
            yield number, error
        else:
            waiting.append(number)
    if waiting:
        from vyre_mlir.support.workers import spread

        work = functools.partial(_attempt, Job.compile)
        with contextlib.closing(spread(work, [jobs[n] for n in waiting], cores)) as finished:
            for place, error in finished:
                yield waiting[place], error
        if any(job.key for job in jobs):
            cache.trim()
