"""Calls on CUDA tensors that are laid out like those of an earlier call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import ALIGNMENT
from vyre_mlir.jit.variants import Variant
from vyre_mlir.runtime.array import Array
from vyre_mlir.support.tensors import Library, Tensor

if TYPE_CHECKING:
    from vyre_mlir.runtime.launch.direct import DirectLaunch

_BYTE = np.dtype(np.uint8)


class TensorSetup:
    """What holds for all calls with the same layouts, options and constants, at any addresses."""

    def __init__(
        self,
        variant: Variant,
        direct: DirectLaunch,
        threads: Grid,
        arrays: dict[str, Array],
        library: Library,
        gpu: int,
    ) -> None:
        """`arrays` are those of the earlier call, of which only the shapes are used."""
        self._variant, self._direct, self._threads = variant, direct, threads
        self._arrays, self._library, self._gpu = arrays, library, gpu
        sizes = [array.nbytes for array in arrays.values()]
        self._written = [at for at, name in enumerate(arrays) if name in variant.written]
        # Two tensors overlap if the distance between their addresses lies between these bounds.
        self._pairs = [
            (written, other, -sizes[other], sizes[written])
            for written in self._written
            for other in range(len(sizes))
            if other > written or other not in self._written
        ]

    def repeat(self, given: Sequence[Any], tensors: Sequence[Tensor]) -> bool:
        """Launch, and say so, unless these arguments need the checks and copies of a first call."""
        variant, library = self._variant, self._library
        addresses = [*map(library.address, tensors)]
        for address in addresses:
            if address % ALIGNMENT or not address:
                return False
        for written, other, low, high in self._pairs:
            if low < addresses[other] - addresses[written] < high:
                return False
        if variant.surroundings.changed():
            return False
        words = variant.packing.words_of(given, self._arrays)
        scalars = variant.packing.pack(given, words, self._threads)
        if variant.packing.words and not variant.launch.allows(self._threads, self._arrays, words):
            return False
        stream = library.stream(self._gpu)
        assert stream
        if not self._direct.start(addresses, scalars, stream, self._allocate):
            return False
        library.mark_written([tensors[at] for at in self._written])
        return True

    def _allocate(self, size: int) -> tuple[int, Tensor]:
        tensor = self._library.empty((max(size, ALIGNMENT),), _BYTE, self._gpu)
        return self._library.address(tensor), tensor
