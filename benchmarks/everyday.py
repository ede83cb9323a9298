"""Times everyday Python kernels beside their twins: the same statements in CUDA C.

    python benchmarks/everyday.py [NAME ...] [--json results.json]
    python benchmarks/everyday.py --device cpu    # g++ compiles the twins, with OpenMP.

The sets are the twelve `everyday` kernels beside upstream's corpus, and our own `fresh` and
`held_out` ones.

To time a machine that has no compiler, run with `--target nvidia-hopper --save DIR` elsewhere, and
with `--load DIR` there. On a GPU the twins need CuPy and PyTorch. A twin's output checks ours.
Where no twin runs, the output of `optimize=False` does.
"""

import functools
import inspect
import sys
from typing import Any, NamedTuple

import fresh_kernels
import held_out_kernels
import numpy as np
from fresh_kernels import Case
from harness import Harness
from tables import Row
from workloads import PEERS, can_run_cuda, peer_module

import vyre_mlir as vy
from vyre_mlir.runtime.device import Device


class Subject(NamedTuple):
    name: str
    case: Case

    @property
    def program(self) -> vy.Program:
        return self.case.kernel.program


def kernel_sets() -> dict[str, dict[str, Subject]]:
    """The kernels by set and name. The peers' module takes its `Case` from this one."""
    theirs = peer_module(PEERS / "everyday_kernels.py").CASES if PEERS.is_dir() else {}
    sets = {"everyday": theirs, "fresh": fresh_kernels.CASES, "held_out": held_out_kernels.CASES}
    return {
        title: {name: Subject(name, case) for name, case in cases.items()}
        for title, cases in sets.items()
    }


def run_twin(
    case: Case, arguments: tuple[Any, ...], grid: list[int], device: Device
) -> tuple[np.ndarray, Row] | None:
    """The twin's output with its times, if it can run here."""
    if not PEERS.is_dir():
        return None
    runner, workgroup = peer_module(PEERS / "everyday.py"), case.kernel.program.workgroup_size()
    if can_run_cuda(device):
        output, times = runner.cuda_twin(case, arguments, workgroup)
    elif device.target.kind == "cpu" and not case.fixed_block:
        threads = tuple(groups * size for groups, size in zip(grid, workgroup, strict=False))
        output, times = runner.host_twin(case, arguments, threads)
    else:
        return None
    return output, {"peer": times.pop("twin"), **times}


def is_close(found: np.ndarray, wanted: np.ndarray, tolerance: float) -> bool:
    found, wanted = found.ravel(), wanted.ravel()
    if np.array_equal(found, wanted):  # This usual case needs no large copies.
        return True
    exact = wanted.astype(np.float64)
    return bool(np.linalg.norm(found - exact) <= tolerance * np.linalg.norm(exact))


def measure(harness: Harness, subject: Subject, kernels: dict[str, vy.Kernel]) -> Row:
    case, device = subject.case, next(iter(kernels.values())).device
    arguments = case.arguments(np.random.default_rng(0))
    inputs = case.kernel.inputs(*arguments, threads=case.threads)
    *_, output = inspect.signature(case.kernel.__wrapped__).parameters
    workgroup = subject.program.workgroup_size()
    grid = [-(-threads // size) for threads, size in zip(case.threads, workgroup, strict=False)]
    if not device.is_gpu:
        grid[-1] //= case.cpu_share
    if not harness.given.alone and (twin := run_twin(case, arguments, grid, device)):
        wanted, row = twin
    else:
        plain = kernels.get("plain") or harness.kernel(subject.name, subject.program, "plain")
        wanted, row = plain.run(inputs, grid)[output], {}
    row["wrong"] = []
    for variant, kernel in kernels.items():
        if not is_close(kernel.run(inputs, grid)[output], wanted, case.tolerance):
            row["wrong"].append(variant)
        row[variant] = 1e6 * kernel.benchmark(inputs, grid).seconds
    return row


def main() -> int:
    harness = Harness(__doc__, "twin")
    harness.run(kernel_sets(), functools.partial(measure, harness))
    return harness.finish()


if __name__ == "__main__":
    sys.exit(main())
