"""Times a cold compile: a new process, no cache, and the loading of MLIR included.

    python benchmarks/compiling.py [--target nvidia-hopper] [--target x86-64-v3]

It takes the median and the largest program, by wire size, of upstream's catalogue, or of our own
programs where that is missing.
"""

import argparse
import statistics
import subprocess
import sys

from own_programs import own_workloads
from scale import table
from workloads import CORPUS

import vyre_mlir as vy
from vyre_mlir.program import prepare
from vyre_mlir.tools.library import corpus_programs

RUNS = 5

# IREE's compiler runs beside this process, so the two peaks add up.
COMPILE = """
import resource, sys, time
import vyre_mlir as vy
program = vy.Program.from_wire(sys.stdin.buffer.read())
start = time.perf_counter()
assert vy.compile(program, target=sys.argv[1], cache=False).to_bytes()
seconds = time.perf_counter() - start
own = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(seconds, int(own) + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def subjects() -> dict[str, bytes]:
    """The two programs, by a label, with their calls inlined."""
    if CORPUS.is_dir():
        programs = dict(corpus_programs(CORPUS, "catalog"))
    else:
        programs = {workload.name: workload.program for workload in own_workloads()}
    names = sorted(programs, key=lambda name: len(programs[name].to_wire()))
    chosen = {"median": names[len(names) // 2], "largest": names[-1]}
    registry = vy.Registry.of(programs)
    return {
        f"{rank}: {name.rpartition('::')[2]}": prepare(programs[name], registry).to_wire()
        for rank, name in chosen.items()
    }


def measure(wire: bytes, target: str) -> tuple[str, str]:
    command = [sys.executable, "-c", COMPILE, target]
    runs = [subprocess.check_output(command, input=wire).split() for _ in range(RUNS)]
    seconds, kibibytes = (list(map(float, column)) for column in zip(*runs, strict=True))
    return f"{statistics.median(seconds):.2f}", f"{max(kibibytes) * 1024 / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--target", action="append")
    targets = parser.parse_args().target or ["nvidia-hopper", "x86-64-v3"]
    rows = (
        (label, f"{len(wire):,}", target, *measure(wire, target))
        for label, wire in subjects().items()
        for target in targets
    )
    print(*table("program | wire bytes | target | seconds | peak MB", rows), sep="\n")


if __name__ == "__main__":
    main()
