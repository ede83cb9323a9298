"""The benchmarks' programs: upstream's 18 scale programs if its corpus is present, and ours."""

import base64
import functools
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

import vyre_mlir as vy

# Upstream's inputs, formulas and CUDA code stand in `peers`, beside its corpus.
CORPUS = Path(os.environ.get("VYRE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))
PEERS = CORPUS.parent / "peers"

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    name: str
    program: vy.Program
    inputs: Callable[[], Arrays]
    expected: Callable[[Arrays], Arrays]
    matches: Callable[[Arrays, Arrays], bool]  # Takes the outputs, and then the expected ones.
    grid: tuple[int, ...] | None = None
    accumulators: tuple[str, ...] = ()  # Buffers that a launch needs to find at zero.

    @property
    def has_floats(self) -> bool:
        return any(buffer.element == vy.DataType.F32 for buffer in self.program.buffers())


@functools.cache
def peer_formulas() -> ModuleType:
    spec = importlib.util.spec_from_file_location("peer_formulas", PEERS / "workloads.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def scale_workloads() -> list[Workload]:
    """Upstream's programs at full size; none without its corpus."""
    if not PEERS.is_dir():
        return []
    peer = peer_formulas()
    return [
        Workload(
            name,
            vy.Program.from_wire(base64.b64decode(record["wire"])),
            functools.partial(peer.inputs, name),
            functools.partial(peer.expected, name),
            functools.partial(peer.matches, name),
            accumulators=(peer.ACCUMULATORS[name],) if name in peer.ACCUMULATORS else (),
        )
        for name, record in peer.programs().items()
    ]
