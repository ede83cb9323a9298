"""Runs a program through the `gpu` dialect, in each of its forms."""

import functools

import pytest

import vyre_mlir as vy
from tests.gpu import devices, hosting, stock
from vyre_mlir.program.bindings import Bindings
from vyre_mlir.reference.compare import differences

needs_stock = pytest.mark.tool("mlir-opt-22")
_ON_THE_PROCESSOR = [pytest.mark.tool("cc")]
_ON_VULKAN = [pytest.mark.vulkan, needs_stock, pytest.mark.tool("spirv-val")]

LLVM = pytest.param("", id="llvm", marks=_ON_THE_PROCESSOR)
HOPPER = pytest.param("target=nvidia-hopper", id="hopper", marks=_ON_THE_PROCESSOR)
SPIRV = pytest.param("spirv", id="spirv", marks=_ON_VULKAN)
each_form = pytest.mark.parametrize("form", [LLVM, SPIRV])


class Exported:
    """One program's host functions, with a device for its kernels."""

    def __init__(self, program, options=""):
        self.program, self.text = program, stock.to_gpu({"it": program}, options)
        device = devices.Vulkan if "spirv" in options else devices.Processor
        self.host = hosting.Host(self.text, device(self.text))

    @functools.cached_property
    def _bindings(self):
        return Bindings.of(self.program)

    def call(self, inputs, grid=None):
        """The function's result, and the bytes of each of its arguments afterwards."""
        data = {name: bytes(memoryview(value)) for name, value in inputs.items()}
        buffers = self.host.buffers("it", data)
        verdict = self.host.call("it", buffers, grid and (*grid, 1, 1)[:3])
        return verdict, {name: memory.contents() for name, memory in buffers.items()}

    def run(self, inputs, grid=None):
        verdict, data = self.call(inputs, grid)
        assert verdict == 0
        assert not data.get("status", bytes(1))[0]
        return self._bindings.outputs(data)

    def check(self, inputs, grid=None):
        expected = vy.interpret(self.program, inputs, grid)
        assert differences(self.program, expected, self.run(inputs, grid)) == []
