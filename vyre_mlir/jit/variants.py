"""The programs that one Python function translates to, and their compiled kernels."""

from collections.abc import Mapping
from typing import Any

from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of
from vyre_mlir.driver import compiling
from vyre_mlir.frontend import Definition
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.kernel import Kernel

_IDS = (ir.InvocationId, ir.WorkgroupId, ir.LocalId)


class Variant:
    """The program for one choice of `Const` arguments and of arrays that are passed twice."""

    def __init__(
        self, definition: Definition, constants: Mapping[int, Any], aliases: Mapping[int, int]
    ) -> None:
        self.program, self.surroundings = definition.translate(constants, aliases)
        self.fast_math = definition.fast_math
        self.buffers = {each.name: each for each in self.program.buffers()}
        self.written = frozenset(name for name, each in self.buffers.items() if each.is_returned())
        self._compiled: dict[Device, Kernel] = {}
        self._constants = constants  # Kept alive, since a variant's key may hold their ids.
        items = ir.walk(self.program.entry())
        wide = [axis for axis, size in enumerate(definition.workgroup) if size > 1]
        self.axes = 1 + max([0, *wide, *(item.axis for item in items if isinstance(item, _IDS))])
        # As in Vyre's own rule for the grid: a kernel that combines values is sized by its inputs.
        self.sized_by_inputs = (
            not self.written
            or effects_of(self.program.entry()).has(ir.Effect.COMBINES)
            or any(each.access is ir.Access.WORKGROUP for each in self.buffers.values())
        )

    def compiled(self, device: Device) -> Kernel:
        if device not in self._compiled:
            self._compiled[device] = compiling.compile(
                self.program, device, fast_math=self.fast_math
            )
        return self._compiled[device]
