"""Compiles and runs one generated program, and compares the result with the interpreter's."""

import random
import signal
from dataclasses import dataclass, replace

import vyre_mlir as vy
from vyre_mlir import ir
from vyre_mlir.artifact.target import Target
from vyre_mlir.program import tolerance
from vyre_mlir.reference.compare import differences
from vyre_mlir.reference.generate import Sample
from vyre_mlir.reference.generate.terms import APPROXIMATE
from vyre_mlir.support.workers import WorkerDied

ANY_SUBGROUPS = {"subgroup_size": 0, "matrix_size": 0, "matrix_formats": ()}
# The optimiser decides by the size of the device. A device can run code that was compiled for these
# variations on its target, with which small programs make other passes fire.
VARIATIONS = (
    {},
    {"compute_units": 1},
    {"compute_units": 64, **ANY_SUBGROUPS},
    {"compute_units": 2, **ANY_SUBGROUPS},
)
SECONDS_ALLOWED = 300


@dataclass(frozen=True)
class Trial:
    """One program on one device."""

    sample: Sample
    device: str
    target: Target
    optimize: bool = True

    def __str__(self):
        return f"{self.sample.name} on {self.device}, {self.target.compute_units} units"


def varied(target, sample):
    """The variation on `target` that a sample is compiled for, which follows from its name."""
    return replace(target, **random.Random(sample.name).choice(VARIATIONS))


def allowed_ulps(program):
    """Stricter than Vyre: without an approximate function, floats must match to the bit."""
    operators = {item.op for item in ir.walk(program.entry()) if isinstance(item, ir.UnOp)}
    return 0 if operators.isdisjoint(APPROXIMATE) else tolerance(program)


def run(trial):
    """Returns what went wrong, or "", and the optimiser's remarks. A hang ends the process."""
    program, inputs, grid = trial.sample.program, trial.sample.inputs, trial.sample.grid
    signal.alarm(SECONDS_ALLOWED)
    try:
        expected = vy.interpret(program, inputs, grid)
        kernel = vy.compile(
            program, trial.device, target=trial.target, optimize=trial.optimize, cache=False
        )
        found = differences(program, expected, kernel.run(inputs, grid), allowed_ulps(program))
    except vy.VyreError as error:
        return f"{type(error).__name__}: {error}", ()
    finally:
        signal.alarm(0)
    return "wrong: " + "; ".join(found) if found else "", kernel.remarks


def run_in(worker, trial):
    """As `run`, in the worker's process, so that a crash is a failure like any other."""
    try:
        return worker.call(run, trial)
    except WorkerDied as status:
        return f"crash: the process died, with status {status}", ()
    except RuntimeError as error:  # The traceback of an exception that is not one of ours.
        return f"exception: {error}", ()
