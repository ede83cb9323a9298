"""Runs a program on one rank, stage by stage, and within a stage in batches of workgroups."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from vyre_mlir import ir
from vyre_mlir.errors import InputError, KernelFault
from vyre_mlir.program import Bindings, Program, Registry, prepare
from vyre_mlir.reference.bounds import BoundsLog
from vyre_mlir.reference.expressions import Observers, hook_of
from vyre_mlir.reference.invocations import Batch, Variable
from vyre_mlir.reference.memory import BufferState, LocalArray
from vyre_mlir.reference.prints import PrintLog
from vyre_mlir.reference.races import Monitor
from vyre_mlir.reference.reports import MemoryReport, Race
from vyre_mlir.reference.statements import Executor
from vyre_mlir.reference.values import Value

Inputs: TypeAlias = Mapping[str, Any]
Grid: TypeAlias = int | Sequence[int] | None

MAX_WORKGROUP_INVOCATIONS = 1 << 20
# A batch has enough invocations to hide Python's overhead, and few enough to stay in cache.
_BATCH_INVOCATIONS = 1 << 15
_BATCH_BYTES = 1 << 26


def interpret(
    program: Program, inputs: Inputs, grid: Grid = None, *, registry: Registry | None = None
) -> dict[str, Value]:
    """Compute what `kernel.run` must return, without a compiler or a device."""
    prints = PrintLog()
    program = prepare(program, registry, lower_collectives=True)
    run = Run(program, inputs, grid, Observers(prints=prints))
    try:
        run.finish()
    finally:
        prints.show()
    return run.outputs()


def check_memory(
    program: Program, inputs: Inputs, grid: Grid = None, *, registry: Registry | None = None
) -> MemoryReport:
    """Run the program, finding its data races and its accesses out of bounds.

    A checked index that fails is reported, and does not end the run.
    """
    program = prepare(program, registry, lower_collectives=True)
    monitor, bounds = Monitor(program.entry()), BoundsLog(program.entry())
    is_complete = True
    try:
        Run(program, inputs, grid, Observers(monitor, bounds)).finish()
    except KernelFault:
        # A fault that follows a failed index may only be the result of the zero that was loaded.
        if not bounds.failures:
            raise
        is_complete = False
    return MemoryReport(monitor.races(), bounds.totals(), bounds.strays(), is_complete)


def find_races(
    program: Program, inputs: Inputs, grid: Grid = None, *, registry: Registry | None = None
) -> list[Race]:
    """The data races of a run with these inputs, one for each pair of statements."""
    program = prepare(program, registry, lower_collectives=True)
    monitor = Monitor(program.entry())
    Run(program, inputs, grid, Observers(monitor)).finish()
    return monitor.races()


class Run:
    """One run of a prepared program, which holds its buffers."""

    def __init__(self, program: Program, inputs: Inputs, grid: Grid, observers: Observers) -> None:
        _require_runnable(program)
        self._program = program
        self._observers = observers
        self._monitor = monitor = observers.monitor
        self._bindings = Bindings.of(program)
        data, self.sizes, self._grid = self._bindings.bind(inputs, grid)
        self._local = [b for b in program.buffers() if b.access is ir.Access.WORKGROUP]
        self._private = ir.local_arrays(program.entry()).values()
        self.buffers: dict[str, BufferState] = {}
        for declaration in program.buffers():
            if declaration.access is not ir.Access.WORKGROUP:
                name = declaration.name
                self.buffers[name] = BufferState(declaration, self.sizes[name], monitor)
        for name, contents in data.items():
            self.buffers[name].bytes()[:] = contents
        self._carried: dict[Batch, dict[str, Variable]] = {}

    def stages(self) -> Iterator[ir.Node]:
        """Run the stages in order, yielding the grid barrier or collective that ends each one."""
        statements = list(_dissolve(self._program.entry()))
        last_uses = _last_uses(statements)
        start = 0
        for position, node in enumerate(statements):
            if _ends_stage(node):
                self._launch(statements[start:position], last_uses, position)
                start = position + 1
                yield node
        self._launch(statements[start:], last_uses, len(statements))

    def finish(self) -> None:
        for _ in self.stages():
            pass

    def outputs(self) -> dict[str, Value]:
        return self._bindings.outputs({name: b.bytes() for name, b in self.buffers.items()})

    def _launch(self, stage: list[ir.Node], last_uses: dict[str, int], end: int) -> None:
        for batch in self._batches():
            buffers = self.buffers | {
                local.name: BufferState(local, _size(local), self._monitor, batch.count)
                for local in self._local
            }
            buffers |= {each.name: LocalArray(each, len(batch)) for each in self._private}
            variables = self._carried.pop(batch, {})
            if self._monitor:
                self._monitor.start_batch(batch)
            with np.errstate(all="ignore"):
                Executor(batch, buffers, variables, self._observers).run(stage)
            if self._monitor:
                self._monitor.end_batch()
            if carried := [name for name in variables if last_uses.get(name, -1) >= end]:
                self._carried[batch] = {name: variables[name] for name in carried}
        if self._monitor:
            self._monitor.end_stage()

    def _batches(self) -> Iterator[Batch]:
        size = self._program.workgroup_size()
        invocations = math.prod(size)
        variables = self._program.stats().register_pressure_estimate + 1
        footprint = invocations * (8 * variables + sum(map(_size, self._private)))
        footprint += sum(map(_size, self._local))
        step = max(1, min(_BATCH_INVOCATIONS // invocations, _BATCH_BYTES // footprint))
        workgroups = math.prod(self._grid)
        for first in range(0, workgroups, step):
            yield Batch(self._grid, size, first, min(step, workgroups - first))


def _size(local: ir.BufferDecl) -> int:
    return local.static_byte_len() or 0


def _require_runnable(program: Program) -> None:
    if math.prod(program.workgroup_size()) > MAX_WORKGROUP_INVOCATIONS:
        raise InputError(
            f"a workgroup of size {program.workgroup_size()} is past the interpreter's limit of "
            f"{MAX_WORKGROUP_INVOCATIONS} invocations",
            fix="use more workgroups, and smaller ones",
        )
    for item in ir.walk(program.entry()):
        extension = getattr(item, "extension", None)
        if extension is not None and not isinstance(extension, ir.WideLiteral):
            hook_of(extension)


def _last_uses(statements: list[ir.Node]) -> dict[str, int]:
    """For each variable, the position of the last statement that reads or assigns it."""
    return {
        item.name: position
        for position, node in enumerate(statements)
        for item in ir.walk([node])
        if isinstance(item, ir.Var | ir.Assign)
    }


def _ends_stage(node: ir.Node) -> bool:
    if isinstance(node, ir.Barrier):
        return node.ordering is ir.MemoryOrdering.GRID_SYNC
    return isinstance(node, ir.COLLECTIVES)


def _dissolve(body: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """The statements, with each Block or Region in which a stage ends replaced by its body."""
    for node in body:
        inner = list(_dissolve(node.body)) if isinstance(node, ir.Block | ir.Region) else []
        yield from inner if any(map(_ends_stage, inner)) else [node]
