"""Checks the optimiser on generated Python kernels, each launched at many sizes.

    python -m tests.schedules.driver --count 200 --device cpu --device vulkan

Every launch must give the bits, or the fault, that `optimize=False` gives on the CPU. Kernels are
compiled as if the device had 1, 4 or 132 compute units. On Vulkan the default target is
`vulkan-baseline`, which the optimiser treats as a GPU. A failure is printed with its source, sizes,
target and remarks. With `--force`, each stage gets random schedules among those that `tune` could
reach, and accesses out of bounds are caught. To check a machine that has no compiler:

    python -m tests.schedules.driver --count 150 --target nvidia-hopper --save BUNDLE
    python -m tests.schedules.driver --load BUNDLE
"""

import argparse
import json
import re
import sys
import time
import zipfile
from collections import defaultdict
from pathlib import Path

from tests.schedules import trial
from tests.schedules.generate import THEMES, generate
from tests.schedules.launches import WORK
from vyre_mlir.artifact.profiles import find_target
from vyre_mlir.artifact.saved import read_artifact
from vyre_mlir.errors import VyreError
from vyre_mlir.runtime.device import find_device
from vyre_mlir.support.cores import core_count
from vyre_mlir.support.workers import WorkerDied, spread

BATCH = 50  # Outcomes between two lines of progress.


def default_target(device):
    target = find_device(device).target
    return find_target("vulkan-baseline") if target.kind == "vulkan" else target


def _attempt(function, *arguments):
    """The function's outcome. An error or a crash in a worker is a failure like any other."""
    try:
        return function(*arguments)
    except WorkerDied as status:
        return trial.Outcome(f"the process died, with status {status}")
    except (VyreError, RuntimeError) as error:
        return trial.Outcome(f"{type(error).__name__}: {error}")


def _in_workers(work, seeds, jobs):
    """Yields each seed, with each label and outcome that `work` yields for it, in any order."""

    def remotely(seed, worker):
        worker.remote = True
        found = _attempt(list, work(seed, worker.call))
        return [("the judge", found)] if isinstance(found, trial.Outcome) else found

    for number, found in spread(remotely, seeds, jobs):
        yield from ((seeds[number], label, outcome) for label, outcome in found)


def compare(seeds, targets, work=WORK, jobs=1, is_forced=False):
    """Compiles and runs each kernel. `targets` has the target for each device's name."""

    def run(seed, call):
        expectation = call(trial.expect, seed, work)

        def on(device):
            artifact = call(trial.compiled, seed, targets[device], is_forced)
            return call(trial.check, expectation, artifact, device, True)

        yield from ((device, _attempt(on, device)) for device in targets)

    return _in_workers(run, seeds, jobs)


def save(path, seeds, target, work=WORK, jobs=1, is_forced=False):
    """Writes each kernel's code, and the hashes of what it must give."""
    files = {}

    def run(seed, call):
        expectation = call(trial.expect, seed, work)

        def keep():
            files[f"{seed}.vyk"] = artifact = call(trial.compiled, seed, target, is_forced)
            files[f"{seed}.json"] = json.dumps(expectation)
            return trial.Outcome(remarks=read_artifact(artifact).plan.remarks)

        yield target.name, _attempt(keep)

    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as bundle:
        yield from _in_workers(run, seeds, jobs)
        for name in sorted(files):
            bundle.writestr(name, files[name])


def load(path, device, jobs=1):
    """Runs the kernels of a bundle. It holds machine code, so load only what you trust."""
    with zipfile.ZipFile(path) as bundle:
        files = {name: bundle.read(name) for name in bundle.namelist()}

    def run(seed, call):
        expectation = trial.Expectation(*json.loads(files[f"{seed}.json"]))
        yield device, _attempt(call, trial.check, expectation, files[f"{seed}.vyk"], device, False)

    return _in_workers(run, sorted({int(Path(name).stem) for name in files}), jobs)


def describe(seed, label, outcome):
    case = generate(seed)
    heading = f"Seed {seed} ({case.theme}) on {label}: {outcome.problem}"
    source = case.source[case.source.index("@vy.kernel") :]
    return "\n".join([heading, source, *(f"remark: {remark}" for remark in outcome.remarks), ""])


def seeds_by_remark(found, in_full=False):
    """The seeds on which each pass left a remark, or each text of a remark without its numbers."""
    seeds = defaultdict(set)
    for seed, _, outcome in found:
        for name, _, text in (
            remark.split(": ", 2) for remark in outcome.remarks if remark.count(": ") > 1
        ):
            seeds[f"{name}: {re.sub(r'[0-9][0-9,]*', 'N', text)}" if in_full else name].add(seed)
    return {key: sorted(seeds[key]) for key in sorted(seeds)}


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100, help="how many kernels")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--theme", choices=THEMES, help="take only the seeds of this theme")
    parser.add_argument("--device", action="append", help="by default, cpu and vulkan")
    parser.add_argument("--target", help="compile for this target")
    parser.add_argument("--work", type=int, default=WORK, help="threads in the largest launch")
    parser.add_argument("--force", action="store_true", help="take random allowed schedules")
    parser.add_argument("--save", type=Path, help="write a bundle for --target, and run nothing")
    parser.add_argument("--load", type=Path, help="run the kernels of this bundle")
    parser.add_argument("--jobs", type=int, default=core_count(), help="by default, all cores")
    parser.add_argument("--show", action="store_true", help="print every kernel, as for a failure")
    parser.add_argument("--remarks", action="store_true", help="count each text of a remark")
    given = parser.parse_args(arguments)
    if given.save and not given.target:
        parser.error("--save needs a --target")
    if given.load and not zipfile.is_zipfile(given.load):
        parser.error(f"{given.load} is not a bundle: write one with --save")
    return given


def outcomes(given):
    if given.load:
        return load(given.load, (given.device or ["auto"])[0], given.jobs)
    seeds = range(given.first, given.first + given.count)
    if given.theme:
        skipped = (list(THEMES).index(given.theme) - given.first) % len(THEMES)
        seeds = range(given.first + skipped, sys.maxsize, len(THEMES))[: given.count]
    target = given.target and find_target(given.target)
    if given.save:
        return save(given.save, seeds, target, given.work, given.jobs, given.force)
    devices = given.device or ([target.kind] if target else ["cpu", "vulkan"])
    targets = {device: target or default_target(device) for device in devices}
    return compare(seeds, targets, given.work, given.jobs, given.force)


def main(arguments=None):
    given, found, start = parse(arguments), [], time.monotonic()
    for seed, label, outcome in outcomes(given):
        found.append((seed, label, outcome))
        if outcome.problem or given.show:
            print(describe(seed, label, outcome), flush=True)
        if len(found) % BATCH == 0:
            print(f"{len(found)} done, {time.monotonic() - start:.0f} s", flush=True)
    for remark, seeds in seeds_by_remark(found, given.remarks).items():
        print(f"{len(seeds):5}  {remark} (seeds {', '.join(map(str, seeds[:6]))})")
    failed = sorted({seed for seed, _, outcome in found if outcome.problem})
    launches = sum(outcome.launches for *_, outcome in found)
    faults = sum(outcome.faults for *_, outcome in found)
    ran = f", with {launches} launches of which {faults} must fault" if launches else ""
    print(f"{len({seed for seed, *_ in found})} kernels in {time.monotonic() - start:.0f} s{ran}")
    print(f"Failed seeds: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (VyreError, OSError) as error:
        sys.exit(f"error: {error}")
