"""Runs the library's plans on the interpreter, which needs no compiler."""

import contextlib
from unittest import mock

import numpy as np

from vyre_mlir.ops.frame import Operation
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.reference import find_races, interpret


@contextlib.contextmanager
def interpreted(is_simt=True, races=False):
    """Inside it, an operation on NumPy arrays interprets its plan for a GPU, or for a CPU.

    Temporaries and results start with a pattern of bits, so an element that nothing writes shows.
    """

    def run(operation, arrays, settings, out, device):
        traced = operation.trace(arrays, settings, is_simt)
        memory = [np.full(it.nbytes, 0xA5, np.uint8) for it in traced.plan.arrays]
        for number, array in enumerate(it for it in arrays if it is not None):
            memory[number][:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for call in traced.calls():
            program, buffers = call.variant.program, call.variant.buffers
            views = {
                name: memory[it.number].view(numpy_dtype(buffers[name].element))
                for name, it in call.arrays.items()
            }
            assert not races or not find_races(program, views | call.scalars, call.grid)
            for name, result in interpret(program, views | call.scalars, call.grid).items():
                views[name][:] = result
        results = [memory[it.number].view(it.dtype).reshape(it.shape)[()] for it in traced.results]
        return tuple(results) if traced.is_tuple else results[0]

    with mock.patch.object(Operation, "_run", run):
        yield
