"""Turns programs into artifacts, through the cache and on every core. MLIR loads only on a miss."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vyre_mlir import cache
from vyre_mlir.errors import CompileError, InputError, VyreError
from vyre_mlir.ir import OpaqueExpr, OpaqueNode, WideLiteral, walk
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.runtime.artifact import Artifact, Options, Source
from vyre_mlir.runtime.target import Target

if TYPE_CHECKING:
    from vyre_mlir.lowering.processes import Processes
    from vyre_mlir.lowering.workers import Worker

_PROGRAMS_PER_WORKER = 4  # With fewer, starting a worker costs more than it saves.


@dataclass(frozen=True)
class Settings:
    target: Target
    options: Options
    registry: Registry | None = None
    use_cache: bool = True


@dataclass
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
                f"a {type(self.program).__name__} is not a program. "
                "Fix: pass a Program, such as load() or from_mlir() returns."
            )
        settings = self.settings
        self.written = self.program.to_lossless()
        if settings.use_cache and cache.is_enabled():
            # Without a registry the program alone decides, and a hit need not even validate it.
            inlined = b"" if settings.registry is None else self._prepare().to_lossless()
            self.key = cache.key_of(self.written, inlined, settings.target, settings.options)
            self.artifact = cache.fetch(self.key)

    def compile(self, processes: "Processes", worker: "Worker | None" = None) -> None:
        prepared, target = self._prepare(), self.settings.target
        source = Source(self.written, prepared.to_lossless(), self.settings.options)
        # An extension's lowering is the user's own code, which neither a key nor a worker has.
        self_contained = not _has_extensions(prepared)
        with needing_the_compiler():
            from vyre_mlir.lowering.iree import compile_module

            if worker and self_contained:
                text, plan = worker.lower(source, target)
            else:
                from vyre_mlir.lowering.compiler import lower

                text, plan = lower(prepared, target, source.options)
            module = compile_module(text, target.kind, processes)
        self.artifact = Artifact(source, target, plan, module)
        if self.key and self_contained:
            cache.store(self.key, self.artifact)

    def _prepare(self) -> Program:
        if self.prepared is None:
            self.prepared = prepare(self.program, self.settings.registry)
        return self.prepared


def _has_extensions(program: Program) -> bool:
    return any(
        isinstance(item, OpaqueExpr | OpaqueNode) and not isinstance(item.extension, WideLiteral)
        for item in walk(program.entry())
    )


@contextlib.contextmanager
def needing_the_compiler() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if (error.name or "").startswith("vyre_mlir"):
            raise
        raise CompileError(
            f"the compiler is not installed ({error}). Fix: install vyre-mlir with all its "
            "dependencies, or compile on another machine and load the saved kernel here."
        ) from None


def compile_one(job: Job) -> None:
    job.look_up()
    if job.artifact is None:
        from vyre_mlir.lowering.processes import Processes

        with Processes() as processes:
            job.compile(processes)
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
        yield from _compile_in_parallel(jobs, waiting, min(cores, len(waiting)))
        if any(job.key for job in jobs):
            cache.trim()


def _compile_in_parallel(
    jobs: Sequence[Job], numbers: Sequence[int], cores: int
) -> Iterator[tuple[int, VyreError | None]]:
    import queue
    from concurrent.futures import ThreadPoolExecutor, as_completed

    from vyre_mlir.lowering.processes import Cancelled, Processes
    from vyre_mlir.lowering.workers import Worker

    processes = Processes()
    count = min(cores, len(numbers) // _PROGRAMS_PER_WORKER) if sys.executable else 0
    workers = [Worker(processes) for _ in range(count if count > 1 else 0)]
    idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()
    for worker in workers or [None] * cores:
        idle.put(worker)

    def work(number: int) -> tuple[int, VyreError | None]:
        worker = idle.get()
        try:
            return number, _attempt(jobs[number].compile, processes, worker)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(idle.qsize(), "vyre-compile")
    try:
        with processes:
            for done in as_completed([threads.submit(work, number) for number in numbers]):
                yield done.result()
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            with contextlib.suppress(Cancelled):
                worker.close()
