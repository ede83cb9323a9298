"""One launch on one rank: a recording for each section, and a call of MPI between each two."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.program.bindings import GridArgument
from vyre_mlir.program.collectives import Collective, ends
from vyre_mlir.runtime.launch.launcher import Launcher
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.memory import Block, Place, Pool
from vyre_mlir.runtime.mpi.ranks import Groups, mpi

_OPERATORS = {
    ir.CollectiveOp.SUM: "SUM",
    ir.CollectiveOp.MIN: "MIN",
    ir.CollectiveOp.MAX: "MAX",
    ir.CollectiveOp.BIT_AND: "BAND",
    ir.CollectiveOp.BIT_OR: "BOR",
    ir.CollectiveOp.BIT_XOR: "BXOR",
}


class _Section(Recording):
    """The commands between two collectives. All sections of a launch share working memory."""

    def __init__(self, pool: Pool, shared: dict[Hashable, Block]) -> None:
        super().__init__(pool)
        self._shared = shared

    def temporary(self, name: Hashable, size: int) -> Block:
        if name not in self._shared:
            self._shared[name] = super().temporary(name, size)
        return self._shared[name]

    def submit(self, *, wait: bool = False) -> int:
        """With no commands, as between two collectives in a row, it leaves the device asleep."""
        if self._blocks:
            return super().submit(wait=wait)
        if wait:
            self.pool.queue.wait()
        return 0


def _on_host(block: Block) -> Block:
    """Memory that MPI can reach: the block itself if it is such, and otherwise a stand-in."""
    return block if block.mapped is not None else block.pool.take(block.size, Place.HOST)


class Sections:
    """All is recorded at once, so that bad inputs and a lack of memory show before anything runs.

    `blocks` has the memory of each buffer, and `hosted` that on the host of those that move.
    """

    def __init__(
        self,
        launcher: Launcher,
        nodes: Sequence[Collective],
        groups: Groups,
        values: Mapping[str, Any],
        grid: GridArgument,
    ) -> None:
        self._groups = groups
        shared: dict[Hashable, Block] = {}
        self.recordings = [_Section(launcher.pool, shared) for _ in range(len(nodes) + 1)]
        first = self.recordings[0]
        setup, self.blocks = launcher.bind(first, values, grid)
        moved = {name for node in nodes for name in ends(node)}
        self.hosted = {name: _on_host(self.blocks[name]) for name in moved}
        for name in setup.schedule.overwritten & moved:  # A collective may read it first.
            first.zero(self.blocks[name])
        first.barrier()
        for number, recording in enumerate(self.recordings):
            if number:
                self._record_copies(nodes[number - 1], self.recordings[number - 1], recording)
            own = [step for step in setup.schedule.steps if step.stage.section == number]
            launcher.dispatch(recording, setup, own, self.blocks)

    def exchange(self, node: Collective, unit: np.dtype[Any]) -> None:
        """Perform a collective, once the section before it has run."""
        comm = self._groups[node.group]
        source, target = (self.hosted[name] for name in ends(node))
        sent = mpi().IN_PLACE if source is target else np.asarray(source).view(unit)
        result = np.asarray(target).view(unit)
        match node:
            case ir.AllReduce():
                comm.Allreduce(sent, result, getattr(mpi(), _OPERATORS[node.op]))
            case ir.ReduceScatter():
                comm.Reduce_scatter_block(sent, result, getattr(mpi(), _OPERATORS[node.op]))
            case ir.AllGather():
                comm.Allgather(sent, result)
            case ir.Broadcast():
                comm.Bcast(result, node.root)

    def _record_copies(self, node: Collective, before: Recording, after: Recording) -> None:
        """Bring the collective's source to the host, and its result back to the device."""
        (source, target), blocks, hosted = ends(node), self.blocks, self.hosted
        sends = receives = True
        if isinstance(node, ir.Broadcast):
            sends = node.root == self._groups[node.group].rank
            receives = not sends
        if sends and hosted[source] is not blocks[source]:
            before.copy(blocks[source], hosted[source], blocks[source].size)
        if receives and hosted[target] is not blocks[target]:
            after.copy(hosted[target], blocks[target], blocks[target].size)
            after.barrier()
