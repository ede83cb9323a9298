"""Runs the launches of one kernel, and compares each with `optimize=False` on the CPU."""

import contextlib
import functools
import hashlib
import itertools
import linecache
import re
import runpy
import signal
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vyre_mlir as vy
from tests.schedules.generate import generate
from tests.schedules.launches import launches
from vyre_mlir.artifact.saved import Outdated, read_artifact
from vyre_mlir.driver.kernels import kernel_of

COMPUTE_UNITS = 1, 4, 132  # With few, a small launch is enough to fill the device.
FAULT = "KernelFault"
STRAY = "a stray access"  # The cause of the fault that `forcing.watched_accesses` adds.
SECONDS_ALLOWED = 300


class Expectation(NamedTuple):
    """What a kernel's launches must give. Only hashes are kept, so that a bundle is small."""

    seed: int
    work: int
    verdicts: list  # For each launch, `FAULT` or the hash of each written array.
    inputs: str = ""  # The hash of the source and of all arguments.


class Outcome(NamedTuple):
    problem: str = ""
    remarks: tuple = ()
    launches: int = 0
    faults: int = 0


def within_time(function):
    """Ends the process if the function hangs."""

    @functools.wraps(function)
    def limited(*arguments):
        signal.alarm(SECONDS_ALLOWED)
        try:
            return function(*arguments)
        finally:
            signal.alarm(0)

    return limited


@functools.lru_cache(maxsize=1)
def defined(source):
    """The kernel that the source defines, translated while its file exists."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(source)
        function = runpy.run_path(str(path))["kernel"]
        assert function.program
        linecache.cache.pop(str(path), None)
    return function


@functools.lru_cache(maxsize=1)
def _judge(source):
    return vy.compile(defined(source).program, "cpu", optimize=False, cache=False)


def varied(target, seed):
    return replace(target, compute_units=COMPUTE_UNITS[seed % len(COMPUTE_UNITS)])


def results(kernel, source, launch):
    """The arrays that the launch writes, by name, or `FAULT`."""
    function = defined(source)
    inputs = function.inputs(**launch.arguments, threads=launch.threads)
    sizes = zip(launch.threads, function.program.workgroup_size(), strict=False)
    try:
        return kernel.run(inputs, [-(-threads // size) for threads, size in sizes])
    except vy.KernelFault as fault:
        if STRAY in str(fault):
            raise RuntimeError(f"{STRAY}, with {launch}") from None
        return FAULT


def _hash(data):
    return hashlib.sha256(data).hexdigest()[:16]


def _verdict(found):
    return found if found is FAULT else {name: _hash(array) for name, array in found.items()}


def _hash_with(earlier, launch):
    parts = (_hash(np.asarray(value)) for value in launch.arguments.values())
    return _hash(f"{earlier} {launch} {' '.join(parts)}".encode())


@within_time
def expect(seed, work):
    case, verdicts = generate(seed), []
    inputs = case.source
    for launch in launches(case, work):
        found = results(_judge(case.source), case.source, launch)
        assert found is not FAULT or launch.flaw, f"the judge faults with {launch}"
        verdicts.append(_verdict(found))
        inputs = _hash_with(inputs, launch)
    return Expectation(seed, work, verdicts, inputs)


@within_time
def compiled(seed, target, is_forced=False):
    """If `is_forced`, the schedules are random, and every other kernel's accesses are watched."""
    program = defined(generate(seed).source).program
    with contextlib.ExitStack() as stack:
        if is_forced:
            from tests.schedules import forcing  # It needs the compiler, and `check` must not.

            stack.enter_context(forcing.random_schedules(seed))
            if seed % 2:
                stack.enter_context(forcing.watched_accesses())
        return vy.compile(program, target=varied(target, seed), cache=False).to_bytes()


def _differences(found, wanted, launch):
    for name, array in found.items():
        bits, right = (each.view(f"u{each.itemsize}") for each in (array, wanted[name]))
        if len(wrong := np.flatnonzero(bits != right)):
            first, shape = wrong[0], launch.arguments[name].shape
            place = list(map(int, np.unravel_index(first, shape)))
            yield (
                f"{len(wrong)} of {array.size} elements of `{name}` differ: {name}{place} is "
                f"{array[first]!r}, and should be {wanted[name][first]!r}"
            )


def _problem(found, verdict, case, launch, has_judge):
    if found is FAULT:
        return "a needless fault"
    if verdict == FAULT:
        return "no fault"
    if has_judge:
        wanted = results(_judge(case.source), case.source, launch)
        return "; ".join(_differences(found, wanted, launch))
    names = (name for name, digest in _verdict(found).items() if digest != verdict[name])
    return f"wrong elements in {', '.join(names)}"


def _repeated_work(plan):
    """A version without requirements ends its group, so any that follows it would also run."""
    for stage, following in itertools.pairwise(plan.stages):
        version = re.fullmatch(r"(.*_v)\d+", stage.entry)
        if version and following.entry.startswith(version[1]) and not stage.version.requires:
            yield f"{stage.entry} requires nothing, so {following.entry} runs as well"


@within_time
def check(expectation, artifact, device, has_judge):
    """Runs a compiled kernel. With the judge at hand, a problem names the first wrong element."""
    # `load_kernel` would compile again what the device cannot run, and so test other code.
    code = read_artifact(artifact)
    if isinstance(code, Outdated):
        return Outcome("the kernel is from another release: save the bundle again")
    case, kernel = generate(expectation.seed), kernel_of(code, device)
    inputs, problems = case.source, list(_repeated_work(code.plan))
    for launch, verdict in zip(launches(case, expectation.work), expectation.verdicts, strict=True):
        inputs, found = _hash_with(inputs, launch), results(kernel, case.source, launch)
        if _verdict(found) != verdict:
            problems.append(
                f"{_problem(found, verdict, case, launch, has_judge)}\n    with {launch}"
            )
    if inputs != expectation.inputs:
        problems = ["the generator gives other inputs here: save the bundle again"]
    count = len(expectation.verdicts)
    if problems:
        target = f"{kernel.target.name} with {kernel.target.compute_units} compute units"
        problems = [f"{len(problems)} of {count} launches fail, for {target}", *problems[:4]]
    return Outcome("\n  ".join(problems), kernel.remarks, count, expectation.verdicts.count(FAULT))
