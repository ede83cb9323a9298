"""Launches one kernel on several ranks, which check each step with each other."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeVar

from blake3 import blake3
from numpy.typing import NDArray

from vyre_mlir.artifact.saved import Artifact
from vyre_mlir.errors import InputError
from vyre_mlir.program import Program
from vyre_mlir.program.bindings import Bindings, GridArgument
from vyre_mlir.program.collectives import check_groups, check_lengths, collectives, unit
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.binding import Values
from vyre_mlir.runtime.launch.launcher import Launcher
from vyre_mlir.runtime.launch.memory import Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.mpi.failures import name_ranks
from vyre_mlir.runtime.mpi.ranks import Ranks, reporting_mpi_errors
from vyre_mlir.runtime.mpi.sections import Sections

T = TypeVar("T")


class RankedLauncher:
    """Stands in for a `Launcher`. All ranks call it at once, and each gets the error of any."""

    def __init__(self, artifact: Artifact, prepared: Program, device: Device, ranks: Ranks) -> None:
        with ranks.together():
            self._local = Launcher(artifact, Bindings.of(prepared), device)
            digest = blake3(prepared.to_lossless(origins=False)).digest()
        digests = ranks.comm.allgather(digest)
        if strays := [rank for rank, other in enumerate(digests) if other != digests[0]]:
            raise InputError(
                f"the program of {name_ranks(strays)} differs from that of rank 0",
                fix="give every rank the same program, and put what differs in its inputs",
            )
        with ranks.together():
            check_groups(prepared, {id: comm.size for id, comm in ranks.groups.items()})
        self._program, self._ranks, self._identity = prepared, ranks, int.from_bytes(digest[:7])
        self._nodes = collectives(prepared)
        self._units = [unit(prepared, node) for node in self._nodes]
        self._checked_lengths: dict[str, int] = {}

    def run(self, inputs: Values, grid: GridArgument) -> dict[str, NDArray[Any]]:
        return self._perform(lambda: self._local.host_data(inputs), grid, self._local.collect)

    def launch(self, arrays: Values, grid: GridArgument, wait: bool) -> dict[str, Array]:
        def finish(last: Recording, memory: Mapping[str, Storage]) -> dict[str, Array]:
            results = self._local.results(last, arrays, memory)
            last.submit(wait=wait or last.can_fault)  # Every rank must learn of a fault.
            return results

        return self._perform(lambda: arrays, grid, finish)

    def record(self, *_: object) -> NoReturn:
        raise InputError(
            "a kernel on ranks waits for the others, so it cannot be recorded or timed in a batch",
            fix="call `launch`",
        )

    benchmark = record

    @reporting_mpi_errors()
    def _perform(
        self,
        values: Callable[[], Values],
        grid: GridArgument,
        finish: Callable[[Recording, Mapping[str, Storage]], T],
    ) -> T:
        """Every step that can fail is inside a `together`, so no rank enters a collective alone."""
        with self._together():
            sections = Sections(self._local, self._nodes, self._ranks.groups, values(), grid)
        self._check_lengths({name: storage.size for name, storage in sections.on_host.items()})
        *earlier, last = sections.recordings
        for recording, node, dtype in zip(earlier, self._nodes, self._units, strict=True):
            with self._together():
                recording.submit(wait=True)
            sections.exchange(node, dtype)
        with self._together():
            return finish(last, sections.memory)

    def _together(self) -> AbstractContextManager[None]:
        return self._ranks.together(self._identity)

    def _check_lengths(self, own: dict[str, int]) -> None:
        """Compare the buffers' lengths across the ranks, unless no rank's have changed."""
        if not self._ranks.any(own != self._checked_lengths):
            return
        used = sorted({node.group for node in self._nodes})
        lengths = {id: self._ranks.groups[id].allgather(own) for id in used}
        with self._together():
            for node in self._nodes:
                check_lengths(self._program, node, lengths[node.group])
        self._checked_lengths = own
