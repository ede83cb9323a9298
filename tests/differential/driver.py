"""Compares devices with the interpreter on generated programs.

    python -m tests.differential.driver --count 5000 --device cpu --device vulkan

Each difference is printed. The first few are shrunk and written to `--failures`, as pseudo-code
(.txt), MLIR (.mlir), wire bytes (.vir, which lose -0.0 and subnormal literals) and inputs (.npz).
"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import vyre_mlir as vy
from vyre_mlir import ir
from vyre_mlir.reference.compare import differences
from vyre_mlir.reference.generate import FAMILIES, TEMPLATES, generate
from vyre_mlir.reference.generate.terms import APPROXIMATE
from vyre_mlir.reference.shrink import shrink
from vyre_mlir.runtime.device import find_device

BATCH = 4 * len(TEMPLATES)
GUISES = (
    {},
    {"compute_units": 1},
    {"compute_units": 64, "subgroup_size": 0},
    {"compute_units": 2, "subgroup_size": 0},
)


def tolerance(program):
    """Stricter than Vyre's: without an approximate function, floats must match to the bit."""
    operators = {item.op for item in ir.walk(program.entry()) if isinstance(item, ir.UnOp)}
    return 0 if operators.isdisjoint(APPROXIMATE) else None


def problem(case, kernel):
    """What is wrong with the kernel, or with the error that came in its place; or None."""
    if isinstance(kernel, Exception):
        return f"{type(kernel).__name__}: {kernel}"
    expected = vy.interpret(case.program, case.inputs, case.grid)
    try:
        actual = kernel.run(case.inputs, case.grid)
    except vy.VyreError as error:
        return problem(case, error)
    found = differences(case.program, expected, actual, tolerance(case.program))
    return "Difference: " + "; ".join(found) if found else None


def guise(device, number):
    """The device's target, or one that it can run, on which small programs provoke other passes."""
    return replace(find_device(device).target, **GUISES[number % len(GUISES)])


def problems(cases, device, passes=None, **options):
    """The cases that go wrong on a device, each with what went wrong.

    `passes` counts the kernels on which each pass remarked.
    """
    programs = [case.program for case in cases]
    kernels = vy.compile_many(programs, device, cache=False, return_errors=True, **options)
    for kernel in kernels if passes is not None else ():
        passes.update({remark.partition(":")[0] for remark in getattr(kernel, "remarks", ())})
    return [(c, found) for c, k in zip(cases, kernels, strict=True) if (found := problem(c, k))]


def record(case, found, device, folder, attempts, **options):
    """Shrink a failing case, keeping to its kind of failure, and write it out."""

    def failure(candidate):
        return next((text for _, text in problems([candidate], device, **options)), "")

    kind = found.partition(":")[0]
    case = shrink(case, lambda candidate: failure(candidate).startswith(kind), attempts)
    stem = folder / f"{case.name}-{device.replace(':', '')}"
    folder.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".txt").write_text(f"{failure(case)}\ngrid: {case.grid}\n{case.program}\n")
    stem.with_suffix(".mlir").write_text(vy.to_mlir(case.program))
    stem.with_suffix(".vir").write_bytes(case.program.to_wire())
    np.savez(stem, **{name: np.frombuffer(data, np.uint8) for name, data in case.inputs.items()})
    return stem


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100, help="how many programs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES, help="by default, all of them")
    parser.add_argument("--device", action="append", help="by default, cpu and vulkan")
    parser.add_argument("--no-optimize", action="store_true")
    parser.add_argument("--jobs", type=int, help="cores for compiling; by default, all")
    parser.add_argument("--failures", type=Path, default=Path("build/failures"))
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to write out")
    parser.add_argument("--attempts", type=int, default=200, help="compilations for each of those")
    given = parser.parse_args(arguments)
    options = {"optimize": not given.no_optimize, "jobs": given.jobs}
    devices = given.device or ["cpu", "vulkan"]

    start, failures, passes = time.monotonic(), [], Counter()
    seeds = range(given.first, given.first + given.count)
    for done in range(0, len(seeds), BATCH):
        cases = [generate(seed, given.family) for seed in seeds[done : done + BATCH]]
        for device in devices:
            target = guise(device, seeds[done] // BATCH)
            for case, found in problems(cases, device, passes, target=target, **options):
                print(f"{case.name} on {device}, {target.compute_units} units: {found}")
                failures.append((case, found, device, target))
        print(
            f"{done + len(cases)} programs on {' and '.join(devices)}: {len(failures)} failures, "
            f"{time.monotonic() - start:.0f} s",
            flush=True,
        )
    print("kernels with a remark:", ", ".join(f"{name} {n}" for name, n in passes.most_common()))
    for *failure, target in failures[: given.shrink]:
        stem = record(*failure, given.failures, given.attempts, target=target, **options)
        print(f"wrote {stem}.*", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
