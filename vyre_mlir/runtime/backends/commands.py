"""The commands that a back end runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Handle = Any  # An object of the back end's own, which the runtime only passes back to it.


class Zero(NamedTuple):
    """Clears the first `size` bytes of an allocation. The size is a whole number of words."""

    target: Handle
    size: int


class Copy(NamedTuple):
    source: Handle
    target: Handle
    source_offset: int
    target_offset: int
    size: int


class Dispatch(NamedTuple):
    """Runs a stage, with its push constants as signed words and its buffers in the plan's order."""

    stage: Handle
    workgroups: Sequence[int]
    constants: Sequence[int]
    buffers: Sequence[Handle]


class Late(int):
    """Stands for a buffer or a constant that each launch gives anew, at this offset in a block."""


class Barrier:
    """Later commands see what earlier ones wrote. Commands between two barriers may overlap."""


Command = Zero | Copy | Dispatch | Barrier
