"""The library beside PyTorch and CuPy on a GPU, or beside NumPy on the CPU.

    python benchmarks/ops.py                 # Every case, on the best device
    python benchmarks/ops.py sort --device cpu

A time is that of one call in an unbroken stream of calls, on arrays that are already on the device.
It includes the host's share and allocating the result. A ratio is our time over the better peer's.
"""

import argparse
import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ops_arrays
import ops_dense
from ops_case import Case, Data
from tables import Row, Rows, table

import vyre_mlir as vy
from vyre_mlir.runtime.device import Device, find_device

CASES = [*ops_arrays.CASES, *ops_dense.CASES]
BATCHES, BATCH_SECONDS, LONGEST_BATCH = 5, 0.015, 100
CASES_AT_ONCE, WARM_UP_SECONDS = 8, 1.2  # On a GPU.
SETTLING_SECONDS = 0.15  # On a CPU, where the threads of BLAS spin for a while after a call.

Timed = tuple[Callable[[], Any], Callable[[], object]]  # A call, and how to wait for its end.


class Peer(NamedTuple):
    name: str
    module: Any
    upload: Callable[[np.ndarray], Any]
    wait: Callable[[], object]

    def call(self, case: Case, inputs: tuple[np.ndarray, ...]) -> Callable[[], Any] | None:
        function = getattr(case, self.name)
        if (function := case.numpy if function == "numpy" else function) is None:
            return None
        arrays = list(map(self.upload, inputs))
        prepared = function(self.module, *arrays)
        return prepared if callable(prepared) else lambda: function(self.module, *arrays)


def peers_of(device: Device) -> list[Peer]:
    if not device.target.is_simt:
        return [Peer("numpy", np, np.asarray, lambda: None)]
    try:
        torch, cupy = map(importlib.import_module, ("torch", "cupy"))
    except ImportError as error:
        sys.exit(f"On a GPU the peers are PyTorch and CuPy: {error}")

    def to_torch(array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).cuda().view(torch.bfloat16)
        return torch.from_numpy(array).cuda()

    return [
        Peer("torch", torch, to_torch, torch.cuda.synchronize),
        Peer("cupy", cupy, cupy.asarray, cupy.cuda.runtime.deviceSynchronize),
    ]


def microseconds(call: Callable[[], Any], wait: Callable[[], object]) -> float:
    """The median of several batches, or of fewer if one call is slow."""

    def batch(length: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(length):
            call()
        wait()
        return (time.perf_counter() - start) / length

    once = batch(1)
    length = max(1, min(LONGEST_BATCH, int(BATCH_SECONDS / once)))
    count = BATCHES if once < BATCHES * BATCH_SECONDS else 2
    return 1e6 * statistics.median(batch(length) for _ in range(count))


def parts(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def agrees(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Compares two of a peer's arrays, where they lie."""
    if ours.shape != theirs.shape:
        return False
    if tolerance == 0:
        return bool((ours == theirs).all())
    return float(abs(ours - theirs).max()) <= tolerance * float(abs(theirs).max())


def prepare(case: Case, device: Device, peers: list[Peer]) -> tuple[bool, dict[str, Timed]]:
    """Whether our result is that of the first peer that takes part, and each library's call."""
    inputs = case.inputs(Data(device.target.is_simt))
    arrays = [vy.Array(it, device) for it in inputs]
    calls = {peer: call for peer in peers if (call := peer.call(case, inputs))}
    judge = next(iter(calls))
    ours = (judge.upload(np.asarray(it)) for it in parts(case.ours(*arrays)))
    pairs = zip(ours, parts(calls[judge]()), strict=True)
    is_right = all(agrees(*pair, case.tolerance) for pair in pairs)
    timed = {peer.name: (call, peer.wait) for peer, call in calls.items()}
    return is_right, timed | {"ours": (lambda: case.ours(*arrays), device.synchronize)}


def measure(cases: list[Case], device: Device, peers: list[Peer]) -> Iterator[tuple[str, Row]]:
    """Times the cases without a pause, since an idle GPU takes a second to regain its clock."""
    prepared = {case.name: prepare(case, device, peers) for case in cases}
    if device.target.is_simt:
        _, first = prepared[cases[0].name]
        warm = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < warm:
            microseconds(*next(iter(first.values())))
    for name, (is_right, timed) in prepared.items():
        row = {}
        for library, each in timed.items():
            if not device.target.is_simt:
                time.sleep(SETTLING_SECONDS)
            row[library] = microseconds(*each)
        *theirs, ours = row.values()
        yield name, row | {"ratio": ours / min(theirs), "is_right": is_right}


def report(rows: Rows, cases: list[Case], peers: list[Peer]) -> None:
    names = [*(peer.name for peer in peers), "ours"]
    heads = " | ".join(["case", *(f"{name} µs" for name in names), "ratio"])
    lines = ([name, *map(row.get, names), f"{row['ratio']:.2f}"] for name, row in rows.items())
    print(*table(heads, lines), sep="\n")
    on_gpu = len(peers) > 1
    ratios = {it.name: rows[it.name]["ratio"] for it in cases if on_gpu or not it.is_dense_product}
    if ratios:
        worst, values = max(ratios, key=ratios.__getitem__), ratios.values()
        mean, median = statistics.geometric_mean(values), statistics.median(values)
        print(
            f"Of {len(ratios)} ratios, the geometric mean is {mean:.2f}, the median {median:.2f}"
            f" and the worst {ratios[worst]:.2f} ({worst})."
        )
    if on_gpu:
        missed = [it.name for it in cases if ratios[it.name] > it.limit]
        print(f"Beyond their limits: {'; '.join(missed) or 'none'}.")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="run the cases whose names start with these")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    given = parser.parse_args()
    cases = [case for case in CASES if case.name.startswith(tuple(given.names) or "")]
    if not cases:
        parser.error(f"no case starts with {' or '.join(given.names)}")
    device = find_device(given.device)
    peers, rows = peers_of(device), {}
    count = CASES_AT_ONCE if device.target.is_simt else 1
    groups = (cases[first : first + count] for first in range(0, len(cases), count))
    for name, row in (each for group in groups for each in measure(group, device, peers)):
        rows[name] = row
        print(f"{name}: {row['ours']:,.1f} µs, {row['ratio']:.2f}", file=sys.stderr)
        if given.json:  # A run on borrowed time may be cut short.
            given.json.write_text(json.dumps({"device": str(device), "cases": rows}, indent=1))
    print(f"{device}\n")
    report(rows, cases, peers)
    wrong = [name for name, row in rows.items() if not row["is_right"]]
    print(f"WRONG OUTPUTS: {'; '.join(wrong)}" if wrong else "All outputs are right.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
