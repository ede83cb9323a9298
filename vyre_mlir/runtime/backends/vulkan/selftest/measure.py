"""Runs the probes on a device, and says what follows from their results."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from vyre_mlir.artifact.plan import UNBOUNDED
from vyre_mlir.runtime.backends.vulkan.selftest.probes import (
    ABILITIES,
    LONG_LOOP,
    REQUIRED,
    Probe,
    subgroup_probes,
)
from vyre_mlir.runtime.backends.vulkan.selftest.shader import THREADS, Shader, as_word

_INFINITY = as_word(math.inf)


def _matches(word: int, wanted: int | float) -> bool:
    return word % 2**31 > _INFINITY if math.isnan(wanted) else word == as_word(wanted)


def _passes(probe: Probe, words: Sequence[int]) -> bool:
    wanted = probe.wanted
    return all(
        _matches(word, wanted(thread) if callable(wanted) else wanted)
        for thread, word in enumerate(words)
    )


def measure(
    run: Callable[[bytes, bytes], bytes], subgroup_size: int, *, sets_rounding: bool
) -> dict[str, Any]:
    """The fields of `Findings`. `run` takes a shader and its buffer, and returns the buffer."""
    lanes = subgroup_probes(subgroup_size) if subgroup_size else ()
    groups = {**REQUIRED, **ABILITIES, "lanes": lanes, "loop": (LONG_LOOP,)}
    probes = [(name, probe) for name, group in groups.items() for probe in group]
    shader = Shader([probe.term for _, probe in probes], sets_rounding=sets_rounding)
    room = 4 * THREADS * len(probes)
    data = bytes(room) + struct.pack(f"<{len(shader.inputs)}I", *shader.inputs)
    results = list(struct.iter_unpack(f"<{THREADS}I", run(shader.binary(), data)[:room]))
    failed = {
        name for (name, it), words in zip(probes, results, strict=True) if not _passes(it, words)
    }
    return {
        "faults": [fault for fault in REQUIRED if fault in failed],
        "abilities": [ability for ability in ABILITIES if ability not in failed],
        "subgroup_size": 0 if "lanes" in failed else subgroup_size,
        "max_trips": max(results[-1]) if "loop" in failed else UNBOUNDED,
    }
