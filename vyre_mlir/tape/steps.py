"""The entries of a tape."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from vyre_mlir.runtime.array import Array
from vyre_mlir.tape.rules import Rule
from vyre_mlir.tape.windows import Window


class Doubt(enum.Enum):
    """Why an argument may depend on the inputs in a way that the tape did not see."""

    MADE = "was made by NumPy after the tape's first launch"
    FILLED = "was filled after the tape's first launch, by something that it does not record"
    NUMBER = "is a new number, and the host had just been given one that depends on the inputs"
    GRADIENT = "is a gradient, and a tape has no second derivatives"


@dataclass(eq=False)
class Step:
    """A launch, an operation or a copy."""

    rule: Rule
    stretch: int  # How many checkpoints lie before it.
    windows: dict[str, Window] = field(default_factory=dict)
    values: dict[str, Array | Result] = field(default_factory=dict)  # From before it ran.
    doubts: list[tuple[str, Doubt]] = field(default_factory=list)
    created: bool = False  # Whether the arrays that it replaces did not exist before.


class Result(NamedTuple):
    """Stands for a copy that was not kept, since it is what this step wrote under this name."""

    step: Step
    name: str


class Constant(NamedTuple):
    """From here on, the window's contents depend on nothing."""

    window: Window


class Change(NamedTuple):
    """Something that the tape did not see has written the window."""

    window: Window
    where: str  # The array, and the moment at which that was noticed.


Entry = Step | Constant | Change
