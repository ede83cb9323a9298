"""Checks the adjoints of generated kernels: `python -m tests.autodiff.driver --count 2000`."""

import argparse
import linecache
import traceback
from collections import Counter

import numpy as np

import vyre_mlir as vy
from tests.autodiff.generate import generate
from tests.autodiff.judge import Judge
from tests.autodiff.kit import TUNINGS, gradients, machine_for
from vyre_mlir import lang as vl
from vyre_mlir.autodiff import GradientError

# Of the size of the terms of a directional derivative.
TOLERANCES = {np.float32: 2e-4, np.float64: 2e-7}
STEPS = 1e-6, 3e-6


def load(source, name):
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    module = {"vy": vy, "vl": vl, "np": np, "__name__": name}
    exec(compile(source, name, "exec"), module)
    return module["kernel"]


def trial(seed, device=None):
    """The verdict on one kernel, and what shows it."""
    case, data = generate(seed), np.random.default_rng([seed, 1])
    kernel = load(case.source(for_judge=False), f"<kernel {seed}>")
    written = [each.name for each in kernel.program.buffers() if each.is_returned()]
    cotangents = {name: data.uniform(-1, 1, case.arguments[name].shape) for name in written}
    machine = machine_for(device, TUNINGS[seed // 3 % 3 or (seed % 3 == 2)])
    arguments = case.arguments.values()
    try:
        found = gradients(kernel, *arguments, machine=machine, threads=case.threads, **cotangents)
    except GradientError as error:
        return "refused", str(error)
    judge, tolerance = Judge(case, cotangents), TOLERANCES[case.dtype]
    directions = {name: data.uniform(-1, 1, np.shape(each))[()] for name, each in found.items()}
    directions["s"] = float(directions["s"])
    terms = [np.ravel(found[name] * each) for name, each in directions.items()]
    ours, size = np.concatenate(terms).sum(), np.linalg.norm(np.nan_to_num(np.concatenate(terms)))
    near, far = (judge.slope(directions, step) for step in STEPS)
    if abs(ours - near) <= tolerance * size:
        return "agrees", ""
    if not abs(near - far) <= tolerance * abs(near) / 4:
        return "undecided", f"the differences are {near} and {far}"
    return "wrong", f"{ours} for {near}\n{case.source(for_judge=False)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--device", help="the default is the interpreter")
    options = parser.parse_args()
    verdicts = Counter()
    for seed in range(options.first, options.first + options.count):
        try:
            verdict, evidence = trial(seed, options.device)
        except Exception:
            verdict, evidence = "failed", traceback.format_exc(limit=-2)[:1500]
        verdicts[verdict] += 1
        if evidence:
            print(f"seed {seed} {verdict}: {evidence}", flush=True)
    print(dict(verdicts))
    return bool(verdicts["wrong"] or verdicts["failed"])


if __name__ == "__main__":
    raise SystemExit(main())
