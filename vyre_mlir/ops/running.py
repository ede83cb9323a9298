"""Carries out a plan: on a device, as one submission, or as a part of a graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vyre_mlir.artifact.target import Target
from vyre_mlir.graph.building import Graph
from vyre_mlir.graph.replay import as_buffer
from vyre_mlir.graph.script import GraphArray, GraphView
from vyre_mlir.jit.calls import ResolvedCall
from vyre_mlir.jit.function import calls_of
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.memory import Storage
from vyre_mlir.runtime.launch.templates import StandIn, Template


class Traced(NamedTuple):
    """A finished plan. Each result has memory of its own, which no input or other result shares."""

    plan: Plan
    inputs: int  # How many of the plan's arrays are given.
    results: tuple[Operand, ...]
    is_tuple: bool  # Whether the operation returns a tuple, or else its only result.

    def calls(self) -> Iterator[ResolvedCall]:
        """The launches that have any threads."""
        for kernel, args, kwargs in self.plan.steps:
            call = calls_of(kernel).resolve(args, dict(kwargs), Operand)
            if 0 not in call.grid:
                yield call


class Runner:
    """A plan that is recorded for one device, and can run on any memory of its inputs' sizes."""

    def __init__(self, traced: Traced, device: Device) -> None:
        self.traced, self.pool = traced, device.pool
        self._template = Template(self.pool)
        self._sizes = [array.nbytes for array in traced.plan.arrays]
        for size in self._sizes:
            self.pool.check_size(size, "an array of the operation")
        stand_ins = [StandIn(self.pool, *each) for each in enumerate(self._sizes)]
        for call in traced.calls():
            kernel = call.variant.compiled(device)
            arrays = {n: as_buffer(kernel, n, stand_ins[a.number]) for n, a in call.arrays.items()}
            kernel.record(self._template, arrays | call.scalars, call.grid)

    def run(self, given: Mapping[int, Storage]) -> list[Storage]:
        """Start the launches, and return each array's memory. What is not `given` is allocated."""
        take = self.pool.take
        memory = [given[n] if n in given else take(size) for n, size in enumerate(self._sizes)]
        if not self._template.is_empty:
            self._template.submit_on(memory)
        return memory


class Joined(NamedTuple):
    """An operation as a part of a graph. Its plan is made when the graph knows its target."""

    operation: Any
    inputs: Sequence[GraphArray | None]
    settings: dict[str, Any]
    results: Sequence[GraphArray]

    def __call__(self, whole: Graph, target: Target) -> None:
        traced: Traced = self.operation.trace(self.inputs, self.settings, target.is_simt)
        arrays = dict(enumerate(it for it in self.inputs if it is not None))
        arrays |= {it.number: own for it, own in zip(traced.results, self.results, strict=True)}
        for it in traced.plan.arrays:
            if it.number not in arrays:
                arrays[it.number] = whole.temporary(it.shape, it.dtype, zeroed=False)

        def view(it: Any) -> Any:
            is_array = isinstance(it, Operand)
            return GraphView(arrays[it.number], it.shape, it.dtype) if is_array else it

        for kernel, args, kwargs in traced.plan.steps:
            whole.launch(kernel, *map(view, args), **{n: view(it) for n, it in kwargs.items()})
