"""Central differences of a kernel's source, which CPython runs on doubles.

It shares no code with the package. Each thread is a generator, which yields where it must wait.
"""

import inspect
import itertools
import math
from types import SimpleNamespace

import numpy as np

LANES = 32
_REDUCTIONS = {"sum": math.fsum, "product": math.prod, "min": min, "max": max}


class Array:
    def __init__(self, data):
        self.data, self.shape = data, data.shape

    def __getitem__(self, index):
        return self.data[index].item()

    def __setitem__(self, index, value):
        self.data[index] = value

    def get(self, index, default):
        return self[index] if 0 <= index < len(self.data) else default


def _atomic_max(array, index, value):
    array[index] = max(array[index], value)


def _language(ids, workgroup, shared):
    names = "sin cos tan tanh atan asin acos sinh cosh exp exp2 expm1 log2 log1p erf erfc atan2"
    functions = {
        name: getattr(math, name) for name in [*names.split(), "hypot", "copysign", "floor"]
    }
    declared = itertools.count()
    return SimpleNamespace(
        **functions,
        log=lambda x: math.log(x) if x > 0 else math.nan,
        sqrt=lambda x: math.sqrt(x) if x >= 0 else math.nan,
        rsqrt=lambda x: x**-0.5,
        fma=lambda a, b, c: a * b + c,
        clamp=lambda x, low, high: min(max(x, low), high),
        select=lambda condition, a, b: a if condition else b,
        global_id=lambda axis=0: ids[axis],
        local_id=lambda: ids[0] % workgroup[0],
        group_id=lambda: ids[0] // workgroup[0],
        local=lambda count, _: [0.0] * count,
        shared=lambda count, _: shared.setdefault(next(declared), [0.0] * count),
        atomic_max=_atomic_max,
        f32=None,
        f64=None,
    )


def run(case, code, arguments):
    """The arrays after a launch."""
    arrays = {name: each.copy() for name, each in arguments.items() if hasattr(each, "shape")}
    given = arguments | {name: Array(each) for name, each in arrays.items()}
    everyone = list(np.ndindex(case.threads))
    for start in range(0, len(everyone), case.workgroup[0]):
        shared, threads = {}, {}
        for local, ids in enumerate(everyone[start : start + case.workgroup[0]]):
            module = {"np": np, "vl": _language(ids, case.workgroup, shared)}
            exec(code, module)
            if inspect.isgenerator(thread := module["kernel"](**given)):
                threads[local] = thread
        _run_workgroup(threads)
    return arrays


def _run_workgroup(threads):
    """Resumes the threads that wait at the earliest place, until none is left."""
    waiting, answers = {}, dict.fromkeys(threads)
    while True:
        for local, answer in answers.items():
            try:
                waiting[local] = threads[local].send(answer)
            except StopIteration:
                waiting.pop(local, None)
        if not waiting:
            return
        place, kind, _ = min(waiting.values(), key=lambda each: each[0])
        offers = {local: each[2] for local, each in waiting.items() if each[0] == place}
        answers = {local: kind and _answer(kind, local, offers) for local in offers}


def _answer(kind, local, offers):
    lanes = {each % LANES: it[0] for each, it in offers.items() if each // LANES == local // LANES}
    if kind == "shuffle":
        return lanes.get(offers[local][1], 0.0)
    return _REDUCTIONS[kind](lanes.values())


class Judge:
    """The loss is the sum of the arrays after the launch, weighted by `cotangents`."""

    def __init__(self, case, cotangents):
        source = "from __future__ import annotations\n" + case.source(for_judge=True)
        self._case, self._code, self._cotangents = (
            case,
            compile(source, "judged", "exec"),
            cotangents,
        )
        self._arguments = {
            name: each.astype(float) if name != "index" and hasattr(each, "shape") else each
            for name, each in case.arguments.items()
        }

    def results(self, directions, step):
        moved = {name: self._arguments[name] + step * each for name, each in directions.items()}
        return run(self._case, self._code, self._arguments | moved)

    def slope(self, directions, step):
        """The derivative of the loss along some directions, one for each argument that moves."""
        ahead, behind = self.results(directions, step), self.results(directions, -step)
        changes = (np.vdot(ahead[name] - behind[name], it) for name, it in self._cotangents.items())
        return math.fsum(changes) / (2 * step)
