"""What a launch tells of a program's threads, beyond what the program itself does."""

from __future__ import annotations

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.host import Host, is_known
from vyre_mlir.autodiff.indices import Threads, comparisons, stride_of
from vyre_mlir.autodiff.liveness import Dependences
from vyre_mlir.autodiff.ssa import Value
from vyre_mlir.ir import BinaryOp


class ThreadRule:
    """`usual` is the shape of a launch that has many threads on each axis that the program uses."""

    def __init__(self, source: Code, workgroup: Grid) -> None:
        self._workgroup = workgroup
        found = [(op, path) for op, path in ssa.walk(source.top.ops) if isinstance(op, Value)]
        needed = Dependences(source.top.ops).closure(it for it, _ in found if it.writes)
        ids = {each.item for each in needed if isinstance(each, Value) and each.is_leaf}
        axes = tuple(
            axis
            for axis, size in enumerate(workgroup)
            if size > 1 or not ids.isdisjoint([ir.InvocationId(axis), ir.WorkgroupId(axis)])
        )
        self.usual = Threads(workgroup, axes, used=axes)
        # A thread that fails one of these tests has no part in any gradient.
        guards = [
            {(left, right) for op, left, right in comparisons(path) if op is BinaryOp.LT}
            for value, path in found
            if value.buffer and (value.kind in ssa.FLOATS or value.buffer not in source.fixed)
        ]
        self._guards = [
            each for each in (set.intersection(*guards) if guards else ()) if is_known(each[1])
        ]
        products = (it for it, _ in found if getattr(it.item, "op", None) is BinaryOp.MUL)
        strides = {stride_of(factor): factor for each in products for factor in each.operands}
        self._strides = {name: value for name, value in strides.items() if name is not None}

    def counts(self, grid: Grid, host: Host) -> list[int]:
        """The number of threads on each axis, without those that do nothing."""
        counts = []
        for axis, (groups, size) in enumerate(zip(grid, self._workgroup, strict=True)):
            limits = [host(bound) for it, bound in self._guards if it.item == ir.InvocationId(axis)]
            counts.append(min(groups * size, ir.U32_MAX, *limits))
        return counts

    def threads(self, counts: list[int], host: Host) -> Threads:
        axes = tuple(axis for axis, count in enumerate(counts) if count > 1)
        bounds = frozenset(
            (axis, stride)
            for axis in (axes if len(axes) > 1 else ())
            for stride, value in self._strides.items()
            if counts[axis] <= host(value) < 2**31  # A greater one may be a negative number.
        )
        return Threads(self._workgroup, axes, bounds, self.usual.used)
