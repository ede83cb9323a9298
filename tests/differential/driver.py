"""Compares devices with the interpreter on generated programs.

    python -m tests.differential.driver --count 5000 --device cpu --device vulkan

Each difference is printed. The first few are shrunk and written to `--failures`, as pseudo-code
(.txt), MLIR (.mlir), wire bytes (.vir, which lose -0.0 and subnormal literals) and inputs (.npz).
With `--target` and `--save` it only writes a bundle, for `vyre-mlir conform` on another machine.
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
from vyre_mlir.artifact.profiles import find_target
from vyre_mlir.artifact.saved import read_artifact
from vyre_mlir.program import tolerance
from vyre_mlir.reference.generate import FAMILIES, TEMPLATES, generate
from vyre_mlir.reference.generate.terms import APPROXIMATE
from vyre_mlir.reference.shrink import shrink
from vyre_mlir.runtime.device import find_device
from vyre_mlir.tools.bundle import Case, bundle_to_bytes
from vyre_mlir.tools.conformance import Subject, compile_suite, run_bundle

BATCH = 8 * len(TEMPLATES)
# A device also runs code for these variations on it, on which small programs provoke other passes.
GUISES = (
    {},
    {"compute_units": 1},
    {"compute_units": 64, "subgroup_size": 0},
    {"compute_units": 2, "subgroup_size": 0},
)


def subject(case):
    """Stricter than Vyre: without an approximate function, floats must match to the bit."""
    operators = {item.op for item in ir.walk(case.program.entry()) if isinstance(item, ir.UnOp)}
    ulps = 0 if operators.isdisjoint(APPROXIMATE) else tolerance(case.program)
    results = vy.interpret(case.program, case.inputs, case.grid)
    outputs = {name: array.tobytes() for name, array in results.items()}
    return Subject(case.name, case.program, ulps, (Case(case.inputs, case.grid, outputs),))


def problems(entries, device):
    """What went wrong, by name. Other processes run them, since an open lavapipe keeps a core."""
    return {it.name: it.problem for it in run_bundle(entries, device, jobs=2) if it.problem}


def passes_of(entry):
    """The passes that remarked on a kernel."""
    remarks = read_artifact(entry.artifact, entry.name).plan.remarks if entry.artifact else ()
    return {remark.partition(":")[0] for remark in remarks}


def record(case, found, device, target, folder, attempts, **options):
    """Shrink a failing case, keeping to its kind of failure, and write it out."""

    def failure(candidate):
        entries = compile_suite([subject(candidate)], target, cache=False, **options)
        return problems(entries, device).get(candidate.name, "")

    kind = found.split()[0]
    case = shrink(case, lambda candidate: failure(candidate).startswith(kind), attempts)
    stem = folder / f"{case.name}-{device.replace(':', '')}"
    folder.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".txt").write_text(f"{failure(case)}\ngrid: {case.grid}\n{case.program}\n")
    stem.with_suffix(".mlir").write_text(vy.to_mlir(case.program))
    stem.with_suffix(".vir").write_bytes(case.program.to_wire())
    np.savez(stem, **{name: np.frombuffer(data, np.uint8) for name, data in case.inputs.items()})
    return stem


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100, help="how many programs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES, help="by default, all of them")
    parser.add_argument("--device", action="append", help="by default, cpu and vulkan")
    parser.add_argument("--target", help="with --save, the device to compile for")
    parser.add_argument("--save", type=Path, help="the bundle to write")
    parser.add_argument("--no-optimize", action="store_true")
    parser.add_argument("--jobs", type=int, help="cores for compiling; by default, all")
    parser.add_argument("--failures", type=Path, default=Path("build/failures"))
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to write out")
    parser.add_argument("--attempts", type=int, default=200, help="compilations for each of those")
    given = parser.parse_args(arguments)
    if bool(given.target) != bool(given.save):
        parser.error("--target and --save go together")
    return given


def main(arguments=None):
    given = parse(arguments)
    options = {"optimize": not given.no_optimize, "jobs": given.jobs}
    if given.save:
        targets = {given.target: find_target(given.target)}
    else:
        targets = {name: find_device(name).target for name in given.device or ["cpu", "vulkan"]}

    start, failures, bundle, passes = time.monotonic(), [], [], Counter()
    seeds = range(given.first, given.first + given.count)
    for done in range(0, len(seeds), BATCH):
        cases = [generate(seed, given.family) for seed in seeds[done : done + BATCH]]
        subjects = list(map(subject, cases))
        for device, plain in targets.items():
            target = replace(plain, **GUISES[seeds[done] // BATCH % len(GUISES)])
            entries = compile_suite(subjects, target, cache=False, **options)
            passes.update(name for entry in entries for name in passes_of(entry))
            bundle += entries if given.save else []
            found = {} if given.save else problems(entries, device)
            for case in (case for case in cases if case.name in found):
                print(f"{case.name} on {device}, {target.compute_units} units: {found[case.name]}")
                failures.append((case, found[case.name], device, target))
        print(
            f"{done + len(cases)} programs for {' and '.join(targets)}: {len(failures)} failures, "
            f"{time.monotonic() - start:.0f} s",
            flush=True,
        )
    print("kernels with a remark:", ", ".join(f"{name} {n}" for name, n in passes.most_common()))
    if given.save:
        given.save.write_bytes(bundle_to_bytes(bundle))
    for failure in failures[: given.shrink]:
        print(f"wrote {record(*failure, given.failures, given.attempts, **options)}.*", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
