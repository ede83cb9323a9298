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
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ops_arrays
import ops_dense
from ops_case import Case, Data
from tables import table

import vyre_mlir as vy
from vyre_mlir.runtime.device import Device, find_device

CASES = [*ops_arrays.CASES, *ops_dense.CASES]
BATCHES, BATCH_SECONDS, LONGEST_BATCH = 5, 0.015, 100


class Peer(NamedTuple):
    name: str
    module: Any
    upload: Callable[[np.ndarray], Any]
    download: Callable[[Any], np.ndarray]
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
        return [Peer("numpy", np, np.asarray, np.asarray, lambda: None)]
    try:
        torch, cupy = map(importlib.import_module, ("torch", "cupy"))
    except ImportError as error:
        sys.exit(f"On a GPU the peers are PyTorch and CuPy: {error}")

    def to_torch(array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).cuda().view(torch.bfloat16)
        return torch.from_numpy(array).cuda()

    def from_torch(tensor: Any) -> np.ndarray:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()

    return [
        Peer("torch", torch, to_torch, from_torch, torch.cuda.synchronize),
        Peer("cupy", cupy, cupy.asarray, cupy.asnumpy, cupy.cuda.runtime.deviceSynchronize),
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


def agrees(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    if tolerance == 0 or ours.shape != theirs.shape:
        return np.array_equal(ours, theirs)
    ours, theirs = (it.astype(np.float32) if it.itemsize < 4 else it for it in (ours, theirs))
    return bool(np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max())


def measure(case: Case, device: Device, peers: list[Peer]) -> dict[str, Any]:
    """Each library's time. Our result is checked against that of the first peer that takes part."""
    inputs = case.inputs(Data(device.target.is_simt))
    arrays = [vy.Array(it, device) for it in inputs]
    ours = [np.asarray(it) for it in parts(case.ours(*arrays))]
    row: dict[str, Any] = {}
    for peer in peers:
        if call := peer.call(case, inputs):
            if "is_right" not in row:
                pairs = zip(ours, map(peer.download, parts(call())), strict=True)
                row["is_right"] = all(agrees(*pair, case.tolerance) for pair in pairs)
            row[peer.name] = microseconds(call, peer.wait)
    row["ours"] = microseconds(lambda: case.ours(*arrays), device.synchronize)
    row["ratio"] = row["ours"] / min(row[peer.name] for peer in peers if peer.name in row)
    return row


def report(rows: dict[str, dict[str, Any]], cases: list[Case], peers: list[Peer]) -> None:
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
    for case in cases:
        row = rows[case.name] = measure(case, device, peers)
        print(f"{case.name}: {row['ours']:,.1f} µs, {row['ratio']:.2f}", file=sys.stderr)
        if given.json:  # A run on borrowed time may be cut short.
            given.json.write_text(json.dumps({"device": str(device), "cases": rows}, indent=1))
    print(f"{device}\n")
    report(rows, cases, peers)
    wrong = [name for name, row in rows.items() if not row["is_right"]]
    print(f"WRONG OUTPUTS: {'; '.join(wrong)}" if wrong else "All outputs are right.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
