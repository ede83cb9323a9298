"""Times whole programs on a device, beside upstream's CUDA code.

    python benchmarks/scale.py [NAME ...] [--json results.json]

The sets are upstream's 18 `scale` programs, 16 `more` of upstream's, and our `own`.

To time a machine that has no compiler, run with `--target nvidia-hopper --save DIR` elsewhere, and
with `--load DIR` there. Upstream's code needs an NVIDIA GPU, CuPy and PyTorch. With it a run takes
several minutes, so each row goes to standard error, and ours to `--json`, as soon as it is known.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Harness
from own_programs import own_workloads
from tables import Row, Rows
from workloads import UPSTREAM_SETS, Workload, can_run_cuda, upstream_workloads

import vyre_mlir as vy


def measure(workload: Workload, kernels: dict[str, vy.Kernel]) -> Row:
    inputs, grid = workload.inputs(), workload.grid
    expected, row = workload.expected(inputs), {"wrong": []}
    for variant, kernel in kernels.items():
        if not workload.matches(kernel.run(inputs, grid), expected):
            row["wrong"].append(variant)
        row[variant] = 1e6 * kernel.benchmark(inputs, grid, zero=workload.accumulators).seconds
    return row


def add_upstream(folder: Path, rows: Rows) -> None:
    """Adds to each row what upstream's own script measures on this machine."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        command = [sys.executable, folder / "upstream_cuda.py", *rows, "--json", report]
        subprocess.run(command, check=True, stdout=sys.stderr)
        measured = json.loads(report.read_text())["programs"]
    for name, row in rows.items():
        theirs = measured[name]
        if not theirs.get("correct"):
            row["wrong"].append(f"upstream: {theirs.get('error', 'another result')}")
        if "error" not in theirs:
            row |= {"peer": theirs["best_us"], "floor": theirs["floor_us"]}
        if libraries := theirs.get("library_us"):
            row["library"] = min(libraries.values())


def main() -> int:
    harness = Harness(__doc__, "upstream")
    sets = {title: upstream_workloads(title) for title in UPSTREAM_SETS} | {"own": own_workloads()}
    harness.run({title: {it.name: it for it in each} for title, each in sets.items()}, measure)
    for title, folder in UPSTREAM_SETS.items():
        if title in harness.sets and not harness.given.alone and can_run_cuda(harness.device):
            add_upstream(folder, harness.sets[title])
            harness.keep()
    return harness.finish()


if __name__ == "__main__":
    sys.exit(main())
