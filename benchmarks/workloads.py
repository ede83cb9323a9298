"""The benchmarks' programs: what one consists of, and upstream's if its corpus is present."""

import base64
import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

import vyre_mlir as vy
from vyre_mlir.runtime.device import Device

# Upstream's inputs, formulas and CUDA code stand in `peers`, beside its corpus.
CORPUS = Path(os.environ.get("VYRE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))
PEERS = CORPUS.parent / "peers"
UPSTREAM_SETS = {"scale": PEERS, "more": PEERS / "more"}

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


@functools.cache
def peer_module(path: Path) -> ModuleType:
    """A script of the peers. It gets a name of its own, since one of ours may have the same."""
    name = "_".join(path.relative_to(PEERS.parent).with_suffix("").parts)
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def can_run_cuda(device: Device) -> bool:
    return device.is_gpu and all(map(importlib.util.find_spec, ("cupy", "torch")))


def upstream_workloads(title: str) -> list[Workload]:
    """One of the sets of upstream's programs, at full size; none without its corpus."""
    if not UPSTREAM_SETS[title].is_dir():
        return []
    peer = peer_module(UPSTREAM_SETS[title] / "workloads.py")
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
