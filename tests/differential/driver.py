"""Compares devices with the interpreter on generated programs.

    python -m tests.differential.driver --count 1000 --device cpu --device vulkan

Each failure is printed: a wrong result, an error, or a crash or hang of the compiler or the kernel.
The first few are shrunk and written to `--failures`, as pseudo-code (.txt), MLIR (.mlir), wire
bytes (.vir, which lose -0.0 and subnormal literals) and inputs (.npz).

With `--target` and `--save` it only writes a bundle, for `vyre-mlir conform` on another machine.
"""

import argparse
import contextlib
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import numpy as np

import vyre_mlir as vy
from tests.differential.trial import Trial, allowed_ulps, run_in, varied
from vyre_mlir.artifact.profiles import find_target
from vyre_mlir.reference.generate import FAMILIES, generate
from vyre_mlir.reference.shrink import shrink
from vyre_mlir.runtime.device import find_device
from vyre_mlir.support.cores import core_count
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.workers import Worker
from vyre_mlir.tools.bundle import Case, bundle_to_bytes
from vyre_mlir.tools.conformance import Subject, compile_suite

BATCH = 100  # Programs between two lines of progress.


@contextlib.contextmanager
def isolated_runner(jobs):
    """Gives a function from trials to their outcomes, which runs them in `jobs` other processes."""
    idle = SimpleQueue()

    def run_one(trial):
        worker = idle.get()
        try:
            return run_in(worker, trial)
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as stack:
        processes = stack.enter_context(Processes())
        for _ in range(jobs):
            idle.put(stack.enter_context(contextlib.closing(Worker(processes, remote=True))))
        threads = stack.enter_context(ThreadPoolExecutor(jobs))
        yield lambda trials: threads.map(run_one, trials)


def write_shrunk(trial, problem, run_all, folder, attempts):
    """Shrink a failing program, keeping to its kind of failure, and write it out."""

    def problem_of(sample):
        [(found, _)] = run_all([replace(trial, sample=sample)])
        return found

    kind = problem.split()[0]
    small = shrink(trial.sample, lambda sample: problem_of(sample).startswith(kind), attempts)
    stem = folder / f"{small.name}-{trial.device.replace(':', '')}"
    folder.mkdir(parents=True, exist_ok=True)
    description = f"{trial}: {problem_of(small)}\ngrid: {small.grid}\n{small.program}\n"
    stem.with_suffix(".txt").write_text(description)
    stem.with_suffix(".mlir").write_text(vy.to_mlir(small.program))
    stem.with_suffix(".vir").write_bytes(small.program.to_wire())
    np.savez(stem, **{name: np.frombuffer(data, np.uint8) for name, data in small.inputs.items()})
    return stem


def compare(seeds, given, run_all):
    """Print and return the failures, as pairs of a trial and its problem."""
    targets = {name: find_device(name).target for name in given.device or ["cpu", "vulkan"]}
    start, failures, remarked = time.monotonic(), [], Counter()
    for done in range(0, len(seeds), BATCH):
        samples = [generate(seed, given.family) for seed in seeds[done : done + BATCH]]
        trials = [
            Trial(sample, device, varied(target, sample), not given.no_optimize)
            for sample in samples
            for device, target in targets.items()
        ]
        for trial, (problem, remarks) in zip(trials, run_all(trials), strict=True):
            remarked.update({remark.partition(":")[0] for remark in remarks})
            if problem:
                print(f"{trial}: {problem}", flush=True)
                failures.append((trial, problem))
        print(
            f"{done + len(samples)} programs for {' and '.join(targets)}: "
            f"{len(failures)} failures, {time.monotonic() - start:.0f} s",
            flush=True,
        )
    print("kernels with a remark:", ", ".join(f"{name} {n}" for name, n in remarked.most_common()))
    return failures


def save_bundle(seeds, given):
    """Returns how many programs did not compile."""
    target, by_target = find_target(given.target), {}
    for sample in (generate(seed, given.family) for seed in seeds):
        results = vy.interpret(sample.program, sample.inputs, sample.grid)
        case = Case(sample.inputs, sample.grid, {k: v.tobytes() for k, v in results.items()})
        subject = Subject(sample.name, sample.program, allowed_ulps(sample.program), (case,))
        by_target.setdefault(varied(target, sample), []).append(subject)
    options = {"cache": False, "optimize": not given.no_optimize, "jobs": given.jobs}
    entries = [
        entry
        for variation, subjects in by_target.items()
        for entry in compile_suite(subjects, variation, **options)
    ]
    given.save.write_bytes(bundle_to_bytes(entries))
    refused = [entry for entry in entries if not entry.artifact]
    for entry in refused:
        print(f"{entry.name}: {entry.refusal}")
    return len(refused)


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
    parser.add_argument("--jobs", type=int, default=core_count(), help="by default, all cores")
    parser.add_argument("--failures", type=Path, default=Path("build/failures"))
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to write out")
    parser.add_argument("--attempts", type=int, default=200, help="compilations for each of those")
    given = parser.parse_args(arguments)
    if bool(given.target) != bool(given.save):
        parser.error("--target and --save go together")
    return given


def main(arguments=None):
    given = parse(arguments)
    seeds = range(given.first, given.first + given.count)
    if given.save:
        return 1 if save_bundle(seeds, given) else 0
    with isolated_runner(given.jobs) as run_all:
        failures = compare(seeds, given, run_all)
        for trial, problem in failures[: given.shrink]:
            stem = write_shrunk(trial, problem, run_all, given.failures, given.attempts)
            print(f"wrote {stem}.*", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
