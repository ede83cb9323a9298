"""A kernel on several ranks, which check each step together."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from blake3 import blake3
from numpy.typing import NDArray

from vyre_mlir.errors import InputError
from vyre_mlir.program.bindings import GridArgument
from vyre_mlir.program.collectives import check_groups, check_lengths, collectives, unit
from vyre_mlir.runtime.array import Array
from vyre_mlir.runtime.device import DeviceLike
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.runtime.mpi.ranks import Ranks, name_ranks, reporting_mpi_errors

if TYPE_CHECKING:
    from vyre_mlir.runtime.launch.recording import Recording
    from vyre_mlir.runtime.memory import Block

T = TypeVar("T")


class RankedKernel(Kernel):
    """A kernel that all ranks run at once. Each gets the error of any that fails."""

    def __init__(self, made: Kernel, asked: DeviceLike, ranks: Ranks) -> None:
        """`made` is this rank's kernel, for the device name `asked`."""
        with ranks.together():
            device = ranks.own_device(made.device, asked, made.target)
            super().__init__(made.artifact, device, made.prepared)
            digest = blake3(self.prepared.to_lossless(origins=False)).digest()
        digests = ranks.comm.allgather(digest)
        if strays := [rank for rank, other in enumerate(digests) if other != digests[0]]:
            raise InputError(
                f"the program of {name_ranks(strays)} differs from that of rank 0",
                fix="give every rank the same program, and put what differs in its inputs",
            )
        with ranks.together():
            check_groups(self.prepared, {id: comm.size for id, comm in ranks.groups.items()})
        self._ranks, self._identity = ranks, int.from_bytes(digest[:7])
        self._nodes = collectives(self.prepared)
        self._units = [unit(self.prepared, node) for node in self._nodes]
        self._checked_lengths: dict[str, int] = {}

    def run(self, inputs: Mapping[str, Any], grid: GridArgument = None) -> dict[str, NDArray[Any]]:
        return self._perform(lambda: self._host_data(inputs), grid, self._collect)

    def launch(self, arrays: Mapping[str, Any], grid: GridArgument = None) -> dict[str, Array]:
        def finish(last: "Recording", blocks: Mapping[str, "Block"]) -> dict[str, Array]:
            results = self._results(last, arrays, blocks)
            last.submit()
            return results

        return self._perform(lambda: arrays, grid, finish)

    def record(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            "a kernel on ranks waits for the others, so it cannot be recorded or timed in a batch",
            fix="call `launch`",
        )

    benchmark = record

    def _check_ranks(self) -> None:
        """It has them."""

    @reporting_mpi_errors()
    def _perform(
        self,
        values: Callable[[], Mapping[str, Any]],
        grid: GridArgument,
        finish: Callable[["Recording", Mapping[str, "Block"]], T],
    ) -> T:
        """All that can fail stands in a `together`, so no rank enters a collective alone."""
        with self._together():
            from vyre_mlir.runtime.mpi.sections import Sections

            sections = Sections(self._ready(), self._nodes, self._ranks.groups, values(), grid)
        self._check_lengths({name: block.size for name, block in sections.hosted.items()})
        *earlier, last = sections.recordings
        for recording, node, dtype in zip(earlier, self._nodes, self._units, strict=True):
            with self._together():
                recording.submit(wait=True)
            sections.exchange(node, dtype)
        with self._together():
            return finish(last, sections.blocks)

    def _together(self) -> AbstractContextManager[None]:
        return self._ranks.together(self._identity)

    def _check_lengths(self, own: dict[str, int]) -> None:
        if not self._ranks.any(own != self._checked_lengths):
            return
        used = sorted({node.group for node in self._nodes})
        lengths = {id: self._ranks.groups[id].allgather(own) for id in used}
        with self._together():
            for node in self._nodes:
                check_lengths(self.prepared, node, lengths[node.group])
        self._checked_lengths = own
