"""Upstream's rule for the number of workgroups, used when the caller gives no grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of

Grid = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class GridRule:
    """One invocation for each element of the longest of `buffers`, and at least `minimum`.

    Upstream runs a workgroup even if the data is empty. Here nothing runs then.
    """

    workgroup_size: Grid
    buffers: tuple[ir.BufferDecl, ...]
    minimum: int = 0

    @staticmethod
    def of(parts: ir.ProgramParts) -> GridRule:
        bound = tuple(each for each in parts.buffers if each.access is not ir.Access.WORKGROUP)
        returned = tuple(each for each in bound if each.is_returned())
        # A program with atomics or workgroup memory probably reduces, and so needs more invocations
        # than it has outputs. Its inputs then count too.
        inputs_count = (
            not returned or len(bound) < len(parts.buffers) or effects_of(parts.entry).updates
        )
        graph_nodes = [each.count for each in bound if (each.name, each.binding) == ("pg_nodes", 0)]
        minimum = max(graph_nodes, default=0)
        return GridRule(parts.workgroup_size, bound if inputs_count else returned, minimum)

    @property
    def data(self) -> list[ir.BufferDecl]:
        """The `buffers` that are not uniform. Those hold settings, even when there is no work."""
        return [each for each in self.buffers if each.access is not ir.Access.UNIFORM]

    def grid(self, sizes: Mapping[str, int]) -> Grid:
        """The workgroup counts for buffers of these sizes in bytes."""
        if self.data and not self.minimum and not any(sizes[each.name] for each in self.data):
            return 0, 0, 0
        counts = [each.element.element_count(sizes[each.name]) for each in self.buffers]
        return self.covering(max([1, self.minimum, *counts]))

    def covering(self, elements: int) -> Grid:
        """Enough workgroups for that many invocations, spread evenly over the axes in use."""
        workgroups = -(-elements // math.prod(self.workgroup_size))
        axes = sum(size > 1 for size in self.workgroup_size)
        if axes == 0:
            return workgroups, 1, 1
        # Upstream computes this root in floats, and the rounding must match.
        side = math.ceil(math.pow(workgroups, 1 / axes))
        x, y, z = (side if size > 1 else 1 for size in self.workgroup_size)
        return x, y, z
