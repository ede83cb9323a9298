"""One launch on one rank. Collectives cut it into sections, each of which is one recording."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.program.bindings import GridArgument
from vyre_mlir.program.collectives import Collective, ends
from vyre_mlir.runtime.backends.interface import Placement
from vyre_mlir.runtime.launch.binding import Values
from vyre_mlir.runtime.launch.launcher import Launcher
from vyre_mlir.runtime.launch.memory import Pool, Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.mpi.exchange import exchange
from vyre_mlir.runtime.mpi.ranks import Groups


class _Section(Recording):
    """The commands between two collectives. All sections of a launch share working memory."""

    def __init__(self, pool: Pool, shared: dict[Hashable, Storage]) -> None:
        super().__init__(pool)
        self._shared = shared

    def temporary(self, name: Hashable, size: int) -> Storage:
        if name not in self._shared:
            self._shared[name] = super().temporary(name, size)
        return self._shared[name]

    def submit(self, *, wait: bool = False) -> int:
        """An empty section, as between two collectives in a row, does not wake the device."""
        if not self.is_empty:
            return super().submit(wait=wait)
        if wait:
            self.pool.queue.wait()
        return 0


def _on_host(storage: Storage) -> Storage:
    """Memory that MPI can reach: the storage itself if it is mapped, or else a staging buffer."""
    is_mapped = storage.mapped is not None
    return storage if is_mapped else storage.pool.take(storage.size, Placement.HOST)


class Sections:
    """Records every section at once, so that bad inputs or a lack of memory stop the launch early.

    `memory` has the memory of each buffer. `on_host` has the memory that MPI works on, for each
    buffer that a collective names.
    """

    def __init__(
        self,
        launcher: Launcher,
        nodes: Sequence[Collective],
        groups: Groups,
        values: Values,
        grid: GridArgument,
    ) -> None:
        self._groups, pool = groups, launcher.loaded_pool()
        shared: dict[Hashable, Storage] = {}
        self.recordings = [_Section(pool, shared) for _ in range(len(nodes) + 1)]
        first, moved = self.recordings[0], {name for node in nodes for name in ends(node)}
        arguments = launcher.binder.bind(first, values, grid, also_in_memory=moved)
        self.memory, sized = arguments.memory, arguments.sized
        self.on_host = {name: _on_host(self.memory[name]) for name in moved}
        for name in sized.overwritten & moved:  # A collective may read it before it is written.
            first.zero(self.memory[name])
        first.barrier()
        for number, recording in enumerate(self.recordings):
            if number:
                self._record_copies(nodes[number - 1], self.recordings[number - 1], recording)
            own = [each for each in sized.stages if each.stage.section == number]
            launcher.dispatch(recording, arguments, own)

    def exchange(self, node: Collective, unit: np.dtype[Any]) -> None:
        """Perform a collective, once the section before it has run."""
        source, target = (np.asarray(self.on_host[name]).view(unit) for name in ends(node))
        exchange(self._groups[node.group], node, source, target)

    def _record_copies(self, node: Collective, before: Recording, after: Recording) -> None:
        """Bring the collective's source to the host, and its result back to the device."""
        (source, target), memory, on_host = ends(node), self.memory, self.on_host
        sends = receives = True
        if isinstance(node, ir.Broadcast):
            sends = node.root == self._groups[node.group].rank
            receives = not sends
        if sends and on_host[source] is not memory[source]:
            before.copy(memory[source], on_host[source], memory[source].size)
        if receives and on_host[target] is not memory[target]:
            after.copy(on_host[target], memory[target], memory[target].size)
            after.barrier()
