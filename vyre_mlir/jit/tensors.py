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
        written = [at for at, name in enumerate(arrays) if name in variant.written]
        self._written = [[*variant.packing.arrays][at] for at in written]  # Among the arguments.
        # With no integer scalar, the words are the same in every call.
        self._words = None if variant.packing.words else variant.packing.words_of((), arrays)
        # Two tensors overlap if the distance between their addresses lies between these bounds.
        self._pairs = [
            (one, other, -sizes[other], sizes[one])
            for one in written
            for other in range(len(sizes))
            if other > one or other not in written
        ]

    def repeat(self, given: Sequence[Any], addresses: list[int]) -> bool:
        """Launch, and say so, unless these arguments need the checks and copies of a first call."""
        for address in addresses:
            if address % ALIGNMENT or not address:
                return False
        for written, other, low, high in self._pairs:
            if low < addresses[other] - addresses[written] < high:
                return False
        variant, library = self._variant, self._library
        if variant.surroundings.changed():
            return False
        if self._words is not None:
            scalars = variant.packing.pack(given, self._words, self._threads)
        else:
            words = variant.packing.words_of(given, self._arrays)
            scalars = variant.packing.pack(given, words, self._threads)
            if not variant.launch.allows(self._threads, self._arrays, words):
                return False
        stream = library.stream(self._gpu)
        assert stream
        if not self._direct.start(addresses, scalars, stream, self._allocate):
            return False
        for at in self._written:
            library.mark_written(given[at])
        return True

    def _allocate(self, size: int) -> tuple[int, Tensor]:
        tensor = self._library.empty((max(size, ALIGNMENT),), _BYTE, self._gpu)
        return self._library.address(tensor), tensor
