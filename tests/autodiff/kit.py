"""Runs the adjoint of one call of a Python kernel."""

import inspect

import numpy as np

import vyre_mlir as vy
from vyre_mlir.autodiff import Interpreter, Tuning, differentiate
from vyre_mlir.driver.gradients import DeviceMachine
from vyre_mlir.program import Bindings, prepare
from vyre_mlir.program.arrays import numpy_dtype

# The first never gathers. The others always do, without partial sums and with them.
TUNINGS = Tuning(1, 2**62), Tuning(1, 0), Tuning(2**20, 0, serial=2, side=2)


class RaceChecker(Interpreter):
    """The interpreter runs threads in lockstep, so a missing barrier would change no result."""

    def launch(self, program, buffers, grid):
        assert not vy.find_races(program, buffers, grid)
        super().launch(program, buffers, grid)


def machine_for(device=None, tuning=None):
    machine = DeviceMachine(device) if device else RaceChecker()
    machine.tuning = tuning or machine.tuning
    return machine


def pull_back(program, values, inputs, cotangents, machine=None, grid=None):
    """The gradient of each input, given the cotangent of each output."""
    machine = machine or Interpreter()
    adjoint = differentiate(program, inputs, list(cotangents))
    _, sizes, grid = Bindings.of(prepare(program)).bind(values, grid)
    lengths = {name: program.buffer(name).element.element_count(n) for name, n in sizes.items()}
    arrays = {}
    for name, element in adjoint.cotangents.items():
        start = cotangents.get(name, np.zeros(lengths[name]))
        arrays[name] = machine.copy(np.array(start, numpy_dtype(element)).ravel())
    given = {
        name: value if name in adjoint.needs or name.startswith("scalars.") else lengths[name]
        for name, value in values.items()
    }
    adjoint.run(machine, given, arrays, grid)
    return {name: machine.read(arrays[name]) for name in inputs if isinstance(name, str)}


def gradients(kernel, *arguments, machine=None, threads=None, **cotangents):
    """The gradient of every float argument by name, given the cotangents of some arrays."""
    program = kernel.program
    values = kernel.inputs(*arguments, **({"threads": threads} if threads else {}))
    floats = (vy.DataType.F16, vy.DataType.BF16, vy.DataType.F32, vy.DataType.F64)
    inputs = [
        each.name for each in program.buffers() if each.element in floats and each.name in values
    ]
    found = pull_back(program, values, inputs, cotangents, machine)
    scalars = [each for name in inputs if name.startswith("scalars.") for each in found.pop(name)]
    for name, argument in zip(inspect.signature(kernel).parameters, arguments, strict=False):
        if name in found:
            found[name] = found[name].reshape(argument.shape)
        elif isinstance(argument, float):
            found[name] = scalars.pop(0)
    return found
