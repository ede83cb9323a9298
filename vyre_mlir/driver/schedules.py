"""The compiler's side of `Kernel.tune`: a program's other schedules, and caching the winner."""

import contextlib
import dataclasses
from dataclasses import dataclass

from vyre_mlir.artifact.saved import Artifact
from vyre_mlir.driver import cache
from vyre_mlir.driver.jobs import Job, Settings, compile_all
from vyre_mlir.errors import VyreError
from vyre_mlir.program import Program
from vyre_mlir.support.cores import core_count


@dataclass(frozen=True)
class CachedSchedules:
    """Serves one kernel. `key` is the entry in which `compile` looks for it, if there is one."""

    key: str | None

    def compile(self, own: Artifact, prepared: Program, count: int) -> list[Artifact | VyreError]:
        found: dict[int, Artifact | VyreError] = {own.source.options.choice: own}
        jobs = []
        for choice in sorted(set(range(count)) - found.keys()):
            options = dataclasses.replace(own.source.options, choice=choice)
            # The entry of the default may hold an earlier winner.
            use_cache = bool(self.key and choice)
            jobs.append(Job(prepared, Settings(own.target, options, use_cache=use_cache)))
        with contextlib.closing(compile_all(jobs, core_count())) as finished:
            for number, error in finished:
                made, options = jobs[number].artifact, jobs[number].settings.options
                if error:
                    found[options.choice] = error
                elif made:
                    source = own.source._replace(options=options)
                    found[options.choice] = dataclasses.replace(made, source=source)
        return [found[choice] for choice in range(count)]

    def keep(self, winner: Artifact) -> bool:
        return self.key is not None and cache.store(self.key, winner)
