"""Arguments of one call that share memory."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from vyre_mlir.frontend import KernelSignature
from vyre_mlir.jit.variants import Variant
from vyre_mlir.runtime.array import Array, elements_of


def _elements(array: Any) -> Hashable:
    """A key that is equal for arrays with the same elements in the same order."""
    if isinstance(array, Array):
        return elements_of(array)
    if not isinstance(array, np.ndarray):
        return id(array)
    layout = array.size if array.flags.c_contiguous else (array.shape, array.strides)
    return array.__array_interface__["data"][0], array.dtype, layout


def merge_aliases(
    signature: KernelSignature, variant: Variant, arrays: dict[str, Any]
) -> dict[int, int]:
    """Maps each parameter that repeats a written array to the first that has it, by position.

    They then share one buffer, so a write through one shows through the other, as in Python. The
    repeats are taken out of `arrays`.
    """
    keys = {name: _elements(array) for name, array in arrays.items()}
    written = {keys[name]: arrays[name] for name in variant.written}
    first: dict[Hashable, int] = {}
    aliases = {}
    for at in signature.arrays:
        name = signature.names[at]
        if (key := keys[name]) not in written:
            continue
        if first.setdefault(key, at) == at:
            arrays[name] = written[key]  # The parameter's own view may be read-only.
        else:
            aliases[at] = first[key]
            del arrays[name]
    return aliases


def check_overlaps(signature: KernelSignature, variant: Variant, arrays: dict[str, Any]) -> None:
    """Refuses NumPy views that overlap, if the kernel could tell that each of them is copied."""
    hosts = [name for name, array in arrays.items() if isinstance(array, np.ndarray)]
    for output, other in itertools.permutations(hosts, 2):
        if output not in variant.written or not np.shares_memory(arrays[output], arrays[other]):
            continue
        if other in variant.written:
            problem = "writes both"
        elif variant.accesses.may_read_after_write(other, output):
            problem = f"may read `{other}` after it writes `{output}`"
        else:
            continue
        raise signature.error(
            f"`{output}` and `{other}` overlap, and the kernel {problem}",
            "pass separate arrays, or a `.copy()` of one that is only read",
        )
