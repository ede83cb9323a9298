"""Times whole programs on a device, beside upstream's CUDA code and a plain copy.

    python benchmarks/scale.py [NAME ...] [--json results.json]

To time a machine that has no compiler, run with `--target nvidia-hopper --save DIR` elsewhere, and
with `--load DIR` there. Upstream's code needs an NVIDIA GPU, CuPy and PyTorch. With it a run takes
several minutes, so each row goes to standard error, and ours to `--json`, as soon as it is known.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from own_programs import own_workloads
from workloads import PEERS, Workload, peer_formulas, scale_workloads

import vyre_mlir as vy

Row = dict[str, Any]

VARIANTS = {"default": {}, "fast_math": {"fast_math": True}, "plain": {"optimize": False}}
COPY_WORDS = 1 << 24


def copy_workload() -> Workload:
    index, word = vy.Expr.gid_x(), vy.DataType.U32
    buffers = [vy.BufferDecl.read("x", 0, word), vy.BufferDecl.output("y", 1, word)]
    program = vy.Program.wrapped(
        [buffer.with_count(COPY_WORDS) for buffer in buffers],
        (256, 1, 1),
        [vy.Node.store("y", index, vy.Expr.load("x", index))],
    )
    return Workload(
        "copy",
        program,
        lambda: {"x": np.random.default_rng(0).integers(2**32, size=COPY_WORDS, dtype=np.uint32)},
        lambda data: {"y": data["x"]},
        lambda got, want: np.array_equal(got["y"], want["y"]),
    )


def variants_of(workload: Workload, own: bool) -> list[str]:
    return ["default", *["fast_math"] * workload.has_floats, *["plain"] * own]


def measure(workload: Workload, kernels: dict[str, vy.Kernel]) -> Row:
    """Each variant's device time, and for the default variant the time of a whole call too."""
    inputs, grid = workload.inputs(), workload.grid
    expected, row = workload.expected(inputs), {"correct": True}
    for variant, kernel in kernels.items():
        row["correct"] &= bool(workload.matches(kernel.run(inputs, grid), expected))
        row[variant] = 1e6 * kernel.benchmark(inputs, grid, zero=workload.accumulators).seconds

    def whole_call() -> float:
        start = time.perf_counter()
        kernels["default"].run(inputs, grid)
        return time.perf_counter() - start

    # A run clears its outputs, but takes accumulators from the caller. Upstream's figure has both.
    outputs = [it.name for it in workload.program.buffers() if it.is_returned()]
    zero = [name for name in outputs if name in workload.accumulators or name not in inputs]
    clearing = kernels["default"].benchmark(
        inputs, grid, zero=zero if workload.accumulators else None
    )
    row["clearing"] = 1e6 * clearing.seconds
    row["whole_call"] = 1e6 * statistics.median(whole_call() for _ in range(5))
    return row


def run_upstream(names: Sequence[str]) -> Row | None:
    """What upstream's own script measures on this machine, if it can run here."""
    if not names or not all(map(importlib.util.find_spec, ("cupy", "torch"))):
        return None
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [sys.executable, PEERS / "upstream_cuda.py", *names, "--json", report]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return json.loads(report.read_text())


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,.1f}" if isinstance(value, float) else str(value)


def table(heads: str, rows: Iterable[Sequence[object]]) -> Iterator[str]:
    columns = heads.split(" | ")
    yield f"| {heads} |"
    yield "|---|" + "--:|" * (len(columns) - 1)
    yield from ("| " + " | ".join(map(_cell, row)) + " |" for row in rows)
    yield ""


def _scale_report(rows: dict[str, Row], upstream: Row | None, copy: float) -> Iterator[str]:
    peers = upstream["programs"] if upstream else {}

    def cells(name: str, row: Row) -> list[object]:
        peer = peers.get(name, {})
        best = peer.get("best_us")
        return [
            name,
            *(best, row["default"], best and f"{best / row['default']:,.2f}", row.get("fast_math")),
            min(peer.get("library_us", {}).values(), default=None),
            f"{row['min_bytes'] / row.get('fast_math', row['default']) / 1e3 / copy:.0%}",
            *(peer.get("default_us"), row["clearing"], row["whole_call"] / 1e3),
        ]

    yield from table(
        "program | upstream µs | ours µs | gain | `fast_math` µs | library µs | of copy "
        "| upstream, clearing µs | ours, clearing µs | whole call ms",
        (cells(name, row) for name, row in rows.items()),
    )
    for label, theirs, ours in (
        ("kernels alone", "best_us", "default"),
        ("kernels alone, with fast_math", "best_us", "fast_math"),
        ("clearing the outputs", "default_us", "clearing"),
    ) * bool(peers):
        gains = [peers[n][theirs] / row.get(ours, row["default"]) for n, row in rows.items()]
        yield f"Geometric mean of the gains, {label}: {statistics.geometric_mean(gains):.2f}"
    yield ""


def report(results: Row) -> Iterator[str]:
    upstream, copy = results["upstream"], 8 * COPY_WORDS / results["copy"]["default"] / 1e3
    yield f"{results['device']}: our copy of 64 MiB reads and writes {copy:,.0f} GB/s"
    if upstream:
        copy = upstream["copy_gb_per_s"]
        yield f"CUDA's copy of 1 GiB, which the table compares with: {copy:,.0f} GB/s"
    yield ""
    if results["scale"]:
        yield from _scale_report(results["scale"], upstream, copy)
    yield from table(
        "program | `optimize=False` µs | default µs | gain | `fast_math` µs",
        (
            (
                name,
                row["plain"],
                row["default"],
                row["plain"] / row["default"],
                row.get("fast_math"),
            )
            for name, row in results["own"].items()
        ),
    )


def wrong_results(results: Row) -> list[str]:
    rows = results["scale"] | results["own"] | {"copy": results["copy"]}
    peers = results["upstream"]["programs"] if results["upstream"] else {}
    rows |= {f"upstream's {name}": row for name, row in peers.items()}
    return [name for name, row in rows.items() if not row.get("correct")]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="by default, all programs")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--target", help="compile for this target instead of the device")
    parser.add_argument("--save", type=Path, help="write the kernels here, and time nothing")
    parser.add_argument("--load", type=Path, help="take the kernels from here")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    parser.add_argument("--alone", action="store_true", help="leave out upstream's code")
    given = parser.parse_args()

    def kernel_of(workload: Workload, variant: str) -> vy.Kernel:
        file = f"{workload.name}-{variant}.vyk"
        if given.load:
            return vy.load_kernel(given.load / file, given.device)
        kernel = vy.compile(
            workload.program, given.device, target=given.target, **VARIANTS[variant]
        )
        if given.save:
            given.save.mkdir(parents=True, exist_ok=True)
            kernel.save(given.save / file)
        return kernel

    def keep() -> None:
        if given.json:
            given.json.write_text(json.dumps(results, indent=1) + "\n")

    groups = {"scale": scale_workloads(), "own": own_workloads()}
    if unknown := set(given.names) - {it.name for group in groups.values() for it in group}:
        parser.error(f"there is no program {min(unknown)!r}")
    copier = kernel_of(copy_workload(), "default")
    results: Row = {"scale": {}, "own": {}, "upstream": None}
    for group, workloads in groups.items():
        for it in (it for it in workloads if it.name in given.names or not given.names):
            kernels = {name: kernel_of(it, name) for name in variants_of(it, group == "own")}
            if not given.save:
                row = results[group][it.name] = measure(it, kernels)
                print(f"{it.name}: {row['default']:,.1f} µs", file=sys.stderr)
                keep()
    if given.save:
        return 0
    for name, row in results["scale"].items():
        row["min_bytes"] = peer_formulas().min_bytes(name)
    results["device"] = str(copier.device)
    results["copy"] = measure(copy_workload(), {"default": copier})
    keep()
    if copier.device.is_gpu and not given.alone:
        results["upstream"] = run_upstream(list(results["scale"]))
        keep()
    print(*report(results), sep="\n")
    wrong = wrong_results(results)
    print(f"WRONG OUTPUTS: {', '.join(wrong)}" if wrong else "All outputs are right.")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
