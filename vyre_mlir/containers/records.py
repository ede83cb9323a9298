"""The parts of one of Vyre's graphs: its nodes, their ports, and what a port says of its value."""

from dataclasses import dataclass
from enum import auto

from vyre_mlir.ir import Access, DataType
from vyre_mlir.ir.enums import Named
from vyre_mlir.program import Program


class Lifetime(Named):
    """How long a value lives, and so who provides it and who gets it."""

    CONSTANT = auto()
    INVOCATION = auto()
    RETAINED = auto()
    OUTPUT = auto()


@dataclass(frozen=True, slots=True)
class Contract:
    """The type of a value. A string in `shape` is a symbol, whose extent the run decides."""

    element: DataType
    shape: tuple[int | str, ...]
    access: Access
    lifetime: Lifetime

    def __str__(self) -> str:
        return f"{self.lifetime} {self.access} {self.element}{list(self.shape)}"


@dataclass(frozen=True, slots=True)
class External:
    """A value that the caller provides."""

    name: str
    contract: Contract


@dataclass(frozen=True, slots=True)
class Input:
    """Gives a buffer the value with that number."""

    buffer: str
    value: int
    contract: Contract


@dataclass(frozen=True, slots=True)
class Output:
    """Makes a new value of what a buffer holds afterwards. It may be a state's next version."""

    buffer: str
    name: str
    contract: Contract
    successor_of: int | None = None


@dataclass(frozen=True, slots=True)
class GraphNode:
    name: str
    program: Program
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
