"""Compares generated `@vy.kernel` functions with CPython, which runs their source for each thread.

    python -m tests.python_kernels.driver --count 1000 --device cpu

A kernel must give CPython's result, raise one of our errors where CPython raises, or be refused.
The totals are printed with their reasons. The first failures are shrunk and written to
`--failures`, each as a script that makes the call.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import textwrap
import time
from collections import Counter
from pathlib import Path

from tests.python_kernels import trial
from tests.python_kernels.generate import generate
from tests.python_kernels.shrink import shrink
from vyre_mlir.support.cores import core_count
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.workers import Worker, WorkerDied, spread

KINDS = "agreed", "both raised", "undecided", "refused", "failed"
BATCH = 500  # Kernels between two lines of progress.


def run_in(worker, case, device):
    """The outcome in the worker's process, so that a crash is a failure like any other."""
    try:
        return worker.call(trial.run, case, device)
    except WorkerDied as status:
        return trial.Outcome("failed", "a crash", f"the process died, with status {status}")
    except RuntimeError as error:
        return trial.Outcome("failed", "an exception in the judge", str(error))


def outcomes(seeds, device, jobs):
    """Yields each seed with its outcome, in any order."""

    def work(seed, worker):
        worker.remote = True
        return run_in(worker, generate(seed), device)

    for number, outcome in spread(work, seeds, jobs):
        yield seeds[number], outcome


def report(found):
    """The totals, and under each its reasons with their counts and first seeds."""
    lines = []
    for kind in KINDS:
        seeds = sorted(seed for seed, outcome in found.items() if outcome.kind == kind)
        lines.append(f"{kind}: {len(seeds)}")
        for reason, count in Counter(found[seed].reason for seed in seeds).most_common():
            first = next(seed for seed in seeds if found[seed].reason == reason)
            lines += [f"  {count:5}  {reason} (seed {first})"] if reason else []
    return "\n".join(lines)


def write_shrunk(seed, outcome, worker, given):
    def is_alike(case):
        return run_in(worker, case, given.device)[:2] == outcome[:2]

    case = shrink(generate(seed), is_alike, given.attempts)
    last = run_in(worker, case, given.device)
    heading = f"Seed {seed} on {given.device}: {last.reason}\n{last.details}".rstrip()
    path = given.failures / f"seed{seed}_{given.device.replace(':', '')}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{textwrap.indent(heading, '# ')}\n{case.script(given.device)}")
    return path


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100, help="how many kernels")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--device", default="interpreter", help="interpreter, cpu or vulkan")
    parser.add_argument("--jobs", type=int, default=core_count(), help="by default, all cores")
    parser.add_argument("--failures", type=Path, default=Path("build/failures"))
    parser.add_argument("--shrink", type=int, default=5, help="how many failures to write out")
    parser.add_argument("--attempts", type=int, default=200, help="runs for each of those")
    parser.add_argument("--refusals", action="store_true", help="write refusals out as well")
    return parser.parse_args(arguments)


def main(arguments=None):
    given, found, start = parse(arguments), {}, time.monotonic()
    seeds = range(given.first, given.first + given.count)
    for seed, outcome in outcomes(seeds, given.device, given.jobs):
        found[seed] = outcome
        if outcome.kind == "failed":
            print(f"seed {seed}: {outcome.reason}", flush=True)
        if len(found) % BATCH == 0 or len(found) == len(seeds):
            print(f"{len(found)} kernels, {time.monotonic() - start:.0f} s", flush=True)
    print(report(found), flush=True)
    failed = sorted(seed for seed in found if found[seed].kind == "failed")
    refused = {found[seed].reason: seed for seed in found if found[seed].kind == "refused"}
    with Processes() as processes, contextlib.closing(Worker(processes, remote=True)) as worker:
        for seed in [*failed[: given.shrink], *(refused.values() if given.refusals else ())]:
            print(f"wrote {write_shrunk(seed, found[seed], worker, given)}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    # Thousands of kernels that run once would only crowd the user's cache.
    with tempfile.TemporaryDirectory(prefix="vyre-cache-") as os.environ["VYRE_CACHE_DIR"]:
        sys.exit(main())
