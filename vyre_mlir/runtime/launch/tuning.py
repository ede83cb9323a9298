"""Times several schedules of one program on the same data, and picks the one to keep."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.artifact.saved import Artifact
from vyre_mlir.errors import VyreError
from vyre_mlir.program.bindings import Bindings, GridArgument
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.launcher import Launcher
from vyre_mlir.runtime.launch.timing import Benchmark

_CLEAR_GAIN = 0.95  # A winner takes at most this share of the default's time.
# Under `fast_math` two schedules may round differently, by this share of a buffer's largest value.
_FAST_MATH_TOLERANCE = 2**-7


@dataclass(frozen=True)
class Candidate:
    """One schedule, with its time or with the reason why it has none."""

    choice: int  # Its rank by the cost model. The default is 0.
    benchmark: Benchmark | None = None
    problem: str = ""


@dataclass(frozen=True)
class Tuning:
    """The schedules that were tried, the default first, and the `choice` of the winner."""

    candidates: tuple[Candidate, ...]
    winner: int
    cached: bool = False  # Whether later compilations will get the winner.

    @property
    def times(self) -> dict[int, Benchmark]:
        """The benchmark of each choice that ran and gave the default's results."""
        return {it.choice: it.benchmark for it in self.candidates if it.benchmark}

    @property
    def benchmark(self) -> Benchmark:
        """That of the winner."""
        return self.times[self.winner]

    @property
    def speedup(self) -> float:
        return self.times[0].seconds / self.benchmark.seconds

    def to_dict(self) -> dict[str, object]:
        return dataclasses.asdict(self) | {"speedup": self.speedup}

    def __str__(self) -> str:
        rows = [
            (f"choice {it.choice}", it.problem or f"{1e6 * self.times[it.choice].seconds:,.1f} µs")
            for it in self.candidates
        ]
        winner = f"choice {self.winner}, {self.speedup:.2f} times as fast as the default"
        kept = "cached" if self.cached else "not cached"
        rows.append(("winner", f"{winner if self.winner else 'the default'} ({kept})"))
        return "\n".join(f"{label:<10} {text}" for label, text in rows)


def _are_same(expected: NDArray[Any], found: NDArray[Any], fast_math: bool) -> bool:
    if expected.tobytes() == found.tobytes():
        return True
    if "float" not in expected.dtype.name:
        return False
    with np.errstate(all="ignore"):
        a, b = expected.astype(np.float64), found.astype(np.float64)
        if fast_math:
            slack = _FAST_MATH_TOLERANCE * np.abs(a[np.isfinite(a)]).max(initial=0)
            return bool(np.allclose(a, b, rtol=0, atol=slack, equal_nan=True))
    # No schedule promises a NaN's sign or payload.
    return bool(np.all((a.view(np.uint64) == b.view(np.uint64)) | (np.isnan(a) & np.isnan(b))))


def _code(artifact: Artifact) -> object:
    return artifact.module, dataclasses.replace(artifact.plan, remarks=())


def _winner(times: Mapping[int, Benchmark]) -> int:
    """The fastest choice, if its gain on the default is more than noise."""
    best, default = min(times, key=lambda choice: times[choice].seconds), times[0]
    is_clear = times[best].seconds < min(_CLEAR_GAIN * default.seconds, default.fastest)
    return best if is_clear else 0


def compare_schedules(
    compiled: Sequence[Artifact | VyreError],
    bindings: Bindings,
    device: Device,
    inputs: Mapping[str, Any],
    grid: GridArgument,
) -> Tuning:
    """`compiled` has the outcome of each choice. Only a failure of the default is raised."""
    default = compiled[0]
    if isinstance(default, VyreError):
        raise default
    launcher, fast_math = Launcher(default, bindings, device), default.source.options.fast_math
    expected = launcher.run(inputs, grid)

    def attempt(choice: int, artifact: Artifact) -> Candidate:
        other = Launcher(artifact, bindings, device)
        try:
            for name, found in other.run(inputs, grid).items():
                if not _are_same(expected[name], found, fast_math):
                    return Candidate(choice, problem=f"its {name!r} differs from the default's")
            return Candidate(choice, other.benchmark(inputs, grid, None))
        except VyreError as error:
            return Candidate(choice, problem=error.cause)

    candidates, seen = [Candidate(0, launcher.benchmark(inputs, grid, None))], [_code(default)]
    for choice, outcome in enumerate(compiled):
        if isinstance(outcome, VyreError):
            candidates.append(Candidate(choice, problem=outcome.cause))
        elif _code(outcome) not in seen:
            seen.append(_code(outcome))
            candidates.append(attempt(choice, outcome))
    tried = Tuning(tuple(candidates), 0)
    return dataclasses.replace(tried, winner=_winner(tried.times))
